"""What a vector and its metadata become in a collection that quadlens owns."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from quadlens.indexer.fitting import fit_fields
from quadlens.indexer.owned import Owned
from quadlens.indexer.report import Report, Skipped
from quadlens.indexer.storage import bulk
from quadlens.indexer.storage.documents import Address, Document
from quadlens.indexer.storage.rewrite import rewrite
from quadlens.plugin.generation import Generation
from quadlens.plugin.paths import path
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Floats, Json

if TYPE_CHECKING:
    from quadlens.indexer.metadata.table import Table

# The digest of metadata that is not one row of one table. It matches no row, so the document itself is compared.
MIXED = "mixed"


@dataclass(slots=True)
class Record:
    """One image or vector to write."""

    id: str
    metadata: Json | None = None  # None leaves a document's metadata as it is
    facts: Json = field(default_factory=dict)  # More of the `quadlens` object: path, size, thumbnail and so on
    former: Document | None = None  # The document that this one takes over from, after a rename


class Batch(NamedTuple):
    """Records and their `(n, d)` comparable vectors."""

    records: list[Record]
    vectors: Floats


class Records:
    """Adds and updates documents, with metadata from one table, and counts what it did in a report."""

    def __init__(self, target: Owned, table: Table | None, report: Report, *, expect_empty: bool = False):
        self._target = target
        self._report = report
        self._expect_empty = expect_empty
        self._properties = table.properties if table else {}
        self._columns = set(table.column_names if table else ())
        self._key_columns = set(table.key_columns if table else ())
        self._mapped_index: str | None = None
        target.check(target.follower.current())
        target.follower.read(self._map)

    def write(self, batches: Iterable[Batch], advance: Callable[[int], object] = int) -> None:
        """Write each record, unless its document already says the same."""
        for counts, skipped in bulk.concurrently(self._write, batches):
            self._report.added += counts["added"]
            self._report.updated += counts["updated"]
            self._report.unchanged += counts["unchanged"]
            self._report.skipped += skipped
            advance(counts.total() + len(skipped))

    def _write(self, batch: Batch) -> tuple[Counter[str], list[Skipped]]:
        stored = vectors.to_base64(vectors.quantize(batch.vectors))
        rows = {Address(fields.document_key(record.id)): row for row, record in enumerate(batch.records)}
        outcomes: dict[Address, str] = {}
        taken: dict[Address, str] = {}

        def revise(documents: list[Document]) -> Iterable[bytes]:
            # A refit discards the old model, and may have copied the mapping before the columns were in it.
            generation, model = self._target.follower.read(lambda now: (self._map(now), now.model))
            cell, places = fields.leaf(generation.cell_field), [rows[document.address] for document in documents]
            pairs = list(zip(documents, places, strict=True))
            unfitted = [row for old, row in pairs if cell not in old.ours or old.ours["vector"] != stored[row]]
            fits = dict(
                zip(unfitted, fit_fields(model, generation.manifest.generation, batch.vectors[unfitted]), strict=True)
            )
            for old, row in pairs:
                record = batch.records[row]
                if old.ours and old.ours.get("folder") != record.facts.get("folder"):
                    taken[old.address] = (
                        f"its id {record.id!r} belongs to an entry from another source; "
                        "rename it or give it an id of its own"
                    )
                    yield old.source
                    continue
                ours = {"id": record.id, "vector": stored[row], **record.facts}
                base = old if old.source else record.former or old
                old.is_ingested = base.is_ingested
                source = self._merged(base, record.metadata, ours | (fits.get(row) or fields.fit_of(old.ours)))
                # A write whose answer was lost looks unchanged the second time.
                change = "unchanged" if source == old.source else "updated" if old.source else "added"
                outcomes.setdefault(old.address, change)
                yield source

        refused = rewrite(self._target, list(rows), revise, expect_empty=self._expect_empty) | taken
        skipped = [Skipped(_name(batch.records[rows[address]]), reason) for address, reason in refused.items()]
        return Counter(outcome for address, outcome in outcomes.items() if address not in refused), skipped

    def _merged(self, old: Document, row: Json | None, ours: Json) -> bytes:
        """Return a source in which the row has replaced this table's columns, and every other field has stayed."""
        if "location" in old.ours and old.ours.get("content") == ours.get("content"):
            ours.setdefault("location", old.ours["location"])  # A run without --gps neither adds nor removes one.
        if row is None:
            ours |= {key: old.ours[key] for key in ("columns", "digest") if key in old.ours}
            return old.edited({fields.ROOT: ours})
        held = old.ours.get("columns", ())
        dropped = self._columns.intersection(held) - row.keys()
        if not self._columns.issuperset(held):
            dropped -= self._key_columns  # The other tables have them too.
            ours["digest"] = MIXED
        if columns := [name for name in dict.fromkeys([*held, *row]) if name not in dropped]:
            ours["columns"] = columns
        return old.edited(row | {fields.ROOT: ours}, without=dropped)

    def _map(self, generation: Generation) -> Generation:
        if self._properties and generation.index != self._mapped_index:
            generation.engine.request("PUT", path(generation.index, "_mapping"), {"properties": self._properties})
            self._mapped_index = generation.index
        return generation


def _name(record: Record) -> str:
    return str(record.facts.get("path", record.id))
