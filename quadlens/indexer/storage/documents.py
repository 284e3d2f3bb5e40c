"""A stored document, edited without touching a byte of the rest.

The engine's own partial update parses numbers as doubles: 19.90 becomes 19.9, long decimals are rounded, and
1716462600.5 becomes a spelling that a date field refuses. It also cannot remove a key.
"""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import orjson

from quadlens.schemas import fields
from quadlens.schemas.arrays import Json

NO_DOCUMENT = b""
_KEY = re.compile(rb'\s*"(?:[^"\\]++|\\.)*+"\s*:\s*')
_END = re.compile(rb"\s*[,}]")
_VALUES = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Address(NamedTuple):
    """Where a document is."""

    id: str
    routing: str | None = None

    @classmethod
    def of(cls, hit: Json) -> Address:
        """Return the address of a search hit."""
        return cls(hit["_id"], hit.get("_routing"))

    def to_json(self) -> Json:
        """Return it as `_bulk` and `_mget` take it."""
        return {"_id": self.id} if self.routing is None else {"_id": self.id, "routing": self.routing}


class Document:
    """What an address held when it was read. `version` is the condition for writing it back."""

    def __init__(self, address: Address, source: bytes = NO_DOCUMENT, version: Json | None = None):
        self.address = address
        self.source = source
        self.version = version or {}
        self.is_ingested = bool(source)  # Whether its fields have been through the default ingest pipeline

    @cached_property
    def ours(self) -> Any:
        """The `quadlens` object, which is empty if there is none."""
        return (self.source and self.parsed(fields.ROOT).get(fields.ROOT)) or {}

    def parsed(self, field: str) -> Json:
        """Return the part of the source that can hold a dotted field."""
        return {key: msgspec.json.decode(raw) for key, raw in self._values.items() if f"{field}.".startswith(f"{key}.")}

    def with_ours(self, ours: Json) -> bytes:
        """Return the source with this `quadlens` object, or with none for `{}`. A deleted document stays so."""
        return self.source and self.edited({fields.ROOT: ours} if ours else {}, without=[fields.ROOT])

    def edited(self, values: Json, without: Collection[str] = ()) -> bytes:
        """Return the source with these top-level values, and without the other keys named."""
        if not self.source:
            return orjson.dumps(values)
        members = {key: member for key, member in self._members().items() if key in values or key not in without}
        for key, value in values.items():
            if key not in members or msgspec.json.decode(self._values[key]) != value:
                members[key] = orjson.dumps({key: value})[1:-1]
        return b"{%b}" % b",".join(members.values())

    @cached_property
    def _values(self) -> dict[str, msgspec.Raw]:
        return _VALUES.decode(self.source or b"{}")

    def _members(self) -> dict[str, bytes]:
        """Cut the source at its top-level commas. The values' lengths say where those are."""
        members, start = {}, 1
        for key, value in self._values.items():
            before = _KEY.match(self.source, start)
            after = before and _END.match(self.source, before.end() + len(value))
            assert after, "Engines refuse a source that repeats a key"
            members[key], start = self.source[start : after.end() - 1], after.end()
        return members
