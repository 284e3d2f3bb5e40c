"""The documents that a cache holds at one moment, and searching them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from quadlens.plugin.generation import Generation
from quadlens.query.cache.table import Table
from quadlens.query.rank import Found, Probed
from quadlens.schemas.arrays import Bytes, Floats, Ints, Json

# A filter with so few matches is scanned exactly, which is quicker than passing over the other rows' codes.
_FEW_ROWS, _FEW_SHARE = 2000, 0.02
# 4-bit codes are rough, so more are reranked than of the engine's. A hit from the last of them implies more beyond.
_MORE_CANDIDATES, _SAFE_DEPTH, _GROWTH = 1.5, 0.6, 4
_ROWS_AT_ONCE = 8192


class Members(NamedTuple):
    """A filter, and a bit for each row that passes it."""

    filters: list[Json]
    bits: Bytes

    @classmethod
    def of(cls, filters: list[Json], passing: NDArray[np.bool_]) -> Members:
        """Pack whether each row passes."""
        return cls(filters, np.packbits(passing, bitorder="little"))

    def passing(self, count: int) -> NDArray[np.bool_]:
        """Unpack whether each of the first rows does."""
        return np.unpackbits(self.bits, count=count, bitorder="little").view(np.bool_)


class Selection(NamedTuple):
    """The rows that a search may return."""

    size: int
    allowed: Bytes | None  # A bit for each row, unless all are
    coded: Ints  # For each cell, how many are found by their codes
    loose: Ints  # The others
    loose_cells: Ints


@dataclass(frozen=True)
class Snapshot:
    """The first rows of a table, less those that were deleted or replaced."""

    generation: Generation
    table: Table
    alive: NDArray[np.bool_]
    shards: list[int]
    stamps: list[tuple[int, int, int]]  # Of each shard's living rows
    newest: list[int]  # The version up to which each shard has been read
    members: dict[bytes, Members]
    _selections: dict[bytes | None, Selection] = field(default_factory=dict, init=False)

    def passing(self, filter: bytes | None) -> NDArray[np.bool_]:
        """Return whether each row is alive and passes a remembered filter."""
        if filter is None:
            return self.alive
        return self.alive & self.members[filter].passing(len(self.alive))

    def selection(self, filter: bytes | None) -> Selection:
        """Return the rows that pass a remembered filter, or all."""
        if filter not in self._selections:
            passing, filed, cells = self.passing(filter), self.table.filed, self.table.places["cell"]
            size, coded = int(np.count_nonzero(passing)), self.table.cell_sizes
            if size <= max(_FEW_ROWS * (filter is not None), _FEW_SHARE * filed):
                filed, coded = 0, np.zeros_like(coded)
            elif filter is not None:
                coded = np.bincount(cells[:filed][passing[:filed]], minlength=len(coded))
            loose = filed + np.flatnonzero(passing[filed:])
            allowed = None if passing[:filed].all() else np.packbits(passing, bitorder="little")
            self._selections[filter] = Selection(size, allowed, coded, loose, cells[loose].astype(np.intp))
        return self._selections[filter]

    def id(self, row: int) -> str:
        """Return a row's id."""
        extras = self.table.extras[row]
        return (extras and orjson.loads(extras).get("id")) or self.table.keys[row].decode()

    def rows_of(self, key: str) -> list[int]:
        """Return the living rows with this `_id`."""
        rows = self.table.rows_of(key.encode(errors="replace"), len(self.alive))
        return [row for row in rows if self.alive[row]]

    def named_vectors(self, filter: bytes | None) -> Iterator[tuple[list[str], Floats]]:
        """Yield the ids and vectors that pass a remembered filter, some at a time."""
        rows = np.flatnonzero(self.passing(filter))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            yield [*map(self.id, some.tolist())], self.table.vectors[some]


class CacheBackend:
    """Ranks a snapshot's rows for `(n, d)` float32 queries."""

    whole_below = 0.0

    def __init__(self, snapshot: Snapshot, filter: bytes | None, queries: Floats):
        self._table, self._selection, self._queries = snapshot.table, snapshot.selection(filter), queries
        self.matches, self.total = self._selection.size, snapshot.generation.model.size
        if filter is not None or self.matches > self.total / 2:  # Else the cache itself is for a filter.
            self.total = snapshot.selection(None).size
        self.probed: Probed

    def nearest(self, queries: Ints, probed: Probed, size: int, candidates: int) -> Found:
        """See `Backend`."""
        from quadlens.model.fastscan import distances_to_rows

        table, selection, points = self._table, self._selection, self._queries[queries]
        self.probed, count = probed, max(round(_MORE_CANDIDATES * candidates), size)
        cells = _padded(probed & (selection.coded > 0))
        rows = table.codes.candidates(points, cells, count, selection.allowed)
        if len(selection.loose):
            rows = np.hstack([rows, _padded(probed.take(selection.loose_cells, axis=1), selection.loose)])
        distances = distances_to_rows(points, table.vectors, rows)
        best = np.arange(len(rows))[:, None], distances.argsort(axis=1, kind="stable")[:, :size]
        nearest = distances[best]
        deepest = distances[:, int(_SAFE_DEPTH * count) : count].min(axis=1)
        is_crowded = (deepest <= nearest[:, -1]) & (nearest[:, -1] > 0) & (rows[:, count - 1] >= 0)
        return Found(rows[best], nearest, is_crowded * (_GROWTH * candidates))

    def scanned(self) -> int:
        """Return how many rows the last round scanned for its first query."""
        probed = self.probed[0]
        return int(self._selection.coded @ probed + probed[self._selection.loose_cells].sum())


def _padded(chosen: NDArray[np.bool_], values: Ints | None = None) -> NDArray[Any]:
    """Return the chosen columns of each row, or their values, filled up to one length with -1."""
    if len(chosen) == 1:
        return np.asarray(chosen[0].nonzero()[0] if values is None else values[chosen[0]])[None]
    counts, columns = chosen.sum(axis=1), np.flatnonzero(chosen) % chosen.shape[1]
    padded = np.full((len(chosen), counts.max()), -1)
    padded[np.arange(padded.shape[1]) < counts[:, None]] = columns if values is None else values[columns]
    return padded
