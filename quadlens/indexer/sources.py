"""Ids that never collide: a prefix for each folder, and a run of numbers for each matrix."""

import hashlib
import os
import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quadlens.errors import InputError
from quadlens.indexer.scan import File, readable
from quadlens.indexer.storage.ledger import Ledger
from quadlens.model.exact import Rows
from quadlens.plugin.generation import Generation
from quadlens.schemas import fields
from quadlens.schemas.arrays import Ints, Json
from quadlens.schemas.content import digest, file_digest

MAX_FOLDERS = 10_000
_FOLDERS = "folders"
_NUMBERS = "numbers"
_WITNESSES = 24
_RECENT_RUNS = 64


@dataclass(frozen=True)
class Folder:
    """A source of pictures. `label` is its documents' `quadlens.folder`, and `prefix` starts their ids."""

    label: str
    prefix: str


def register_folder(ledger: Ledger, path: Path, files: list[File], *, is_new: bool = False) -> Folder:
    """Return a folder's entry. It is known by a sample of its files, and failing that by its place, unless `is_new`.

    The sample tells apart the memory cards that share a mount point, and finds a folder that has moved.
    """
    place = os.fsencode(path).hex()
    by_name = {file.name: file for file in files}

    def agreement(entry: Json) -> float:
        # By content, since two plates from one microscope have the same names and sizes.
        same = sum(
            name in by_name
            and (entry["place"] == place or not os.path.exists(_place(entry) / name))  # noqa: PTH110 (never raises)
            and _content(by_name[name]) == content
            for name, content in entry["witnesses"]
        )
        return same / max(len(entry["witnesses"]), 1)

    def register(record: Json) -> Json:
        entries: list[Json] = record.get("entries", [])
        here = [entry for entry in reversed(entries) if entry["place"] == place]
        known = next((entry for entry in here + entries if agreement(entry) > 0.5), None)
        if known is None and not is_new:
            known = max(here, key=agreement, default=None)
        others = [entry for entry in entries if entry is not known]
        return {"entries": [*others, (known or _new_entry(path, others) | _sample(files)) | {"place": place}]}

    entry = ledger.change(_FOLDERS, register)["entries"][-1]
    return Folder(entry["label"], entry["prefix"])


def note_files(ledger: Ledger, folder: Folder, files: list[File]) -> None:
    """Renew the sample by which a folder is known, once its files have been accepted as that folder's."""
    sample = _sample(files)
    ledger.change(
        _FOLDERS,
        lambda old: old and {"entries": [e | sample if e["label"] == folder.label else e for e in old["entries"]]},
    )


def recall_folders(ledger: Ledger, generation: Generation) -> None:
    """If the record of folders was lost with its index, make it again from their documents.

    Each is then known by its files, like one that has moved, and no other folder can take its label.
    """

    def entry(bucket: Json) -> Json:
        label, documents = bucket["key"], [hit["_source"][fields.ROOT] for hit in bucket["some"]["hits"]["hits"]]
        return {
            "label": label,
            "prefix": "" if any(one["id"] == one["path"] for one in documents) else f"{label}/",
            "place": os.fsencode(os.devnull).hex(),
            "witnesses": [[one["path"], one["content"]] for one in documents],
            "top_names": [],
        }

    def recall() -> Json:
        some = {"size": _WITNESSES, "sort": [fields.CONTENT], "_source": [fields.ID, fields.PATH, fields.CONTENT]}
        labels = {"terms": {"field": fields.FOLDER, "size": MAX_FOLDERS}, "aggs": {"some": {"top_hits": some}}}
        buckets = generation.search({"size": 0, "aggs": {"labels": labels}})["aggregations"]["labels"]["buckets"]
        return {"entries": list(map(entry, buckets))} if buckets else {}

    ledger.change(_FOLDERS, lambda record: record or recall())


def registered_folders(ledger: Ledger) -> dict[str, Path]:
    """Return where each of a collection's folders was last seen, by label."""
    return {entry["label"]: _place(entry) for entry in ledger.read(_FOLDERS).get("entries", [])}


def forget_folders(ledger: Ledger, labels: Collection[str]) -> None:
    """Free the names and places of folders that have no documents any more."""
    if labels:
        ledger.change(
            _FOLDERS, lambda old: {"entries": [e for e in old.get("entries", []) if e["label"] not in labels]}
        )


def forget_all(ledger: Ledger) -> None:
    """Remove what an earlier collection of this name has left, as when its index was deleted by hand."""
    ledger.change(_FOLDERS, lambda _: {})
    fresh = {"series": secrets.token_hex(4)}  # Each matrix's record is named after it.
    ledger.change(_NUMBERS, lambda _: fresh)


def number_rows(ledger: Ledger, matrix: NDArray[Any], check_new: Callable[[int], None]) -> Ints:
    """Return an id for each row. A matrix seen before keeps its numbers, even if rows were added at its end.

    `check_new` is told the first of the rows that are about to get new numbers.
    """
    rows = Rows(matrix, "l2")  # As given: scaled to unit length, they could differ in a last bit between machines.
    if not (series := ledger.read(_NUMBERS).get("series")):
        # Starting from 0 would overwrite vectors, and numbering on would double a matrix that was indexed before.
        raise InputError(
            f"The record of which vectors have which numbers was lost with the index {ledger.index}. "
            "Restore that index, or give ids (an id column, or ids=). Nothing was changed."
        )
    name = f"rows-{series}-{digest(rows[:1].tobytes())}"

    def assign(record: Json) -> Json:
        inputs: list[Json] = record.get("inputs", [])
        digests = _prefix_digests(rows, {len(rows), *(known["length"] for known in inputs)})
        matching = [known for known in inputs if digests.get(known["length"]) == known["digest"]]
        longest: Json = max(matching, key=lambda known: known["length"]) if matching else {"length": 0, "runs": []}
        if new := len(rows) - longest["length"]:
            check_new(longest["length"])
            runs = [*longest["runs"], [_allocate(ledger, digests[len(rows)], new), new]]
            longest = {"length": len(rows), "digest": digests[len(rows)], "runs": runs}
        return {"inputs": [*(known for known in inputs if known is not longest), longest]}

    runs = ledger.change(name, assign)["inputs"][-1]["runs"]
    return np.concatenate([np.arange(start, start + length) for start, length in runs])


def reserve_numbers(ledger: Ledger, ids: list[str]) -> None:
    """Keep later numbering clear of the user's own ids."""
    above = 1 + max((int(id) for id in ids if id.isascii() and id.isdigit() and len(id) < 16), default=-1)
    if above:
        ledger.change(_NUMBERS, lambda record: record | {"next": max(record.get("next", 0), above)})


def _allocate(ledger: Ledger, matrix: str, length: int) -> int:
    def allocate(record: Json) -> Json:
        # Processes that share one matrix ask at once, and must all get the same run.
        start, recent = record.get("next", 0), record.get("recent", [])
        if matrix in dict(recent):
            return record
        return record | {"next": start + length, "recent": [*recent[-_RECENT_RUNS:], [matrix, start]]}

    return int(dict(ledger.change(_NUMBERS, allocate)["recent"])[matrix])


def _prefix_digests(rows: Rows, lengths: set[int]) -> dict[int, str]:
    running, digests = hashlib.sha256(), {}
    for block in rows.slices():
        values, done = np.ascontiguousarray(rows[block]), 0
        for end in sorted(length - block.start for length in lengths if block.start < length <= block.stop):
            running.update(values[done:end].data)
            digests[block.start + end], done = running.hexdigest(), end
        running.update(values[done:].data)
    return digests


def _new_entry(path: Path, others: list[Json]) -> Json:
    for other in others:
        if _place(other) in path.parents:
            raise InputError(
                f"{readable(str(path))} is inside {readable(str(_place(other)))}, which this collection already has. "
                "Index that folder again; only what is new gets embedded."
            )
    taken = {other["label"] for other in others}
    taken.update(name for other in others if not other["prefix"] for name in other["top_names"])
    name = readable(path.name) or "root"
    label = next(label for number in count(1) if (label := name if number == 1 else f"{name}-{number}") not in taken)
    return {"label": label, "prefix": f"{label}/" if others else ""}


def _sample(files: list[File]) -> Json:
    return {
        "witnesses": [[file.name, _content(file)] for file in files[:: len(files) // _WITNESSES + 1]],
        "top_names": sorted({file.name.partition("/")[0] for file in files if "/" in file.name}),
    }


def _content(file: File) -> str:
    with suppress(OSError):
        return file.content or file_digest(file.path)
    return ""


def _place(entry: Json) -> Path:
    return Path(os.fsdecode(bytes.fromhex(entry["place"])))
