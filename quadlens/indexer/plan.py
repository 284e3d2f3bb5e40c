"""What has to change for a collection to match a folder."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import NamedTuple

from quadlens.errors import InputError
from quadlens.indexer.embedding import Page
from quadlens.indexer.scan import File
from quadlens.indexer.sources import Folder
from quadlens.plugin.generation import Generation, values_only
from quadlens.schemas import fields

NO_ROW = ""  # The digest of a document without metadata
_FEWEST_IN_DIRECTORY = 5  # Renewing the few photos of one product is an ordinary edit.


class Indexed(NamedTuple):
    """A document of this folder, as the collection has it."""

    id: str
    path: str
    content: str
    digest: str
    frame: int
    frames: int
    has_location: bool


@dataclass(slots=True)
class Wanted:
    """A page as the collection should have it. One whose file has no hash only keeps its id from being taken."""

    page: Page
    digest: str | None = None  # Of its metadata; None leaves the document's as it is
    id: str = ""  # The id column's, until the plan fills in the rest
    heir_of: str | None = None  # The id under which this picture was known before


@dataclass
class Plan:
    """Pages to write, and documents that no page stands for any more."""

    changed: list[Wanted] = field(default_factory=list)
    unchanged: list[tuple[Wanted, Indexed]] = field(default_factory=list)
    superseded: list[Indexed] = field(default_factory=list)  # The file has moved, or has another id or fewer frames
    spare: list[Indexed] = field(default_factory=list)  # The file is gone, and was a copy of one that is still there
    lost: list[Indexed] = field(default_factory=list)

    def obsolete(self, failed: set[str], *, prune: bool) -> list[str]:
        """Return the ids to delete, given the paths that were skipped. A document whose successor was skipped stays."""
        awaited = {one.heir_of for one in self.changed if one.page.file.name in failed}
        candidates = self.superseded + (self.spare + self.lost if prune else [])
        return [old.id for old in candidates if old.path not in failed and old.id not in awaited]


def read_indexed(generation: Generation, folder: Folder) -> Iterator[Indexed]:
    """Yield a folder's documents. A copy that the user made under another `_id` is none of them."""
    names = [fields.PATH, fields.CONTENT, fields.DIGEST, fields.FRAME, fields.FRAMES, fields.LOCATION]
    for hit in chain.from_iterable(
        generation.scan({"query": {"term": {fields.FOLDER: folder.label}}, **values_only(*names)})
    ):
        if fields.document_key(id := hit["fields"][fields.ID][0]) == hit["_id"]:
            path, content, digest, frame, frames, location = (hit["fields"].get(name, (None,))[0] for name in names)
            yield Indexed(id, path, content, digest or NO_ROW, frame or 0, frames or 1, location is not None)


def page_id(base: str, frame: int) -> str:
    """Return a page's id, which counts pages from 1 and leaves the first unmarked."""
    return f"{base}#{frame + 1}" if frame else base


def check_distinct(ids: Iterable[str]) -> None:
    """Refuse an id that two pictures would share."""
    for id, times in Counter(ids).most_common(1):
        if times > 1:
            raise InputError(f"{times} pictures would have the id {id!r}. Rename one, or change the id column.")


def make_plan(wanted: Sequence[Wanted], indexed: Sequence[Indexed], folder: Folder, out_of_sight: set[str]) -> Plan:
    """Give each page its id, and compare. Paths in or under `out_of_sight` could not be read, and are left alone."""
    contents = {one.page.file.name: one.page.file.content for one in wanted}
    absent = [old for old in indexed if old.path not in contents and not is_under(old.path, out_of_sight)]
    _assign_ids(wanted, indexed, absent, folder)

    plan, unclaimed = Plan(), {old.id: old for old in indexed}
    for one in wanted:
        same, file = unclaimed.pop(one.id, None), one.page.file
        if same and (same.path, same.content) == (file.name, file.content) and one.digest in (None, same.digest):
            plan.unchanged.append((one, same))
        elif file.content:
            plan.changed.append(one)
    plan.superseded = [old for old in unclaimed.values() if contents.get(old.path)]
    present, inherited = set(contents.values()), {one.heir_of for one in plan.changed}
    for old in absent:
        if old.id in unclaimed:
            (plan.superseded if old.id in inherited else plan.spare if old.content in present else plan.lost).append(
                old
            )
    return plan


def replaced_wholesale(files: Sequence[File], indexed: Sequence[Indexed]) -> tuple[str, int] | None:
    """Return a directory where most pictures are gone and others have taken their names, and how many have.

    That is how another memory card at the same mount point looks. The whole folder is the directory "".
    """
    contents = {file.name: file.content for file in files}
    present, overwritten, balance = set(contents.values()), Counter[str](), Counter[str]()
    for old in indexed:
        if not old.frame and contents.get(old.path) != "":  # Else unreadable, or another shard's
            is_gone = old.content not in present
            for directory in ("", *accumulate(f"{part}/" for part in old.path.split("/")[:-1])):
                balance[directory] += 1 if is_gone else -1
                overwritten[directory] += is_gone and old.path in contents
    suspects = (pair for pair in overwritten.items() if pair[1] >= (_FEWEST_IN_DIRECTORY if pair[0] else 1))
    return next((pair for pair in suspects if balance[pair[0]] > 0), None)


def _assign_ids(wanted: Sequence[Wanted], indexed: Sequence[Indexed], absent: list[Indexed], folder: Folder) -> None:
    by_page = {(old.path, old.frame): old for old in indexed}
    orphans = defaultdict(list)
    for old in absent:
        orphans[old.content, old.frame].append(old)

    chosen = {one.id for one in wanted if one.id}
    for one in wanted:
        file, frame = one.page
        twins = orphans.get((file.content, frame))
        former = by_page.get((file.name, frame)) or (twins.pop() if twins else None)
        if not one.id:
            # An id from an earlier run's id column outlasts a run without that column, and a rename.
            is_kept = former and former.id not in chosen and former.id != page_id(folder.prefix + former.path, frame)
            one.id = former.id if former and is_kept else page_id(folder.prefix + file.name, frame)
        one.heir_of = former.id if former and former.id != one.id else None
    check_distinct(one.id for one in wanted)


def is_under(path: str, places: set[str]) -> bool:
    """Say whether a path is one of these, or inside one."""
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path)
