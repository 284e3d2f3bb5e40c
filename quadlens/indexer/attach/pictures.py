"""A field of paths and URLs, read into embeddings that are each made once."""

import os
import re
import stat
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from quadlens.errors import UnreadableImage
from quadlens.home import private_folder
from quadlens.indexer.attach.download import Downloader
from quadlens.indexer.attach.field import Entry
from quadlens.indexer.embedding import Embeddings, Page
from quadlens.indexer.scan import File, identify
from quadlens.indexer.store import Embedding, Store
from quadlens.schemas.content import digest, file_digest
from quadlens.schemas.manifest import Manifest

_THREADS = 8
_URL = re.compile(r"\s*[a-z][a-z0-9+.-]*://", re.IGNORECASE)


class Pictures:
    """Reads paths under `root`, and URLs. Under one `token`, a URL is taken to keep its picture."""

    def __init__(self, embeddings: Embeddings, store: Store, root: Path | None, downloader: Downloader, token: str):
        self._embeddings = embeddings
        self._store = store
        self._root = root
        self._downloader = downloader
        self._token = token
        self._failures: dict[str, str] = {}  # By reference, so that a dead URL is waited for once

    def mark(self, value: Any) -> str:
        """Return a hash of a path or URL, which need not be shown to whoever may read our fields."""
        return digest(f"{self._embeddings.encoder.fingerprint} {value}".encode())

    def draft(self, index: str, dimension: int) -> Manifest:
        """Return the manifest for a first fit."""
        return self._embeddings.draft(index, dimension)

    def read(self, entries: Sequence[Entry]) -> list[Embedding | str | None]:
        """Return each entry's embedding, or why it has none, or None if its document is up to date."""
        unsure = [one for one in entries if isinstance(one.value, str) and not (one.settled and _URL.match(one.value))]
        references = {entry.value for entry in unsure} - self._failures.keys()
        contents = {url: content for url in references if (content := self._downloaded(url))}
        with tempfile.TemporaryDirectory(dir=private_folder("scratch")) as downloads:
            files = self._find(references - contents.keys(), Path(downloads))
            contents |= {reference: file.content for reference, file in files.items()}
            changed = [files[one.value] for one in unsure if one.value in files and contents[one.value] != one.settled]
            for place, result in self._embeddings.of([*map(Page, changed)], quiet=True):
                if isinstance(result, str):
                    self._failures[changed[place].name] = result

        def outcome(entry: Entry) -> Embedding | str | None:
            if not isinstance(entry.value, str):
                return "its value is not a path or URL; for an object, name a field inside it, such as image.url"
            if entry.settled and _URL.match(entry.value):
                return None
            if entry.value in self._failures:
                return self._failures[entry.value]
            content = contents[entry.value]
            known = None if content == entry.settled else self._embeddings.at_hand((content, 0))
            return known and Embedding(known.vector, known.facts | {"content": content})

        return [outcome(entry) for entry in entries]

    def _downloaded(self, reference: str) -> str | None:
        """Return the hash of what a URL gave, if its embedding is still at hand."""
        known = self._store.get(self._url_key(reference)) if _URL.match(reference) else None
        return known.facts["content"] if known and self._embeddings.at_hand((known.facts["content"], 0)) else None

    def _find(self, references: set[str], downloads: Path) -> dict[str, File]:
        def fetch(reference: str) -> File | Exception:
            try:
                if _URL.match(reference):
                    self._downloader.save(reference.strip(), file := downloads / self._url_key(reference))
                    return File(reference, str(file), file.stat(), file_digest(file))
                file, status = self._locate(reference)
                return File(reference, str(file), status)
            except (UnreadableImage, OSError) as error:
                return error

        files = {}
        with ThreadPoolExecutor(_THREADS, thread_name_prefix="quadlens-read") as pool:
            for reference, found in zip(references, pool.map(fetch, references), strict=True):
                if isinstance(found, Exception):
                    self._failures[reference] = getattr(found, "strerror", None) or str(found)
                    continue
                files[reference] = found
                if found.content:
                    remembered = Embedding(np.empty(0, "f4"), {"content": found.content})
                    self._store.put(self._url_key(reference), 0, remembered)
        unhashed = [file for file in files.values() if not file.content]
        self._failures |= {skipped.path: skipped.reason for skipped in identify(unhashed, self._store, quiet=True)}
        return {reference: file for reference, file in files.items() if file.content}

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

    def _url_key(self, url: str) -> str:
        return digest(f"{self._token} {url}".encode())
