"""What a collection says about itself, and the names of its indices."""

import re
from dataclasses import asdict, dataclass, fields
from typing import Self

from quadlens.errors import InputError, QuadlensError
from quadlens.schemas.arrays import Json, Metric
from quadlens.schemas.fields import document_key

FORMAT = 2
_NAME = re.compile(r'(?![-_+.])[^\\/*?"<>|,#:\s\x00-\x1f\ud800-\udfff]+')
_MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class Manifest:
    """The `_meta.quadlens` object of a collection's mapping.

    It lives with the documents, so that swapping the alias changes both at once.
    """

    collection: str
    generation: str
    model: str  # SHA-256 of the fitted arrays
    metric: Metric
    dimension: int
    embedder: Json | None = None  # How to load it; None for the user's own vectors
    fingerprint: str | None = None
    thumbnails: bool = True
    attached: Json | None = None  # Where pictures come from, in an index that is the user's
    origin: str | None = None  # What is taken from every vector and query before it is stored or compared

    @property
    def aliases(self) -> list[str]:
        """The filtered aliases that were attached, unless the whole index has been too."""
        return list((self.attached or {}).get("aliases", ()))

    @property
    def field(self) -> str | None:
        """The user's field that an attached index takes its pictures or vectors from."""
        return (self.attached or {}).get("field")

    @property
    def refits_in_place(self) -> bool:
        """Whether a refit rewrites the documents where they are, and keeps the index."""
        return self.attached is not None

    @property
    def retiring(self) -> str:
        """The generation whose fields a refit in place is still removing, if any."""
        return str((self.attached or {}).get("retiring", ""))

    def key(self, id: str) -> str:
        """Return the `_id` of the document with this id."""
        return id if self.attached else document_key(id)

    def to_json(self) -> Json:
        """Return the object as stored. It has format 1 where it can, so that earlier releases go on reading it."""
        stored = asdict(self)
        return (
            stored | {"format": 2}
            if self.origin
            else {k: v for k, v in stored.items() if k != "origin"} | {"format": 1}
        )

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        """Read a stored object, refusing a format that this release does not know."""
        if stored.get("format") not in range(1, FORMAT + 1):
            raise QuadlensError(
                f"The collection has format {stored.get('format')} and this release reads up to format {FORMAT}. "
                "Upgrade quadlens."
            )
        return cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})


def check_name(name: str) -> str:
    """Return a collection's name if the engine takes it as one plain index name."""
    if not _NAME.fullmatch(name) or name != name.lower() or len(name.encode()) > _MAX_NAME_BYTES:
        raise InputError(
            f"{name!r} cannot name a collection. Use up to {_MAX_NAME_BYTES} lower-case letters, digits, "
            "'-', '_' and '.', starting with a letter or digit."
        )
    return name


def data_index(collection: str, generation: str) -> str:
    """Name the index that holds one generation's documents."""
    return f"quadlens.{collection}.{generation}"


def model_index(collection: str) -> str:
    """Name the index that holds a collection's fitted models, sources and lease."""
    return f"quadlens.{collection}.model"
