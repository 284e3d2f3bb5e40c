"""Many queries at once."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from quadlens.model.exact import Leaders
from quadlens.model.threads import sharing_cores
from quadlens.query.cache.cache import DOCUMENTS_PER_SEARCH
from quadlens.query.cache.snapshot import CacheBackend, Snapshot
from quadlens.query.rank import Found, rank
from quadlens.query.results import Hit, Result, similarity
from quadlens.query.session import DEFAULT_SOURCE, Reader
from quadlens.schemas.arrays import Floats, Json
from quadlens.schemas.vectors import origin_of

# Scoring this many pairs of a query and a vector costs about as much as reading one.
_PAIRS_PER_READ = 2000
_TERMS_AT_ONCE = 1 << 19
_THREADS = 4


def search_many(
    reader: Reader,
    queries: Floats,
    k: int,
    filters: Sequence[Json],
    effort: float,
    source: Json | bool,
    search_one: Callable[[Floats], Result],
) -> list[Result]:
    """Return a result for each comparable query. `search_one` answers those that are cheaper alone."""
    generation, count = reader.generation, len(queries)
    if not count:
        return []
    rows = reader.cache.lend(generation, filters, time.monotonic(), lambda snapshot, key: (snapshot, key))
    if rows := rows or reader.cache.for_batch(generation, filters, count):
        results, due = _in_cache(reader, *rows, queries, k, effort, source), min(k, rows[0].selection(rows[1]).size)
    elif filters and reader.recent_count(filters) * (1 + count / _PAIRS_PER_READ) < 2 * DOCUMENTS_PER_SEARCH * count:
        ids, distances = exact(generation.named_vectors(filters), queries, k).standings()
        sources = generation.sources(set(ids[np.isfinite(distances)]), source)
        results, due = _results(reader, ids, distances, {id: (id, found) for id, found in sources.items()}), 0
        generation.verify()
    else:
        results, due = [Result([])] * count, k
    alone = [row for row, result in enumerate(results) if len(result.hits) < due]  # Or a hit has just been deleted.
    with ThreadPoolExecutor(_THREADS) as pool:
        for row, result in zip(
            alone, pool.map(search_one, queries[alone] + origin_of(generation.manifest.origin)), strict=True
        ):
            results[row] = result
    return results


def exact(named_vectors: Iterable[tuple[list[str], Floats]], queries: Floats, k: int) -> Leaders:
    """Compare every query with every document."""
    leaders = Leaders(queries, k, object)
    for ids, vectors in named_vectors:
        leaders.challenge(vectors, np.array(ids, object))
    return leaders


def _in_cache(
    reader: Reader,
    snapshot: Snapshot,
    filter: bytes | None,
    queries: Floats,
    k: int,
    effort: float,
    source: Json | bool,
) -> list[Result]:
    model, table, threads = snapshot.generation.model, snapshot.table, os.process_cpu_count() or 1
    step = max(1, _TERMS_AT_ONCE // max(len(model.tags), len(snapshot.selection(filter).loose) // 8, k))
    ranked = partial(_ranked, snapshot, filter, k, effort)
    with sharing_cores(threads), ThreadPoolExecutor(threads) as pool:
        found = list(pool.map(ranked, np.split(queries, range(step, len(queries), step))))
    rows, distances = np.vstack([part.items for part in found]), np.vstack([part.distances for part in found])
    ids = {row: snapshot.id(row) for row in np.unique(rows[rows >= 0]).tolist()}
    if table.has_sources and source == DEFAULT_SOURCE:
        documents = {row: (id, orjson.loads(table.sources[row])) for row, id in ids.items()}
    else:
        sources = snapshot.generation.sources(ids.values(), source)
        documents = {row: (id, sources[id]) for row, id in ids.items() if id in sources}
    return _results(reader, rows, distances, documents)


def _ranked(snapshot: Snapshot, filter: bytes | None, k: int, effort: float, queries: Floats) -> Found:
    model, queries = snapshot.generation.model, np.ascontiguousarray(queries)
    return rank(model, model.codec.probes(queries), CacheBackend(snapshot, filter, queries), k, max(k, 10), effort)


def _results(
    reader: Reader, names: NDArray[Any], distances: Floats, documents: dict[Any, tuple[str, Json]]
) -> list[Result]:
    scores = similarity(distances.astype(np.float64), reader.generation.manifest.metric).tolist()
    return [
        Result([Hit(one[0], score, one[1]) for one, score in zip(map(documents.get, row), each, strict=True) if one])
        for row, each in zip(names.tolist(), scores, strict=True)
    ]
