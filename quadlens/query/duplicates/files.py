"""The files behind documents: which are still there, and which is the better."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from quadlens.plugin.generation import Generation
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json
from quadlens.schemas.content import file_digest

_FACTS = [fields.FOLDER, fields.PATH, fields.CONTENT, fields.FRAME, f"{fields.ROOT}.width", f"{fields.ROOT}.height"]


@dataclass(frozen=True)
class File:
    """A document's picture. `path` and `stat` are None where its folder is out of reach."""

    content: str
    frame: int
    pixels: int
    path: Path | None
    stat: os.stat_result | None

    @cached_property
    def is_as_indexed(self) -> bool:
        """Whether the file, if it can be reached, still has the bytes that its document was made from."""
        try:
            return self.path is None or file_digest(self.path) == self.content
        except OSError:
            return False

    def inferiority(self) -> tuple[float, ...]:
        """Sort first the file to keep: one at hand, with the most pixels, then the most bytes, then the oldest."""
        if self.path is None or self.stat is None:
            return (1, -self.pixels)
        return 0, -self.pixels, -self.stat.st_size, self.stat.st_mtime_ns, self.path.is_symlink()


def read_files(
    generation: Generation, ids: Sequence[str], places: Mapping[str, Path], root: Path | None
) -> dict[str, File]:
    """Return each id's file, the best first. One that is known to be gone, or is another's second name, is left out.

    `places` has a collection's folders by label, and `root` is where an attached index's paths start.
    """
    field = generation.manifest.field
    folders = {label: folder for label, folder in places.items() if os.path.isdir(folder)}  # noqa: PTH112 (never raises)
    files = {}
    for id, source in generation.sources(ids, {"includes": [*_FACTS, field] if field else _FACTS}).items():
        ours = source[fields.ROOT]
        path = _attached_path(source, field, root) if field else _path(ours, folders)
        try:
            stat = path.stat() if path else None
        except FileNotFoundError, NotADirectoryError:
            continue
        except OSError, ValueError:
            path = stat = None
        files[id] = File(ours["content"], ours.get("frame", 0), ours["width"] * ours["height"], path, stat)

    distinct: dict[object, str] = {}
    for id in sorted(files, key=lambda id: (files[id].inferiority(), id)):
        file = files[id]
        distinct.setdefault((file.path.resolve(), file.content, file.frame) if file.path else id, id)
    return {id: files[id] for id in distinct.values()}


def spare_bytes(first: File, *rest: File) -> int | None:
    """Return what deleting all but the first would free, if every file is at hand. Hard links share their bytes."""
    stats = [file.stat for file in (first, *rest) if file.stat]
    if len(stats) <= len(rest):
        return None
    kept = stats[0].st_dev, stats[0].st_ino
    return sum({key: stat.st_size for stat in stats if (key := (stat.st_dev, stat.st_ino)) != kept}.values())


def _path(ours: Json, folders: Mapping[str, Path]) -> Path | None:
    if (folder := folders.get(ours.get("folder", ""))) is None:
        return None
    path: Path = folder / ours["path"]
    if os.path.lexists(path):
        return path
    # The bytes of a name that are not UTF-8 are stored spelled out, as \xe9.
    return folder / re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), ours["path"])


def _attached_path(source: Json, field: str, root: Path | None) -> Path | None:
    value = dict(fields.flattened(source)).get(field)
    reference = value[0] if isinstance(value, list) and value else value
    if root is None or not isinstance(reference, str) or "://" in reference or "\0" in reference:
        return None
    path = root / reference
    return path if path.resolve().is_relative_to(root) else None
