"""Copies of a collection's vectors in memory, which are used only while the engine vouches for them."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from quadlens.errors import InputError, QuadlensError
from quadlens.model.exact import Rows
from quadlens.model.shelves import Shelves
from quadlens.plugin import stamps
from quadlens.plugin.connection import encode
from quadlens.plugin.generation import Block, Generation
from quadlens.progress import log, progress
from quadlens.query.question import Filters
from quadlens.schemas.arrays import Floats, Ints, Json

MAX_AGE = 3600
# After catching up, rest this many times as long, so that constant writing cannot keep a client busy.
_REST = 4
_BYTES_BESIDES_VECTOR = 100


@dataclass(frozen=True)
class Snapshot:
    """The documents that passed some filters. Each array has a row for each."""

    fit: tuple[str, str]  # The index and the generation
    shard_count: int
    shelves: Shelves
    ids: NDArray[Any]
    shards: Ints
    versions: Ints

    @classmethod
    def take(cls, generation: Generation, filters: Sequence[Json], old: Self | None, *, quiet: bool) -> Self:
        """Read the documents, keeping the cells of an older snapshot that have not changed."""
        model, shard_count = generation.model, stamps.shard_count(generation)
        wanted = np.stack([stamps.of_cells(generation, filters, shard) for shard in range(shard_count)])
        _check_room(generation, int(wanted[..., 0].sum()))
        nothing = np.empty((0, generation.manifest.dimension), np.float32), *np.empty((4, 0), np.intp)
        parts: list[tuple[NDArray[Any], ...]] = [nothing]
        changed = wanted[..., 0] > 0
        if old is not None and old.fit == _fit_of(generation):
            places = old.shards * len(model.tags) + old.shelves.cells
            same = stamps.agree(stamps.of_versions(old.versions, places, changed.size).reshape(wanted.shape), wanted)
            columns = old.shelves.vectors, old.shelves.cells, old.ids, old.shards, old.versions
            parts.append(tuple(column[same.ravel()[places]] for column in columns))
            changed &= ~same
        with progress("Preloading", 0 if quiet else int(wanted[changed, 0].sum()), "vectors") as advance:
            for shard in np.flatnonzero(changed.any(axis=1)).tolist():
                lookup = generation.in_cells(np.flatnonzero(changed[shard]))
                for block in generation.blocks([lookup, *filters], shard):
                    ids, cells = np.array(block.ids, object), model.landmarks_of(block.cells)
                    parts.append((block.vectors, cells, ids, np.full(len(ids), shard), block.versions))
                    advance(len(ids))
        vectors, cells, *others = map(np.concatenate, zip(*parts, strict=True))
        parts.clear()
        order = cells.argsort(kind="stable")
        shelves = Shelves(vectors[order], cells[order], len(model.tags), model.codec.mean)
        return cls(_fit_of(generation), shard_count, shelves, *(column[order] for column in others))

    def is_current(self, generation: Generation, filters: Sequence[Json]) -> bool:
        """Ask the engine whether these are exactly the documents that pass now."""
        return all(
            stamps.agree(ours, stamps.of_shard(generation, filters, shard)) for shard, ours in enumerate(self._stamps)
        )

    def blocks(self) -> Iterator[Block]:
        """Yield the documents as `Generation.blocks` would, less their cells."""
        for rows in Rows(self.shelves.vectors, "l2").slices():
            yield Block(self.ids[rows].tolist(), [], self.shelves.vectors[rows], self.versions[rows])

    def by_cell(self, cells: Ints) -> Iterator[tuple[int, Floats, NDArray[Any]]]:
        """Yield each of these cells that has documents, with their vectors and ids."""
        for cell, rows in zip(cells.tolist(), self.shelves.rows_of(cells), strict=True):
            if rows.start < rows.stop:
                yield cell, self.shelves.vectors[rows], self.ids[rows]

    @cached_property
    def _stamps(self) -> stamps.Stamps:
        # From the documents as read, so that a write during the reading cannot go unnoticed.
        return stamps.of_versions(self.versions, self.shards, self.shard_count)


class Preloads:
    """A snapshot for each preloaded filter, as it was written. Safe to share between threads."""

    def __init__(self) -> None:
        self._copies: dict[bytes, _Copy] = {}

    def add(self, generation: Generation, given: Filters, filters: Sequence[Json], max_age: float) -> int:
        """Take a snapshot, or bring one up to date, and return its size."""
        if not 0 <= max_age <= MAX_AGE:
            raise InputError(f"max_age is {max_age}. Give a number of seconds from 0 to {MAX_AGE}.")
        known = self._copies.get(_key(given))
        snapshot = Snapshot.take(generation, filters, known.snapshot if known else None, quiet=False)
        generation.verify()
        self._copies[_key(given)] = _Copy(snapshot, max_age)
        return len(snapshot.ids)

    def clear(self) -> None:
        """Forget every snapshot."""
        self._copies = {}

    def doubt(self) -> None:
        """Check each snapshot at its next use, whatever its age, as after a write."""
        for copy in list(self._copies.values()):
            copy.doubted = time.monotonic()

    def current(self, generation: Generation, given: Filters, filters: Sequence[Json]) -> Snapshot | None:
        """Return the filter's snapshot if it is up to date. One that is not catches up in the background."""
        copy = self._copies.get(_key(given)) if self._copies else None
        return copy.current(generation, filters) if copy else None


class _Copy:
    """The latest snapshot for one filter."""

    def __init__(self, snapshot: Snapshot, max_age: float):
        self.snapshot = snapshot
        self.doubted = time.monotonic()
        self._max_age = max_age
        self._vouched = -math.inf  # When the engine last said that nothing had changed
        self._worker = threading.Thread()
        self._rests_until = 0.0
        self._lock = threading.Lock()

    def current(self, generation: Generation, filters: Sequence[Json]) -> Snapshot | None:
        snapshot, now = self.snapshot, time.monotonic()
        if snapshot.fit == _fit_of(generation):
            if self._vouched > max(now - self._max_age, self.doubted):
                return snapshot
            if snapshot.is_current(generation, filters):
                self._vouched = now
                return snapshot
        self._catch_up(generation, filters)
        return None

    def _catch_up(self, generation: Generation, filters: Sequence[Json]) -> None:
        with self._lock:
            if not self._worker.is_alive() and time.monotonic() >= self._rests_until:
                self._worker = threading.Thread(
                    None, self._renew, "quadlens-preload", (generation, filters), daemon=True
                )
                self._worker.start()

    def _renew(self, generation: Generation, filters: Sequence[Json]) -> None:
        start = time.monotonic()
        try:
            self.snapshot = Snapshot.take(generation, filters, self.snapshot, quiet=True)
        except QuadlensError as error:
            log.debug("The engine answers until the preloaded vectors catch up: %s", error)
        self._rests_until = time.monotonic() + _REST * (time.monotonic() - start)


def _key(given: Filters) -> bytes:
    return encode({"filters": [given] if isinstance(given, str | dict) else given or []})


def _fit_of(generation: Generation) -> tuple[str, str]:
    return generation.index, generation.manifest.generation


def _check_room(generation: Generation, count: int) -> None:
    import psutil

    needed = 2 * count * (4 * generation.manifest.dimension + _BYTES_BESIDES_VECTOR)  # Sorting makes a second copy.
    if needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"Preloading {count:,} vectors takes {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. "
            "Preload a filter, or search without preloading."
        )
