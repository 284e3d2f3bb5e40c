"""What has to change for a collection to match a folder."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from quadlens.errors import InputError
from quadlens.indexer.embedding import Page
from quadlens.indexer.sources import Folder
from quadlens.plugin.generation import Generation
from quadlens.schemas import fields


class Indexed(NamedTuple):
    """A document of this folder, as the collection has it."""

    id: str
    path: str
    content: str
    digest: str | None
    frame: int
    has_location: bool


@dataclass(slots=True)
class Wanted:
    """A page as the collection should have it."""

    page: Page
    row: int | None = None  # Of the metadata
    digest: str | None = None  # Of that row
    id: str = ""  # The id column's, until the plan fills in the rest
    heir_of: str | None = None  # The id under which this picture was known before


@dataclass
class Plan:
    """Pages to write, and documents that no page stands for any more."""

    changed: list[Wanted] = field(default_factory=list)
    unchanged: list[tuple[Wanted, Indexed]] = field(default_factory=list)
    superseded: list[Indexed] = field(default_factory=list)  # The file is there, under another id or with fewer frames
    moved: list[Indexed] = field(default_factory=list)  # The file is gone, and its content is elsewhere in the folder
    lost: list[Indexed] = field(default_factory=list)


def read_indexed(generation: Generation, folder: Folder) -> Iterator[Indexed]:
    """Yield a folder's documents."""
    names = [fields.ID, fields.PATH, fields.CONTENT, fields.DIGEST, fields.FRAME, fields.LOCATION]
    body = {"query": {"term": {fields.FOLDER: folder.label}}, "stored_fields": "_none_", "docvalue_fields": names}
    for hits in generation.scan(body):
        for hit in hits:
            id, path, content, digest, frame, location = (hit["fields"].get(name, (None,))[0] for name in names)
            yield Indexed(id, path, content, digest, frame or 0, location is not None)


def page_id(base: str, frame: int) -> str:
    """Return a page's id, which counts pages from 1 and leaves the first unmarked."""
    return f"{base}#{frame + 1}" if frame else base


def check_distinct(ids: Iterable[str]) -> None:
    """Refuse an id that two pictures would share."""
    for id, times in Counter(ids).most_common(1):
        if times > 1:
            raise InputError(f"{times} pictures would have the id {id!r}. Rename one, or change the id column.")


def make_plan(
    wanted: Sequence[Wanted], indexed: Sequence[Indexed], folder: Folder, out_of_sight: set[str], *, all_frames: bool
) -> Plan:
    """Give each page its id, and compare. Paths in or under `out_of_sight` could not be read, and are left alone."""
    contents = {one.page.file.name: one.page.file.content for one in wanted}
    by_page = {(old.path, old.frame): old for old in indexed}
    absent = [old for old in indexed if old.path not in contents and not _is_under(old.path, out_of_sight)]
    orphans = defaultdict(list)
    for old in absent:
        orphans[old.content, old.frame].append(old)

    chosen = {one.id for one in wanted if one.id}
    for one in wanted:
        (file, frame), namesakes = one.page, orphans.get((one.page.file.content, one.page.frame))
        former = by_page.get((file.name, frame)) or (namesakes.pop() if namesakes else None)
        # An id from an earlier run's id column outlasts a run without that column, and a rename.
        if (
            former
            and not one.id
            and former.id not in chosen
            and former.id != page_id(folder.prefix + former.path, frame)
        ):
            one.id = former.id
        one.id = one.id or page_id(folder.prefix + file.name, frame)
        one.heir_of = former.id if former and former.id != one.id else None
    check_distinct(one.id for one in wanted)

    plan, by_id = Plan(), {old.id: old for old in indexed}
    for one in wanted:
        same, file = by_id.pop(one.id, None), one.page.file
        if same and (same.path, same.content) == (file.name, file.content) and one.digest in (None, same.digest):
            plan.unchanged.append((one, same))
        else:
            plan.changed.append(one)
    present = set(contents.values())
    for old in absent:
        if old.id in by_id:
            (plan.moved if old.content in present else plan.lost).append(old)
    for old in by_id.values():
        later_page_of_same_file = old.frame and not all_frames and contents.get(old.path) == old.content
        if old.path in contents and not later_page_of_same_file:
            plan.superseded.append(old)
    return plan


def _is_under(path: str, places: set[str]) -> bool:
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path)
