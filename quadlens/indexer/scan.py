"""Finding the pictures in a folder."""

import os
import stat
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from quadlens.errors import InputError
from quadlens.indexer.exclusions import Exclusions
from quadlens.indexer.report import Skipped
from quadlens.indexer.store import Store
from quadlens.progress import progress
from quadlens.schemas.content import file_digest
from quadlens.vision.formats import IMAGE_SUFFIXES, looks_like_image

_HASHING_THREADS = 4


@dataclass(slots=True)
class File:
    """A picture. `name` is its path from the folder, with `/`, as valid Unicode."""

    name: str
    path: str
    stat: os.stat_result
    content: str = ""


@dataclass
class Listing:
    """A folder's pictures, in order of name, and an account of the rest. `excluded` is what the user left out."""

    files: list[File] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)
    excluded: set[str] = field(default_factory=set)


def checked_folder(folder: str | os.PathLike[str]) -> Path:
    """Return a folder's one true path."""
    path = Path(folder).expanduser()
    if not path.is_dir():
        fault = "is a file; give the folder that holds it" if path.exists() else "does not exist, or is not mounted"
        raise InputError(f"The folder {readable(str(path))} {fault}.")
    return path.resolve()


def scan(folder: Path, exclude: Sequence[str] = ()) -> Listing:
    """List the pictures under a folder. Links are followed, to what is not already listed."""
    listing, exclusions = Listing(), Exclusions(folder, exclude)
    # A link to a folder above is a loop, which would bring in everything beside this one.
    seen = {(above.st_dev, above.st_ino) for above in map(Path.stat, folder.parents)}
    # Links wait at the back, so that a file is known by its real place where it has one.
    waiting = deque([("", str(folder), False)])
    while waiting:
        name, path, is_linked = waiting.popleft()
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path for every file would double the time)
            identity = status.st_dev, status.st_ino
            if is_linked and identity in seen:
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            if name and (pattern := exclusions.pattern_for(name, is_folder=is_folder)):
                listing.left_out[pattern] += 1
                if pattern in exclude:
                    listing.excluded.add(name)
                continue
            seen.add(identity)
            if is_folder:
                _enter(name, path, is_linked, waiting)
            elif stat.S_ISREG(status.st_mode) and (_suffix(name) in IMAGE_SUFFIXES or looks_like_image(Path(path))):
                listing.files.append(File(name, path, status))
            else:
                listing.passed_over[_suffix(name)] += 1
        except OSError as error:
            listing.skipped.append(Skipped(name or ".", error.strerror or str(error)))
    listing.files.sort(key=lambda file: file.name)
    return listing


def identify(files: list[File], store: Store, *, quiet: bool = False) -> list[Skipped]:
    """Fill in each file's hash, and return those that cannot be read, which are left without."""
    for file in files:
        file.content = store.content_of(file.path, file.stat) or ""
    unknown = [file for file in files if not file.content]
    skipped = []
    with (
        ThreadPoolExecutor(_HASHING_THREADS) as pool,
        progress("Reading", 0 if quiet else len(unknown), "files") as advance,
    ):
        for file, hashed in zip(unknown, pool.map(_hashed, unknown, buffersize=256), strict=True):
            if isinstance(hashed, OSError):
                skipped.append(Skipped(file.name, hashed.strerror or str(hashed)))
            else:
                file.content = hashed
                store.note_content(file.path, file.stat, hashed)
            advance(1)
    return skipped


def _hashed(file: File) -> str | OSError:
    try:
        return file_digest(file.path)
    except OSError as error:
        return error


def readable(name: str) -> str:
    r"""Spell the bytes of a file name that are not UTF-8 as `\xe9`."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def _enter(name: str, path: str, is_linked: bool, waiting: deque[tuple[str, str, bool]]) -> None:
    with os.scandir(path) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    for entry in entries:
        child = f"{name}/{readable(entry.name)}" if name else readable(entry.name)
        if entry.is_symlink():
            waiting.append((child, entry.path, True))
        else:
            waiting.appendleft((child, entry.path, is_linked))


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122
