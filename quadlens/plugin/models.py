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
from quadlens.plugin.connection import Engine
from quadlens.plugin.paths import path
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


def spare_manifest(engine: Engine, index: str) -> Json | None:
    """Return the stored manifest of an index that quadlens created, and None for any other."""
    collection, _, generation = index.partition(".")[2].rpartition(".")
    if index != data_index(collection, generation):
        return None
    spare = engine.request_if_exists("GET", path(model_index(collection), "_doc", f"manifest-{generation}"))
    return None if spare is None else dict(spare["_source"]["manifest"])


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
