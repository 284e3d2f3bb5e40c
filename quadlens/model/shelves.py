"""Vectors in memory, cell by cell."""

from collections.abc import Iterator

import numpy as np

from quadlens.model.exact import PRODUCT_ERROR, Rows
from quadlens.model.landmarks import squared_norms
from quadlens.schemas.arrays import Floats, Ints


class Shelves:
    """`(n, d)` vectors, sorted by their `cells`, of which there are `cell_count`."""

    def __init__(self, vectors: Floats, cells: Ints, cell_count: int, origin: Floats):
        self.vectors = vectors
        self.cells = cells
        self._starts = cells.searchsorted(np.arange(cell_count + 1))
        self._origin = origin  # Products lose their digits far from it.
        self._norms = np.empty(len(vectors), np.float32)
        for rows in Rows(vectors, "l2").slices():
            self._norms[rows] = squared_norms(vectors[rows] - origin)
        self._spread = float(np.sqrt(self._norms.max(initial=0)))
        self._longest = self._spread + float(np.linalg.norm(origin))

    def rows_of(self, cells: Ints) -> Iterator[slice]:
        """Yield each cell's rows."""
        return map(slice, self._starts[cells].tolist(), self._starts[cells + 1].tolist())

    def nearest(self, query: Floats, cells: Ints, count: int) -> tuple[Ints, Floats, int]:
        """Return the cells' `count` nearest rows, nearest first, their squared distances and the number scanned."""
        starts, stops = self._runs(cells)
        ends = (stops - starts).cumsum()
        rows = np.repeat(stops - ends, stops - starts)
        rows += np.arange(len(rows))
        costs, point = np.empty(len(rows), np.float32), -2 * (query - self._origin)
        for start, stop, end in zip(starts.tolist(), stops.tolist(), ends.tolist(), strict=True):
            np.vecdot(self.vectors[start:stop], point, out=costs[end - stop + start : end])
        costs += self._norms[rows]
        slack = PRODUCT_ERROR * (self._spread**2 + self._longest * float(np.linalg.norm(point)))
        best = rows[costs <= np.partition(costs, count - 1)[count - 1] + 2 * slack] if count < len(rows) else rows
        distances = squared_norms(self.vectors[best] - query)
        order = distances.argsort(kind="stable")[:count]
        return best[order], distances[order], len(rows)

    def _runs(self, cells: Ints) -> tuple[Ints, Ints]:
        """Return where the cells' rows start and stop, joining cells that lie side by side."""
        cells = np.sort(cells)
        starts, stops = self._starts[cells], self._starts[cells + 1]
        gaps = starts[1:] != stops[:-1]
        return starts[np.append(True, gaps)], stops[np.append(gaps, True)]
