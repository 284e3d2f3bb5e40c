"""Exact search over more vectors than fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from quadlens.model.landmarks import squared_norms
from quadlens.schemas.arrays import Floats, Ints, Metric
from quadlens.schemas.vectors import comparable

# A distance by float32 products can be off by this share of the squared lengths involved.
PRODUCT_ERROR = 1e-6
# Where that is over this share of the distance, it is measured again by differences.
_ACCURACY = 1e-3
_BLOCK_VALUES = 1 << 22
_MAX_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Rows:
    """An `(n, d)` matrix, perhaps mapped from disk, whose rows are made comparable as they are read."""

    matrix: NDArray[Any]
    metric: Metric
    origin: str | None = None

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: Ints | slice) -> Floats:
        return comparable(self.matrix[rows], self.metric, self.origin)

    def slices(self) -> Iterator[slice]:
        """Cut the rows into blocks of bounded memory."""
        step = min(_MAX_BLOCK_ROWS, _BLOCK_VALUES // self.matrix.shape[1])
        return (slice(start, min(start + step, len(self))) for start in range(0, len(self), step))


class Leaders:
    """The nearest `count` vectors that each query has met so far, by name."""

    def __init__(self, queries: Floats, count: int, names: DTypeLike = np.intp):
        self._queries = queries
        self._names = np.full((len(queries), count), -1, names)
        self._distances = np.full((len(queries), count), np.inf, np.float32)
        self._bounds = np.full(len(queries), np.inf, np.float32)  # Nothing farther can lead.
        self._contenders: list[tuple[Ints, NDArray[Any], Floats]] = []
        self._waiting = 0

    def challenge(self, vectors: Floats, names: NDArray[Any]) -> None:
        """Compare named vectors with the queries."""
        count = self._names.shape[1]
        origin = vectors.mean(axis=0)  # Distances by products lose their digits far from the origin.
        vectors = vectors - origin
        norms, doubled = squared_norms(vectors), -2 * vectors.T
        widest = norms.max()
        queries = np.arange(len(self._queries))
        step = max(1, _BLOCK_VALUES // len(vectors))
        for start in range(0, len(queries), step):
            rows = queries[start : start + step]
            points = self._queries[rows]
            points -= origin
            costs, offsets = points @ doubled, squared_norms(points)
            costs += norms
            bounds, slack = self._bounds[rows], PRODUCT_ERROR * (widest + offsets)
            if len(vectors) > count and len(new := np.flatnonzero(bounds == np.inf)):
                bounds[new] = np.partition(costs[new], count - 1)[:, count - 1] + offsets[new] + slack[new]
                self._bounds[rows] = bounds
            limits = np.where(self._distances[rows, -1] > 0, bounds - offsets + slack, -np.inf)
            passing = np.flatnonzero(costs <= limits[:, None])
            asking, columns = np.divmod(passing, len(vectors))
            distances = costs.ravel()[passing] + offsets[asking]
            rough = np.flatnonzero(distances * _ACCURACY < slack[asking])
            for first in range(0, len(rough), _MAX_BLOCK_ROWS):
                some = rough[first : first + _MAX_BLOCK_ROWS]
                distances[some] = squared_norms(points[asking[some]] - vectors[columns[some]])
            self._contenders.append((rows[asking], names[columns], distances))
            self._waiting += len(passing)
            if self._waiting > self._names.size:
                self._admit()

    def _admit(self) -> None:
        """Rank the contenders, many blocks' at once: one block has too few to be worth the calls."""
        total, count = self._names.shape
        leading = np.arange(total).repeat(count), self._names.ravel(), self._distances.ravel()
        queries, names, distances = map(np.concatenate, zip(leading, *self._contenders, strict=True))
        distances = np.abs(distances.clip(min=0))  # With no sign, a float's bits sort as it does.
        order = (queries << 32 | distances.view(np.int32)).argsort()
        kept = order[queries[order].searchsorted(np.arange(total))[:, None] + np.arange(count)]
        self._names, self._distances = names[kept], distances[kept]
        self._bounds = np.minimum(self._bounds, self._distances[:, -1])
        self._contenders, self._waiting = [], 0

    def standings(self) -> tuple[NDArray[Any], Floats]:
        """Return `(queries, count)` names and squared distances, nearest first. An empty place is infinitely far."""
        self._admit()
        return self._names, self._distances


def exact_neighbours(queries: Floats, vectors: Rows, count: int) -> tuple[Ints, Floats]:
    """Return the rows of each query's `count` nearest vectors, nearest first, and the squared distances."""
    leaders = Leaders(queries, min(count, len(vectors)))
    for rows in vectors.slices():
        leaders.challenge(vectors[rows], np.arange(rows.start, rows.stop))
    return leaders.standings()
