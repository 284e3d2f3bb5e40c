"""This machine's memory of files and embeddings, so that nothing is hashed or embedded twice."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import orjson

from quadlens.errors import QuadlensError
from quadlens.home import private_folder
from quadlens.schemas.arrays import Floats, Json

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, content TEXT) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS embeddings (
        fingerprint TEXT, content TEXT, frame INTEGER, facts BLOB, vector BLOB, UNIQUE (fingerprint, content, frame));
"""
_SAVE_SECONDS = 1.0
# A file this fresh could change again without its times showing it.
_SETTLED_SECONDS = 2.0


class Embedding(NamedTuple):
    """A picture's vector, and the fields that decoding it gave."""

    vector: Floats
    facts: Json


class Store:
    """Embeddings of one embedder, by content. Writes reach the disk within a second or at the next one."""

    def __init__(self, fingerprint: str):
        self._fingerprint = fingerprint
        self._files: dict[bytes, tuple[str, str]] = {}
        self._embeddings: dict[tuple[str, int], Embedding] = {}
        self._saved = time.monotonic()
        self._file = private_folder("embeddings") / "store.sqlite"
        try:
            self._database = sqlite3.connect(self._file, timeout=600)
            self._database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise self._unusable(error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            self.save()
        except sqlite3.DatabaseError as failure:
            error = failure
        finally:
            self._database.close()
        if isinstance(error, sqlite3.DatabaseError):
            raise self._unusable(error) from None

    def content_of(self, path: Path | str, stat: os.stat_result) -> str | None:
        """Return a file's hash, if it has not been touched since it was noted."""
        query = "SELECT content FROM files WHERE path = ? AND stamp = ?"
        row = self._database.execute(query, (os.fsencode(path), stamp(stat))).fetchone()
        return row[0] if row else None

    def note_content(self, path: Path | str, stat: os.stat_result, content: str) -> None:
        """Remember a file's hash."""
        if time.time() - stat.st_ctime > _SETTLED_SECONDS:
            self._files[os.fsencode(path)] = stamp(stat), content
            self._save_now_and_then()

    def get(self, content: str, frame: int = 0) -> Embedding | None:
        """Return a picture's embedding, if it has been made."""
        if unsaved := self._embeddings.get((content, frame)):
            return unsaved
        query = "SELECT vector, facts FROM embeddings WHERE fingerprint = ? AND content = ? AND frame = ?"
        row = self._database.execute(query, (self._fingerprint, content, frame)).fetchone()
        return Embedding(np.frombuffer(row[0], "<f4"), orjson.loads(row[1])) if row else None

    def put(self, content: str, frame: int, embedding: Embedding) -> None:
        """Keep a picture's embedding."""
        self._embeddings[content, frame] = embedding
        self._save_now_and_then()

    def of_texts(self, texts: Sequence[str], embed: Callable[[Sequence[str]], Floats]) -> Floats:
        """Return the vectors of some texts, embedding them the first time."""
        content = digest(orjson.dumps(texts))
        embedding = self.get(content) or Embedding(embed(texts).ravel(), {})
        self.put(content, 0, embedding)
        return embedding.vector.reshape(len(texts), -1)

    def _unusable(self, error: sqlite3.DatabaseError) -> QuadlensError:
        return QuadlensError(f"Cannot use {self._file}: {error}. It is only a cache, so it is safe to delete.")

    def _save_now_and_then(self) -> None:
        if time.monotonic() - self._saved > _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        """Write to disk now, in one short transaction, so that other indexers here are never kept waiting."""
        files = [(path, *known) for path, known in self._files.items()]
        embeddings = [
            (self._fingerprint, *key, orjson.dumps(facts), vector.astype("<f4").tobytes())
            for key, (vector, facts) in self._embeddings.items()
        ]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", files)
            self._database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?, ?, ?)", embeddings)
        self._files, self._embeddings, self._saved = {}, {}, time.monotonic()


def stamp(stat: os.stat_result) -> str:
    """Return what changes when a file is written, even if its modification time is put back."""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"


def digest(data: bytes) -> str:
    """Return the hash by which content is known."""
    return hashlib.sha256(data).hexdigest()[:32]


def file_digest(path: Path | str) -> str:
    """Return `digest` of a file's bytes, in bounded memory."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
