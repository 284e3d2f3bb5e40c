"""Fitting a collection's model: the first time, and again from its stored vectors."""

import math
import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from quadlens.errors import InputError, NotFound
from quadlens.indexer import sources
from quadlens.indexer.storage.documents import Document
from quadlens.indexer.storage.lease import Lease
from quadlens.indexer.storage.ledger import Ledger, create_index, placement
from quadlens.indexer.store import Store
from quadlens.model import quadtree, training
from quadlens.model.exact import Rows
from quadlens.model.fitted import Model
from quadlens.plugin import models
from quadlens.plugin.connection import Engine
from quadlens.plugin.generation import Generation
from quadlens.plugin.index import MAX_SHARDS, Index
from quadlens.plugin.spool import spooled
from quadlens.progress import log
from quadlens.schemas import fields
from quadlens.schemas.arrays import Floats, Json
from quadlens.schemas.manifest import Manifest, data_index
from quadlens.schemas.vectors import read, to_base64
from quadlens.vision.prompts import PROMPTS
from quadlens.vision.stored import encoder_for

if TYPE_CHECKING:
    from quadlens.vision.embedders import Embedder

MAX_FITTED = 2_000_000
_DOCUMENTS_PER_SHARD = 10_000_000


def fit(engine: Engine, draft: Manifest, vectors: Rows, size: int, custom: Embedder | None) -> tuple[Manifest, Model]:
    """Fit a model for a collection of `size`, store it, and return it with the manifest of its generation."""
    descriptions = _descriptions(draft, custom) if draft.embedder and size > training.SMALL else None
    log.info("Fitting the index to %s vectors", f"{size:,}")
    model = training.fit(vectors, size=size, descriptions=descriptions)
    digest = models.save(engine, draft.collection, model)
    manifest = replace(draft, generation=secrets.token_hex(4), model=digest)
    return manifest, model


def fit_fields(model: Model, generation: str, batch: Floats) -> list[Json]:
    """Return the part of each vector's `quadlens` object that depends on the fit."""
    if not len(batch):
        return []
    cells, points, codes = model.encode(batch)
    cell_key, code_key = fields.leaf(fields.cell(generation)), fields.leaf(fields.code(generation))
    rows = cells.tolist(), quadtree.paths(points), quadtree.geo_points(points).tolist(), to_base64(codes)
    return [
        {"tags": quadtree.prefixes(path), "point": point, cell_key: model.tags[cell], code_key: code}
        for cell, path, point, code in zip(*rows, strict=True)
    ]


def refitted(documents: list[Document], model: Model, generation: str, needed: str = "vector") -> Iterator[Json]:
    """Yield each document's fields under another fit, or none if it lacks a stored vector or the `needed` key."""
    stored = [one.ours.get("vector") if needed in one.ours else None for one in documents]
    fits = iter(fit_fields(model, generation, read(filter(None, stored))) if any(stored) else ())
    return (next(fits) if vector else {} for vector in stored)


def create(engine: Engine, draft: Manifest, vectors: Rows, shards: int | None, custom: Embedder | None = None) -> bool:
    """Make an empty collection that suits these vectors. Return False if another process has made it first."""
    ledger = Ledger(engine, draft.collection)
    with Lease(ledger) as lease:
        with suppress(NotFound):
            Index.open(engine, draft.collection)
            return False
        step = math.ceil(len(vectors) / MAX_FITTED)
        manifest, _ = fit(engine, draft, replace(vectors, matrix=vectors.matrix[::step]), len(vectors), custom)
        lease.confirm()
        sources.forget_all(ledger)
        models.save_manifest(engine, manifest)
        definition = index_definition(manifest, {}, placement(engine, shards or shard_count(len(vectors))))
        index = data_index(manifest.collection, manifest.generation)
        create_index(engine, index, definition | {"aliases": {manifest.collection: {}}})
        models.discard_others(engine, manifest.collection, {manifest.model})
    return True


def shard_count(documents: int) -> int:
    """Return the shards that a collection needs."""
    return max(1, math.ceil(documents / _DOCUMENTS_PER_SHARD))


def check_shard_count(shards: int | None) -> None:
    """Refuse a number of shards that the engine would, before any work is done."""
    if shards is not None and shards not in range(1, MAX_SHARDS + 1):
        raise InputError(f"shards is {shards!r}. Give a whole number from 1 to {MAX_SHARDS:,}.")


def index_definition(manifest: Manifest, mappings: Json, settings: Json) -> Json:
    """Return the body that creates a generation's index, with the user's mappings and settings."""
    ours = {
        "_meta": mappings.get("_meta", {}) | {fields.ROOT: manifest.to_json()},
        "properties": mappings.get("properties", {}) | {fields.ROOT: fields.mapping(manifest.generation)},
    }
    # Sorted by cell, the documents that a query scans lie side by side.
    return {"mappings": mappings | ours, "settings": settings | {"index.sort.field": fields.cell(manifest.generation)}}


@contextmanager
def sampled(blocks: Iterable[Floats], manifest: Manifest, size: int) -> Iterator[Rows]:
    """Yield the vectors to fit: all `size` of them, or a random `MAX_FITTED`."""
    random = np.random.default_rng(0)
    chosen = (block[random.random(len(block)) * size < MAX_FITTED] for block in blocks)
    with spooled(chosen, manifest.dimension) as matrix:
        if not len(matrix):
            raise InputError(f"{manifest.collection!r} has no vectors to fit. Index something first.")
        yield Rows(matrix, manifest.metric)


def stored_sample(generation: Generation, size: int) -> AbstractContextManager[Rows]:
    """Do what `sampled` does for a collection's stored vectors. The engine draws the lots, so only those travel."""
    lottery = {"random_score": {}, "boost_mode": "replace"}
    filters = [{"function_score": lottery | {"min_score": 1 - MAX_FITTED / size}}] if size > MAX_FITTED else []
    blocks = (vectors for _, vectors in generation.named_vectors(filters))
    return sampled(blocks, generation.manifest, min(size, MAX_FITTED))


def _descriptions(manifest: Manifest, custom: Embedder | None) -> Floats | None:
    """Return the embedded prompts, if the collection's model reads text and is at hand."""
    try:
        encoder = encoder_for(manifest, custom)
    except InputError as error:
        log.warning("Description searches get a general budget, as the model could not be loaded: %s", error)
        return None
    if not encoder.reads_text:
        return None
    with Store(encoder.fingerprint) as store:
        return store.of_texts(PROMPTS, encoder.embed_texts)
