"""Fitted models, kept in the cluster so that any client can search, and cached on disk by hash."""

import base64
import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from quadlens.errors import EngineError, QuadlensError
from quadlens.home import home, private_folder
from quadlens.model.fitted import Model
from quadlens.plugin.connection import Engine, engine_error
from quadlens.plugin.index import Index
from quadlens.plugin.paths import path
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import Manifest, data_index, model_index

_PART_BYTES = 4 << 20
_CACHE = "models"
_in_use: WeakValueDictionary[str, Model] = WeakValueDictionary()


def save(engine: Engine, collection: str, model: Model) -> str:
    """Store a model in parts, and return the hash that names it."""
    data = model.to_bytes()
    digest = hashlib.sha256(data).hexdigest()
    starts = range(0, len(data), _PART_BYTES)
    for number, start in enumerate(starts):
        part = {"model": digest, "parts": len(starts), "data": base64.b64encode(data[start:][:_PART_BYTES]).decode()}
        engine.request("PUT", path(model_index(collection), "_doc", f"{digest}-{number}"), part)
    _keep(digest, data)
    return digest


def save_manifest(engine: Engine, manifest: Manifest) -> None:
    """Keep a spare manifest, since a user who sets a mapping's `_meta` replaces all of it."""
    spare = {"model": manifest.model, "manifest": manifest.to_json()}
    engine.request("PUT", path(model_index(manifest.collection), "_doc", f"manifest-{manifest.generation}"), spare)


def find_manifest(index: Index) -> Manifest | None:
    """Return an index's manifest, from its `_meta` or else the spare. An index that is no collection has none."""
    stored = index.mappings.get("_meta", {}).get(fields.ROOT) or _spare_manifest(index)
    return Manifest.from_json(stored) if stored else None


def _spare_manifest(index: Index) -> Json | None:
    if not (generations := fields.mapped_generations(index.mappings)):
        return None
    collection, _, generation = index.index.partition(".")[2].rpartition(".")
    is_owned = index.index == data_index(collection, generation) and generation in generations
    keys = {"ids": [f"manifest-{generation}" for generation in generations]}
    spares = index.engine.request("POST", path(model_index(collection if is_owned else index.index), "_mget"), keys)
    latest = max(spares["docs"], key=lambda spare: spare.get("_seq_no", -1))
    if not latest.get("found"):
        for failed in (spare for spare in spares["docs"] if "error" in spare):
            if "index_not_found_exception" not in (error := engine_error(503, failed)).kinds:
                raise error
        return None
    return dict(latest["_source"]["manifest"])


def load(engine: Engine, manifest: Manifest) -> Model:
    """Return the model that a manifest names."""
    model = _in_use.get(manifest.model)
    if model is None:
        data = _cached(manifest.model) or _download(engine, manifest)
        model = _in_use[manifest.model] = Model.from_bytes(data, manifest.metric)
    return model


def discard_others(engine: Engine, collection: str, kept: set[str]) -> None:
    """Delete a collection's stored models but for those named, and this machine's copies of them."""
    index = model_index(collection)
    engine.request("POST", path(index, "_refresh"))
    stored = {"size": 10_000, "_source": ["model"], "query": {"exists": {"field": "model"}}}
    for hit in engine.request("POST", path(index, "_search"), stored)["hits"]["hits"]:
        if hit["_source"]["model"] not in kept:
            engine.request("DELETE", path(index, "_doc", hit["_id"]))
            _cache_file(hit["_source"]["model"]).unlink(missing_ok=True)


def _download(engine: Engine, manifest: Manifest) -> bytes:
    index = model_index(manifest.collection)
    parts: list[bytes] = []
    expected = 1
    while len(parts) < expected:
        found = engine.request_if_exists("GET", path(index, "_doc", f"{manifest.model}-{len(parts)}"))
        if found is None:
            raise EngineError(
                f"The model of {manifest.collection!r} is missing from the index {index}. "
                "Restore that index, or run `quadlens refit`.",
                status=404,
            )
        part = found["_source"]
        parts.append(base64.b64decode(part["data"]))
        expected = part["parts"]
    data = b"".join(parts)
    if hashlib.sha256(data).hexdigest() != manifest.model:
        raise QuadlensError(f"The model in the index {index} is damaged. Restore that index, or run `quadlens refit`.")
    _keep(manifest.model, data)
    return data


def _cache_file(digest: str) -> Path:
    # The name comes from the cluster, so it must not be able to lead out of the folder.
    return home() / _CACHE / f"{bytes.fromhex(digest).hex()}.npz"


def _cached(digest: str) -> bytes | None:
    with suppress(OSError):
        data = _cache_file(digest).read_bytes()
        if hashlib.sha256(data).hexdigest() == digest:
            return data
    return None


def _keep(digest: str, data: bytes) -> None:
    with suppress(OSError):  # A read-only home costs a download each time, and nothing more.
        with tempfile.NamedTemporaryFile(dir=private_folder(_CACHE), delete=False) as file:
            file.write(data)
        Path(file.name).replace(_cache_file(digest))
