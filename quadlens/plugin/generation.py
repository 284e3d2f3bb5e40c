"""Reading a collection as one fit left it, and noticing when another has taken its place."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from quadlens.errors import EngineError, InputError, NotFound, QuadlensError
from quadlens.model.fitted import Model
from quadlens.plugin import models
from quadlens.plugin.connection import Engine
from quadlens.plugin.paths import path
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Floats, Ints, Json
from quadlens.schemas.manifest import Manifest, check_name

MAX_RESULT_WINDOW = 10_000
MAX_SHARDS = 1024
VERSION = "_seq_no"
# An attached index keeps its name through a refit, so only a look at its mapping shows one.
RECHECK_SECONDS = 5
_SCROLL_PAGE = 4000
_SCROLL_PATIENCE = "10m"
_PAGE_BYTES = 1 << 24
_REFRESH_SECONDS = 600
_ATTEMPTS = 4


class Superseded(QuadlensError):
    """The collection was refitted or replaced while it was being read."""


class Block(NamedTuple):
    """Some documents' ids, cell tags and `(n, d)` stored vectors, and their versions if one shard was read."""

    ids: list[str]
    cells: list[str]
    vectors: Floats
    versions: Ints


@dataclass(frozen=True)
class Generation:
    """A collection's index, mapping and model at one moment."""

    engine: Engine
    name: str  # The alias, or an attached index's name
    index: str
    manifest: Manifest
    mappings: Json

    @classmethod
    def open(cls, engine: Engine, name: str) -> Self:
        """Look up a collection. Raises `NotFound` if nothing has that name."""
        index, mappings = read_mappings(engine, name)
        stored = mappings.get("_meta", {}).get(fields.ROOT) or models.spare_manifest(engine, index)
        if not stored:
            raise InputError(
                f"{name!r} is an index that quadlens did not create. "
                "Choose another name, or add image search to it with `quadlens attach`."
            )
        return cls(engine, name, index, Manifest.from_json(stored), mappings)

    @cached_property
    def model(self) -> Model:
        """The fitted model, fetched on first use."""
        return models.load(self.engine, self.manifest)

    @cached_property
    def cell_field(self) -> str:
        """The field of tags at the routing depth."""
        return fields.cell(self.manifest.generation)

    @cached_property
    def code_field(self) -> str:
        """The field of ASDPQ codes."""
        return fields.code(self.manifest.generation)

    @cached_property
    def searchable(self) -> Json:
        """The filter for documents that this fit has encoded."""
        return {"exists": {"field": self.cell_field}}

    def passing(self, filters: Sequence[Json]) -> Json:
        """Return the query for searchable documents that pass the filters."""
        return {"bool": {"filter": [self.searchable, *filters]}}

    def in_cells(self, cells: Ints) -> Json:
        """Return the filter for the documents of these landmarks."""
        tags = self.model.tags
        return {"terms": {self.cell_field: [tags[cell] for cell in cells.tolist()]}}

    @property
    def _page_size(self) -> int:
        return min(_SCROLL_PAGE, _PAGE_BYTES // (3 * self.manifest.dimension))

    def refresh(self) -> None:
        """Make every write so far visible to searches."""
        self.engine.request("POST", path(self.name, "_refresh"), timeout=_REFRESH_SECONDS)

    def key(self, id: str) -> str:
        """Return the `_id` of the document with this id."""
        return id if self.manifest.attached else fields.document_key(id)

    def values_only(self, *names: str) -> Json:
        """Return the part of a request that asks for these doc values, what `id_of` needs, and no source."""
        if self.manifest.attached:  # The user may copy a document, and our id with it.
            return {"_source": False, "docvalue_fields": list(names)}
        return by_stored_id(*names)

    @staticmethod
    def id_of(hit: Json) -> str:
        """Return the id of a hit that was asked for with `values_only`."""
        id: str = hit.get("_id") or hit["fields"][fields.ID][0]
        return id

    def verify(self) -> None:
        """Raise `Superseded` unless this is still the collection's current state."""
        if read_mappings(self.engine, self.name) != (self.index, self.mappings):
            raise Superseded(f"The collection {self.name!r} changed while it was being read. Try again.")

    def search(self, body: Json, **parameters: str) -> Json:
        """Run a search. Part of an answer is an error, never a short list."""
        parameters["allow_partial_search_results"] = "false"
        reply = _whole(self.engine.request("POST", path(self.name, "_search"), body, params=parameters))
        if any(hit["_index"] != self.index for hit in reply["hits"]["hits"][:1]):
            raise Superseded(f"The collection {self.name!r} was replaced while it was being read. Try again.")
        return reply

    def count(self, query: Json | None = None) -> int:
        """Return how many documents match, or how many there are."""
        body = {"size": 0, "track_total_hits": True, "query": query or {"match_all": {}}}
        return int(self.search(body)["hits"]["total"]["value"])

    def scan(self, body: Json, **parameters: str) -> Iterator[list[Json]]:
        """Yield every hit of a search, a page at a time, as the index stood at the start."""
        reply = self.search({"size": self._page_size, "sort": ["_doc"], **body}, scroll=_SCROLL_PATIENCE, **parameters)
        try:
            left = reply["hits"]["total"]["value"]
            while hits := reply["hits"]["hits"]:
                yield hits
                left -= len(hits)
                if not left:
                    return
                more = {"scroll": _SCROLL_PATIENCE, "scroll_id": reply["_scroll_id"]}
                reply = _whole(self.engine.request("POST", "/_search/scroll", more))
            if left:
                raise EngineError("The engine lost part of a long read, as when a node leaves. Try again.", status=503)
        finally:
            with suppress(QuadlensError, KeyError):  # It expires by itself.
                self.engine.request("DELETE", "/_search/scroll", {"scroll_id": reply["_scroll_id"]})

    def blocks(self, filters: Sequence[Json] = (), shard: int | None = None) -> Iterator[Block]:
        """Yield the stored vectors of every searchable document that passes the filters, in one shard or in all."""
        names, parameters = [self.cell_field, fields.VECTOR], {}
        if shard is not None:
            names, parameters = [*names, VERSION], {"preference": on_shard(shard)}
        body = {"query": self.passing(filters), **self.values_only(*names)}
        for hits in self.scan(body, **parameters):
            cells, stored, *versions = ([hit["fields"][name][0] for hit in hits] for name in names)
            yield Block([*map(self.id_of, hits)], cells, vectors.read(stored), np.array(versions, np.intp).ravel())

    def named_vectors(self, filters: Sequence[Json]) -> Iterator[tuple[list[str], Floats]]:
        """Yield the ids and stored vectors of every searchable document that passes the filters, a page at a time."""
        return ((block.ids, block.vectors) for block in self.blocks(filters))

    def fetch(self, keys: Sequence[str], source: Json | bool) -> dict[str, Json]:
        """Return the documents that exist among these `_id`s, with their `_source` filtered as given."""
        found: dict[str, Json] = {}
        for start in range(0, len(keys), self._page_size):
            wanted = keys[start : start + self._page_size]
            body = {"query": {"ids": {"values": wanted}}, "size": len(wanted), "_source": source}
            found |= {hit["_id"]: hit for hit in self.search(body)["hits"]["hits"]}
        return found

    def sources(self, ids: Iterable[str], source: Json | bool) -> dict[str, Json]:
        """Return the filtered `_source` of each id that exists."""
        if source is False:
            return {id: {} for id in ids}
        keys = {self.key(id): id for id in ids}
        return {keys[key]: document.get("_source", {}) for key, document in self.fetch(list(keys), source).items()}

    def cell_counts(self, query: Json | None = None) -> dict[str, int]:
        """Return the number of matching documents in each cell that has any."""
        cells = {"terms": {"field": self.cell_field, "size": len(self.model.tags)}}
        reply = self.search({"size": 0, "query": query or {"match_all": {}}, "aggs": {"cells": cells}})
        return {bucket["key"]: bucket["doc_count"] for bucket in reply["aggregations"]["cells"]["buckets"]}


class Follower:
    """Keeps up with a collection through refits. Safe to share between threads."""

    def __init__(self, engine: Engine, name: str):
        self.engine = engine
        self.name = check_name(name)
        self._generation: Generation | None = None
        self._checked = 0.0

    def current(self) -> Generation:
        """Return the generation last seen, looking again every few seconds."""
        if self._generation is None or time.monotonic() - self._checked > RECHECK_SECONDS:
            return self.reload()
        return self._generation

    def reload(self) -> Generation:
        """Look now. The same object is returned while nothing has changed."""
        asked = time.monotonic()
        latest = Generation.open(self.engine, self.name)
        self._checked = asked
        known = self._generation
        if known is not None and known == latest:
            return known
        self._generation = latest
        return latest

    def forget(self) -> None:
        """Start afresh at the next read, as after a write."""
        self._generation = None

    def read[T](self, reader: Callable[[Generation], T]) -> T:
        """Run `reader`, and again on the new generation if it failed because the collection changed."""
        generation = self.current()
        for _ in range(_ATTEMPTS):
            try:
                return self._vouched_for(reader(generation), generation)
            except Superseded, EngineError, InputError, NotFound:
                latest = self.reload()
                if latest == generation:
                    raise
                generation = latest
        return self._vouched_for(reader(generation), generation)

    def _vouched_for[T](self, result: T, generation: Generation) -> T:
        # An attached index starts to lose a fit's fields `RECHECK_SECONDS` after a refit, which a read may outlast.
        if generation.manifest.attached and self.current().manifest.generation != generation.manifest.generation:
            raise Superseded(f"The index {self.name!r} was refitted while it was being read. Try again.")
        return result


def by_stored_id(*names: str) -> Json:
    """Return the part of a request that asks for `quadlens.id` and these doc values, and nothing else."""
    # The _id is stored with the source, and reading it would unpack a block for each hit.
    return {"stored_fields": "_none_", "docvalue_fields": [fields.ID, *names]}


def on_shard(shard: int) -> str:
    """Return the `preference` that asks one shard."""
    return f"_shards:{shard}"


def read_mappings(engine: Engine, name: str) -> tuple[str, Json]:
    """Return the one index behind a name, and its mappings."""
    try:
        indices = engine.request("GET", path(name, "_mapping"))
    except EngineError as error:
        if "index_not_found_exception" not in error.kinds:
            raise
        indices = {}
    if not indices:
        raise NotFound(f"There is no collection {name!r} at {engine.url}. Create it with `quadlens index`.")
    if len(indices) > 1:
        raise InputError(f"{name!r} stands for {len(indices)} indices. Name one of them.")
    ((index, definition),) = indices.items()
    return index, definition["mappings"]


def _whole(reply: Json) -> Json:
    shards = reply["_shards"]
    if reply["timed_out"] or shards["successful"] < shards["total"]:
        causes = "; ".join(str(failure["reason"].get("reason")) for failure in shards.get("failures", ())[:3])
        raise EngineError(
            f"The engine answered only in part ({causes or 'it timed out or lost a shard'}). "
            "Check the cluster's health and try again.",
            status=503,
            body=reply,
        )
    return reply
