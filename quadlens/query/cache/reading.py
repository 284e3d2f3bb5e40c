"""Reading documents from the engine into the cache's rows."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import Any, TypedDict

import msgspec
import numpy as np
import orjson

from quadlens.errors import InputError
from quadlens.plugin import stamps
from quadlens.plugin.generation import VERSION, Generation
from quadlens.query.cache.table import PLACE, Page
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Ints, Json

_PAGE = 1000  # Parsing one holds Python's lock, and searches wait for that.


class _Hit(TypedDict, total=False):
    _index: str
    _id: str
    _seq_no: int
    _routing: str
    _source: dict[str, msgspec.Raw]  # So that numbers keep their spelling
    matched_queries: Any


class _Hits(TypedDict):
    total: Any
    hits: list[_Hit]


class _Reply(TypedDict, total=False):
    _scroll_id: str
    timed_out: bool
    _shards: Any
    hits: _Hits


_parse = msgspec.json.Decoder(_Reply).decode


def read_pages(
    generation: Generation, filters: Sequence[Json], shard: int, named: Sequence[Sequence[Json]] = ()
) -> Iterator[tuple[Page, list[list[bool]]]]:
    """Yield a shard's documents that pass the filters, and for each `named` list of filters which of them pass it."""
    should = [{"bool": {"filter": each, "_name": f"quadlens-{place}"}} for place, each in enumerate(named)]
    query = {"bool": generation.passing(filters)["bool"] | {"should": should}}
    verbatim = replace(generation, engine=generation.engine.parsing_with(_parse))
    pages = verbatim.scan(
        {"query": query, "size": _PAGE, "seq_no_primary_term": True}, preference=stamps.on_shard(shard)
    )
    with ThreadPoolExecutor(1, "quadlens-cache-read") as pool:  # The engine fills a page while the last is parsed.
        coming = pool.submit(next, pages, None)
        while (hits := coming.result()) is not None:
            coming = pool.submit(next, pages, None)
            matched = [[clause["bool"]["_name"] in hit.get("matched_queries", ()) for hit in hits] for clause in should]
            yield _page(generation, hits, shard), matched


def read_versions(
    generation: Generation, among: Sequence[Json], filters: Sequence[Json], shard: int
) -> tuple[Ints, stamps.Stamps]:
    """Return the versions that pass the filters `among` some of a shard's documents, and the stamp of all of those."""
    selection = {"query": generation.passing(among), "aggs": stamps.STAMP, "post_filter": generation.passing(filters)}
    body = selection | {"stored_fields": "_none_", "docvalue_fields": [VERSION]}
    replies = generation.scroll(body, preference=stamps.on_shard(shard))
    first = next(replies)
    versions = (hit["fields"][VERSION][0] for reply in chain([first], replies) for hit in reply["hits"]["hits"])
    return np.fromiter(versions, np.int64), stamps.read(first["aggregations"])


def _page(generation: Generation, hits: list[Json], shard: int) -> Page:
    cell, landmark_of = fields.leaf(generation.cell_field), generation.model.landmark_of
    try:
        objects = [msgspec.json.decode(hit["_source"][fields.ROOT]) for hit in hits]
        places = [(hit[VERSION], landmark_of[ours[cell]], shard) for hit, ours in zip(hits, objects, strict=True)]
        stored = vectors.read(ours["vector"] for ours in objects)
    except KeyError:
        raise InputError(f"The _source of {generation.name!r} does not show quadlens's own fields.") from None
    extras, sources = [], []
    for hit, ours in zip(hits, objects, strict=True):
        id = fields.id_of(hit["_id"], ours.get("id", ""))
        rare = ({"id": id} if id != hit["_id"] else {}) | ({"_routing": hit["_routing"]} if "_routing" in hit else {})
        extras.append(orjson.dumps(rare) if rare else b"")
        sources.append(msgspec.json.encode(hit["_source"] | {fields.ROOT: fields.shown(ours)}))
    return Page(np.array(places, PLACE), stored, [hit["_id"].encode() for hit in hits], extras, sources)
