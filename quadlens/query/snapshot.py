"""A copy of some documents' vectors that can tell whether it is up to date."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from quadlens.errors import InputError
from quadlens.model.exact import Rows
from quadlens.model.shelves import Shelves
from quadlens.plugin import stamps
from quadlens.plugin.generation import Generation
from quadlens.progress import progress
from quadlens.schemas.arrays import Floats, Ints, Json

_BYTES_BESIDES_VECTOR = 100


@dataclass(frozen=True)
class Snapshot:
    """The documents that passed some filters. Each array has a row for each."""

    source: tuple[str, str]  # The index and the generation
    shard_numbers: list[int]
    shelves: Shelves
    ids: NDArray[Any]
    shards: Ints  # Places in `shard_numbers`
    versions: Ints

    @classmethod
    def take(cls, generation: Generation, filters: Sequence[Json], old: Self | None, *, quiet: bool) -> Self:
        """Read the documents, keeping the cells of an older snapshot that have not changed."""
        model, numbers = generation.model, stamps.shard_numbers(generation)
        wanted = np.stack([stamps.of_cells(generation, filters, number) for number in numbers])
        _check_room(generation, int(wanted[..., 0].sum()))
        matrices = [np.empty((0, generation.manifest.dimension), np.float32)]
        columns: list[tuple[NDArray[Any], ...]] = [tuple(np.empty((4, 0), np.intp))]
        changed = wanted[..., 0] > 0
        if old is not None and old.is_of(generation) and old.shard_numbers == numbers:
            groups = old.shards * len(model.tags) + old.shelves.cells
            same = stamps.agree(stamps.of_versions(old.versions, groups, changed.size).reshape(wanted.shape), wanted)
            changed &= ~same
            matrices.append(old.shelves.vectors)
            columns.append((np.where(same.ravel()[groups], old.shelves.cells, -1), old.ids, old.shards, old.versions))
        with progress("Preloading", 0 if quiet else int(wanted[changed, 0].sum()), "vectors") as advance:
            for shard in np.flatnonzero(changed.any(axis=1)).tolist():
                lookup = generation.in_cells(np.flatnonzero(changed[shard]))
                for block in generation.blocks([lookup, *filters], numbers[shard]):
                    ids = np.array(block.ids, object)
                    matrices.append(block.vectors)
                    columns.append((model.landmarks_of(block.cells), ids, np.full(len(ids), shard), block.versions))
                    advance(len(ids))
        cells, *others = map(np.concatenate, zip(*columns, strict=True))
        order = cells.argsort(kind="stable")[(cells < 0).sum() :]
        shelves = Shelves(_gathered(matrices, order), cells[order], len(model.tags), model.codec.mean)
        return cls(_source(generation), numbers, shelves, *(column[order] for column in others))

    def is_of(self, generation: Generation) -> bool:
        """Whether it was read from this fit."""
        return self.source == _source(generation)

    def is_current(self, generation: Generation, filters: Sequence[Json]) -> bool:
        """Ask the engine whether these are exactly the documents that pass now."""
        pairs = zip(self.shard_numbers, self._stamps, strict=True)
        return all(stamps.agree(ours, stamps.of_shard(generation, filters, number)) for number, ours in pairs)

    def named_vectors(self) -> Iterator[tuple[list[str], Floats]]:
        """Yield the documents' ids and vectors, some at a time."""
        for rows in Rows(self.shelves.vectors, "l2").slices():
            yield self.ids[rows].tolist(), self.shelves.vectors[rows]

    def by_cell(self, cells: Ints) -> Iterator[tuple[int, Floats, NDArray[Any]]]:
        """Yield each of these cells that has documents, with their vectors and ids."""
        for cell, rows in zip(cells.tolist(), self.shelves.rows_of(cells), strict=True):
            if rows.start < rows.stop:
                yield cell, self.shelves.vectors[rows], self.ids[rows]

    @cached_property
    def _stamps(self) -> stamps.Stamps:
        # From the documents as read, so that a write during the reading cannot go unnoticed.
        return stamps.of_versions(self.versions, self.shards, len(self.shard_numbers))


def _source(generation: Generation) -> tuple[str, str]:
    return generation.index, generation.manifest.generation


def _gathered(matrices: list[Floats], rows: Ints) -> Floats:
    """Return `np.concatenate(matrices)[rows]` without the copy in between."""
    ends = np.cumsum([len(matrix) for matrix in matrices])
    places = np.full(ends[-1], len(rows))  # Unwanted rows land in a spare one.
    places[rows] = np.arange(len(rows))
    gathered = np.empty((len(rows) + 1, matrices[0].shape[1]), np.float32)
    for matrix, own in zip(matrices, np.split(places, ends[:-1]), strict=True):
        gathered[own] = matrix
    return gathered[:-1]


def _check_room(generation: Generation, count: int) -> None:
    import psutil

    needed = 2 * count * (4 * generation.manifest.dimension + _BYTES_BESIDES_VECTOR)  # As read, and sorted
    if needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"Preloading {count:,} vectors takes {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. "
            "Preload a filter, or search without preloading."
        )
