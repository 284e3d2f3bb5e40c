"""Telling whether a set of documents has changed, without reading them.

A shard numbers its writes in rising order. If documents come, go or change, either their count differs or the sum of
their numbers has risen. The sum of squares also catches a filter whose meaning moves, as one with `now` does.
Shards count separately, so each has a stamp of its own.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from quadlens.plugin.generation import VERSION, Generation
from quadlens.plugin.index import MAX_SHARDS, Superseded, on_shard
from quadlens.schemas.arrays import Ints, Json

Stamps = NDArray[np.float64]  # (..., 3)

_PARTS = ("count", "sum", "sum_of_squares")
_STAMP = {"stamp": {"extended_stats": {"field": VERSION}}}
_SQUARES_ROUNDING = 1e-13


def shard_numbers(generation: Generation) -> list[int]:
    """Return the shards that a search reaches. Through an alias with routing, they are not all."""

    def reached(**parameters: str) -> int:
        return int(generation.search({"size": 0, "track_total_hits": False}, **parameters)["_shards"]["total"])

    return list(islice((shard for shard in range(MAX_SHARDS) if reached(preference=on_shard(shard))), reached()))


def of_shard(generation: Generation, filters: Sequence[Json], shard: int) -> Stamps:
    """Return the stamp of a shard's matching documents. The engine keeps the answer until the shard changes."""
    return _read(_aggregate(generation, filters, shard, _STAMP))


def of_cells(generation: Generation, filters: Sequence[Json], shard: int) -> Stamps:
    """Return a stamp for each cell."""
    model = generation.model
    by_cell = {"cells": {"terms": {"field": generation.cell_field, "size": len(model.tags)}, "aggs": _STAMP}}
    stamps = np.zeros((len(model.tags), len(_PARTS)))
    for bucket in _aggregate(generation, filters, shard, by_cell)["cells"]["buckets"]:
        stamps[model.landmark_of[bucket["key"]]] = _read(bucket)
    return stamps


def of_versions(versions: Ints, groups: Ints, group_count: int) -> Stamps:
    """Return the stamp that the engine would give each group of documents with these versions."""
    stamps = np.zeros((group_count, len(_PARTS)))
    order = groups.argsort(kind="stable")
    present, starts = np.unique(groups[order], return_index=True)
    for power in range(len(_PARTS)):  # reduceat adds in pairs, which rounds far less than bincount.
        stamps[present, power] = np.add.reduceat(versions[order].astype(np.float64) ** power, starts)
    return stamps


def agree(ours: Stamps, theirs: Stamps) -> NDArray[np.bool_]:
    """Return whether each pair of stamps stands for the same documents."""
    return np.asarray((np.abs(ours - theirs) <= ours * (0, 0, _SQUARES_ROUNDING)).all(axis=-1))


def _aggregate(generation: Generation, filters: Sequence[Json], shard: int, aggregations: Json) -> Json:
    body = {"size": 0, "query": generation.passing(filters), "aggs": aggregations}
    reply = generation.search(body, preference=on_shard(shard))
    if not reply["_shards"]["total"]:
        raise Superseded(f"{generation.name!r} no longer has shard {shard}. Preload it again.")
    return dict(reply["aggregations"])


def _read(aggregations: Json) -> Stamps:
    return np.array([aggregations["stamp"][part] or 0 for part in _PARTS], np.float64)
