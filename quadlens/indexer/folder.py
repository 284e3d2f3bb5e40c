"""Bringing a collection in line with a folder of pictures. Each step can be repeated, so a killed run loses nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path
from typing import Any, Literal

import numpy as np

from quadlens.errors import InputError
from quadlens.indexer import fitting, sources
from quadlens.indexer.catalog import Catalog
from quadlens.indexer.embedding import Embeddings, Page
from quadlens.indexer.owned import Owned, Part
from quadlens.indexer.plan import (
    NO_ROW,
    Indexed,
    Plan,
    Wanted,
    check_distinct,
    is_under,
    make_plan,
    page_id,
    read_indexed,
    replaced_wholesale,
)
from quadlens.indexer.records import Batch, Record, Records
from quadlens.indexer.removal import remove
from quadlens.indexer.report import Report, Skipped
from quadlens.indexer.scan import File, Listing, identify, readable, scan
from quadlens.indexer.storage.documents import Address, Document
from quadlens.indexer.storage.rewrite import Refused, insist
from quadlens.indexer.store import Embedding, Store
from quadlens.progress import progress
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json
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
    exclude: str | Sequence[str]
    frames: Literal["first", "all"]
    gps: bool
    max_pixels: int
    prune: bool
    force: bool
    new_folder: bool
    shard: str | tuple[int, int] | None
    shards: int | None

    def __post_init__(self) -> None:
        if self.frames not in {"first", "all"}:
            raise InputError(f"frames is {self.frames!r}. Choose first or all.")
        if self.prune and Part.parse(self.shard).count > 1:
            raise InputError("One shard cannot tell a lost file from a renamed one. Prune afterwards, without --shard.")


def add_images(target: Owned, path: Path, options: Options) -> Report:
    """Write what is new or changed, and remove what is gone if asked to."""
    part, report = Part.parse(options.shard), Report()
    target.check_shards(options.shards)
    thumbnails = _keeps_thumbnails(target, options.thumbnails)
    listing = scan(path, [options.exclude] if isinstance(options.exclude, str) else options.exclude)
    files = _own_files(target, path, listing, report)
    if target.existing:
        target.read(lambda now: sources.recall_folders(target.ledger, now))
    catalog = Catalog(target.read_table(options.metadata), path, [file.name for file in files])
    report.images_without_row, report.rows_without_image = catalog.images_without_row, catalog.rows_without_image

    manifest = target.existing.manifest if target.existing else None
    encoder = stored.encoder_for(manifest, target.custom, options.model, options.symmetric, options.channels)
    with Store(encoder.fingerprint, target.name) as store:
        report.skipped += identify([file for file in files if part.has(file.name)], store)
        embeddings = Embeddings(encoder, store, thumbnails=thumbnails, max_pixels=options.max_pixels, gps=options.gps)
        sync = _Sync(target, options, files, catalog, embeddings, report)
        if exists := target.existing or sync.create():
            sync.update(path, listing.excluded)
    if exists:
        target.finish(report)
    report.skipped.sort(key=lambda skipped: skipped.path)
    return report


def _keeps_thumbnails(target: Owned, asked: bool | None) -> bool:
    kept = target.existing.manifest.thumbnails if target.existing else asked is not False
    if asked not in (None, kept):
        raise InputError(
            f"{target.name!r} was made with thumbnails {'on' if kept else 'off'}. "
            "To change that, delete it and index again."
        )
    return kept


def _own_files(target: Owned, path: Path, listing: Listing, report: Report) -> list[File]:
    """Return a folder's pictures, less any subfolder that was indexed by itself and would be doubled."""
    report.skipped += listing.skipped
    report.passed_over, report.left_out = dict(listing.passed_over.most_common()), dict(listing.left_out.most_common())
    if not (files := listing.files):
        first = [f"{skipped.path}: {skipped.reason}." for skipped in listing.skipped[:1]]
        question = "Is it the right folder, and mounted?"
        raise InputError(
            " ".join([f"There are no pictures in {readable(str(path))}.", *first, *report.omissions(), question])
        )
    known = sources.registered_folders(target.ledger).values() if target.existing else ()
    for inner in (other for other in known if path in other.parents and other.exists()):
        name = readable(inner.relative_to(path).as_posix())
        files = [file for file in files if not file.name.startswith(f"{name}/")]
        report.skipped.append(Skipped(name, "it is in the collection as a folder of its own; index it by itself"))
    return files


@dataclass
class _Sync:
    """The steps that follow the listing. A file with no hash is unreadable or another shard's, and is left alone."""

    target: Owned
    options: Options
    files: list[File]
    catalog: Catalog
    embeddings: Embeddings
    report: Report

    def create(self) -> bool:
        """Embed everything into the store and fit a new collection to it. Return False if nothing could be read."""
        target, encoder = self.target, self.embeddings.encoder
        wanted = self._wanted([], set())
        check_distinct(one.id or page_id(one.page.file.name, one.page.frame) for one in wanted)
        pages = [one for one in wanted if one.page.file.content]
        unreadable: list[Skipped] = []
        vectors = (embedding.vector[None] for _, embedding in self._embedded(pages, unreadable))
        if (first := next(vectors, None)) is None:
            self.report.skipped += unreadable  # Otherwise `update` meets them again.
            return False
        draft = self.embeddings.draft(target.name, first.size)
        with fitting.sampled(chain([first], vectors), draft, len(pages)) as rows:
            if not fitting.create(target.engine, draft, rows, self.options.shards, target.custom):
                stored.check_encoder(target.follower.current().manifest, encoder)
        return True

    def update(self, path: Path, excluded: set[str]) -> None:
        """Compare the folder with its documents, and write the difference. What is `excluded` stays as it is."""
        target, report, options = self.target, self.report, self.options
        target.follower.current().refresh()
        folder = sources.register_folder(target.ledger, path, self.files, is_new=options.new_folder)
        indexed = target.read(
            lambda now: [old for old in read_indexed(now, folder) if not is_under(old.path, excluded)]
        )
        self._refuse_another_card(indexed)
        rowless = self._rowless(indexed)
        wanted = self._wanted(indexed, rowless if options.prune else set())
        plan = make_plan(wanted, indexed, folder, {skipped.path for skipped in report.skipped})
        self._account_for_losses(plan, indexed, rowless)
        records = Records(target, self.catalog.table, report)
        sources.note_files(target.ledger, folder, self.files)

        unplaced = [one for one, old in plan.unchanged if options.gps and not old.has_location]
        to_place = [one for one in unplaced if self.embeddings.may_have_location(one.page)]
        report.unchanged = len(plan.unchanged) - len(to_place)
        many_paged = {old.path for _, old in plan.unchanged if old.frames > 1}
        many_paged |= self._write(records, folder, plan.changed + to_place)
        failed = {skipped.path for skipped in report.skipped}
        report.removed = remove(target, map(_address, plan.obsolete(failed, prune=options.prune)))

        if cut_short := many_paged - {one.page.file.name for one in wanted if one.page.frame}:
            report.notes.append(
                f"Files with more than one page: {len(cut_short):,}. Only the first page of each "
                "was indexed; --frames all takes the rest."
            )

    def _refuse_another_card(self, indexed: list[Indexed]) -> None:
        if not self.options.force and (replaced := replaced_wholesale(self.files, indexed)):
            directory, count = replaced
            apart = "move it out and index it by itself" if directory else "add --new-folder"
            raise InputError(
                f"Most of the pictures that were indexed from {directory or 'this folder'} are gone, and others have "
                f"taken {count:,} of their names. Nothing was changed. If this is another card or drive, {apart}. "
                "If you edited the pictures, add --force."
            )

    def _rowless(self, indexed: list[Indexed]) -> set[str]:
        """Return the pictures that have columns of this table, and no row in it any more."""
        present = {file.name for file in self.files} if self.catalog.table is not None else ()
        paths = {old.id: old.path for old in indexed if old.digest and old.path in present}
        paths = {id: path for id, path in paths.items() if path not in self.catalog}
        held = self.target.read(lambda now: now.sources(paths, {"includes": [fields.COLUMNS]}))
        columns = ((id, source.get(fields.ROOT, {}).get("columns", ())) for id, source in held.items())
        return {paths[id] for id, names in columns if self.catalog.has_described(names)}

    def _wanted(self, indexed: list[Indexed], to_clear: set[str]) -> list[Wanted]:
        # A file that was once indexed whole stays so, through edits and renames.
        whole = {key for old in indexed if old.frame for key in (old.path, old.content)}
        wanted = []
        for file in self.files:
            takes_all = file.content and (self.options.frames == "all" or file.name in whole or file.content in whole)
            id, digest = self.catalog.id(file.name), NO_ROW if file.name in to_clear else self.catalog.digest(file.name)
            for frame in range(self.embeddings.frame_count(file) if takes_all else 1):
                wanted.append(Wanted(Page(file, frame), digest, page_id(id, frame) if id else ""))
        return wanted

    def _account_for_losses(self, plan: Plan, indexed: list[Indexed], rowless: set[str]) -> None:
        """Report the files and rows that are gone or, when pruning, refuse to believe that most of them are."""
        lost_rows = sum(old.path in rowless for old in indexed)
        described = lost_rows + sum(bool(old.digest) and old.path in self.catalog for old in indexed)
        if not self.options.prune:
            self.report.missing = len(plan.spare) + len(plan.lost)
            if lost_rows:
                self.report.notes.append(f"Pictures with fields from a lost row, which --prune clears: {lost_rows:,}.")
            return
        for lost, total, fate in (
            (len(plan.lost), len(indexed), "are gone, as if a drive were not mounted"),
            (lost_rows, described, "with metadata have no row any more, as if this were the wrong table"),
        ):
            if 2 * lost > total and not self.options.force:
                raise InputError(
                    f"{lost:,} of the folder's {total:,} pictures {fate}. "
                    "Nothing was changed. If that is as it should be, add --force."
                )

    def _write(self, records: Records, folder: sources.Folder, wanted: list[Wanted]) -> set[str]:
        """Write pages, and return the names of those whose files have more than one."""
        target, many_paged = self.target, set[str]()

        def batches() -> Iterator[Batch]:
            for embedded in batched(self._embedded(wanted, self.report.skipped), _BATCH):
                many_paged.update(one.page.file.name for one, embedding in embedded if embedding.facts["frames"] > 1)
                refused: Refused = {}
                read = target.read_documents([_address(one.heir_of) for one, _ in embedded if one.heir_of], refused)
                insist(refused, "Cannot carry fields over to a renamed picture.")
                formers = {document.address: document for document in read}
                made = [self._record(folder, *pair, formers) for pair in embedded]
                yield Batch(made, np.array([embedding.vector for _, embedding in embedded]))

        target.read(lambda now: self.embeddings.recover(now, [one.page for one in wanted]))
        # Writing keeps pace with embedding, which has a bar of its own, except after the first fit.
        with progress("Indexing", 0 if target.existing else len(wanted), "images") as advance:
            records.write(batches(), advance)
        return many_paged

    def _embedded(self, wanted: list[Wanted], unreadable: list[Skipped]) -> Iterator[tuple[Wanted, Embedding]]:
        for position, outcome in self.embeddings.of([one.page for one in wanted]):
            file, frame = wanted[position].page
            if isinstance(outcome, str):
                unreadable.append(Skipped(file.name, f"page {frame + 1}: {outcome}" if frame else outcome))
            else:
                yield wanted[position], outcome

    def _record(
        self, folder: sources.Folder, one: Wanted, embedding: Embedding, formers: dict[Address, Document]
    ) -> Record:
        file, frame = one.page
        facts: Json = {"folder": folder.label, "path": file.name, "content": file.content, "frame": frame}
        facts |= embedding.facts
        if one.digest:
            facts["digest"] = one.digest
        row = None if one.digest is None else self.catalog.fields(file.name)
        return Record(one.id, row, facts, formers[_address(one.heir_of)] if one.heir_of else None)


def _address(id: str) -> Address:
    return Address(fields.document_key(id))
