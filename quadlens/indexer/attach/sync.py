"""Bringing our fields in line with the user's field, in every document of their index."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import batched, chain

import numpy as np
import orjson

from quadlens.errors import InputError
from quadlens.home import private_folder
from quadlens.indexer import fitting, store
from quadlens.indexer.attach.attached import Attached
from quadlens.indexer.attach.download import Downloader
from quadlens.indexer.attach.field import Entry, Reader, values
from quadlens.indexer.attach.numbers import Numbers
from quadlens.indexer.attach.pictures import Pictures
from quadlens.indexer.attach.refit import replace_fit, retire_other_fits
from quadlens.indexer.embedding import Embeddings
from quadlens.indexer.refit import Health
from quadlens.indexer.report import Report, Skipped
from quadlens.indexer.scan import checked_folder
from quadlens.indexer.storage import bulk
from quadlens.indexer.storage.documents import Address, Document
from quadlens.indexer.storage.lease import Lease
from quadlens.indexer.storage.ledger import delete_index
from quadlens.indexer.storage.rewrite import BATCH, rewrite
from quadlens.indexer.store import Embedding, Store
from quadlens.plugin.generation import Generation
from quadlens.progress import log, progress
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Floats, Json, Metric
from quadlens.schemas.manifest import Manifest
from quadlens.vision import stored

_STATE = [fields.ID, fields.DIGEST, fields.CONTENT, fields.cell("*")]
_PICTURE_OPTIONS = ("root", "allow_host", "model", "symmetric", "channels", "thumbnails")

Outcomes = list[tuple[Entry, Embedding | str | None]]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `Collection.attach`. `root` and `allow_host` grant access, so the cluster never stores them."""

    image_field: str | None
    vector_field: str | None
    root: str | os.PathLike[str] | None
    allow_host: str | Sequence[str]
    max_bytes: int
    timeout: float
    model: str | None
    symmetric: bool | None
    channels: Sequence[int] | None
    thumbnails: bool | None
    max_pixels: int
    metric: Metric | None


def attach(target: Attached, options: Options) -> Report:
    """Add search to an index, or bring it up to date. A run that is killed is finished by the next."""
    target.check(target.index())
    try:
        with Lease(target.ledger) as lease, ExitStack() as resources:
            manifest = target.manifest()
            field, of_pictures = _chosen_field(options, manifest)
            reader = _pictures(target, manifest, options, resources) if of_pictures else _numbers(manifest, options)
            report = _Sync(target, lease, field, reader).run(manifest)
    except InputError:
        if target.manifest() is None:
            delete_index(target.engine, target.ledger.index)
        raise
    store.forget_unused(target.generation(), target.released)
    return report


class _Sync:
    def __init__(self, target: Attached, lease: Lease, field: str, reader: Reader):
        self._target = target
        self._lease = lease
        self._field = field
        self._reader = reader
        self._report = Report()
        self._with_several = 0

    def run(self, manifest: Manifest | None) -> Report:
        target, report = self._target, self._report
        target.index().refresh()
        attached = {"field": self._field, "aliases": target.aliases(manifest)}
        if manifest is None:
            self._first_fit(attached)
        else:
            target.publish(replace(manifest, attached=(manifest.attached or {}) | attached))
            if manifest.collection != target.name:
                self._adopt_copy(attached)
        retire_other_fits(target, self._lease)

        generation = target.generation()
        changes = (self._changes(generation, outcomes) for outcomes in self._read("Attaching", generation))
        for written in bulk.concurrently(self._write, filter(None, changes)):
            report.added += written.added
            report.updated += written.updated
            report.removed += written.removed
            report.skipped.extend(written.skipped)
        target.index().refresh()
        if complaint := Health.of(generation).complaint:
            log.info("Refitting %s, since %s", target.given_name, complaint)
            replace_fit(target, self._lease)
        if self._with_several:
            report.notes.append(
                f"Documents with several values in {self._field}: {self._with_several:,}. "
                "Only the first of each was indexed."
            )
        report.skipped.sort(key=lambda skipped: skipped.path)
        return report

    def _first_fit(self, attached: Json) -> None:
        """Fit a model to the field's vectors. Pictures wait in this machine's store until they are written."""
        target, size, failure = self._target, 0, ""

        def usable() -> Iterator[Floats]:
            nonlocal size, failure
            for entry, outcome in chain.from_iterable(self._read("Reading", None)):
                if isinstance(outcome, Embedding):
                    size += 1
                    yield outcome.vector[None]
                elif outcome and not failure:
                    failure = f"Document {entry.address.id!r}: {outcome.rstrip('.')}."

        blocks = usable()
        if (first := next(blocks, None)) is None:
            cause = failure or "No document has a value there. Spell it as _source does, with dots between levels."
            raise InputError(f"Nothing in the field {self._field!r} of {target.given_name!r} could be read. {cause}")
        draft = replace(self._reader.draft(target.name, first.shape[1]), attached=attached)
        with fitting.sampled(chain([first], blocks), draft, target.shown().count()) as rows:
            manifest, _ = fitting.fit(target.engine, draft, rows, size, target.custom)
        self._lease.confirm()
        target.add_fields(manifest.generation)
        target.publish(manifest)

    def _adopt_copy(self, attached: Json) -> None:
        """Give a reindexed or renamed index a model of its own, so that it outlives the original's."""
        copied = self._target.generation()
        if copied.count(copied.searchable):
            replace_fit(self._target, self._lease)
        else:
            self._first_fit(attached)

    def _read(self, activity: str, generation: Generation | None) -> Iterator[Outcomes]:
        entries = self._entries(generation)
        if isinstance(self._reader, Pictures):
            entries = _read_ahead(entries)
        with progress(activity, self._target.shown().count(), "documents") as advance:
            for batch in batched(entries, BATCH):
                valued = [entry for entry in batch if entry.value is not None]
                emptied: Outcomes = [(entry, None) for entry in batch if entry.value is None and entry.has_ours]
                yield [*zip(valued, self._reader.read(valued), strict=True), *emptied]
                advance(len(batch))

    def _entries(self, generation: Generation | None) -> Iterator[Entry]:
        self._with_several = 0
        wanted = {"includes": [self._field, *_STATE], **self._target.with_vectors}
        for hit in chain.from_iterable(self._target.shown().scan({"size": 2 * BATCH, "_source": wanted})):
            source = hit.get("_source", {})
            value, *others = [*values(source, self._field)] or [None]
            self._with_several += bool(others)
            ours = source.get(fields.ROOT)
            ours = ours if isinstance(ours, dict) else {}
            is_settled = (
                generation is not None
                and ours.get("id") == hit["_id"]
                and fields.leaf(generation.cell_field) in ours
                and ours.get("digest") == self._reader.mark(value)
            )
            yield Entry(Address.of(hit), value, ours.get("content", ours["digest"]) if is_settled else None, bool(ours))

    def _changes(self, generation: Generation, outcomes: Outcomes) -> list[tuple[Entry, Json]]:
        """Return the `quadlens` objects to write, and report the rest."""
        embedded = [(entry, outcome) for entry, outcome in outcomes if isinstance(outcome, Embedding)]
        changes: list[tuple[Entry, Json]] = []
        for entry, outcome in outcomes:
            if isinstance(outcome, str):
                self._report.skipped.append(Skipped(entry.address.id, outcome))
            # A picture that is out of reach keeps its fields. One that the document no longer names does not.
            if entry.has_ours and not entry.settled and not isinstance(outcome, Embedding):
                changes.append((entry, {}))
            self._report.unchanged += outcome is None and entry.settled is not None
        if embedded:
            matrix = np.array([embedding.vector for _, embedding in embedded])
            fits = fitting.fit_fields(generation.model, generation.manifest.generation, matrix)
            copies = vectors.to_base64(vectors.quantize(matrix))
            for (entry, embedding), fit, vector in zip(embedded, fits, copies, strict=True):
                own = {"id": entry.address.id, "vector": vector, "digest": self._reader.mark(entry.value)}
                changes.append((entry, own | embedding.facts | fit))
        if changes:
            self._lease.confirm()
        return changes

    def _write(self, changes: list[tuple[Entry, Json]]) -> Report:
        planned = {entry.address: (entry, ours) for entry, ours in changes}
        overtaken: dict[Address, str] = {}

        def revise(document: Document) -> bytes:
            entry, ours = planned[document.address]
            value = next(values(document.parsed(self._field), self._field), None)
            if (
                not document.source
                or value == entry.value
                or self._reader.mark(value) == self._reader.mark(entry.value)
            ):
                return document.with_ours(ours)
            overtaken[entry.address] = f"its {self._field} changed meanwhile; the next run will take it"
            return document.with_ours({})

        left = rewrite(self._target, list(planned), lambda documents: map(revise, documents)) | overtaken
        done = [(entry, ours) for entry, ours in changes if entry.address not in left]
        return Report(
            added=sum(bool(ours) and not entry.has_ours for entry, ours in done),
            updated=sum(bool(ours) and entry.has_ours for entry, ours in done),
            removed=sum(not ours for _, ours in done),
            skipped=[Skipped(address.id, reason) for address, reason in left.items()],
        )


def _read_ahead(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Gather the entries on disk first. A scroll would expire while a page of pictures is embedded."""
    with tempfile.TemporaryFile(dir=private_folder("scratch")) as file:
        file.writelines(orjson.dumps([*entry.address, *entry[1:]]) + b"\n" for entry in entries)
        file.seek(0)
        for id, routing, *rest in map(orjson.loads, file):
            yield Entry(Address(id, routing), *rest)


def _chosen_field(options: Options, manifest: Manifest | None) -> tuple[str, bool]:
    """Return the field, and whether it names pictures. A later run need not repeat it, and cannot change it."""
    field = options.image_field or options.vector_field
    if (options.image_field and options.vector_field) or not (field or manifest):
        raise InputError("Name one field: --image-field for paths or URLs, or --vector-field for vectors.")
    chosen = field or "", bool(options.image_field)
    if manifest and manifest.attached:
        known = manifest.attached["field"], manifest.embedder is not None
        if field and chosen != known:
            flag = "--image-field" if known[1] else "--vector-field"
            raise InputError(f"The index is attached by {flag} {known[0]}. To change that, run `attach --undo` first.")
        return known
    if chosen[0].partition(".")[0] == fields.ROOT:
        raise InputError(f"The field {field!r} is one that quadlens writes. Name one of your own.")
    return chosen


def _pictures(target: Attached, manifest: Manifest | None, options: Options, resources: ExitStack) -> Pictures:
    if options.metric not in (None, "cosine"):
        raise InputError("--metric goes with --vector-field. Pictures are always compared by cosine.")
    thumbnails = manifest.thumbnails if manifest else options.thumbnails is not False
    if options.thumbnails not in (None, thumbnails):
        state = "on" if thumbnails else "off"
        raise InputError(f"The index was attached with thumbnails {state}. To change that, run `attach --undo` first.")
    root = None if options.root is None else checked_folder(options.root)
    hosts = [options.allow_host] if isinstance(options.allow_host, str) else options.allow_host
    downloader = Downloader(hosts, options.max_bytes, options.timeout)
    encoder = stored.encoder_for(manifest, target.custom, options.model, options.symmetric, options.channels)
    token = target.ledger.change("downloads", lambda record: record or {"token": secrets.token_hex(16)})["token"]
    kept = resources.enter_context(Store(encoder.fingerprint, target.name))
    embeddings = Embeddings(encoder, kept, thumbnails=thumbnails, max_pixels=options.max_pixels)
    return Pictures(embeddings, kept, root, downloader, token)


def _numbers(manifest: Manifest | None, options: Options) -> Numbers:
    for name in _PICTURE_OPTIONS:
        if getattr(options, name):
            raise InputError(f"--{name.replace('_', '-')} goes with --image-field, not with --vector-field.")
    if manifest is None:
        return Numbers(options.metric or "cosine")
    if options.metric not in (None, manifest.metric):
        raise InputError(f"The index uses the {manifest.metric} metric. To change that, run `attach --undo` first.")
    return Numbers(manifest.metric, manifest)
