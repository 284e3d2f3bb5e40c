"""The cache's rows, in files that processes map and share.

A file never changes once it is written. Rows that come later go into spare room at its end, in pages that are private
to the process. Earlier rows stay where they are, so a search can go on while rows are added.
"""

import mmap
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from quadlens.model.codec import Codec
from quadlens.model.exact import Rows
from quadlens.schemas.arrays import Floats, Ints, Json

PLACE = np.dtype([("version", "<i8"), ("cell", "<i4"), ("shard", "<i4")])
FINISHED = "table.json"
_TEXTS = ("keys", "extras", "sources")
_MIN_SPARE = 4096


class Page(NamedTuple):
    """Some documents. `extras` is JSON for what few have, such as a routing, and is empty for the rest."""

    places: NDArray[Any]
    vectors: Floats
    keys: list[bytes]
    extras: list[bytes]
    sources: list[bytes]


class Texts:
    """A column of byte strings."""

    def __init__(self, file: Path):
        self._bytes, self._ends = _mapped(file), memoryview(_mapped(file.with_suffix(".ends"))).cast("q")
        self._filed = len(self._ends) - 1
        self.added: list[bytes] = []

    def __getitem__(self, row: int) -> bytes:
        return (
            self._bytes[self._ends[row] : self._ends[row + 1]] if row < self._filed else self.added[row - self._filed]
        )


class Table:
    """`filed` rows from a folder, which have codes, and room for `spare` more, which are scanned exactly."""

    def __init__(self, folder: Path, codec: Codec):
        from quadlens.model.fastscan import FastScan

        self.folder = folder
        self.facts: Json = orjson.loads((folder / FINISHED).read_bytes())
        self.filed: int = self.facts["rows"]
        self.spare = spare_rows(self.filed)
        self.has_sources: bool = self.facts["has_sources"]
        self.places = np.asarray(np.memmap(folder / "places", PLACE, "c"))
        self.vectors = np.asarray(np.memmap(folder / "vectors", np.float32, "c")).reshape(len(self.places), -1)
        self.keys, self.extras, self.sources = (Texts(folder / name) for name in _TEXTS)
        self._hashes, self._by_hash = np.frombuffer(_mapped(folder / "hashes"), np.int64).reshape(2, -1)
        self._added_rows: dict[bytes, list[int]] = {}
        self.codes = FastScan.load(folder / "codes", codec)
        self.cell_sizes = np.bincount(self.places["cell"][: self.filed], minlength=len(codec.landmarks))

    def put(self, start: int, page: Page) -> None:
        """Write rows into the spare room, from row `start` on."""
        rows = slice(start, start + len(page.keys))
        self.places[rows], self.vectors[rows] = page.places, page.vectors
        for name in _TEXTS:
            getattr(self, name).added[start - self.filed :] = getattr(page, name)
        for row, key in enumerate(page.keys, start):
            self._added_rows.setdefault(key, []).append(row)

    def rows_of(self, key: bytes, count: int) -> list[int]:
        """Return the rows among the first `count` that have this `_id`, in any version."""
        start, stop = self._hashes.searchsorted([(hashed := zlib.crc32(key)), hashed + 1])
        rows = {*self._by_hash[start:stop].tolist(), *self._added_rows.get(key, ())}
        return [row for row in rows if row < count and self.keys[row] == key]

    def pages(self, rows: Ints) -> Iterator[Page]:
        """Yield some rows."""
        for block in Rows(self.vectors[: len(rows)], "l2").slices():
            texts = ([getattr(self, name)[row] for row in rows[block].tolist()] for name in _TEXTS)
            yield Page(self.places[rows[block]], self.vectors[rows[block]], *texts)


def spare_rows(filed: int) -> int:
    """Return how many rows can be added before a table has to be written anew."""
    return max(_MIN_SPARE, filed // 16)


def write_table(folder: Path, pages: Iterable[Page], codec: Codec, facts: Json, source_bytes: float) -> None:
    """Write the files of a `Table`. Sources are left out unless they all fit in `source_bytes`."""
    from quadlens.model.fastscan import FastScan

    count, hashes, dimension = 0, [np.empty(0, np.int64)], len(codec.mean)
    with ExitStack() as stack:
        names = "places", "vectors", *_TEXTS, *(f"{name}.ends" for name in _TEXTS)
        files = {name: stack.enter_context((folder / name).open("wb")) for name in names}

        def append(name: str, texts: Sequence[bytes]) -> None:
            ends = np.fromiter(accumulate(map(len, texts)), np.int64) + files[name].tell()
            files[f"{name}.ends"].write(ends.data)
            files[name].write(b"".join(texts))

        for name in _TEXTS:
            append(name, [b""])  # Where the first row starts
        for page in pages:
            files["places"].write(page.places.data)
            files["vectors"].write(page.vectors.data)
            append("keys", page.keys)
            append("extras", page.extras)
            append("sources", page.sources if files["sources"].tell() <= source_bytes else [b""] * len(page.keys))
            hashes.append(np.fromiter(map(zlib.crc32, page.keys), np.int64))
            count += len(page.keys)
        if not (has_sources := files["sources"].tell() <= source_bytes):
            files["sources"].truncate(0)
        files["places"].truncate((count + spare_rows(count)) * PLACE.itemsize)
        files["vectors"].truncate((count + spare_rows(count)) * 4 * dimension)

    order = (joined := np.concatenate(hashes)).argsort()
    (folder / "hashes").write_bytes(np.stack([joined[order], order]).data)
    vectors = np.memmap(folder / "vectors", np.float32, "r").reshape(-1, dimension)[:count]
    FastScan.encode(vectors, np.memmap(folder / "places", PLACE, "r")["cell"][:count], codec).save(folder / "codes")
    for file in folder.iterdir():  # After a power cut, a finished table must not turn out to hold zeros.
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())
    (folder / FINISHED).write_bytes(orjson.dumps(facts | {"rows": count, "has_sources": has_sources}))


def _mapped(file: Path) -> mmap.mmap | bytes:
    with file.open("rb") as opened:
        return mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) if file.stat().st_size else b""
