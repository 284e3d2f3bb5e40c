"""Embeddings for files: from this machine's store, from the collection, and only then from the model."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from quadlens.errors import UnreadableImage
from quadlens.indexer.scan import File
from quadlens.indexer.store import Embedding, Store, stamp
from quadlens.plugin.generation import Generation
from quadlens.progress import progress
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import Manifest
from quadlens.vision import stored

if TYPE_CHECKING:
    from quadlens.vision.embedders import Embedded, Encoder

_DECODED_FACTS = ("width", "height", "format", "frames", "taken", "thumbnail")
_HAS_LOCATION = "located"  # All that the store knows of a position

type Key = tuple[str, int]


class Page(NamedTuple):
    """One frame of a file."""

    file: File
    frame: int = 0

    @property
    def key(self) -> Key:
        """What its embedding is kept under."""
        return self.file.content, self.frame


class Embeddings:
    """Gives each page its embedding, with the facts that may enter the cluster, and makes each at most once."""

    def __init__(self, encoder: Encoder, store: Store, *, thumbnails: bool, max_pixels: int, gps: bool = False):
        self.encoder = encoder
        self.thumbnails = thumbnails
        self._store = store
        self._max_pixels = max_pixels
        self._gps = gps
        self._locations: dict[Key, tuple[float, float]] = {}
        self._unreadable: dict[Key, str] = {}

    def draft(self, collection: str, dimension: int) -> Manifest:
        """Return the manifest for a first fit to these embeddings."""
        embedder = stored.describe(self.encoder.recipe)
        return Manifest(collection, "", "", "cosine", dimension, embedder, self.encoder.fingerprint, self.thumbnails)

    def frame_count(self, file: File) -> int:
        """Return how many frames a file has, taking an unreadable one to have one."""
        if known := self._store.get(file.content):
            return int(known.facts["frames"])
        try:
            return self.encoder.count_frames(Path(file.path))
        except UnreadableImage:
            return 1

    def may_have_location(self, page: Page) -> bool:
        """Whether a page has a position, or this machine has yet to look."""
        known = self._store.get(*page.key)
        return known is None or bool(known.facts.get(_HAS_LOCATION, True))

    def at_hand(self, key: Key) -> Embedding | None:
        """Return an embedding if nothing need be read for it."""
        if (known := self._store.get(*key)) is None or (self.thumbnails and "thumbnail" not in known.facts):
            return None
        if self._gps and known.facts.get(_HAS_LOCATION, True) and key not in self._locations:
            return None
        withheld = {_HAS_LOCATION, "" if self.thumbnails else "thumbnail"}
        facts = {name: value for name, value in known.facts.items() if name not in withheld}
        return Embedding(known.vector, facts | self._location(key))

    def recover(self, generation: Generation, pages: Sequence[Page]) -> None:
        """Copy into the store what the collection already holds for these pages, as after a rename elsewhere."""
        for contents in batched((page.file.content for page in pages if self.at_hand(page.key) is None), 1000):
            for documents in generation.scan(
                {"query": {"terms": {fields.CONTENT: contents}}, "_source": [fields.ROOT]}
            ):
                for ours in (document["_source"][fields.ROOT] for document in documents):
                    facts = {name: ours[name] for name in _DECODED_FACTS if name in ours}
                    embedding = Embedding(vectors.read([ours["vector"]])[0], facts)
                    self._store.put(ours["content"], ours.get("frame", 0), embedding)

    def of(self, pages: Sequence[Page], *, quiet: bool = False) -> Iterator[tuple[int, Embedding | str]]:
        """Yield each page's position, and its embedding or the reason why it has none."""
        lacking: dict[Key, list[int]] = defaultdict(list)
        for position, page in enumerate(pages):
            if known := self._unreadable.get(page.key) or self.at_hand(page.key):
                yield position, known
            else:
                lacking[page.key].append(position)
        with progress("Embedding", 0 if quiet else len(lacking), "images") as advance:
            for page, result in self._read([pages[copies[0]] for copies in lacking.values()]):
                outcome = self._kept(page, result)
                yield from ((position, outcome) for position in lacking[page.key])
                advance(1)
        self._store.save()  # A long fit may follow.

    def _read(self, pages: list[Page]) -> Iterator[tuple[Page, Embedded | UnreadableImage]]:
        """Embed the pages, but only decode those whose vector is known and whose thumbnail or position is not."""
        from quadlens.vision.embedders import Job

        known = ((page, self._store.get(*page.key)) for page in pages)
        jobs = (Job(Path(page.file.path), page.frame, page, one.vector if one else None) for page, one in known)
        for job, result in self.encoder.stream(jobs, max_pixels=self._max_pixels, thumbnails=self.thumbnails):
            yield job.key, result

    def _kept(self, page: Page, result: Embedded | UnreadableImage) -> Embedding | str:
        if isinstance(result, UnreadableImage):
            return self._unreadable.setdefault(page.key, str(result))
        if _has_changed(page.file):
            return "it changed while it was being read; the next run will take it"
        if result.location and self._gps:
            self._locations[page.key] = result.location
        facts = {name: value for name in _DECODED_FACTS if (value := getattr(result, name)) is not None}
        self._store.put(*page.key, Embedding(result.vector, facts | {_HAS_LOCATION: bool(result.location)}))
        return Embedding(result.vector, facts | self._location(page.key))

    def _location(self, key: Key) -> Json:
        position = self._locations.get(key)
        return {"location": {"lat": position[0], "lon": position[1]}} if position else {}


def _has_changed(file: File) -> bool:
    try:
        return stamp(os.stat(file.path)) != stamp(file.stat)  # noqa: PTH116
    except OSError:
        return True
