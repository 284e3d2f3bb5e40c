"""Where tables are kept, and how much room they may take."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from quadlens.errors import InputError
from quadlens.home import home, private_folder
from quadlens.plugin.connection import Engine, encode
from quadlens.plugin.generation import Generation
from quadlens.query.cache.table import FINISHED
from quadlens.schemas.arrays import Json

DEFAULT_GIGABYTES = 10
_FOLDER = "cache"
_LAYOUT = 1  # Raise it when the files change. Those of another layout are never opened, and age out.
_MEMORY_SHARE, _DISK_SHARE = 0.25, 0.5  # Of what is free
_FILE_BYTES_BESIDES_VECTOR, _MEMORY_BYTES_BESIDES_CODE = 100, 40


class TooLarge(InputError):
    """The documents do not fit in the cache's budget."""


def budget() -> float:
    """Return the bytes that all of this home's tables may take, which are none if the cache is turned off."""
    chosen = os.environ.get("QUADLENS_CACHE", "").strip().lower() or f"{DEFAULT_GIGABYTES}g"
    if not (size := re.fullmatch(r"off|0|(\d+(?:\.\d+)?) ?([mg])b?", chosen)):
        raise InputError(f"QUADLENS_CACHE is {chosen!r}. Give a size such as 500m or 20g, or off.")
    return float(size[1] or 0) * (1e9 if size[2] == "g" else 1e6)


def can_share(engine: Engine) -> bool:
    """Whether tables can be kept in the home, and another process could tell that it has the right to them."""
    with suppress(OSError):
        return engine.identity is not None and os.access(private_folder(_FOLDER), os.W_OK)
    return False


class Shelf:
    """The tables of one collection, as one account sees it through some filters. The latest is the one in use.

    Unless it is `shared`, a table's files are unlinked as soon as they are mapped.
    """

    def __init__(self, generation: Generation, scope: Sequence[Json], *, shared: bool):
        histories = [generation.settings.get(name) for name in ("index.uuid", "index.history.uuid")]  # See a restore.
        alias = generation.aliases.get(generation.name)
        seen = generation.engine.identity, generation.name, generation.index, histories, alias, scope
        self.key = _hashed([_LAYOUT, generation.manifest.generation, *seen])
        self._account = _hashed([generation.engine.identity, generation.name, scope])
        self._collection = _hashed(generation.manifest.collection)
        self._dimension = generation.manifest.dimension
        self._is_shared = shared

    def has_table(self) -> bool:
        """Whether an earlier process has left a table that may be of use."""
        return self._is_shared and self._latest() is not None

    @contextmanager
    def locked(self) -> Iterator[Path | None]:
        """Yield the latest table's folder, while no other process writes one."""
        if not self._is_shared:
            yield None
            return
        with _lock(self._account):
            if latest := self._latest():
                latest.touch()
            yield latest

    @contextmanager
    def writing(self, count: int, *, forced: bool) -> Iterator[tuple[Path, float]]:
        """Yield a folder for a table of `count` rows, and the bytes left for its sources. Hold the lock."""
        import psutil

        root = private_folder(_FOLDER) if self._is_shared else Path(tempfile.gettempdir())
        for earlier in root.glob(f"{self._collection}-{self._account}-*") if self._is_shared else ():
            shutil.rmtree(earlier, ignore_errors=True)  # Those who use it have it mapped.
        memory = 2 * count * (self._dimension / 4 + _MEMORY_BYTES_BESIDES_CODE)  # While the codes are laid out
        files = count * (4 * self._dimension + _FILE_BYTES_BESIDES_VECTOR)
        allowed = min(float("inf") if forced else budget() or float("inf"), _DISK_SHARE * shutil.disk_usage(root).free)
        for needed, room, kind in (
            (memory, _MEMORY_SHARE * psutil.virtual_memory().available, "memory"),
            (files, allowed, "disk"),
        ):
            if needed > room:
                raise TooLarge(
                    f"Caching {count:,} vectors takes {needed / 1e9:.2g} GB of {kind}, and {room / 1e9:.2g} GB can be "
                    "spared. Preload a filter, or search without preloading."
                )
        folder = Path(tempfile.mkdtemp(prefix=f"{self._collection}-{self._account}-{self.key}-", dir=root))
        try:
            yield folder, allowed - files
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        if self._is_shared:
            _evict(folder)
        else:
            shutil.rmtree(folder, ignore_errors=True)

    def _latest(self) -> Path | None:
        finished = (home() / _FOLDER).glob(f"{self._collection}-{self._account}-{self.key}-*/{FINISHED}")
        return next((file.parent for file in finished), None)


def remove(collection: str) -> None:
    """Delete a collection's tables, whichever account and cluster they are for."""
    for folder in (home() / _FOLDER).glob(f"{_hashed(collection)}-*"):
        shutil.rmtree(folder, ignore_errors=True)


def size_of(collection: str) -> int:
    """Return the bytes that a collection's tables take."""
    return sum(map(_size, (home() / _FOLDER).glob(f"{_hashed(collection)}-*")))


def _lock(account: str, timeout: float = -1) -> AbstractContextManager[object]:
    """Return the lock that is held while one of an account's tables is written."""
    from filelock import FileLock

    return FileLock(private_folder(_FOLDER) / f"{account}.lock", timeout, mode=0o600)


def _evict(newest: Path) -> None:
    """Delete the half-written tables, and those that were opened longest ago until the rest are within the budget."""
    from filelock import Timeout

    for folder in (each for each in newest.parent.glob("*-*") if not (each / FINISHED).exists()):
        with suppress(Timeout), _lock(account=folder.name.split("-")[1], timeout=0):
            if not (folder / FINISHED).exists():  # Its writer was killed.
                shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):  # Another process is at it.
        others = sorted((file.parent for file in newest.parent.glob(f"*/{FINISHED}")), key=os.path.getmtime)
        excess = sum(map(_size, others)) - budget()
        for folder in others:
            if excess > 0 and folder != newest:
                excess -= _size(folder)
                shutil.rmtree(folder, ignore_errors=True)


def _size(folder: Path) -> int:
    with suppress(OSError):
        return sum(file.stat().st_size for file in folder.iterdir())
    return 0


def _hashed(value: object) -> str:
    return hashlib.sha256(encode({"value": value})).hexdigest()[:20]
