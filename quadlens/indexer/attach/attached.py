"""An index that is the user's, and our part of its mapping."""

from typing import TYPE_CHECKING

from quadlens.errors import EngineError, InputError, NotFound
from quadlens.indexer.storage.target import Target
from quadlens.plugin import models
from quadlens.plugin.connection import Engine
from quadlens.plugin.generation import Generation
from quadlens.plugin.index import Index
from quadlens.plugin.paths import path
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import Manifest

if TYPE_CHECKING:
    from quadlens.vision.embedders import Embedder


class Attached(Target):
    """The one index behind a name. Its models are kept under the index's own name, so an alias is free to move."""

    is_alias = False

    def __init__(self, engine: Engine, name: str, custom: Embedder | None = None):
        try:
            super().__init__(engine, Index.open(engine, name).index, custom)
        except NotFound:
            raise NotFound(f"There is no index {name!r} at {engine.url}. Name one that you already have.") from None
        self.given_name = name
        if (manifest := self.manifest()) and not manifest.attached:
            raise InputError(f"quadlens created {name!r}. Change it with `quadlens index` and `quadlens delete`.")

    def recover(self, refusal: EngineError) -> None:
        """Give up: nothing that quadlens does blocks or replaces the user's index."""
        raise InputError(
            f"Cannot update documents in {self.given_name!r}. {refusal}\n"
            "It takes an index with no write block, and an account that may write and sees every field."
        ) from None

    def manifest(self) -> Manifest | None:
        """Return the manifest, if search is attached."""
        return models.find_manifest(self.index())

    def generation(self) -> Generation:
        """Return the current fit of the whole index, whatever an alias hides."""
        return Generation.of(self.index())

    def shown(self) -> Index:
        """Return what the given name shows, which for an alias may be a part."""
        return Index.open(self.engine, self.given_name, as_stored=True)

    def aliases(self, manifest: Manifest | None) -> list[str]:
        """Return the filtered aliases that are attached, this name included, or none once the whole index is."""
        known = (manifest.attached or {}).get("aliases") if manifest and manifest.collection == self.name else None
        is_part = self.index().aliases.get(self.given_name, {}).keys() & {"filter", "search_routing"}
        return sorted({*(known or ()), self.given_name}) if is_part and known != [] else []

    def add_fields(self, generation: str) -> None:
        """Map the fields of a fit."""
        self._put_mapping({"properties": {fields.ROOT: fields.mapping(generation)}})

    def publish(self, manifest: Manifest | None) -> None:
        """Store the manifest, or remove it, beside whatever the user keeps in `_meta`."""
        if manifest is None:
            models.discard_others(self.engine, self.name, set())  # With the spare, which would stand in for it
        elif manifest.collection == self.name:
            models.save_manifest(self.engine, manifest)
        meta = self.index().mappings.get("_meta", {})
        theirs = {key: value for key, value in meta.items() if key != fields.ROOT}
        if meta != (wanted := theirs | ({fields.ROOT: manifest.to_json()} if manifest else {})):
            self._put_mapping({"_meta": wanted})

    def _put_mapping(self, body: Json) -> None:
        if not self.engine.request("PUT", path(self.name, "_mapping"), body)["acknowledged"]:
            raise EngineError(
                "Not every node confirmed the new mapping. Check the cluster's health and run this again."
            )
