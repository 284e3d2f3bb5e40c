"""Ranking the documents that a plan selects: in memory if preloaded, else in the engine, else here."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from quadlens.errors import EngineError
from quadlens.model.codec import Probe
from quadlens.model.landmarks import squared_norms
from quadlens.plugin import scripts
from quadlens.plugin.generation import values_only
from quadlens.progress import log
from quadlens.query.results import Match, similarity
from quadlens.query.session import Session, restrict, with_keys
from quadlens.query.snapshot import Snapshot
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Floats, Ints, Json

# No error type sets these refusals apart from other bad requests.
_SCRIPT_REFUSALS = (
    "script_lang not supported",
    "cannot execute [inline] scripts",
    "cannot execute scripts using",
    "[script score] queries cannot be executed",
)


class Shortlist(NamedTuple):
    """Rank the documents of `cells` by their codes first, and only the best `window` exactly."""

    cells: Ints
    window: int


class Scored(NamedTuple):
    """The nearest documents, nearest first, and how many were scanned."""

    matches: list[Match]
    scanned: int


class Scorer:
    """Finds the documents nearest to one query vector."""

    def __init__(self, session: Session, query: Floats):
        self._session = session
        self._generation = session.reader.generation
        self._codec = self._generation.model.codec
        self.query = query
        # Replicas break ties differently, so every page of a query asks the same ones.
        session.preference = f"q{zlib.crc32(query.tobytes())}"

    @cached_property
    def probe(self) -> Probe:
        """The query, prepared for routing and for ranking codes."""
        return self._codec.probe(self.query)

    @cached_property
    def _rounded(self) -> Floats:
        """The query as the script sees it, so that a document is at no distance from its own vector."""
        return np.asarray(vectors.restore(vectors.quantize(self.query[None]))[0])

    def nearest(self, selection: Json, size: int, shortlist: Shortlist | None = None, *values: str) -> Scored:
        """Return the `size` nearest of the searchable documents that `selection` matches, with these doc values."""
        session = self._session
        scored = self._in_engine(selection, size, shortlist, values) if session.reader.scripts else None
        scored = scored or self._in_client(selection, size, shortlist, values)
        return self._noted(scored, "engine" if session.reader.scripts else "client")

    def nearest_in(self, snapshot: Snapshot, size: int, excluded: Sequence[str], shortlist: Shortlist) -> Scored:
        """Return the `size` nearest of the preloaded documents in some cells. They hold only id and cell."""
        generation, tags, left_out = self._generation, self._generation.model.tags, set(excluded)
        rows, distances, scanned = snapshot.shelves.nearest(self._rounded, shortlist.cells, size + len(left_out))
        found = zip(snapshot.ids[rows].tolist(), snapshot.shelves.cells[rows].tolist(), distances.tolist(), strict=True)
        matches = [
            self._match({"_id": key, "fields": {fields.ID: [id], generation.cell_field: [tags[cell]]}}, distance)
            for id, cell, distance in found
            if (key := generation.manifest.key(id)) not in left_out
        ]
        return self._noted(Scored(matches[:size], scanned), "memory")

    def completed(self, matches: list[Match]) -> list[Match]:
        """Give matches from memory what the session wants of each hit, if anything."""
        if self._session.source is False and not self._session.values:
            return matches
        return self._fetched({match.key: match.distance or 0 for match in matches})

    def request(self, selection: Json, size: int, shortlist: Shortlist | None, values: tuple[str, ...] = ()) -> Json:
        """Return the one request that does it all in the engine."""
        exact = scripts.exact(self.query, self._codec)
        body = {"size": size, "track_total_hits": True, **self._session.returning(*values)}
        if shortlist is None:
            return {**body, "query": _scripted(selection, exact)}
        adc = scripts.adc(self.probe, shortlist.cells, self._generation.manifest.generation)
        rescore = {"rescore_query": _scripted({"match_all": {}}, exact), "query_weight": 0}
        return {
            **body,
            "query": _scripted(selection, adc),
            "rescore": {"window_size": shortlist.window, "query": rescore},
        }

    def _in_engine(
        self, selection: Json, size: int, shortlist: Shortlist | None, values: tuple[str, ...]
    ) -> Scored | None:
        body = self.request(selection, size, shortlist, values)
        try:
            found = self._session.search(body)["hits"]
        except EngineError as error:
            if not any(refusal in str(error.body) for refusal in _SCRIPT_REFUSALS):
                raise
            log.debug("The cluster runs no scoring scripts, so codes are scored in the client.")
            self._session.reader.scripts = False
            return None
        matches = [self._match(hit, scripts.squared_distance(hit["_score"], self._codec)) for hit in found["hits"]]
        return Scored(matches, found["total"]["value"])

    def _in_client(self, selection: Json, size: int, shortlist: Shortlist | None, values: tuple[str, ...]) -> Scored:
        generation, scanned = self._generation, None
        if shortlist is not None:
            body = {"query": selection, **values_only(generation.code_field)}
            best, scanned = self._best(
                body, shortlist.window, lambda codes: self.probe.estimate(vectors.from_base64(codes))
            )
            selection = restrict([selection, with_keys(list(best))])
        body = {"query": selection, **values_only(fields.VECTOR)}
        best, rescored = self._best(body, size, lambda rows: squared_norms(vectors.read(rows) - self._rounded))
        return Scored(self._fetched(best, *values), rescored if scanned is None else scanned)

    def _fetched(self, distances: dict[str, float], *values: str) -> list[Match]:
        body = {"query": with_keys(list(distances)), "size": len(distances), **self._session.returning(*values)}
        documents = {hit["_id"]: hit for hit in self._session.search(body)["hits"]["hits"]}
        return [self._match(documents[key], distance) for key, distance in distances.items() if key in documents]

    def _best(self, body: Json, size: int, cost: Callable[[Iterator[str]], Floats]) -> tuple[dict[str, float], int]:
        """Return the `_id`s whose last doc value costs least, cheapest first, and the number of documents read."""
        field = body["docvalue_fields"][-1]
        if self._session.explanation:
            self._session.explanation.requests.append(body)
        best: list[tuple[float, str]] = []
        scanned = 0
        for hits in self._generation.scan(body):
            costs = cost(hit["fields"][field][0] for hit in hits)
            contenders = np.flatnonzero(costs <= np.sort(costs)[:size][-1]).tolist()
            best = sorted(best + [(float(costs[row]), hits[row]["_id"]) for row in contenders])[:size]
            scanned += len(hits)
        return {key: value for value, key in best}, scanned

    def _noted(self, scored: Scored, scorer: str) -> Scored:
        if explanation := self._session.explanation:
            explanation.candidates += scored.scanned
            explanation.scored_by = scorer
        return scored

    def _match(self, document: Json, distance: float) -> Match:
        return Match(document, similarity(distance, self._codec.metric), distance)


def _scripted(query: Json, script: Json) -> Json:
    return {"script_score": {"query": query, "script": script}}
