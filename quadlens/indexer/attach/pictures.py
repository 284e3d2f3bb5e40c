"""A field of paths and URLs, read into embeddings that are each made once."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quadlens.errors import UnreadableImage
from quadlens.home import private_folder
from quadlens.indexer.attach.download import Downloader
from quadlens.indexer.attach.field import Entry
from quadlens.indexer.embedding import from_decoded, shown_facts
from quadlens.indexer.store import Embedding, Store, digest, file_digest, stamp
from quadlens.schemas.manifest import Manifest
from quadlens.vision import stored

if TYPE_CHECKING:
    from quadlens.vision.embedders import Encoder

_THREADS = 8
_URL = re.compile(r"\s*[a-z][a-z0-9+.-]*://", re.IGNORECASE)


class _Found(NamedTuple):
    """A picture's hash, and the file to embed, unless it is a download that is only remembered."""

    content: str
    file: Path | None = None
    status: os.stat_result | None = None


class Pictures:
    """Reads paths under `root`, and URLs. Under one `token`, a URL is taken to keep its picture."""

    def __init__(
        self,
        encoder: Encoder,
        store: Store,
        root: Path | None,
        downloader: Downloader,
        token: str,
        *,
        thumbnails: bool,
        max_pixels: int,
    ):
        self._encoder = encoder
        self._store = store
        self._root = root
        self._downloader = downloader
        self._token = token
        self._thumbnails = thumbnails
        self._max_pixels = max_pixels
        self._failures: dict[str, str] = {}  # By reference, so that a dead URL is waited for once

    def mark(self, value: Any) -> str:
        """Return a hash of a path or URL, which need not be shown to whoever may read our fields."""
        return digest(f"{self._encoder.fingerprint} {value}".encode())

    def draft(self, index: str, dimension: int) -> Manifest:
        """Return the manifest for a first fit."""
        embedder = stored.describe(self._encoder.recipe)
        return Manifest(index, "", "", "cosine", dimension, embedder, self._encoder.fingerprint, self._thumbnails)

    def read(self, entries: Sequence[Entry]) -> list[Embedding | str | None]:
        """Return each entry's embedding, or why it has none, or None if its document is up to date."""
        unsure = [one for one in entries if isinstance(one.value, str) and not (one.settled and _URL.match(one.value))]
        with tempfile.TemporaryDirectory(dir=private_folder("scratch")) as downloads:
            found = self._find({entry.value for entry in unsure} - self._failures.keys(), Path(downloads))
            changed = {one.value for one in unsure if one.value in found and found[one.value].content != one.settled}
            self._embed({reference: found[reference] for reference in changed})

        def outcome(entry: Entry) -> Embedding | str | None:
            if not isinstance(entry.value, str):
                return "its value is not a path or URL; for an object, name a field inside it, such as image.url"
            if entry.settled and _URL.match(entry.value):
                return None
            if entry.value in self._failures:
                return self._failures[entry.value]
            content = found[entry.value].content
            return None if content == entry.settled else self._embedding(content)

        return [outcome(entry) for entry in entries]

    def _find(self, references: set[str], downloads: Path) -> dict[str, _Found]:
        found, reading = {}, {}
        pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="quadlens-read")
        try:
            for number, reference in enumerate(references):
                with self._noting_failure(reference):
                    if _URL.match(reference):
                        known = self._store.get(self._url_key(reference))
                        if known and self._embedding(known.facts["content"]):
                            found[reference] = _Found(known.facts["content"])
                        else:
                            reading[reference] = pool.submit(self._download, reference, downloads / str(number))
                    else:
                        file, status = self._locate(reference)
                        if content := self._store.content_of(file, status):
                            found[reference] = _Found(content, file, status)
                        else:
                            reading[reference] = pool.submit(_hashed, file, status)
            for reference, future in reading.items():
                with self._noting_failure(reference):
                    found[reference] = future.result()
                    self._remember(reference, found[reference])
        finally:
            pool.shutdown(cancel_futures=True)
        return found

    def _remember(self, reference: str, found: _Found) -> None:
        if found.file and found.status:
            self._store.note_content(found.file, found.status, found.content)
        else:
            self._store.put(self._url_key(reference), 0, Embedding(np.empty(0, "f4"), {"content": found.content}))

    def _locate(self, reference: str) -> tuple[Path, os.stat_result]:
        if self._root is None:
            raise UnreadableImage("it names a file, and no --root says which folder may be read")
        if "\0" in reference:
            raise UnreadableImage("its path is not valid")
        file = Path(os.path.realpath(self._root / reference))
        if not file.is_relative_to(self._root):
            raise UnreadableImage("its path leads outside --root")
        # Past a loop of links, realpath stops resolving.
        if Path(os.path.realpath(file, strict=True)) != file or not stat.S_ISREG((status := file.stat()).st_mode):
            raise UnreadableImage("not a regular file")
        return file, status

    def _download(self, url: str, file: Path) -> _Found:
        self._downloader.save(url.strip(), file)
        return _hashed(file, None)

    def _embed(self, found: dict[str, _Found]) -> None:
        from quadlens.vision.embedders import Job

        lacking = {one.content: one for one in found.values() if self._embedding(one.content) is None}
        jobs = (Job(one.file, key=one) for one in lacking.values() if one.file)
        failed = {}
        for job, result in self._encoder.stream(jobs, max_pixels=self._max_pixels, thumbnails=self._thumbnails):
            content, file, status = job.key
            if isinstance(result, UnreadableImage):
                failed[content] = str(result)
            elif status and not (file.exists() and stamp(file.stat()) == stamp(status)):
                failed[content] = "its file changed while it was being read; the next run will take it"
            else:
                self._store.put(content, 0, from_decoded(result))
        self._failures |= {reference: failed[one.content] for reference, one in found.items() if one.content in failed}

    def _embedding(self, content: str) -> Embedding | None:
        known = self._store.get(content)
        if known is None or (self._thumbnails and "thumbnail" not in known.facts):
            return None
        return Embedding(
            known.vector, shown_facts(known, thumbnails=self._thumbnails, gps=False) | {"content": content}
        )

    def _url_key(self, url: str) -> str:
        return digest(f"{self._token} {url}".encode())

    @contextmanager
    def _noting_failure(self, reference: str) -> Iterator[None]:
        try:
            yield
        except (UnreadableImage, OSError) as error:
            self._failures[reference] = getattr(error, "strerror", None) or str(error)


def _hashed(file: Path, status: os.stat_result | None) -> _Found:
    return _Found(file_digest(file), file, status)
