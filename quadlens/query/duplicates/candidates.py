"""The documents whose vectors are near another's. This part knows nothing of pictures."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from quadlens.model.exact import Rows
from quadlens.model.pairs import NeighbourGraph, neighbour_graph
from quadlens.plugin.columns import blaming
from quadlens.plugin.spool import spooled
from quadlens.progress import progress
from quadlens.query.cache.snapshot import Snapshot
from quadlens.query.session import Reader
from quadlens.schemas.arrays import Floats, Json


@dataclass(frozen=True)
class Candidates:
    """Each row's id and vector, and which rows are near each other."""

    ids: list[str]
    vectors: Floats
    graph: NeighbourGraph


@contextmanager
def candidates(reader: Reader, filters: Sequence[Json], limit: float) -> Iterator[Candidates]:
    """Read every vector that passes the filters, and link those within a squared distance."""
    generation = reader.generation
    ids: list[str] = []

    def blocks() -> Iterator[Floats]:
        with progress("Reading", reader.recent_count(filters), "vectors") as advance:
            cached = reader.cache.lend(generation, filters, time.monotonic(), Snapshot.named_vectors)
            for names, vectors in cached or generation.named_vectors(filters):
                ids.extend(names)
                advance(len(names))
                yield vectors

    with blaming(filters), spooled(blocks(), generation.manifest.dimension) as matrix:
        generation.verify()
        yield Candidates(ids, matrix, neighbour_graph(Rows(matrix, "l2"), generation.model.codec, limit))
