"""The one way in which vectors are ranked: plan the cells to probe, take candidates by their codes, rerank exactly."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from quadlens.model.codec import Probes
from quadlens.model.fitted import Model
from quadlens.schemas.arrays import Floats, Ints

type Probed = NDArray[np.bool_]  # (queries, cells)

_GROWTH = 4
# Another round is made only if a search with this share of the effort would make it too.
_TOLERANCE = 0.75


class Found(NamedTuple):
    """For each query, a back end's own names for the nearest documents and their squared distances, nearest first."""

    items: NDArray[Any]
    distances: Floats  # An empty place is infinitely far.
    more_candidates: Ints  # How many to rerank instead, where those taken may have missed a hit; else 0


class Backend(Protocol):
    """Where some queries' candidates are scanned: the engine, or the cache."""

    matches: int  # About how many documents pass the filters
    total: int  # And how many there are
    whole_below: float  # With fewer matches than this many times a query's usual scan, it is quicker to scan all.

    def nearest(self, queries: Ints, probed: Probed, size: int, candidates: int) -> Found:
        """Return the `size` nearest matches in the probed cells, after reranking so many `candidates`."""


class Plan:
    """How far each query reaches. It probes the cells whose term is at most its limit."""

    def __init__(self, model: Model, probes: Probes, backend: Backend, depth: int, effort: float):
        self._model, self._probes, self._depth, self._effort = model, probes, depth, effort
        self._shares = effort * model.shares(probes, depth)
        if backend.matches < backend.total:
            is_few = backend.matches <= backend.whole_below * self._shares * backend.total
            # Under a filter that passes one in ten, the nearest 10 lie among the nearest 100.
            self._shares = effort * model.shares(probes, depth * backend.total / max(backend.matches, 1)) + is_few
        self._limits = np.maximum(model.holding(probes.cell_terms, self._shares), probes.reaching(probes.usual, effort))
        self.probed: Probed = probes.cell_terms <= self._limits[:, None]
        self.candidates = self._candidates(probes.usual)

    def widen(self, queries: Ints, found: Found) -> Ints:
        """Reach further for the queries whose hits are too few or too far for what was probed, and return those."""
        probes, last = self._probes, np.zeros(len(self._limits))
        last[queries] = found.distances[:, -1] / self._model.codec.scale**2
        is_short = np.isinf(last)
        last[is_short] = 0
        needed = probes.reaching(last, _TOLERANCE * self._effort)
        if not (is_short.any() or (needed > self._limits).any() or found.more_candidates.any()):
            return queries[:0]
        terms, probed = probes.cell_terms[queries], self.probed[queries]
        is_open = ((terms <= needed[queries, None]) > probed).any(axis=1) | (found.more_candidates > 0)
        is_open |= is_short[queries] & ~probed.all(axis=1)
        limits = np.maximum(self._limits, probes.reaching(last, self._effort))
        if is_short.any():
            self._shares[is_short] *= _GROWTH
            wider = self._model.holding(probes.cell_terms[is_short], self._shares[is_short])
            limits[is_short] = np.maximum(limits[is_short], wider)
        queries = queries[is_open]
        self._limits[queries], self.probed[queries] = limits[queries], terms[is_open] <= limits[queries, None]
        self.candidates = max(self.candidates, self._candidates(last), int(found.more_candidates.max()))
        return queries

    def _candidates(self, distances: Floats) -> int:
        usual = self._model.candidates(self._probes, distances, self._depth)
        return max(round(usual * math.sqrt(self._effort)), self._depth)


def rank(model: Model, probes: Probes, backend: Backend, size: int, depth: int, effort: float) -> Found:
    """Return each query's nearest `size` documents, reaching as far as its nearest `depth` need.

    Fewer come back only when no more match.
    """
    plan = Plan(model, probes, backend, depth, effort)
    queries: Ints = np.arange(len(probes))
    found = latest = backend.nearest(queries, plan.probed, size, plan.candidates)
    while len(queries := plan.widen(queries, latest)):
        latest = backend.nearest(queries, plan.probed[queries], size, plan.candidates)
        found.items[queries], found.distances[queries] = latest.items, latest.distances
    return found
