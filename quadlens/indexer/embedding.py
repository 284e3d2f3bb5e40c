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

if TYPE_CHECKING:
    from quadlens.vision.embedders import Embedded, Encoder

_DECODED_FACTS = ("width", "height", "format", "frames", "taken", "location", "thumbnail")


class Page(NamedTuple):
    """One frame of a file."""

    file: File
    frame: int = 0


class Embeddings:
    """Gives each page its embedding, and makes each at most once."""

    def __init__(self, encoder: Encoder, store: Store, *, thumbnails: bool, max_pixels: int):
        self.encoder = encoder
        self.thumbnails = thumbnails
        self._store = store
        self._max_pixels = max_pixels
        self._unreadable: dict[tuple[str, int], str] = {}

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
        known = self._store.get(page.file.content, page.frame)
        return known is None or "location" in known.facts or "partial" in known.facts

    def recover(self, generation: Generation, pages: Sequence[Page]) -> None:
        """Copy into the store what the collection already holds for these pages, as after a rename elsewhere."""
        wanted = (page.file.content for page in pages if self._stored(page) is None)
        for contents in batched(wanted, 1000):
            query = {"terms": {fields.CONTENT: contents}}
            for documents in generation.scan({"query": query, "_source": [fields.ROOT]}):
                for ours in (document["_source"][fields.ROOT] for document in documents):
                    facts = {name: ours[name] for name in _DECODED_FACTS if name in ours}
                    embedding = Embedding(vectors.read([ours["vector"]])[0], facts | {"partial": True})
                    self._store.put(ours["content"], ours.get("frame", 0), embedding)

    def of(self, pages: Sequence[Page], *, need_location: bool = False) -> Iterator[tuple[int, Embedding | str]]:
        """Yield each page's position, and its embedding or the reason why it has none."""
        from quadlens.vision.embedders import Job

        lacking: dict[tuple[str, int], list[int]] = defaultdict(list)
        for position, page in enumerate(pages):
            key = page.file.content, page.frame
            if known := self._stored(page):
                yield position, self._located(page, known) if need_location and "partial" in known.facts else known
            elif key in self._unreadable:
                yield position, self._unreadable[key]
            else:
                lacking[key].append(position)

        firsts = ((pages[copies[0]], copies) for copies in lacking.values())
        jobs = (Job(Path(page.file.path), page.frame, copies) for page, copies in firsts)
        with progress("Embedding", len(lacking), "images") as advance:
            for job, result in self.encoder.stream(jobs, max_pixels=self._max_pixels, thumbnails=self.thumbnails):
                file, frame = pages[job.key[0]]
                outcome: Embedding | str
                if isinstance(result, UnreadableImage):
                    outcome = self._unreadable[file.content, frame] = str(result)
                elif _has_changed(file):
                    outcome = "it changed while it was being read; the next run will take it"
                else:
                    outcome = from_decoded(result)
                    self._store.put(file.content, frame, outcome)
                yield from ((position, outcome) for position in job.key)
                advance(1)
        self._store.save()  # A long fit may follow.

    def _located(self, page: Page, recovered: Embedding) -> Embedding | str:
        """Complete an embedding that came from the collection, which holds positions only on request."""
        try:
            picture = self.encoder.decode(Path(page.file.path), frame=page.frame, max_pixels=self._max_pixels)
        except (UnreadableImage, OSError) as error:
            return str(error)
        facts = {name: value for name, value in recovered.facts.items() if name != "partial"}
        complete = Embedding(recovered.vector, facts | _location(picture.location))
        self._store.put(page.file.content, page.frame, complete)
        return complete

    def _stored(self, page: Page) -> Embedding | None:
        known = self._store.get(page.file.content, page.frame)
        return None if known and self.thumbnails and "thumbnail" not in known.facts else known


def from_decoded(result: Embedded) -> Embedding:
    """Return an encoder's result with its facts as a document holds them."""
    facts = {name: value for name in _DECODED_FACTS if (value := getattr(result, name)) is not None}
    return Embedding(result.vector, facts | _location(result.location))


def shown_facts(embedding: Embedding, *, thumbnails: bool, gps: bool) -> dict[str, object]:
    """Return the facts that may enter the cluster."""
    withheld = {"partial", "" if thumbnails else "thumbnail", "" if gps else "location"}
    return {name: value for name, value in embedding.facts.items() if name not in withheld}


def _location(position: tuple[float, float] | None) -> dict[str, object]:
    return {"location": {"lat": position[0], "lon": position[1]}} if position else {}


def _has_changed(file: File) -> bool:
    try:
        return stamp(os.stat(file.path)) != stamp(file.stat)  # noqa: PTH116
    except OSError:
        return True
