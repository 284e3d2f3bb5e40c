"""A question to a result."""

from dataclasses import replace
from itertools import islice

from quadlens.errors import InputError
from quadlens.plugin.columns import blaming
from quadlens.plugin.index import with_keys
from quadlens.query import facets
from quadlens.query.examples import Embeddings, query_vector
from quadlens.query.paging import Quota, Ranker, ranking
from quadlens.query.question import Question, listed
from quadlens.query.results import Explanation, Match, Result, Scope
from quadlens.query.routing import Router
from quadlens.query.session import Reader, Session, restrict, source_filter
from quadlens.query.text import FusedRanker, TextRanker, text_query
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json


class Search:
    """One question, asked of one generation."""

    def __init__(self, reader: Reader, question: Question, embeddings: Embeddings):
        self._reader = reader
        self._generation = reader.generation
        self._question = question
        wanted = None if question.fields is None else listed(question.fields)
        self._session = Session(reader, source_filter(wanted), explanation=Explanation() if question.explain else None)
        self._filters = reader.columns.filters(question.filter)
        self._facets = listed(question.facet)
        for name in self._facets:
            reader.columns.for_grouping(name, "count")
        self._sort = self._sort_clause(question.sort) if question.sort else None
        self._quotas = self._make_quotas()
        self._words = question.text and text_query(reader.columns, question.text, listed(question.text_fields))

        self._looks: Router | None = None
        self._left_out = [self._generation.manifest.key(str(id)) for id in listed(question.exclude)]
        if question.is_visual:
            with self._session.stage("embed"):
                query, examples = query_vector(self._session, question, embeddings)
            self._left_out += examples
            self._looks = Router(self._session, query, question.strategy, question.effort)

    def run(self) -> Result:
        """Return the page of hits, and the counts that were asked for."""
        question, session = self._question, self._session
        counted = bool(self._facets or question.looks)
        # A similarity ranking has no end, and a least score cannot be put into an aggregation on both engines.
        bounded = self._looks is not None or question.min_score is not None
        over_similar_set = bounded and (counted or self._sort is not None)
        stop = question.offset + question.k

        with blaming(self._filters), session.stage("rank"):
            ranked = self._ranked(max(stop, question.similar_set) if over_similar_set else stop, bounded)
        scope = None
        selection = restrict([*self._filters, self._words] if self._words else self._filters, self._left_out)
        if over_similar_set:
            # Facets count the same documents on every page.
            similar = ranked[: question.similar_set]
            scope, selection = Scope("similar", len(similar)), with_keys([match.key for match in similar])
            if self._sort:
                with session.stage("sort"):
                    ranked = self._sorted(similar)
        page = ranked[question.offset : stop]
        if not self._sort:
            page.sort(key=lambda match: -match.score)  # A later band may hold a better match that the first missed.
        result = Result(self._reader.hits(page), scope=scope, explain=session.explanation)
        if not counted:
            return result

        with session.stage("count"):
            buckets, total = facets.count_facets(session, selection, self._facets)
            looks = facets.count_looks(session, selection, question.look_depth) if question.looks else None
        return replace(result, facets=buckets or None, looks=looks, scope=scope or Scope("matches", total))

    def request(self) -> Json:
        """Return the one request that answers a plain similarity question, for another client to send."""
        question = self._question
        extras = question.text or question.offset or question.sort or question.looks or self._facets or self._quotas
        if self._looks is None or extras or question.min_score is not None or question.strategy != "landmark":
            raise InputError(
                "One request can hold examples, filters, k and effort. Text, paging, sorting, facets, groups, "
                "min_score and other strategies take several; use explain to see those."
            )
        with blaming(self._filters):
            return self._looks.first_request(question.k, self._filters, self._left_out)

    def _ranked(self, count: int, by_score: bool) -> list[Match]:
        question = self._question
        text = TextRanker(self._session, self._words or {"match_all": {}}, None if by_score else self._sort)
        ranker: Ranker = text
        if self._looks is not None:
            ranker = FusedRanker(self._session, self._looks, text, question.text_weight) if self._words else self._looks
        matches = ranking(ranker, self._filters, self._left_out, self._quotas, question.min_score, self._generation)
        return list(islice(matches, count))

    def _sorted(self, matches: list[Match]) -> list[Match]:
        body = {
            "size": len(matches),
            "query": with_keys([m.key for m in matches]),
            "sort": [self._sort],
            "_source": False,
        }
        places: dict[str, int] = {}
        first_place: dict[str, int] = {}  # Equal values share a place, so that they keep their order of similarity.
        for place, hit in enumerate(self._session.search(body)["hits"]["hits"]):
            places[hit["_id"]] = first_place.setdefault(repr(hit["sort"]), place)
        return sorted((match for match in matches if match.key in places), key=lambda match: places[match.key])

    def _sort_clause(self, sort: str) -> Json:
        name, _, order = sort.rpartition(":")
        order = order.lower()
        if order not in {"asc", "desc"}:
            name, order = sort.removeprefix("-"), "desc" if sort.startswith("-") else "asc"
        return {self._reader.columns.for_grouping(name, "sort by"): order}

    def _make_quotas(self) -> list[Quota]:
        question, quotas = self._question, []
        if question.collapse:
            field = self._reader.columns.for_grouping(question.collapse, "collapse on")
            quotas.append(Quota(1, lambda match: match.values(field), field))
            self._session.values.append(field)
        if question.per_look:
            length = 1 + (question.look_depth or self._generation.model.depth)
            quotas.append(Quota(question.per_look, lambda match: _tags(match, length), fields.TAGS))
            self._session.values.append(fields.TAGS)
        return quotas


def _tags(match: Match, length: int) -> list[str]:
    return [tag for tag in match.values(fields.TAGS) if len(tag) == length]
