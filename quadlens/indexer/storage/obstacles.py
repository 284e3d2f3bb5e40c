"""What keeps an index's documents from being read whole and written back as they were."""

from collections.abc import Iterator

from quadlens.schemas import fields
from quadlens.schemas.arrays import Json


def obstacle(mappings: Json, settings: Json) -> str | None:
    """Return the reason and the way out, if there is an obstacle."""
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
            "Remove them from any index template, and index your data again without them."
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
    if settings.get("index.disable_sequence_numbers") == "true":
        return (
            "it keeps no sequence numbers, so a write of ours could overwrite one of yours. "
            "Reindex it without index.disable_sequence_numbers."
        )
    if str(mappings.get("subobjects", True)).lower() != "true" or mappings.get("disable_objects"):
        return (
            f"its mapping allows no objects, and {fields.ROOT!r} is one. "
            "Reindex it with subobjects: false or disable_objects on your own objects, not at the root."
        )
    if inferred := next(_inferred_fields(mappings), None):
        return (
            f"its field {inferred!r} is semantic, so writing a document could run its inference again. "
            "Keep the pictures in an index without semantic fields."
        )
    if ours and not ours.get("properties", {}).get("vector", {}).get("doc_values"):
        return f"it maps a field {fields.ROOT!r} in a way of its own. Reindex it without that field."
    return None


def _inferred_fields(mapping: Json) -> Iterator[str]:
    for name, field in (mapping.get("properties") or mapping.get("fields", {})).items():
        if field.get("type") in {"semantic_text", "semantic"}:
            yield name
        yield from (f"{name}.{inner}" for inner in _inferred_fields(field))
