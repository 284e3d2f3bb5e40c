"""Reading a collection as one fit left it, and noticing when another has taken its place."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from quadlens.errors import EngineError, InputError, NotFound
from quadlens.model.fitted import Model
from quadlens.plugin import models
from quadlens.plugin.columns import Columns
from quadlens.plugin.connection import Engine
from quadlens.plugin.index import Index, Superseded
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Floats, Ints, Json
from quadlens.schemas.manifest import Manifest, check_name

VERSION = "_seq_no"
# An attached index keeps its name through a refit, so only a look at its mapping shows one.
RECHECK_SECONDS = 5
_PAGE_BYTES = 1 << 24
_ATTEMPTS = 4


@dataclass(frozen=True)
class Generation(Index):
    """A collection's index and model at one moment."""

    manifest: Manifest

    @classmethod
    def of(cls, index: Index) -> Self:
        """Return the collection that an index holds."""
        if (manifest := models.find_manifest(index)) is None:
            raise InputError(
                f"{index.name!r} is an index that quadlens did not create. "
                "Choose another name, or add image search to it with `quadlens attach`."
            )
        return cls(**{name: getattr(index, name) for name in Index.__dataclass_fields__}, manifest=manifest)

    @cached_property
    def model(self) -> Model:
        """The fitted model, fetched on first use."""
        return models.load(self.engine, self.manifest)

    @cached_property
    def columns(self) -> Columns:
        """The mapped fields."""
        return Columns(self.mappings)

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
    def page_size(self) -> int:
        """The hits that a long read asks for at once. Long vectors make for short pages."""
        return min(super().page_size, _PAGE_BYTES // (3 * self.manifest.dimension))

    def named_vectors(self, filters: Sequence[Json]) -> Iterator[tuple[list[str], Floats]]:
        """Yield the ids and stored vectors of every searchable document that passes the filters, a page at a time."""
        for hits in self.scan({"query": self.passing(filters), **values_only(fields.VECTOR)}):
            yield [*map(id_of, hits)], vectors.read(hit["fields"][fields.VECTOR][0] for hit in hits)

    def sources(self, ids: Iterable[str], source: Json | bool) -> dict[str, Json]:
        """Return the filtered `_source` of each id that exists."""
        if source is False:
            return {id: {} for id in ids}
        keys = {self.manifest.key(id): id for id in ids}
        return {keys[key]: document.get("_source", {}) for key, document in self.fetch(list(keys), source).items()}

    def cell_counts(self, query: Json | None = None) -> dict[str, int]:
        """Return the number of matching documents in each cell that has any."""
        cells = {"terms": {"field": self.cell_field, "size": len(self.model.tags)}}
        reply = self.search({"size": 0, "query": query or {"match_all": {}}, "aggs": {"cells": cells}})
        return {bucket["key"]: bucket["doc_count"] for bucket in reply["aggregations"]["cells"]["buckets"]}


class Follower:
    """Keeps up with a collection through refits. Safe to share between threads."""

    def __init__(self, engine: Engine, name: str, *, as_stored: bool = False):
        self.engine = engine
        self._as_stored = as_stored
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
        latest = Generation.of(Index.open(self.engine, self.name, as_stored=self._as_stored))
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
        if generation.manifest.refits_in_place and self.current().manifest.generation != generation.manifest.generation:
            raise Superseded(f"The index {self.name!r} was refitted while it was being read. Try again.")
        return result


def values_only(*names: str) -> Json:
    """Return the part of a request that asks for these doc values, what `id_of` needs, and no source."""
    return {"_source": False, "docvalue_fields": [fields.ID, *names]}


def id_of(hit: Json) -> str:
    """Return the id of a hit that was asked for with `values_only`."""
    return fields.id_of(hit["_id"], hit.get("fields", {}).get(fields.ID, ("",))[0])
