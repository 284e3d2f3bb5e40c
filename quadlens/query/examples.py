"""Pictures, ids, descriptions and vectors, combined into one query vector."""

import hashlib
import os
import threading
from collections.abc import Callable, Hashable
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from cachetools import LRUCache

from quadlens.errors import InputError, NotFound, UnreadableImage
from quadlens.plugin.generation import Generation, id_of, values_only
from quadlens.plugin.index import with_keys
from quadlens.query import warm
from quadlens.query.cache.snapshot import Snapshot
from quadlens.query.question import Question, weighted
from quadlens.query.session import Session
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Floats
from quadlens.schemas.manifest import Manifest
from quadlens.vision.stored import encoder_for

if TYPE_CHECKING:
    from quadlens.vision.embedders import Embedder

# An unwanted example of equal weight moves the query this share of its distance further away (Rocchio's rule).
_REPULSION = 0.5
_REMEMBERED = 1024


class Embeddings:
    """Embeds queries, and remembers the latest. Safe to share between threads."""

    def __init__(self, custom: Embedder | None = None):
        self.custom = custom
        self._known: LRUCache[Hashable, Floats] = LRUCache(_REMEMBERED)
        self._lock = threading.Lock()

    def of_text(self, manifest: Manifest, text: str) -> Floats:
        """Return a description's vector."""
        if not isinstance(text, str) or not text.strip():
            raise InputError("The description is blank. Say in a few words what the pictures should show.")
        return self._once((manifest.fingerprint, text), lambda: self._embed_text(manifest, text))

    def of_picture(self, manifest: Manifest, picture: Any, crop: tuple[int, int, int, int] | None) -> Floats:
        """Return the vector of a file, its bytes or a PIL image, or of part of one."""
        source = Path(picture).expanduser() if isinstance(picture, str | os.PathLike) else picture
        try:
            key = (manifest.fingerprint, _content(source), crop and tuple(crop))
            return self._once(key, lambda: self._embed_picture(manifest, source, crop))
        except (OSError, UnreadableImage) as error:
            name = source if isinstance(source, Path) else "the picture"
            raise UnreadableImage(f"Cannot search with {name}: {getattr(error, 'strerror', None) or error}") from None

    def _embed_text(self, manifest: Manifest, text: str) -> Floats:
        if self.custom is None and (vector := warm.embed(manifest, text)) is not None:
            return vector
        return np.asarray(encoder_for(manifest, self.custom).embed_texts([text])[0])

    def _embed_picture(self, manifest: Manifest, source: Any, crop: tuple[int, int, int, int] | None) -> Floats:
        sendable = self.custom is None and isinstance(source, Path | bytes)
        if sendable and (vector := warm.embed(manifest, source, crop)) is not None:
            return vector
        encoder = encoder_for(manifest, self.custom)
        return np.asarray(encoder.embed_pictures([encoder.decode(source, crop=crop)])[0])

    def _once(self, key: Hashable, embed: Callable[[], Floats]) -> Floats:
        with self._lock:
            vector = self._known.get(key)
        if vector is None:
            vector = embed()
            with self._lock:
                self._known[key] = vector
        return vector


def query_vector(session: Session, question: Question, embeddings: Embeddings) -> tuple[Floats, list[str]]:
    """Return the comparable vector that a question asks for, and the `_id`s of its examples, which are no results."""
    generation = session.reader.generation
    manifest = generation.manifest
    like, unlike = ([(str(id), weight) for id, weight in weighted(ids)] for ids in (question.like, question.unlike))
    ids = [id for id, _ in like + unlike]
    in_cache = partial(_cached_vectors, ids)
    cached = session.reader.cache.lend(generation, [], session.began, in_cache) if ids else None
    stored = cached or stored_vectors(generation, ids)
    wanted = [(stored[id], weight) for id, weight in like]
    if question.vector is not None:
        wanted.append((checked_queries(question.vector, manifest, single=True)[0], 1.0))
    wanted += [
        (embeddings.of_picture(manifest, one, question.crop), weight) for one, weight in weighted(question.image)
    ]
    described = [(embeddings.of_text(manifest, text), weight) for text, weight in weighted(question.describe)]
    keys = [generation.manifest.key(id) for id in ids]
    if len(wanted) + len(described) == 1 and not unlike:
        return (wanted + described)[0][0], keys

    if wanted and described:
        # Similarities to words vary far less than those to a picture, which would drown the words out.
        spread = [np.std(generation.model.codec.landmarks @ _mean(group)) for group in (wanted, described)]
        gain = float(spread[0] / spread[1]) if all(spread) else 1.0
        described = [(vector * gain, weight) for vector, weight in described]
    wanted += described
    query = _mean(wanted)
    if unlike:
        ratio = sum(weight for _, weight in unlike) / sum(weight for _, weight in wanted)
        query = query + _REPULSION * ratio * (query - _mean([(stored[id], weight) for id, weight in unlike]))
    if manifest.metric == "cosine" and not query.any():
        raise InputError("The examples cancel each other out. Change their weights.")
    return vectors.comparable(query[None], manifest.metric)[0], keys


def checked_queries(values: object, manifest: Manifest, *, single: bool = False) -> Floats:
    """Return the user's query vector, or a matrix of them, as `(n, d)` comparable vectors."""
    array = vectors.numbers(values, "The vector" if single else "The queries")
    matrix = array[None] if single and array.ndim == 1 else array
    if matrix.ndim != 2 or matrix.shape[1] != manifest.dimension or (single and len(matrix) != 1):
        expected = f"({manifest.dimension},)" if single else f"(n, {manifest.dimension})"
        raise InputError(
            f"The query has shape {array.shape}, and {manifest.collection!r} holds vectors of dimension "
            f"{manifest.dimension}. Give an array of shape {expected}, from the same model."
        )
    vectors.check(matrix, manifest.metric, first_row=None if single else 0)
    return vectors.comparable(matrix, manifest.metric, manifest.origin)


def stored_vectors(generation: Generation, ids: list[str]) -> dict[str, Floats]:
    """Return the stored vector of each id."""
    found: dict[str, Floats] = {}
    for keys in batched(map(generation.manifest.key, ids), generation.page_size):
        body = {"size": len(keys), **values_only(fields.VECTOR)}
        for hit in generation.search({**body, "query": with_keys(keys)})["hits"]["hits"]:
            if fields.VECTOR in (values := hit.get("fields", {})):
                found[id_of(hit)] = vectors.read(values[fields.VECTOR])[0]
    for id in ids:
        if id not in found:
            if generation.fetch([generation.manifest.key(id)], False):
                raise InputError(f"The document {id!r} has no indexed picture. Choose another, or index it first.")
            raise NotFound(f"{generation.name!r} has no id {id!r}. Use an id as a search shows it.")
    return found


def _cached_vectors(ids: list[str], snapshot: Snapshot, _: object) -> dict[str, Floats] | None:
    rows = {id: snapshot.rows_of(snapshot.generation.manifest.key(id)) for id in ids}
    return {id: snapshot.table.vectors[found[0]] for id, found in rows.items()} if all(rows.values()) else None


def _mean(examples: list[tuple[Floats, float]]) -> Floats:
    return np.asarray(
        np.average([vector for vector, _ in examples], axis=0, weights=[weight for _, weight in examples])
    )


def _content(source: Any) -> Hashable:
    if isinstance(source, Path):
        with source.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    if isinstance(source, bytes):
        return hashlib.sha256(source).digest()
    if not hasattr(source, "getexif"):
        raise InputError(f"An image is a path, bytes or a PIL image, not {type(source).__name__}.")
    shown = (source.mode, source.size, source.getpalette(), source.info)
    return hashlib.sha256(source.tobytes() + repr(shown).encode()).digest()
