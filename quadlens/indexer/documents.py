"""What a vector and its metadata become in a document."""

from dataclasses import dataclass, field
from typing import NamedTuple

from quadlens.model import quadtree
from quadlens.model.fitted import Model
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Floats, Json


@dataclass(slots=True)
class Record:
    """One image or vector to write."""

    id: str
    metadata: Json | None = None  # None leaves a document's metadata as it is
    facts: Json = field(default_factory=dict)  # More of the `quadlens` object: path, size, thumbnail and so on
    inherited: Json | None = None  # The source of the document that this one takes over from, after a rename


class Batch(NamedTuple):
    """Records and their `(n, d)` comparable vectors."""

    records: list[Record]
    vectors: Floats


def merged(old: Json, record: Record, stored_vector: str) -> Json:
    """Return a document's new source, less its fit fields. Fields that the user added in the engine are kept."""
    previous = old.get(fields.ROOT, {})
    ours = {"id": record.id, "vector": stored_vector, **record.facts}
    if "location" in previous and previous.get("content") == ours.get("content"):
        ours.setdefault("location", previous["location"])  # A run without --gps neither adds one nor takes it away.
    if record.metadata is None:
        return old | {fields.ROOT: ours | {key: previous[key] for key in ("columns", "digest") if key in previous}}
    if record.metadata:
        ours["columns"] = list(record.metadata)
    dropped = previous.get("columns", ())
    return {key: value for key, value in old.items() if key not in dropped} | record.metadata | {fields.ROOT: ours}


def fit_fields(model: Model, generation: str, batch: Floats) -> list[Json]:
    """Return the part of each vector's `quadlens` object that depends on the fit."""
    cells, points, codes = model.encode(batch)
    cell_key, code_key = fields.leaf(fields.cell(generation)), fields.leaf(fields.code(generation))
    rows = cells.tolist(), quadtree.paths(points), quadtree.geo_points(points).tolist(), vectors.to_base64(codes)
    return [
        {"tags": quadtree.prefixes(path), "point": point, cell_key: model.tags[cell], code_key: code}
        for cell, path, point, code in zip(*rows, strict=True)
    ]
