"""The user's index: whether its documents can be rewritten without loss, and our part of its mapping."""

import secrets
from collections.abc import Iterator
from functools import cached_property

from quadlens.errors import EngineError, InputError, NotFound
from quadlens.indexer.ledger import Ledger
from quadlens.indexer.patience import PatientEngine
from quadlens.indexer.rebuild import read_settings
from quadlens.plugin.connection import Engine
from quadlens.plugin.generation import Generation, read_mappings
from quadlens.plugin.paths import path
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import Manifest

_PAGE = 500


class Host:
    """The one index behind a name. Its models are kept under the index's own name, so an alias is free to move."""

    def __init__(self, engine: Engine, name: str):
        try:
            self.index, _ = read_mappings(engine, name)
        except NotFound:
            raise NotFound(f"There is no index {name!r} at {engine.url}. Name one that you already have.") from None
        self.name = name
        self.engine = PatientEngine(engine)
        self.ledger = Ledger(self.engine, self.index)
        if (manifest := self.manifest()) and not manifest.attached:
            raise InputError(f"quadlens created {name!r}. Change it with `quadlens index` and `quadlens delete`.")

    def mappings(self) -> Json:
        """Return the mappings as they are now."""
        return read_mappings(self.engine, self.index)[1]

    def manifest(self) -> Manifest | None:
        """Return the manifest, if search is attached."""
        stored = self.mappings().get("_meta", {}).get(fields.ROOT)
        return Manifest.from_json(stored) if stored else None

    def generation(self) -> Generation:
        """Return the current fit of the whole index, whatever an alias hides."""
        return Generation.open(self.engine, self.index)

    def view(self, *, whole: bool = False) -> Generation:
        """Return a reader that needs no fit. Unless `whole`, it sees what the name shows: an alias may filter."""
        unfitted = Manifest(self.index, "", "", "cosine", 1)
        return Generation(self.engine, self.index if whole else self.name, self.index, unfitted, {})

    def scan(self, query: Json, source: list[str], *, whole: bool = False) -> Iterator[Json]:
        """Yield the matching documents with these fields."""
        body = {"query": query, "size": _PAGE, "_source": {"includes": source, **self.all_vectors} if source else False}
        for hits in self.view(whole=whole).scan(body):
            yield from hits

    def aliases(self, manifest: Manifest | None) -> list[str]:
        """Return the filtered aliases that are attached, this name included, or none once the whole index is."""
        known = (manifest.attached or {}).get("aliases") if manifest and manifest.collection == self.index else None
        if known == [] or self.name == self.index:
            return []
        alias = self.engine.request("GET", path(self.index, "_alias"))[self.index]["aliases"].get(self.name, {})
        return sorted({*(known or ()), self.name}) if alias.keys() & {"filter", "search_routing"} else []

    def refresh(self) -> None:
        """Make every write so far visible."""
        self.view(whole=True).refresh()

    @cached_property
    def all_vectors(self) -> Json:
        """The `_source` option without which Elasticsearch 9.2 leaves vectors out, if the engine knows it."""
        option = {"exclude_vectors": False}
        try:
            self.view().search({"size": 0, "_source": option})
        except EngineError as error:
            if error.status != 400:
                raise
            return {}
        return option

    @cached_property
    def settings(self) -> Json:
        """The settings, by dotted name."""
        return read_settings(self.engine, self.index)

    def check(self) -> None:
        """Refuse unless writing a document back, as it was read, leaves everything of the user's as it is."""
        if obstacle := _obstacle(self.mappings(), self.settings):
            raise InputError(f"quadlens leaves {self.name!r} alone, since {obstacle}")
        # Engines refuse an update from an account that sees only some fields, yet let it overwrite them all.
        try:
            nobody = path(self.index, "_update", f"quadlens-{secrets.token_hex(16)}")
            needs_routing = self.mappings().get("_routing", {}).get("required")  # Serverless refuses any.
            self.engine.request("POST", nobody, {"doc": {}}, params={"routing": "quadlens"} if needs_routing else None)
        except EngineError as error:
            if "document_missing_exception" not in error.kinds:
                raise InputError(
                    f"Cannot update documents in {self.name!r}. {error}\n"
                    "It takes an index with no write block, and an account that may write and sees every field."
                ) from None

    def add_fields(self, generation: str) -> None:
        """Map the fields of a fit."""
        self._put_mapping({"properties": {fields.ROOT: fields.mapping(generation)}})

    def publish(self, manifest: Manifest | None) -> None:
        """Store the manifest, or remove it, beside whatever the user keeps in `_meta`."""
        meta = {key: value for key, value in self.mappings().get("_meta", {}).items() if key != fields.ROOT}
        self._put_mapping({"_meta": meta | ({fields.ROOT: manifest.to_json()} if manifest else {})})

    def _put_mapping(self, body: Json) -> None:
        if not self.engine.request("PUT", path(self.index, "_mapping"), body)["acknowledged"]:
            raise EngineError(
                "Not every node confirmed the new mapping. Check the cluster's health and run this again."
            )


def _obstacle(mappings: Json, settings: Json) -> str | None:
    source, mode = mappings.get("_source", {}), settings.get("index.mode")
    usual = "synthetic" if mode == "logsdb" else "stored"
    kept_as = str(settings.get("index.mapping.source.mode") or source.get("mode") or usual).lower()
    ours = mappings.get("properties", {}).get(fields.ROOT)
    if mappings.get("_data_stream_timestamp", {}).get("enabled") or mode == "time_series":
        return "it is a data stream or a time series, which is made for appending. Attach to an ordinary index."
    if source.get("enabled") is False or kept_as == "disabled":
        return "its _source is disabled, so an update would erase a document. Index your data again with _source on."
    if source.get("includes") or source.get("excludes"):
        return (
            "its _source has includes or excludes, so an update would erase the fields that are left out. "
            "Index your data again without them."
        )
    if kept_as != "stored" or settings.get("index.derived_source.enabled") == "true":
        return (
            "its _source is synthetic or derived, so an update would write back an approximation. "
            "Reindex it into an index with a stored _source."
        )
    if (pipeline := settings.get("index.final_pipeline", "_none")) != "_none":
        return (
            f"its final pipeline {pipeline!r} would run again on every document. "
            "Call it from index.default_pipeline, which quadlens bypasses, and unset index.final_pipeline."
        )
    if ours and not ours.get("properties", {}).get("vector", {}).get("doc_values"):
        return f"it maps a field {fields.ROOT!r} in a way of its own. Reindex it without that field."
    return None
