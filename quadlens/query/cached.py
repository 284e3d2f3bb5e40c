"""One query, ranked in the cache. Where that cannot be done, the engine answers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import orjson

from quadlens.plugin.connection import encode
from quadlens.plugin.generation import VERSION
from quadlens.query.cache.snapshot import CacheBackend, Snapshot
from quadlens.query.rank import rank
from quadlens.query.results import Match, similarity
from quadlens.query.scoring import Scorer
from quadlens.query.session import DEFAULT_SOURCE, Session, restrict
from quadlens.schemas.arrays import Floats, Ints, Json

# A new filter is tried on this many times the candidates that should do, unless that is more than is quick.
_MARGIN, _MOST_VETTED = 2.2, 400
_FIRST_PASS_RATE = 0.15
_NAMES = re.compile(rb'[\w.]+(?="?:)')  # The keys of Query DSL, and the fields in Lucene syntax


class _Ranked(NamedTuple):
    snapshot: Snapshot
    backend: CacheBackend
    rows: Ints
    distances: Floats


class CachedSearch:
    """A band of one query's ranking: the nearest `size` documents that pass the filters and are not excluded."""

    def __init__(
        self,
        session: Session,
        scorer: Scorer,
        effort: float,
        size: int,
        filters: Sequence[Json],
        excluded: Sequence[str],
    ):
        self._session, self._scorer, self._effort = session, scorer, effort
        self._size, self._filters, self._excluded = size, filters, set(excluded)
        self._cache, self._generation = session.reader.cache, session.reader.generation

    def run(self, depth: int) -> list[Match] | None:
        """Return the matches, reaching as far as the nearest `depth` need, or None if the cache cannot tell."""

        def rank_and_read(snapshot: Snapshot, filter: bytes | None) -> tuple[_Ranked, list[Match]]:
            ranked = self._rank(snapshot, filter, self._size + len(self._excluded), depth)
            return ranked, self._matches(ranked)

        if found := self._cache.lend(self._generation, self._filters, self._session.began, rank_and_read):
            self._session.most_matches = max(self._session.most_matches, found[0].backend.matches - len(self._excluded))
        elif self._filters and self._cache.has_started:
            found = self._vetted()
        return self._completed(*found) if found else None

    def _vetted(self) -> tuple[_Ranked, list[Match]] | None:
        """Rank with no filter, and ask the engine which of the nearest pass. Like filters tell how many to take."""
        reader, kind = self._session.reader, b" ".join(_NAMES.findall(encode({"filters": self._filters})))
        count = round(_MARGIN * (self._size + len(self._excluded)) / (reader.pass_rate(kind) or _FIRST_PASS_RATE))

        def rank_all(snapshot: Snapshot, _: object) -> _Ranked | None:
            # A version names a document only within its shard. The hits lie in the nearer part of the candidates.
            return self._rank(snapshot, None, count, round(count / _MARGIN)) if len(snapshot.shards) == 1 else None

        is_quick = count <= min(_MOST_VETTED, self._generation.result_window)
        if not (is_quick and (ranked := self._cache.lend(self._generation, [], self._session.began, rank_all))):
            return None
        versions = ranked.snapshot.table.places["version"][ranked.rows]
        query = restrict([{"terms": {VERSION: versions}}, *self._filters])
        body = {"query": query, "size": count, "stored_fields": "_none_", "docvalue_fields": [VERSION]}
        passing = {hit["fields"][VERSION][0] for hit in self._session.search(body)["hits"]["hits"]}
        reader.note_pass_rate(kind, max(len(passing), 0.5) / count)
        kept = np.array([version in passing for version in versions.tolist()], bool)
        matches = self._matches(ranked._replace(rows=ranked.rows[kept], distances=ranked.distances[kept]))
        return (ranked, matches) if len(matches) == self._size else None

    def _rank(self, snapshot: Snapshot, filter: bytes | None, size: int, depth: int) -> _Ranked:
        backend = CacheBackend(snapshot, filter, self._scorer.rounded[None])
        (rows,), (distances,), _ = rank(self._generation.model, self._scorer.probes, backend, size, depth, self._effort)
        return _Ranked(snapshot, backend, rows[rows >= 0], distances[rows >= 0])

    def _matches(self, ranked: _Ranked) -> list[Match]:
        table, index, has_sources = ranked.snapshot.table, self._generation.index, self._has_sources(ranked)
        scores = similarity(ranked.distances.astype(np.float64), self._generation.manifest.metric)
        matches: list[Match] = []
        for row, distance, score in zip(ranked.rows.tolist(), ranked.distances.tolist(), scores.tolist(), strict=True):
            if len(matches) < self._size and (key := table.keys[row].decode()) not in self._excluded:
                document, id = {"_index": index, "_id": key, "_score": None}, key
                if extras := table.extras[row]:
                    document |= orjson.loads(extras)
                    id = document.pop("id", None) or key
                if has_sources:
                    document["_source"] = self._session.cached_source(table.sources[row])
                matches.append(Match(document, score, distance, None, id))
        return matches

    def _completed(self, ranked: _Ranked, matches: list[Match]) -> list[Match] | None:
        """Fetch whatever the session wants of a hit that the cache lacks."""
        session, shards = self._session, len(ranked.snapshot.shards)
        session.shards = {"total": shards, "successful": shards, "skipped": 0, "failed": 0}
        if session.explanation:
            tags = np.array(self._generation.model.tags)[ranked.backend.probed[0]]
            session.note("memory", ranked.backend.scanned(), tags.tolist())
        if not session.values and (session.source is False or self._has_sources(ranked)):
            return matches
        fetched = self._scorer.fetched({match.key: match.distance or 0 for match in matches})
        return fetched if len(fetched) == len(matches) else None  # Else one has just been deleted.

    def _has_sources(self, ranked: _Ranked) -> bool:
        return ranked.snapshot.table.has_sources and self._session.source == DEFAULT_SOURCE
