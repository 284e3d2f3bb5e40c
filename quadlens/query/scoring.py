"""The engine as a back end: it scores with scripts, or else hands over codes and vectors to be scored here."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from quadlens.errors import EngineError
from quadlens.model.codec import Probes
from quadlens.model.landmarks import squared_norms
from quadlens.plugin import scripts
from quadlens.plugin.generation import values_only
from quadlens.plugin.index import with_keys
from quadlens.progress import log
from quadlens.query.rank import Found, Probed
from quadlens.query.results import Match, similarity
from quadlens.query.session import Session, restrict
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Floats, Ints, Json

# No error type sets these refusals apart from other bad requests.
_SCRIPT_REFUSALS = (
    "script_lang not supported",
    "cannot execute [inline] scripts",
    "cannot execute scripts using",
    "[script score] queries cannot be executed",
)
_TIED_TAIL = 3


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
    def probes(self) -> Probes:
        """The query, prepared for routing and for ranking codes."""
        return self._codec.probes(self.query[None])

    @cached_property
    def rounded(self) -> Floats:
        """The query as the script sees it, so that a document is at no distance from its own vector."""
        return np.asarray(vectors.rounded(self.query[None].astype(np.float32))[0])

    def nearest(self, selection: Json, size: int, shortlist: Shortlist | None = None) -> Scored:
        """Return the `size` nearest of the searchable documents that `selection` matches."""
        session = self._session
        scored = self._in_engine(selection, size, shortlist) if session.reader.scripts else None
        scored = scored or self._in_client(selection, size, shortlist)
        session.note("engine" if session.reader.scripts else "client", scored.scanned)
        return scored

    def request(self, selection: Json, size: int, shortlist: Shortlist | None) -> Json:
        """Return the one request that does it all in the engine."""
        exact = scripts.exact(self.query, self._codec)
        body = {"size": size, "track_total_hits": True, **self._session.returning()}
        if shortlist is None:
            return {**body, "query": _scripted(selection, exact)}
        adc = scripts.adc(self.probes[0], shortlist.cells, self._generation.manifest.generation)
        rescore = {"rescore_query": _scripted({"match_all": {}}, exact), "query_weight": 0}
        return {
            **body,
            "query": _scripted(selection, adc),
            "rescore": {"window_size": shortlist.window, "query": rescore},
        }

    def _in_engine(self, selection: Json, size: int, shortlist: Shortlist | None) -> Scored | None:
        body = self.request(selection, size, shortlist)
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

    def _in_client(self, selection: Json, size: int, shortlist: Shortlist | None) -> Scored:
        generation, scanned = self._generation, None
        if shortlist is not None:
            body = {"query": selection, **values_only(generation.code_field)}
            estimate = self.probes[0].estimate
            best, scanned = self._best(body, shortlist.window, lambda codes: estimate(vectors.from_base64(codes)))
            selection = restrict([selection, with_keys(list(best))])
        body = {"query": selection, **values_only(fields.VECTOR)}
        best, rescored = self._best(body, size, lambda rows: squared_norms(vectors.read(rows) - self.rounded))
        return Scored(self.fetched(best), rescored if scanned is None else scanned)

    def fetched(self, distances: dict[str, float]) -> list[Match]:
        """Return what the session wants of the documents with these `_id`s, less any that are gone."""
        body = {"query": with_keys(list(distances)), "size": len(distances), **self._session.returning()}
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

    def _match(self, document: Json, distance: float) -> Match:
        return Match(document, similarity(distance, self._codec.metric), distance)


class EngineBackend:
    """Ranks the documents that pass some filters for a scorer's query, in a request for each round."""

    whole_below = 2.0

    def __init__(self, session: Session, scorer: Scorer, filters: Sequence[Json], excluded: Sequence[str]):
        self._session, self._scorer, self._filters, self._excluded = session, scorer, filters, excluded
        self._generation, count = session.reader.generation, session.reader.recent_count
        self.matches, self.total = (count(filters), count([])) if filters else (self._generation.model.size,) * 2

    def nearest(self, queries: Ints, probed: Probed, size: int, candidates: int) -> Found:
        """See `Backend`."""
        selection, shortlist = self.selection(probed, candidates)
        # Codes are of no use where the shortlist has room for every match.
        matches, scanned = self._scorer.nearest(selection, size, shortlist if self.matches > candidates else None)
        items, distances = np.empty((1, size), object), np.full((1, size), np.inf)
        for place, match in enumerate(matches):
            items[0, place], distances[0, place] = match, match.distance
        # Copies of one picture may have crowded others out of the shortlist.
        most, tail = self._generation.result_window, {match.distance for match in matches[-_TIED_TAIL:]}
        is_crowded = len(matches) >= _TIED_TAIL and len(tail) == 1 and tail != {0} and candidates < min(scanned, most)
        return Found(items, distances, np.array([most * is_crowded]))

    def selection(self, probed: Probed, candidates: int) -> tuple[Json, Shortlist]:
        """Return the query for what a round scans, and how much of that it reranks."""
        generation, cells = self._generation, np.flatnonzero(probed)
        self._session.note("engine", 0, (generation.model.tags[cell] for cell in cells))
        lookup = generation.searchable if probed.all() else generation.in_cells(cells)
        shortlist = Shortlist(cells, min(candidates, generation.result_window))
        return restrict([lookup, *self._filters], self._excluded), shortlist


def _scripted(query: Json, script: Json) -> Json:
    return {"script_score": {"query": query, "script": script}}
