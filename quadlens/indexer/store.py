"""This machine's memory of files and embeddings, so that nothing is hashed or embedded twice."""

import errno
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import orjson

from quadlens.errors import QuadlensError
from quadlens.home import home, private_folder
from quadlens.plugin.generation import Generation
from quadlens.schemas import fields
from quadlens.schemas.arrays import Floats, Json
from quadlens.schemas.content import digest

_FILE = Path("embeddings/store.sqlite")
# Each step brings a store to the version after its place in the list.
_UPGRADES = [
    [
        "CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, content TEXT) WITHOUT ROWID",
        """CREATE TABLE IF NOT EXISTS embeddings (
            fingerprint TEXT, content TEXT, frame INTEGER, facts BLOB, vector BLOB, UNIQUE (fingerprint, content, frame)
        )""",
        "ALTER TABLE embeddings ADD COLUMN collection TEXT",
        # Version 0 kept every position, and the thumbnails of deleted pictures, which it cannot tell from the others.
        """UPDATE embeddings
            SET facts = CAST(json_remove(CAST(facts AS TEXT), '$.location', '$.thumbnail', '$.partial') AS BLOB)""",
    ],
]
_SAVE_SECONDS = 1.0
# A file this fresh could change again without its times showing it.
_SETTLED_SECONDS = 2.0


class Embedding(NamedTuple):
    """A picture's vector, and the fields that decoding it gave. A position is never among those that are stored."""

    vector: Floats
    facts: Json


class Store:
    """Embeddings of one embedder, by content. Writes reach the disk within a second or at the next one."""

    def __init__(self, fingerprint: str | None, collection: str | None = None):
        self._fingerprint = fingerprint
        self._collection = collection
        self._files: dict[bytes, tuple[str, str]] = {}
        self._embeddings: dict[tuple[str, int], Embedding] = {}
        self._saved = time.monotonic()
        try:
            self._database = sqlite3.connect(private_folder(_FILE.parent.name) / _FILE.name, timeout=600)
            self._database.execute("PRAGMA secure_delete = ON")  # Otherwise deleted rows stay in the file.
            self._upgrade()
        except (sqlite3.DatabaseError, OSError) as error:
            raise _unusable(error) from None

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
            raise _unusable(error) from None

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

    def forget(self, contents: Iterable[str], *, whole_collection: bool = False) -> None:
        """Remove these pictures and the names of their files, and if asked all that was kept for the collection."""
        chosen = "(fingerprint = ? AND content IN (SELECT value FROM json_each(?))) OR collection = ?"
        values = self._fingerprint, orjson.dumps([*contents]).decode(), self._collection if whole_collection else None
        with self._database as database:
            database.execute(
                f"DELETE FROM files WHERE content IN (SELECT content FROM embeddings WHERE {chosen})", values
            )
            database.execute(f"DELETE FROM embeddings WHERE {chosen}", values)

    def _upgrade(self) -> None:
        def steps() -> list[list[str]]:
            return _UPGRADES[self._database.execute("PRAGMA user_version").fetchone()[0] :]

        if steps():
            with self._database as database:
                database.execute("BEGIN IMMEDIATE")  # Another indexer may be at the same point.
                for statement in chain(*steps(), [f"PRAGMA user_version = {len(_UPGRADES)}"]):
                    database.execute(statement)
            database.execute("VACUUM")  # Earlier versions left replaced rows in the file.

    def _save_now_and_then(self) -> None:
        if time.monotonic() - self._saved > _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        """Write to disk now, in one short transaction, so that other indexers here are never kept waiting."""
        files = [(path, *known) for path, known in self._files.items()]
        embeddings = [
            (self._fingerprint, *key, orjson.dumps(facts), vector.astype("<f4").tobytes(), self._collection)
            for key, (vector, facts) in self._embeddings.items()
        ]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", files)
            self._database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?, ?, ?, ?)", embeddings)
        self._files, self._embeddings, self._saved = {}, {}, time.monotonic()


def forget_unused(generation: Generation, contents: Collection[str]) -> None:
    """Remove from the store those of these pictures that no document shows any more."""
    if contents and (home() / _FILE).exists():
        shown = (_contents(generation, {"terms": {fields.CONTENT: some}}) for some in batched(contents, 10_000))
        with Store(generation.manifest.fingerprint) as store:
            store.forget(set(contents).difference(*shown))


def forget_collection(name: str, generation: Generation | None = None) -> None:
    """Remove from the store all that was embedded for a collection, and all that its documents show."""
    if (home() / _FILE).exists():
        with Store(generation.manifest.fingerprint if generation else None, name) as store:
            shown = _contents(generation, {"exists": {"field": fields.CONTENT}}) if generation else ()
            store.forget(shown, whole_collection=True)


def _contents(generation: Generation, query: Json) -> Iterator[str]:
    for hits in generation.scan({"query": query, "stored_fields": "_none_", "docvalue_fields": [fields.CONTENT]}):
        yield from (hit["fields"][fields.CONTENT][0] for hit in hits)


def _unusable(error: Exception) -> QuadlensError:
    is_full = getattr(error, "sqlite_errorname", None) == "SQLITE_FULL" or getattr(error, "errno", None) == errno.ENOSPC
    way_out = (
        "Free some space, or set QUADLENS_HOME to a folder on another disk, and run this again."
        if is_full
        else "It is only a cache, so it is safe to delete."
    )
    return QuadlensError(f"Cannot use {home() / _FILE}: {error}. {way_out}")


def stamp(stat: os.stat_result) -> str:
    """Return what changes when a file is written, even if its modification time is put back."""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"
