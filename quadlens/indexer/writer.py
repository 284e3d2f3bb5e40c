"""Writing records into a live collection, whatever else is writing to it or refitting it."""

from collections.abc import Callable, Iterable, Sequence
from itertools import batched

from quadlens.errors import EngineError
from quadlens.indexer import bulk
from quadlens.indexer.documents import Batch, Record, fit_fields, merged
from quadlens.indexer.ledger import Ledger
from quadlens.indexer.patience import attempts
from quadlens.indexer.rebuild import is_blocked, wait_for_swap
from quadlens.indexer.report import Report, Skipped
from quadlens.plugin.connection import engine_error
from quadlens.plugin.generation import Follower, Generation
from quadlens.plugin.paths import path
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Json

_ADDED, _UPDATED, _UNCHANGED = "added", "updated", "unchanged"
Outcome = str | Skipped


class Writer:
    """Adds, updates and removes documents, and counts what it did in a report."""

    def __init__(self, follower: Follower, report: Report, *, expect_empty: bool = False):
        self._follower = follower
        self._engine = follower.engine
        self._manifest = follower.current().manifest
        self._report = report
        self._expect_empty = expect_empty
        self._columns: Json = {}
        self._mapped_index: str | None = None

    def map_columns(self, properties: Json) -> None:
        """Add new metadata columns to the mapping."""
        self._columns, self._mapped_index = properties, None
        self._follower.read(self._map)

    def write(self, batches: Iterable[Batch], advance: Callable[[int], object] = int) -> None:
        """Write each record, unless its document already says the same."""
        for outcomes in bulk.concurrently(self._write, batches):
            self._report.added += outcomes.count(_ADDED)
            self._report.updated += outcomes.count(_UPDATED)
            self._report.unchanged += outcomes.count(_UNCHANGED)
            self._report.skipped += [outcome for outcome in outcomes if isinstance(outcome, Skipped)]
            advance(len(outcomes))

    def remove(self, ids: Iterable[str]) -> None:
        """Delete documents."""
        for batch in batched(ids, 5000):
            items = [bulk.action("delete", {"_id": fields.document_key(id)}) for id in batch]
            for last in attempts():
                generation = self._follower.current()
                refusals = bulk.send(self._engine, generation.name, items)
                if not refusals:
                    break
                self._recover(generation, next(iter(refusals.values())), last)
            self._report.removed += len(batch)

    def _write(self, batch: Batch) -> list[Outcome]:
        stored = vectors.to_base64(vectors.quantize(batch.vectors))
        keys = [fields.document_key(record.id) for record in batch.records]
        outcomes: dict[int, Outcome] = {}
        pending = list(range(len(keys)))
        for attempt, last in enumerate(attempts()):
            # A refit discards the old model, and may have copied the mapping before the columns were in it.
            generation, model = self._follower.read(lambda now: (self._map(now), now.model))
            existing = {} if self._expect_empty and not attempt else self._read([keys[row] for row in pending])
            sources = {}
            for row in pending:
                outcome, source = _decide(generation, batch.records[row], stored[row], existing.get(keys[row]))
                # A write whose answer was lost looks unchanged the second time.
                outcomes[row] = outcome if isinstance(outcome, Skipped) else outcomes.get(row, outcome)
                if source is not None:
                    sources[row] = source
            if not sources:
                break

            rows, items = list(sources), []
            fitted = fit_fields(model, generation.manifest.generation, batch.vectors[rows])
            for row, fit in zip(rows, fitted, strict=True):
                sources[row][fields.ROOT] |= fit
                old = existing.get(keys[row])
                verb, header = ("index", bulk.unless_changed(old)) if old else ("create", {"_id": keys[row]})
                items.append(bulk.action(verb, header, sources[row]))
            refusals = {rows[place]: error for place, error in bulk.send(self._engine, generation.name, items).items()}

            for row, error in refusals.items():
                if _is_about_values(error):
                    outcomes[row] = Skipped(_name(batch.records[row]), str(error))
            pending = [row for row, error in refusals.items() if not _is_about_values(error)]
            if not pending:
                break
            self._recover(generation, refusals[pending[0]], last)
        return list(outcomes.values())

    def _map(self, generation: Generation) -> Generation:
        if self._columns and generation.index != self._mapped_index:
            self._engine.request("PUT", path(generation.index, "_mapping"), {"properties": self._columns})
            self._mapped_index = generation.index
        return generation

    def _read(self, keys: Sequence[str]) -> dict[str, Json]:
        """Get documents in real time, where a search would miss the latest writes."""
        for last in attempts():
            documents = self._engine.request("POST", path(self._follower.name, "_mget"), {"ids": keys})["docs"]
            failed = next((document for document in documents if "error" in document), None)
            if failed is None:
                break
            self._follower.reload()  # Raises if the collection is gone.
            if last:
                raise engine_error(503, failed)
        return {document["_id"]: document for document in documents if document["found"]}

    def _recover(self, generation: Generation, error: EngineError, last: bool) -> None:
        """Get ready to repeat a refused write, or raise if that cannot help."""
        unblocked = "cluster_block_exception" in error.kinds and (
            wait_for_swap(Ledger(self._engine, generation.name)) or not is_blocked(generation)
        )
        latest = self._follower.reload().manifest
        known = self._manifest
        if (latest.fingerprint, latest.metric, latest.dimension) != (known.fingerprint, known.metric, known.dimension):
            raise EngineError(f"{generation.name!r} was replaced by a collection of another kind. Run this again.")
        if last or not (unblocked or error.status == 409 or latest.generation != generation.manifest.generation):
            raise error


def _decide(generation: Generation, record: Record, vector: str, document: Json | None) -> tuple[Outcome, Json | None]:
    """Return what writing a record comes to, and the source to write, if any."""
    if document is None:
        return _ADDED, merged(record.inherited or {}, record, vector)
    old = document["_source"]
    ours = old.get(fields.ROOT, {})
    if ours and ours.get("folder") != record.facts.get("folder"):
        reason = f"its id {record.id!r} belongs to an entry from another source; rename it or give it an id of its own"
        return Skipped(_name(record), reason), None
    source = merged(old, record, vector)
    if fields.leaf(generation.cell_field) in ours and source == old | {fields.ROOT: fields.without_fit(ours)}:
        return _UNCHANGED, None
    return _UPDATED, source


def _is_about_values(error: EngineError) -> bool:
    """Whether the mapping refused the user's values, as opposed to the fields of an older fit."""
    return error.status == 400 and f"within [{fields.ROOT}]" not in str(error)


def _name(record: Record) -> str:
    return str(record.facts.get("path", record.id))
