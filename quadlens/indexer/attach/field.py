"""The user's field that names a picture or holds a vector."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from quadlens.indexer.storage.documents import Address
from quadlens.indexer.store import Embedding
from quadlens.plugin.generation import Generation
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import Manifest


class Entry(NamedTuple):
    """A document's first value, and the content that its `quadlens` object was made from, if that still holds."""

    address: Address
    value: Any
    settled: str | None = None
    has_ours: bool = False


class Reader(Protocol):
    """Turns the field's values into vectors."""

    def mark(self, value: Any) -> str:
        """Return a hash that changes when a value does."""

    def read(self, entries: Sequence[Entry]) -> list[Embedding | str | None]:
        """Return each entry's embedding, or why it has none, or None if its document is up to date."""

    def draft(self, index: str, dimension: int) -> Manifest:
        """Return the manifest for a first fit."""


def values(node: Any, field: str) -> Iterator[Any]:
    """Yield a dotted field's values in order, through objects, arrays and keys with dots. A vector is one value."""
    if isinstance(node, list) and (field or not node or not isinstance(node[0], int | float)):
        for item in node:
            yield from values(item, field)
    elif not field:
        if node is not None and not (isinstance(node, str) and not node.strip()):
            yield node
    elif isinstance(node, dict):
        for key, child in node.items():
            if f"{field}.".startswith(f"{key}."):
                yield from values(child, field[len(key) + 1 :])


def count_unindexed(generation: Generation, field: str) -> int:
    """Return how many documents have a value and cannot be found by it: new, overwritten or skipped ones."""
    lacking = {"bool": {"must_not": generation.searchable}}
    if _is_findable(generation, field):
        return generation.count({"bool": {"filter": [lacking, {"exists": {"field": field}}]}})
    pages = generation.scan({"query": lacking, "_source": [field]})
    return sum(any(True for _ in values(hit.get("_source"), field)) for hits in pages for hit in hits)


def _is_findable(generation: Generation, field: str) -> bool:
    """Whether an `exists` query finds every value, which spares reading the documents."""
    mapping: Json = generation.mappings
    for name in field.split("."):
        if mapping.get("type") == "nested" or name not in mapping.get("properties", {}):
            return False
        mapping = mapping["properties"][name]
    is_kept = mapping.get("index", True) or mapping.get("doc_values", mapping.get("type") != "text")
    return bool(is_kept) and "ignore_above" not in mapping
