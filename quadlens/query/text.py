"""Ranking by BM25, alone or fused with looks."""

from collections.abc import Sequence

from quadlens.errors import InputError
from quadlens.model.landmarks import squared_norms
from quadlens.plugin.columns import Columns
from quadlens.plugin.index import with_keys
from quadlens.query.results import Match
from quadlens.query.routing import Router
from quadlens.query.session import Session, restrict
from quadlens.schemas.arrays import Json

_MIN_POOL = 50


def text_query(columns: Columns, text: str, chosen: Sequence[str]) -> Json:
    """Return the query that finds some words in the chosen fields, or in every text field."""
    names = [columns.for_text(name) for name in chosen] or columns.text
    if not names:
        raise InputError("The collection has no text fields to search. Add some with --metadata, or use --describe.")
    return {"multi_match": {"query": text, "fields": names, "type": "most_fields"}}


class TextRanker:
    """Ranks by a query's own scores, or by a field."""

    def __init__(self, session: Session, query: Json, sort: Json | None = None):
        self._session = session
        self.query = query
        self._order = {"sort": [sort, "_score"], "track_scores": True} if sort else {}

    def band(self, size: int, depth: int, filters: Sequence[Json], excluded: Sequence[str]) -> list[Match]:
        """Return the first `size` documents. The ranking is exact at any `depth`."""
        query = {"bool": {**restrict(filters, excluded)["bool"], "must": self.query}}
        body = {"size": size, "query": query, "track_total_hits": False, **self._order, **self._session.returning()}
        return [Match(hit, hit["_score"]) for hit in self._session.search(body)["hits"]["hits"]]


class FusedRanker:
    """Ranks by a weighted sum of looks and text, each scaled so that the best match has 1 and a stranger 0."""

    def __init__(self, session: Session, looks: Router, text: TextRanker, text_weight: float):
        self._generation = session.reader.generation
        self._looks = looks
        self._text = text
        self._text_weight = text_weight
        self._best: tuple[float, float] | None = None  # Set by the first band, so that all pages share one scale

    def band(self, size: int, depth: int, filters: Sequence[Json], excluded: Sequence[str]) -> list[Match]:
        """Return the best `size` of the documents that are near, well worded, or near among the worded."""
        pool = max(depth, _MIN_POOL)
        worded = self._text.band(pool, pool, [self._generation.searchable, *filters], excluded)
        near = self._looks.band(pool, pool, filters, excluded)
        if len(worded) == pool:
            near += self._looks.band(pool, pool, [*filters, self._text.query], excluded)

        seen, read = {match.key: match for match in near}, {match.key: match.score for match in worded}
        if unseen := [key for key in read if key not in seen]:
            seen |= {match.key: match for match in self._looks.scorer.nearest(with_keys(unseen), len(unseen)).matches}
        if unread := [key for key in seen if key not in read]:
            read |= {match.key: match.score for match in self._text.band(len(unread), 0, [with_keys(unread)], [])}
        if not seen:
            return []
        self._best = self._best or (min(match.distance or 0 for match in seen.values()), max(read.values(), default=0))

        nearest, best_text = self._best
        span = max(self._stranger_distance() - nearest, 0.1 * nearest, 1e-30)
        fused = []
        for key, match in seen.items():
            looks = min(max(1 - ((match.distance or 0) - nearest) / span, 0), 1)
            text_score = read.get(key, 0.0)
            score = (1 - self._text_weight) * looks + self._text_weight * text_score / (best_text or 1)
            fused.append(match._replace(score=score, text_score=text_score))
        return sorted(fused, key=lambda match: (-match.score, match.distance, match.key))[:size]

    def _stranger_distance(self) -> float:
        """Return the mean squared distance from the query to the collection."""
        codec = self._generation.model.codec
        return float(squared_norms(self._looks.scorer.query - codec.mean)) + codec.scale**2
