"""Bringing a collection in line with a folder of pictures. Each step can be repeated, so a killed run loses nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain
from pathlib import Path
from typing import Any, Literal

import numpy as np

from quadlens.errors import InputError
from quadlens.indexer import fitting, sources
from quadlens.indexer.catalog import Catalog
from quadlens.indexer.documents import Batch, Record
from quadlens.indexer.embedding import Embeddings, Page, shown_facts
from quadlens.indexer.plan import NO_ROW, Indexed, Plan, Wanted, check_distinct, make_plan, page_id, read_indexed
from quadlens.indexer.report import Report, Skipped
from quadlens.indexer.scan import File, identify, readable, scan
from quadlens.indexer.store import Embedding, Store
from quadlens.indexer.target import Part, Target
from quadlens.indexer.writer import Writer
from quadlens.progress import progress
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import Manifest
from quadlens.vision import stored

_BATCH = 500


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `Collection.add_images`. Those left as None follow the collection."""

    metadata: Any
    model: str | None
    symmetric: bool | None
    channels: Sequence[int] | None
    thumbnails: bool | None
    frames: Literal["first", "all"]
    gps: bool
    max_pixels: int
    prune: bool
    force: bool
    shard: str | tuple[int, int] | None
    shards: int | None

    def __post_init__(self) -> None:
        if self.frames not in {"first", "all"}:
            raise InputError(f"frames is {self.frames!r}. Choose first or all.")
        if self.prune and Part.parse(self.shard).count > 1:
            raise InputError("One shard cannot tell a lost file from a renamed one. Prune afterwards, without --shard.")


def add_images(target: Target, path: Path, options: Options) -> Report:
    """Write what is new or changed, and remove what is gone if asked to."""
    part, report = Part.parse(options.shard), Report()
    target.check_shards(options.shards)
    thumbnails = _keeps_thumbnails(target, options.thumbnails)
    files = _list_files(target, path, report)
    if target.existing:
        target.read(lambda now: sources.recall_folders(target.ledger, now))
    catalog = Catalog(target.read_table(options.metadata), path, [file.name for file in files])
    report.images_without_row, report.rows_without_image = catalog.images_without_row, catalog.rows_without_image

    manifest = target.existing.manifest if target.existing else None
    encoder = stored.encoder_for(manifest, target.custom, options.model, options.symmetric, options.channels)
    with Store(encoder.fingerprint) as store:
        report.skipped += identify([file for file in files if part.has(file.name)], store)
        embeddings = Embeddings(encoder, store, thumbnails=thumbnails, max_pixels=options.max_pixels)
        sync = _Sync(target, options, files, catalog, embeddings, report)
        if target.existing or sync.create():
            sync.update(sources.register_folder(target.ledger, path, files))
            target.finish(report)
    report.skipped.sort(key=lambda skipped: skipped.path)
    return report


def _keeps_thumbnails(target: Target, asked: bool | None) -> bool:
    kept = target.existing.manifest.thumbnails if target.existing else asked is not False
    if asked not in (None, kept):
        raise InputError(
            f"{target.name!r} was made with thumbnails {'on' if kept else 'off'}. "
            "To change that, delete it and index again."
        )
    return kept


def _list_files(target: Target, path: Path, report: Report) -> list[File]:
    """Return a folder's pictures, less any subfolder that was indexed by itself and would be doubled."""
    listing = scan(path)
    if not (files := listing.files):
        cause = f"{listing.skipped[0].path}: {listing.skipped[0].reason}. " if listing.skipped else ""
        raise InputError(f"There are no pictures in {readable(str(path))}. {cause}Is it the right folder, and mounted?")
    report.skipped += listing.skipped
    known = sources.registered_folders(target.ledger).values() if target.existing else ()
    for inner in (other for other in known if path in other.parents and other.exists()):
        name = readable(inner.relative_to(path).as_posix())
        files = [file for file in files if not file.name.startswith(f"{name}/")]
        report.skipped.append(Skipped(name, "it is in the collection as a folder of its own; index it by itself"))
    return files


@dataclass
class _Sync:
    """The steps that follow the listing. A file with no hash is unreadable or another shard's, and is left alone."""

    target: Target
    options: Options
    files: list[File]
    catalog: Catalog
    embeddings: Embeddings
    report: Report

    def create(self) -> bool:
        """Embed everything into the store and fit a new collection to it. Return False if nothing could be read."""
        target, encoder = self.target, self.embeddings.encoder
        wanted = self._wanted([])
        check_distinct(one.id or page_id(one.page.file.name, one.page.frame) for one in wanted)
        pages = [one for one in wanted if one.page.file.content]
        unreadable: list[Skipped] = []
        vectors = (embedding.vector[None] for _, embedding in self._embedded(pages, unreadable))
        if (first := next(vectors, None)) is None:
            self.report.skipped += unreadable  # Otherwise `update` meets them again.
            return False
        draft = Manifest(
            target.name, "", "", "cosine", first.size, stored.describe(encoder.recipe), encoder.fingerprint
        )
        draft = replace(draft, thumbnails=self.embeddings.thumbnails)
        with fitting.sampled(chain([first], vectors), draft, len(pages)) as rows:
            if not fitting.create(target.engine, draft, rows, self.options.shards, target.custom):
                stored.check_encoder(target.follower.current().manifest, encoder)
        return True

    def update(self, folder: sources.Folder) -> None:
        """Compare the folder with its documents, and write the difference."""
        target, report, options = self.target, self.report, self.options
        target.follower.current().refresh()
        indexed = target.read(lambda now: list(read_indexed(now, folder)))
        wanted = self._wanted(indexed)
        plan = make_plan(wanted, indexed, folder, {skipped.path for skipped in report.skipped})
        self._account_for_losses(plan, wanted, indexed)

        unplaced = [one for one, old in plan.unchanged if options.gps and not old.has_location]
        to_place = [one for one in unplaced if self.embeddings.may_have_location(one.page)]
        report.unchanged = len(plan.unchanged) - len(to_place)
        many_paged = {old.path for _, old in plan.unchanged if old.frames > 1}
        many_paged |= self._write(folder, plan.changed + to_place)
        failed = {skipped.path for skipped in report.skipped}
        Writer(target.follower, report).remove(plan.obsolete(failed, prune=options.prune))

        if cut_short := many_paged - {one.page.file.name for one in wanted if one.page.frame}:
            report.notes.append(
                f"Files with more than one page: {len(cut_short):,}. Only the first page of each "
                "was indexed; --frames all takes the rest."
            )

    def _wanted(self, indexed: list[Indexed]) -> list[Wanted]:
        # A file that was once indexed whole stays so, through edits and renames.
        whole = {key for old in indexed if old.frame for key in (old.path, old.content)}
        without_row = NO_ROW if self.options.prune and self.catalog.is_given else None
        wanted = []
        for file in self.files:
            takes_all = file.content and (self.options.frames == "all" or file.name in whole or file.content in whole)
            id, digest = self.catalog.id(file.name), self.catalog.digest(file.name) or without_row
            for frame in range(self.embeddings.frame_count(file) if takes_all else 1):
                wanted.append(Wanted(Page(file, frame), digest, page_id(id, frame) if id else ""))
        return wanted

    def _account_for_losses(self, plan: Plan, wanted: list[Wanted], indexed: list[Indexed]) -> None:
        """Report the files and rows that are gone or, when pruning, refuse to believe that most of them are."""
        described = [old for old in indexed if old.digest] if self.catalog.is_given else []
        without_row = {one.page.file.name for one in wanted if one.page.file.name not in self.catalog}
        lost_rows = sum(old.path in without_row for old in described)
        if not self.options.prune:
            self.report.missing = len(plan.moved) + len(plan.lost)
            if lost_rows:
                self.report.notes.append(f"Pictures with fields from a lost row, which --prune clears: {lost_rows:,}.")
            return
        for lost, total, fate in (
            (len(plan.lost), len(indexed), "are gone, as if a drive were not mounted"),
            (lost_rows, len(described), "with metadata have no row any more, as if this were the wrong table"),
        ):
            if 2 * lost > total and not self.options.force:
                raise InputError(
                    f"{lost:,} of the folder's {total:,} pictures {fate}. "
                    "Nothing was changed. If that is as it should be, add --force."
                )

    def _write(self, folder: sources.Folder, wanted: list[Wanted]) -> set[str]:
        """Write pages, and return the names of those whose files have more than one."""
        target, many_paged = self.target, set[str]()

        def batches() -> Iterator[Batch]:
            for embedded in batched(self._embedded(wanted, self.report.skipped), _BATCH):
                many_paged.update(one.page.file.name for one, embedding in embedded if embedding.facts["frames"] > 1)
                formers = [one.heir_of for one, _ in embedded if one.heir_of]
                legacies = target.read(lambda now: now.sources(formers, True))  # noqa: B023 (called at once)
                records = [self._record(folder, one, each, legacies.get(one.heir_of or "")) for one, each in embedded]
                yield Batch(records, np.array([embedding.vector for _, embedding in embedded]))

        target.read(lambda now: self.embeddings.recover(now, [one.page for one in wanted]))
        writer = Writer(target.follower, self.report)
        writer.map_columns(self.catalog.properties)
        # Writing keeps pace with embedding, which has a bar of its own, except after the first fit.
        with progress("Indexing", 0 if target.existing else len(wanted), "images") as advance:
            writer.write(batches(), advance)
        return many_paged

    def _embedded(self, wanted: list[Wanted], unreadable: list[Skipped]) -> Iterator[tuple[Wanted, Embedding]]:
        for position, outcome in self.embeddings.of([one.page for one in wanted], need_location=self.options.gps):
            file, frame = wanted[position].page
            if isinstance(outcome, str):
                unreadable.append(Skipped(file.name, f"page {frame + 1}: {outcome}" if frame else outcome))
            else:
                yield wanted[position], outcome

    def _record(self, folder: sources.Folder, one: Wanted, embedding: Embedding, legacy: Json | None) -> Record:
        file, frame = one.page
        facts: Json = {"folder": folder.label, "path": file.name, "content": file.content, "frame": frame}
        facts |= shown_facts(embedding, thumbnails=self.embeddings.thumbnails, gps=self.options.gps)
        if one.digest:
            facts["digest"] = one.digest
        return Record(one.id, None if one.digest is None else self.catalog.fields(file.name), facts, legacy)
