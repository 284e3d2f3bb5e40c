"""Telling whether a set of documents has changed, without reading them.

A shard numbers its writes in rising order. If documents come, go or change, either their count differs or the sum of
their numbers has risen. The sum of squares also catches a filter whose meaning moves, as one with `now` does.
Shards count separately, so each has a stamp of its own.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from quadlens.errors import EngineError, QuadlensError
from quadlens.plugin.connection import encode, engine_error
from quadlens.plugin.generation import VERSION, Generation
from quadlens.plugin.index import MAX_SHARDS, Superseded, whole
from quadlens.plugin.paths import path
from quadlens.schemas.arrays import Ints, Json

Stamps = NDArray[np.float64]  # (..., 3)

_PARTS = ("count", "sum", "sum_of_squares")
STAMP = {"stamp": {"extended_stats": {"field": VERSION}}}
_SQUARES_ROUNDING = 1e-13
# The newest document shows the index's name, a history that went another way after a restore, and hidden fields.
_NEWEST = {"newest": {"top_hits": {"size": 1, "sort": {VERSION: "desc"}}}}
_STEADY = "responses.aggregations,responses.error,responses.timed_out,responses._shards"
_VERSIONS_AT_ONCE = 1 << 16


class Shard(NamedTuple):
    """A shard's stamp, and the hit with its highest version."""

    stamp: Stamps
    newest: Json | None


class Seen(NamedTuple):
    """Some shards at one moment. While they stay so, the engine gives the same `reply` again from its request cache."""

    asked: float
    shards: list[Shard]
    reply: bytes
    ask_again: Callable[[], Callable[[], bytes | None]]

    def is_same(self, reply: bytes | None) -> bool:
        """Whether a later reply shows the same documents. Another copy of a shard may round its sums differently."""
        if reply is None or reply == self.reply:
            return reply is not None
        with suppress(QuadlensError, ValueError):
            pairs = zip(self.shards, _shards(reply), strict=True)
            return all(agree(ours.stamp, theirs.stamp) and ours.newest == theirs.newest for ours, theirs in pairs)
        return False


def on_shard(shard: int) -> str:
    """Return the `preference` that asks one shard."""
    return f"_shards:{shard}"


def shard_numbers(generation: Generation) -> list[int]:
    """Return the shards that a search reaches. Through an alias with routing, they are not all."""

    def reached(**parameters: str) -> int:
        return int(generation.search({"size": 0, "track_total_hits": False}, **parameters)["_shards"]["total"])

    return list(islice((shard for shard in range(MAX_SHARDS) if reached(preference=on_shard(shard))), reached()))


def see(generation: Generation, filters: Sequence[Json], shards: Sequence[int]) -> Seen:
    """Ask for the stamps of the matching documents, in one request."""
    body = encode({"size": 0, "track_total_hits": False, "query": generation.passing(filters), "aggs": STAMP | _NEWEST})
    lines = b"".join(b"%b\n%b\n" % (encode({"preference": on_shard(shard)}), body) for shard in shards)
    target, asked = f"{path(generation.name, '_msearch')}?filter_path={_STEADY}", time.monotonic()
    reply = generation.engine.request("POST", target, lines, raw=True)
    return Seen(asked, _shards(reply), reply, partial(generation.engine.begin, "POST", target, lines))


def _shards(reply: bytes) -> list[Shard]:
    found = []
    try:
        responses = orjson.loads(reply)["responses"]
    except ValueError:
        raise EngineError("The newest document's _source is not standard JSON. Write it again as that.") from None
    for response in responses:
        if "error" in response:
            raise engine_error(503, response)
        if not whole(response)["_shards"]["total"]:
            raise Superseded("The collection has lost a shard since it was cached. Try again.")
        aggregations = response["aggregations"]
        found.append(Shard(read(aggregations), next(iter(aggregations["newest"]["hits"]["hits"]), None)))
    return found


def of_cells(generation: Generation, filters: Sequence[Json], shard: int) -> Stamps:
    """Return a stamp for each cell."""
    model = generation.model
    by_cell = {"cells": {"terms": {"field": generation.cell_field, "size": len(model.tags)}, "aggs": STAMP}}
    stamps = np.zeros((len(model.tags), len(_PARTS)))
    body = {"size": 0, "query": generation.passing(filters), "aggs": by_cell}
    for bucket in generation.search(body, preference=on_shard(shard))["aggregations"]["cells"]["buckets"]:
        stamps[model.landmark_of[bucket["key"]]] = read(bucket)
    return stamps


def of_versions(versions: Ints, groups: Ints, group_count: int) -> Stamps:
    """Return the stamp that the engine would give each group of documents with these versions."""
    stamps = np.zeros((group_count, len(_PARTS)))
    order = groups.argsort(kind="stable")
    present, starts = np.unique(groups[order], return_index=True)
    for power in range(len(_PARTS)):  # reduceat adds in pairs, which rounds far less than bincount.
        stamps[present, power] = np.add.reduceat(versions[order].astype(np.float64) ** power, starts)
    return stamps


def exact(versions: Ints) -> tuple[int, int, int]:
    """Return the stamp of these versions in whole numbers, to which others can be added without rounding."""
    total = squares = 0
    for start in range(0, len(versions), _VERSIONS_AT_ONCE):
        some = versions[start : start + _VERSIONS_AT_ONCE].tolist()
        total, squares = total + sum(some), squares + int(math.sumprod(some, some))
    return len(versions), total, squares


def agree(ours: ArrayLike, theirs: Stamps) -> NDArray[np.bool_]:
    """Return whether each pair of stamps stands for the same documents."""
    gaps = np.abs(np.array(ours, np.float64) - theirs)
    return np.asarray((gaps <= theirs * (0, 0, _SQUARES_ROUNDING)).all(axis=-1))


def read(aggregations: Json) -> Stamps:
    """Return the stamp that the aggregation `STAMP` gave."""
    return np.array([aggregations["stamp"][part] or 0 for part in _PARTS], np.float64)
