"""Bringing a collection in line with a folder of pictures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import orjson

from quadlens.errors import InputError
from quadlens.indexer import fitting, sources
from quadlens.indexer.bulk import batched
from quadlens.indexer.documents import Batch, Record
from quadlens.indexer.embedding import Embeddings, Page, shown_facts
from quadlens.indexer.plan import Indexed, Plan, Wanted, check_distinct, make_plan, page_id, read_indexed
from quadlens.indexer.report import Report, Skipped
from quadlens.indexer.scan import File, identify, readable, scan
from quadlens.indexer.store import Embedding, Store, digest
from quadlens.indexer.target import Part, Target
from quadlens.indexer.writer import Writer
from quadlens.progress import progress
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


class Sync:
    """One run over one folder. Each step can be repeated, so a run that is killed is finished by the next."""

    def __init__(self, target: Target, path: Path, options: Options):
        if options.frames not in {"first", "all"}:
            raise InputError(f"frames is {options.frames!r}. Choose first or all.")
        self._target = target
        self._path = path
        self._options = options
        self._part = Part.parse(options.shard)
        self._report = Report()
        self._digests: list[str] = []  # Of each row of metadata
        self._with_more_frames: set[str] = set()

        manifest = target.existing.manifest if target.existing else None
        self._encoder = stored.encoder_for(manifest, target.custom, options.model, options.symmetric, options.channels)
        self._thumbnails = manifest.thumbnails if manifest else options.thumbnails is not False
        if options.thumbnails not in (None, self._thumbnails):
            raise InputError(
                f"{target.name!r} was made with thumbnails {'on' if self._thumbnails else 'off'}. "
                "To change that, delete it and index again; this machine keeps the embeddings."
            )
        self._table = target.read_table(options.metadata)

    def run(self) -> Report:
        """Write what is new or changed, and remove what is gone if asked to."""
        target, report = self._target, self._report
        listing = scan(self._path)
        if not listing.files:
            cause = f"{listing.skipped[0].reason}. " if listing.skipped else ""
            raise InputError(f"There are no pictures in {readable(str(self._path))}. {cause}Is it the right folder?")
        files = self._without_other_folders(listing.files)
        rows = self._join(files)
        mine = [file for file in files if self._part.has(file.name)]
        with Store(self._encoder.fingerprint) as store:
            report.skipped += listing.skipped + identify(mine, store)
            embeddings = Embeddings(
                self._encoder, store, thumbnails=self._thumbnails, max_pixels=self._options.max_pixels
            )
            wanted = [
                one for file in mine if file.content for one in self._pages(file, rows.get(file.name), embeddings)
            ]
            if target.existing is None:
                check_distinct(one.id or page_id(one.page.file.name, one.page.frame) for one in wanted)
                wanted = self._create(wanted, embeddings)
                if not wanted:
                    return report
            self._sync(sources.register_folder(target.ledger, self._path, files), wanted, embeddings)
        target.finish()
        report.skipped.sort(key=lambda skipped: skipped.path)
        return report

    def _without_other_folders(self, files: list[File]) -> list[File]:
        """Leave out any subfolder that was indexed by itself, since its pictures would be doubled."""
        known = sources.registered_folders(self._target.ledger).values() if self._target.existing else ()
        for inner in (path for path in known if self._path in path.parents and path.exists()):
            name = readable(inner.relative_to(self._path).as_posix())
            files = [file for file in files if not file.name.startswith(f"{name}/")]
            self._report.skipped.append(Skipped(name, "it is in the collection as a folder of its own; index it so"))
        return files

    def _join(self, files: list[File]) -> dict[str, int]:
        if self._table is None:
            return {}
        from quadlens.indexer.metadata.join import join_paths

        joined = join_paths(self._table, self._path, [file.name for file in files])
        rows = {file.name: row for file, row in zip(files, joined, strict=True) if row is not None}
        self._report.images_without_row = len(files) - len(rows)
        self._report.rows_without_image = len(self._table) - len(rows)
        self._digests = [
            digest(orjson.dumps(row, option=orjson.OPT_SORT_KEYS))
            for start in range(0, len(self._table), 10_000)
            for row in self._table.rows(start, start + 10_000)
        ]
        return rows

    def _pages(self, file: File, row: int | None, embeddings: Embeddings) -> Iterator[Wanted]:
        for frame in range(embeddings.frame_count(file) if self._options.frames == "all" else 1):
            if row is None or self._table is None:
                yield Wanted(Page(file, frame))
            else:
                id = self._table.ids[row] if self._table.ids else None
                yield Wanted(Page(file, frame), row, self._digests[row], page_id(id, frame) if id else "")

    def _create(self, wanted: list[Wanted], embeddings: Embeddings) -> list[Wanted]:
        """Embed everything into the store and make the collection. Return the pages that could be read."""
        usable: list[Wanted] = []

        def blocks() -> Iterator[np.ndarray]:
            for one, embedding in self._embedded(wanted, embeddings):
                usable.append(one)
                yield embedding.vector[None]

        vectors = blocks()
        first = next(vectors, None)
        if first is None:
            return []
        embedder, target = stored.describe(self._encoder.recipe), self._target
        draft = Manifest(target.name, "", "", "cosine", first.shape[1], embedder, self._encoder.fingerprint)
        draft = replace(draft, thumbnails=self._thumbnails)
        with fitting.sampled(chain([first], vectors), draft, len(wanted)) as rows:
            if not fitting.create(target.engine, draft, rows, self._options.shards, target.custom):
                stored.check_encoder(target.follower.current().manifest, self._encoder)
        return usable

    def _sync(self, folder: sources.Folder, wanted: list[Wanted], embeddings: Embeddings) -> None:
        follower, report, options = self._target.follower, self._report, self._options
        follower.current().refresh()
        indexed = [old for old in follower.read(lambda now: [*read_indexed(now, folder)]) if self._part.has(old.path)]
        out_of_sight = {skipped.path for skipped in report.skipped}
        plan = make_plan(wanted, indexed, folder, out_of_sight, all_frames=options.frames == "all")
        if options.prune and not options.force and 2 * len(plan.lost) > len(indexed):
            raise InputError(
                f"{len(plan.lost):,} of the {len(indexed):,} pictures from {readable(str(self._path))} are gone, "
                "as if a drive were not mounted. Nothing was changed. If they are meant to be gone, add --force."
            )
        # A position may have to be added to a document that is otherwise up to date.
        changed = plan.changed + [one for one, old in plan.unchanged if options.gps and not old.has_location]
        report.unchanged = len(wanted) - len(changed)
        follower.read(lambda now: embeddings.recover(now, [one.page for one in changed]))

        writer = Writer(follower, report)
        writer.map_columns(self._table.properties if self._table is not None else {})
        batches = (self._batch(folder, batch) for batch in batched(self._embedded(changed, embeddings), _BATCH))
        # Writing keeps pace with embedding, which has a bar of its own, except after the first fit.
        with progress("Indexing", 0 if self._target.existing else len(changed), "images") as advance:
            writer.write(batches, advance)
        writer.remove(old.id for old in self._obsolete(plan))
        report.missing = 0 if options.prune else len(plan.moved) + len(plan.lost)
        if options.frames == "first" and self._with_more_frames:
            report.notes.append(
                f"Files with more than one page: {len(self._with_more_frames):,}. Only the first page of each "
                "was indexed; --frames all takes the rest."
            )

    def _embedded(self, wanted: list[Wanted], embeddings: Embeddings) -> Iterator[tuple[Wanted, Embedding]]:
        for position, outcome in embeddings.of([one.page for one in wanted], need_location=self._options.gps):
            file, frame = wanted[position].page
            if isinstance(outcome, str):
                self._report.skipped.append(Skipped(file.name, f"page {frame + 1}: {outcome}" if frame else outcome))
                continue
            if outcome.facts["frames"] > 1:
                self._with_more_frames.add(file.name)
            yield wanted[position], outcome

    def _batch(self, folder: sources.Folder, embedded: list[tuple[Wanted, Embedding]]) -> Batch:
        follower = self._target.follower
        key = follower.current().key
        formers = follower.read(lambda now: now.fetch([key(one.heir_of) for one, _ in embedded if one.heir_of]))
        records = []
        for one, embedding in embedded:
            file, frame = one.page
            facts = {"folder": folder.label, "path": file.name, "content": file.content, "frame": frame}
            facts |= shown_facts(embedding, thumbnails=self._thumbnails, gps=self._options.gps)
            record = Record(one.id, facts=facts, inherited=formers.get(key(one.heir_of or ""), {}).get("_source"))
            if one.row is not None and self._table is not None:
                record.metadata, facts["digest"] = self._table.row(one.row), one.digest
            records.append(record)
        return Batch(records, np.array([embedding.vector for _, embedding in embedded]))

    def _obsolete(self, plan: Plan) -> list[Indexed]:
        """Return the documents to delete. One whose successor could not be written stays."""
        failed = {skipped.path for skipped in self._report.skipped}
        awaited = {one.heir_of for one in plan.changed if one.page.file.name in failed}
        gone = plan.moved + plan.lost if self._options.prune else []
        return [old for old in plan.superseded + gone if old.path not in failed and old.id not in awaited]
