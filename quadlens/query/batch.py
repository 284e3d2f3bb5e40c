"""Many queries at once: each cell that they need is read once, and scored with one matrix product."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quadlens.model.exact import Leaders
from quadlens.model.threads import sharing_cores
from quadlens.plugin.generation import Block, Generation
from quadlens.query.results import Hit, Result, similarity
from quadlens.query.session import Reader
from quadlens.query.snapshot import Snapshot
from quadlens.schemas.arrays import Floats, Ints, Json

# Reading this many stored vectors costs about as much as one query, and a request for them as much again.
_READS_PER_QUERY = 100
# Scoring this many pairs of a query and a vector costs about as much as reading one.
_PAIRS_PER_READ = 2000
_QUERIES_AT_ONCE = 20_000
_ROUTES_AT_ONCE = 1 << 20
_DOCUMENTS_PER_READ = 4000
_THREADS = 4


def search_many(
    reader: Reader,
    queries: Floats,
    k: int,
    filters: Sequence[Json],
    effort: float,
    source: Json | bool,
    search_one: Callable[[Floats], Result],
    snapshot: Snapshot | None,
) -> list[Result]:
    """Return a result for each comparable query. `search_one` answers those that are cheaper alone."""
    due = 0 if filters else k  # A filter is read whole, so its short lists are complete.
    if snapshot:
        due = min(k, len(snapshot.ids))  # Fewer means that a hit has since been deleted.
    results: list[Result] = []
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        some = queries[start : start + _QUERIES_AT_ONCE]
        if filters:
            together = _filtered(reader, some, k, filters, snapshot)
        else:
            together = _unfiltered(reader.generation, some, k, effort, snapshot)
        found = _results(reader.generation, together, source) if together else [Result([])] * len(some)
        # Planning for one query looks further when its cells fall short.
        alone = [row for row, result in enumerate(found) if not together or len(result.hits) < due]
        with ThreadPoolExecutor(_THREADS) as pool:
            for row, result in zip(alone, pool.map(search_one, some[alone]), strict=True):
                found[row] = result
        results += found
    reader.generation.verify()
    return results


def exact(named_vectors: Iterable[tuple[list[str], Floats]], queries: Floats, k: int) -> Leaders:
    """Compare every query with every document."""
    leaders = Leaders(queries, k, object)
    for ids, vectors in named_vectors:
        leaders.challenge(vectors, np.array(ids, object))
    return leaders


def _filtered(
    reader: Reader, queries: Floats, k: int, filters: Sequence[Json], snapshot: Snapshot | None
) -> Leaders | None:
    cost = reader.recent_count(filters) * ((snapshot is None) + len(queries) / _PAIRS_PER_READ)
    if cost >= 2 * _READS_PER_QUERY * len(queries):
        return None
    return exact(snapshot.named_vectors() if snapshot else reader.generation.named_vectors(filters), queries, k)


def _unfiltered(
    generation: Generation, queries: Floats, k: int, effort: float, snapshot: Snapshot | None
) -> Leaders | None:
    model = generation.model
    step = max(1, _ROUTES_AT_ONCE // len(model.tags))
    with sharing_cores(_THREADS), ThreadPoolExecutor(_THREADS) as pool:
        parts = np.split(queries, range(step, len(queries), step))
        routes = list(pool.map(partial(model.route, depth=max(k, 10), effort=effort), parts))
    asking = np.concatenate([rows + number * step for number, (rows, _) in enumerate(routes)])
    cells = np.concatenate([cells for _, cells in routes])
    order = cells.astype(np.uint16).argsort(kind="stable")  # A radix sort
    needed, starts = np.unique(cells[order], return_index=True)
    if snapshot is None and model.counts[needed].sum() > _READS_PER_QUERY * len(queries):
        return None

    askers = dict(zip(needed.tolist(), np.split(asking[order], starts[1:]), strict=True))
    leaders = Leaders(queries, k, object)
    with sharing_cores(2):
        for cell, vectors, ids in snapshot.by_cell(needed) if snapshot else _read_by_cell(generation, needed):
            leaders.challenge(vectors, ids, askers[cell])
    return leaders


def _read_by_cell(generation: Generation, cells: Ints) -> Iterator[tuple[int, Floats, NDArray[Any]]]:
    for block in _read_ahead(generation, cells):
        ids, members = np.array(block.ids, object), generation.model.landmarks_of(block.cells)
        for cell in np.unique(members).tolist():
            yield cell, block.vectors[members == cell], ids[members == cell]


def _read_ahead(generation: Generation, cells: Ints) -> Iterator[Block]:
    """Yield the cells' documents, fetching the next while these are scored."""
    model = generation.model
    reads = model.counts[cells].cumsum() // _DOCUMENTS_PER_READ
    groups = np.split(cells, np.flatnonzero(np.diff(reads)) + 1)
    blocks = chain.from_iterable(generation.blocks([generation.in_cells(group)]) for group in groups)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block


def _results(generation: Generation, leaders: Leaders, source: Json | bool) -> list[Result]:
    names, distances = leaders.standings()
    found = np.isfinite(distances)
    sources = generation.sources(set(names[found]), source)
    scores = np.vectorize(similarity)(distances, generation.manifest.metric)
    return [
        Result([Hit(id, score, sources[id]) for id, score in zip(ids[:size], row, strict=False) if id in sources])
        for ids, row, size in zip(names.tolist(), scores.tolist(), found.sum(axis=1), strict=True)
    ]
