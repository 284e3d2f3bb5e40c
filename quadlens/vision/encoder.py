"""Pictures and words to unit vectors, by any model: a few at a time, or as a stream that keeps the model busy."""

import hashlib
import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from quadlens.errors import InputError, UnreadableImage
from quadlens.vision.decode import THUMBNAIL_SIDE, Box, Picture, Source, count_frames, decode, thumbnail
from quadlens.vision.recipe import DEFAULT_MAX_PIXELS, Recipe

# Raise this when a change to decoding or preprocessing moves vectors, so that old and new are never mixed.
_PIPELINE_VERSION = 1
_BATCH_SECONDS = 2.0
_FIRST_BATCH, _LARGEST_BATCH = 4, 128
_TEXT_BATCH = 32


@dataclass(frozen=True)
class Backend:
    """A model, split where the work is split: `prepare` runs on many threads, and `forward` on one, in batches.

    `identity` is JSON data that tells these weights and this preprocessing from any others.
    """

    identity: Any
    size: int
    prepare: Callable[[Image.Image], Any]
    forward: Callable[[list[Any]], Any]
    forward_texts: Callable[[list[str]], Any] | None = None


@dataclass(frozen=True)
class Job:
    """A picture to embed. A callable source is called on a worker thread. `key` is the caller's own.

    With its `vector` already known, it is only decoded.
    """

    source: Path | bytes | Callable[[], bytes]
    frame: int = 0
    key: Any = None
    vector: np.ndarray | None = None


@dataclass(frozen=True)
class Embedded:
    """A picture's unit vector, and the facts that decoding it brought to light."""

    vector: np.ndarray
    width: int
    height: int
    format: str
    frames: int
    taken: str | None
    location: tuple[float, float] | None
    thumbnail: str | None


@dataclass(frozen=True)
class _Prepared:
    views: list[Any]
    facts: tuple[int, int, str, int, str | None, tuple[float, float] | None, str | None]


class Encoder:
    """A model with its recipe. Safe to share between threads. Vectors are float32, finite and of unit length."""

    def __init__(self, recipe: Recipe, backend: Backend):
        self.recipe = recipe
        self.reads_text = backend.forward_texts is not None
        # The model's name is left out: the same weights in another folder give the same vectors.
        identity = [_PIPELINE_VERSION, backend.identity, recipe.symmetric, recipe.channels]
        self.fingerprint = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]
        self._backend = backend
        self._model_in_use = threading.Lock()

    def decode(
        self, source: Source, *, frame: int = 0, crop: Box | None = None, max_pixels: int = DEFAULT_MAX_PIXELS
    ) -> Picture:
        """Decode a picture at this model's size, or a thumbnail's if that is larger, with the recipe's channels."""
        size, channels = max(self._backend.size, THUMBNAIL_SIDE), self.recipe.channels
        return decode(source, size=size, frame=frame, channels=channels, crop=crop, max_pixels=max_pixels)

    def count_frames(self, source: Source) -> int:
        """Count the frames that `decode` finds in a file."""
        return count_frames(source, channels=self.recipe.channels)

    def embed_pictures(self, pictures: Sequence[Picture]) -> np.ndarray:
        """Return `(n, d)` vectors."""
        return _gathered(pictures, 16, lambda some: self._forward([self._views(each.image) for each in some]))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return `(n, d)` vectors for descriptions, in the same space as the pictures'."""
        forward = self._backend.forward_texts
        if forward is None:
            raise InputError(
                f"The model {self.recipe.model} reads pictures only, so it cannot search by description. "
                "Use --text to search the metadata, or index with --model siglip2."
            )
        # Undecodable bytes in a command line arrive as lone surrogates, which tokenizers refuse.
        texts = [text.encode(errors="replace").decode() for text in texts]
        return _gathered(texts, _TEXT_BATCH, lambda some: self._run(forward, list(some)))

    def stream(
        self, jobs: Iterable[Job], *, max_pixels: int = DEFAULT_MAX_PIXELS, thumbnails: bool
    ) -> Iterator[tuple[Job, Embedded | UnreadableImage]]:
        """Yield each job with its result, in order. The next batch is decoded while the model works on this one."""
        jobs = iter(jobs)
        waiting: deque[tuple[Job, Future[_Prepared | Embedded | UnreadableImage]]] = deque()
        workers = min(32, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
        pool = ThreadPoolExecutor(workers, thread_name_prefix="quadlens-decode")
        batch_size = _FIRST_BATCH
        try:
            while True:
                for job in islice(jobs, max(0, 2 * batch_size + workers - len(waiting))):
                    waiting.append((job, pool.submit(self._prepare, job, max_pixels, thumbnails)))
                if not waiting:
                    return
                started = time.monotonic()
                batch = [waiting.popleft() for _ in range(min(batch_size, len(waiting)))]
                results = self._finish([future.result() for _, future in batch])
                # Large batches suit a GPU, and short ones lose little when the process is killed.
                in_time = int(len(batch) * _BATCH_SECONDS / max(time.monotonic() - started, 1e-3))
                largest = _LARGEST_BATCH // (8 if self.recipe.symmetric else 1)
                batch_size = max(1, min(in_time, 2 * batch_size, largest))
                yield from zip((job for job, _ in batch), results, strict=True)
        finally:
            pool.shutdown(cancel_futures=True)

    def _prepare(self, job: Job, max_pixels: int, thumbnails: bool) -> _Prepared | Embedded | UnreadableImage:
        try:
            source = job.source() if callable(job.source) else job.source
            picture = self.decode(source, frame=job.frame, max_pixels=max_pixels)
        except (UnreadableImage, OSError) as error:
            # A new error, because the old one's traceback holds on to the half-decoded pixels.
            return UnreadableImage(getattr(error, "strerror", None) or str(error))
        small = thumbnail(picture.image) if thumbnails else None
        facts = (picture.width, picture.height, picture.format, picture.frames, picture.taken, picture.location, small)
        return _Prepared(self._views(picture.image), facts) if job.vector is None else Embedded(job.vector, *facts)

    def _finish(self, batch: list[_Prepared | Embedded | UnreadableImage]) -> list[Embedded | UnreadableImage]:
        readable = [each.views for each in batch if isinstance(each, _Prepared)]
        vectors = iter(self._forward(readable) if readable else ())
        results: list[Embedded | UnreadableImage] = []
        for each in batch:
            if not isinstance(each, _Prepared):
                results.append(each)
            elif np.isfinite(vector := next(vectors)).all():
                results.append(Embedded(vector, *each.facts))
            else:
                results.append(UnreadableImage("the model gave it a vector that is zero or not finite"))
        return results

    def _views(self, image: Image.Image) -> list[Any]:
        turned = [image.transpose(how) for how in Image.Transpose] if self.recipe.symmetric else []
        return [self._backend.prepare(view) for view in (image, *turned)]

    def _forward(self, pictures: list[list[Any]]) -> np.ndarray:
        vectors = self._run(self._backend.forward, [view for views in pictures for view in views])
        return _unit(vectors.reshape(len(pictures), -1, vectors.shape[1]).sum(axis=1))

    def _run(self, forward: Callable[[list[Any]], Any], inputs: list[Any]) -> np.ndarray:
        with self._model_in_use:
            vectors = np.asarray(forward(inputs), dtype=np.float64)
        if vectors.ndim != 2 or len(vectors) != len(inputs) or not vectors.size:
            raise InputError(
                f"The model {self.recipe.model} gave an array of shape {vectors.shape} for {len(inputs)} inputs; "
                "it must give one row for each."
            )
        return _unit(vectors)


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Scale rows to length 1. A row with no direction becomes NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), dtype=np.float32)


def _gathered(inputs: Sequence[Any], batch_size: int, embed: Callable[[Sequence[Any]], np.ndarray]) -> np.ndarray:
    if not inputs:
        return np.empty((0, 0), np.float32)
    vectors = np.concatenate([embed(inputs[at : at + batch_size]) for at in range(0, len(inputs), batch_size)])
    if not np.isfinite(vectors).all():
        raise InputError("The model gave a vector that is zero or not finite, so there is nothing to search by.")
    return vectors
