"""Exact search over more vectors than fit in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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

    def blocks(self) -> Iterator[Floats]:
        """Yield all rows, a block at a time."""
        return (self[rows] for rows in self.slices())


def exact_neighbours(queries: Floats, blocks: Iterable[Floats], count: int) -> tuple[Ints, Floats]:
    """Return each query's `count` nearest rows among blocks of vectors, nearest first, and the squared distances."""
    origin = queries.mean(axis=0)  # Distances by products lose their digits far from the origin.
    queries = queries - origin
    rows, distances = np.empty((len(queries), 0), np.intp), np.empty((len(queries), 0), np.float32)
    start = 0
    for block in blocks:
        block = block - origin
        numbers = np.broadcast_to(np.arange(start, start + len(block)), (len(queries), len(block)))
        rows = np.hstack([rows, numbers])
        distances = np.hstack([distances, squared_norms(block) - 2 * queries @ block.T])
        if rows.shape[1] > count:
            kept = distances.argpartition(count, axis=1)[:, :count]
            rows, distances = np.take_along_axis(rows, kept, 1), np.take_along_axis(distances, kept, 1)
        start += len(block)
    order = distances.argsort(axis=1, kind="stable")
    distances = np.take_along_axis(distances, order, 1) + squared_norms(queries)[:, None]
    return np.take_along_axis(rows, order, 1), np.maximum(distances, 0)
