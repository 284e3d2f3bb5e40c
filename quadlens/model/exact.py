"""Exact search over more vectors than fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from quadlens.model.landmarks import squared_norms
from quadlens.schemas.arrays import Floats, Ints, Metric
from quadlens.schemas.vectors import comparable

_BLOCK_VALUES = 1 << 22
_MAX_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Rows:
    """An `(n, d)` matrix, perhaps mapped from disk, whose rows are made comparable as they are read."""

    matrix: NDArray[Any]
    metric: Metric

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: Ints | slice) -> Floats:
        return comparable(self.matrix[rows], self.metric)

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

    def challenge(self, vectors: Floats, names: NDArray[Any], queries: Ints | None = None) -> None:
        """Compare named vectors with some of the queries, or with all."""
        origin = vectors.mean(axis=0)  # Distances by products lose their digits far from the origin.
        vectors = vectors - origin
        queries = np.arange(len(self._queries)) if queries is None else queries
        for rows in np.array_split(queries, 1 + len(queries) * len(vectors) // _BLOCK_VALUES):
            points = self._queries[rows] - origin
            distances = points @ (-2 * vectors.T)
            distances += squared_norms(vectors)
            distances += squared_norms(points)[:, None]
            passing = np.flatnonzero(distances < self._distances[rows].max(axis=1, keepdims=True))
            if len(passing):
                asking, columns = np.divmod(passing, len(vectors))
                self._admit(rows[asking], names[columns], distances.ravel()[passing])

    def _admit(self, queries: Ints, names: NDArray[Any], distances: Floats) -> None:
        """Merge contenders, which come grouped by query. Soon few pass, so only they are ranked."""
        count = self._names.shape[1]
        starts = np.flatnonzero(np.diff(queries, prepend=-1))
        rows, sizes = queries[starts], np.diff(starts, append=len(queries))
        field = np.full((len(rows), count + sizes.max()), np.inf, np.float32)
        field[:, :count] = self._distances[rows]
        field[:, count:][np.arange(sizes.max()) < sizes[:, None]] = distances
        kept = field.argpartition(count - 1, axis=1)[:, :count]
        held = np.take_along_axis(self._names[rows], np.minimum(kept, count - 1), axis=1)
        self._names[rows] = np.where(kept < count, held, names.take(starts[:, None] + kept - count, mode="clip"))
        self._distances[rows] = np.take_along_axis(field, kept, axis=1)

    def standings(self) -> tuple[NDArray[Any], Floats]:
        """Return `(queries, count)` names and squared distances, nearest first. An empty place is infinitely far."""
        order = self._distances.argsort(axis=1, kind="stable")
        return np.take_along_axis(self._names, order, 1), np.take_along_axis(self._distances, order, 1).clip(min=0)


def exact_neighbours(queries: Floats, vectors: Rows, count: int) -> tuple[Ints, Floats]:
    """Return the rows of each query's `count` nearest vectors, nearest first, and the squared distances."""
    leaders = Leaders(queries, min(count, len(vectors)))
    for rows in vectors.slices():
        leaders.challenge(vectors[rows], np.arange(rows.start, rows.stop))
    return leaders.standings()
