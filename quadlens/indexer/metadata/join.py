"""Find each image's row, however the table spells its path."""

import os
import posixpath
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from quadlens.errors import InputError
from quadlens.indexer.metadata.table import Table


def join_paths(table: Table, folder: Path, relative_paths: Sequence[str]) -> list[int | None]:
    """Return the row of each image, or None. `relative_paths` are relative to `folder`, with `/`.

    A loose spelling is taken only where it fits one image and no row spells that image more exactly.
    """
    if table.paths is None:
        if not len(table):
            return [None] * len(relative_paths)
        columns = ", ".join(map(repr, table.column_names[:20]))
        raise InputError(
            f"{table.name} has no 'path' column to match its rows to images; its columns are {columns}. "
            "Name the column of file names 'path'."
        )
    images = _Images(folder, relative_paths)
    rows: list[int | None] = [None] * len(relative_paths)
    pending = [(row, path) for row, path in enumerate(table.paths) if path is not None]
    for find in (images.same_path, images.other_case, images.moved_folder, images.bare_name):
        found: dict[int, int] = {}
        unmatched = []
        for row, path in pending:
            fits = find(path)
            free = [image for image in fits if rows[image] is None]
            if not free:  # Perhaps the row of a deleted file whose name was like that of one still here.
                unmatched.append((row, path))
            elif len(fits) > 1:
                raise InputError(
                    f"{table.where(row)}: the path {path!r} fits both {relative_paths[fits[0]]!r} and "
                    f"{relative_paths[fits[1]]!r}. Write it in full, relative to {folder}."
                )
            elif (first := found.setdefault(free[0], row)) != row:
                raise InputError(
                    f"{table.where(first)} and {table.where(row)} both describe {relative_paths[free[0]]!r}. "
                    "Keep one row for each image."
                )
        for image, row in found.items():
            rows[image] = row
        pending = unmatched
    return rows


class _Images:
    """Looks images up by ever looser spellings, building each index only if it is needed."""

    def __init__(self, folder: Path, paths: Sequence[str]):
        self._paths = paths
        self._positions = {path: i for i, path in enumerate(paths)}
        self._folder = folder = folder.expanduser()
        self._root = _tidy(os.path.abspath(folder))  # noqa: PTH100 (keeps symlinks)
        roots = [root.casefold().split("/") for root in (self._root, _tidy(str(folder.resolve())))]
        self._names = {parts[-1] for parts in roots}
        # A path may name the folder from any level above it: photos/, 2024/photos/, /data/2024/photos/.
        prefixes = {"/".join(parts[i:]) + "/" for parts in roots for i in range(len(parts))}
        self._prefixes = sorted(prefixes, key=len, reverse=True)

    def same_path(self, written: str) -> list[int]:
        if written in self._positions:
            return [self._positions[written]]
        return self._first(self._by_path, self._readings(written))

    def other_case(self, written: str) -> list[int]:
        return self._first(self._by_folded_path, map(str.casefold, self._readings(written)))

    def moved_folder(self, written: str) -> list[int]:
        """Read an absolute path as the folder's place on another machine, unless it names another file on this one."""
        path = _tidy(written)
        if not (path.startswith("/") or PureWindowsPath(path).is_absolute()):
            return []
        parts = path.casefold().split("/")
        inside = ("/".join(parts[i + 1 :]) for i, part in enumerate(parts) if part in self._names)
        fits = self._first(self._by_folded_path, inside)
        if fits and not path.startswith("//") and os.path.exists(path):  # noqa: PTH110 (never raises)
            return [i for i in fits if Path(path).resolve() == (self._folder / self._paths[i]).resolve()]
        return fits

    def bare_name(self, written: str) -> list[int]:
        name = _tidy(written).casefold()
        return [] if "/" in name else self._by_name.get(name) or self._by_stem.get(name, [])

    def _readings(self, written: str) -> list[str]:
        """List what a path may be relative to the folder, likeliest first."""
        path = _tidy(written)
        if path.startswith("../"):
            path = _tidy(posixpath.join(self._root, path))
        folded = path.casefold()
        inside = [path.split("/", prefix.count("/"))[-1] for prefix in self._prefixes if folded.startswith(prefix)]
        return [*inside, path[1:]] if path.startswith("/") else [path, *inside]

    @staticmethod
    def _first(index: dict[str, list[int]], keys: Iterable[str]) -> list[int]:
        return next((index[key] for key in keys if key in index), [])

    def _index(self, key: Callable[[str], str]) -> dict[str, list[int]]:
        index: dict[str, list[int]] = {}
        for i, path in enumerate(self._paths):
            index.setdefault(key(unicodedata.normalize("NFC", path)), []).append(i)
        return index

    @cached_property
    def _by_path(self) -> dict[str, list[int]]:
        return self._index(str)

    @cached_property
    def _by_folded_path(self) -> dict[str, list[int]]:
        return self._index(str.casefold)

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        return self._index(lambda path: posixpath.basename(path).casefold())

    @cached_property
    def _by_stem(self) -> dict[str, list[int]]:
        return self._index(lambda path: posixpath.splitext(posixpath.basename(path))[0].casefold())


def _tidy(path: str) -> str:
    path = path.strip().replace("\\", "/")
    if path.startswith("file://"):
        path = unquote(path.removeprefix("file://"))
    if path.startswith("~/"):
        path = Path.home().as_posix() + path[1:]
    return unicodedata.normalize("NFC", posixpath.normpath(path))
