"""The fields that quadlens adds to a document, and their mapping."""

import hashlib
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from quadlens.schemas.arrays import Json

ROOT = "quadlens"
ID = "quadlens.id"
TAGS = "quadlens.tags"
POINT = "quadlens.point"
VECTOR = "quadlens.vector"
PATH = "quadlens.path"
FOLDER = "quadlens.folder"
CONTENT = "quadlens.content"
FRAME = "quadlens.frame"
FRAMES = "quadlens.frames"
DIGEST = "quadlens.digest"
COLUMNS = "quadlens.columns"
LOCATION = "quadlens.location"
THUMBNAIL = "quadlens.thumbnail"

# What a hit leaves out of its source: bulky, or of use to quadlens alone.
INTERNAL = [VECTOR, TAGS, POINT, CONTENT, DIGEST, COLUMNS, "quadlens.cell_*", "quadlens.code_*"]

# The query for the documents that quadlens wrote
OURS = {"exists": {"field": ID}}
_OF_FIT = ("tags", "point", "cell_", "code_")

MAX_ID_BYTES = 512
_HASHED = "sha256:"
# Kibana puts an _id inside a quoted query without escaping it, and URLs lose "." and "..".
_UNSAFE_ID = re.compile(rf'["\\\x00-\x1f]|^{_HASHED}|^\.{{0,2}}$')

_KEYWORD = {"type": "keyword"}
_VALUES_ONLY = {"type": "keyword", "index": False}
_SOURCE_ONLY = {"type": "keyword", "index": False, "doc_values": False}
_BINARY = {"type": "binary", "doc_values": True}


def cell(generation: str) -> str:
    """Name the field that holds a document's tag at the routing depth.

    This field and the code's are named after the fit. A client with an older model therefore finds
    nothing and is refused when it writes, and an index can hold two fits at once.
    """
    return f"{ROOT}.cell_{generation}"


def code(generation: str) -> str:
    """Name the field that holds a document's landmark and ASDPQ code."""
    return f"{ROOT}.code_{generation}"


def mapped_generations(mappings: Json) -> list[str]:
    """Return every fit that an index has fields for. Engines cannot drop a field from a mapping."""
    ours, prefix = mappings.get("properties", {}).get(ROOT, {}).get("properties", {}), leaf(cell(""))
    return [name.removeprefix(prefix) for name in ours if name.startswith(prefix)]


def leaf(field: str) -> str:
    """Return a field's key inside the `quadlens` object."""
    return field.removeprefix(f"{ROOT}.")


def flattened(source: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a source's values by their full names. An array is one value."""
    for name, value in source.items():
        yield from flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def document_key(id: str) -> str:
    """Return the `_id` for an id: itself where the engine and Kibana allow, otherwise a hash."""
    encoded = id.encode(errors="backslashreplace")
    if len(encoded) <= MAX_ID_BYTES and encoded.decode() == id and not _UNSAFE_ID.search(id):
        return id
    return _HASHED + hashlib.sha256(encoded).hexdigest()


def id_of(key: str, stored: str) -> str:
    """Return a document's id, given its `_id` and `quadlens.id`. A copy has its original's, and goes by its `_id`."""
    return stored if is_hashed(key) and document_key(stored) == key else key


def is_hashed(key: str) -> bool:
    """Whether an `_id` stands in for another id."""
    return key.startswith(_HASHED)


def mapping(generation: str) -> Json:
    """Return the mapping of the `quadlens` object for one fit."""
    return {
        "dynamic": "strict",
        "properties": {
            "id": _KEYWORD,
            "tags": _KEYWORD,
            "point": {"type": "geo_point"},
            "vector": _BINARY,
            leaf(cell(generation)): _KEYWORD,
            leaf(code(generation)): _BINARY,
            "digest": _VALUES_ONLY,
            "columns": _SOURCE_ONLY,
            "content": _KEYWORD,
            "folder": _KEYWORD,
            "path": _KEYWORD,
            "frame": {"type": "integer"},
            "frames": {"type": "integer"},
            "width": {"type": "integer"},
            "height": {"type": "integer"},
            "format": {"type": "keyword", "normalizer": "lowercase"},
            "taken": {"type": "date"},
            "location": {"type": "geo_point"},
            "thumbnail": _SOURCE_ONLY,
        },
    }


def shown(ours: Json) -> Json:
    """Return what a hit holds of a `quadlens` object, unless it asks for fields."""
    return {key: value for key, value in ours.items() if _is_shown(key)}


@lru_cache
def _is_shown(key: str) -> bool:
    return not any(fnmatchcase(f"{ROOT}.{key}", pattern) for pattern in (*INTERNAL, THUMBNAIL))


def fit_of(ours: Json) -> Json:
    """Return the fields of a document's `quadlens` object that depend on the fit."""
    return {key: value for key, value in ours.items() if key.startswith(_OF_FIT)}


def without_fit(ours: Json) -> Json:
    """Return a document's `quadlens` object less the fields that depend on the fit."""
    return {key: value for key, value in ours.items() if not key.startswith(_OF_FIT)}
