"""Indexing the user's own vectors."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from quadlens.errors import InputError
from quadlens.indexer import fitting, sources
from quadlens.indexer.owned import Owned, Part
from quadlens.indexer.records import Batch, Record, Records
from quadlens.indexer.report import Report
from quadlens.indexer.scan import readable
from quadlens.model import quadtree
from quadlens.model.exact import Rows
from quadlens.plugin.generation import Generation, id_of, values_only
from quadlens.progress import progress
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Ints, Metric
from quadlens.schemas.manifest import Manifest

if TYPE_CHECKING:
    from quadlens.indexer.metadata.table import Table

MAX_ID_LENGTH = 8000
_SAMPLED_ROWS = 32


def add_vectors(
    target: Owned,
    matrix: Any,
    ids: Iterable[object] | None,
    metadata: Any,
    metric: Metric | None,
    part: Part,
    shards: int | None,
) -> Report:
    """Check everything, then write a document for each row."""
    target.check_shards(shards)
    matrix = _checked_matrix(matrix)
    default = target.existing.manifest.metric if target.existing else "cosine"
    draft = Manifest(target.name, "", "", metric or default, matrix.shape[1])
    vectors.check_metric(draft.metric)
    if target.existing:
        _check_fits(target.existing.manifest, draft)
    rows = Rows(matrix, draft.metric)
    for block in rows.slices():
        vectors.check(matrix[block], draft.metric, first_row=block.start)
    table = target.read_table(metadata)
    if table is not None and len(table) != len(rows):
        raise InputError(f"There are {len(rows):,} vectors and {len(table):,} rows of metadata. Give a row for each.")
    names = _given_ids(ids, table, len(rows))
    report = Report()
    if not len(rows):
        return report

    if is_new := target.existing is None:
        draft = replace(draft, origin=vectors.choose_origin(matrix[:: len(rows) // 256 + 1], draft.metric))
        is_new = fitting.create(target.engine, draft, replace(rows, origin=draft.origin), shards)
    _check_fits(manifest := target.follower.current().manifest, draft)
    rows = replace(rows, origin=manifest.origin)
    numbers: Sequence[object] | Ints
    if names is None:
        numbers = sources.number_rows(target.ledger, matrix, partial(_refuse_copy, target, rows))
    else:
        sources.reserve_numbers(target.ledger, numbers := names)

    def batches() -> Iterator[Batch]:
        for block in rows.slices():
            mine = slice((part.number - block.start) % part.count, None, part.count)
            values = table.rows(block.start, block.stop)[mine] if table is not None else None
            records = [Record(str(id), values[at] if values else None) for at, id in enumerate(numbers[block][mine])]
            if records:
                yield Batch(records, rows[block][mine])

    with progress("Indexing", len(range(part.number, len(rows), part.count)), "vectors") as advance:
        Records(target, table, report, expect_empty=is_new).write(batches(), advance)
    target.finish(report)
    return report


def _checked_matrix(matrix: Any) -> NDArray[Any]:
    array = vectors.numbers(
        vectors.open_matrix(matrix) if isinstance(matrix, str | os.PathLike) else matrix, "The vectors"
    )
    if array.ndim != 2 or not 1 <= array.shape[1] <= vectors.MAX_DIMENSION:
        raise InputError(
            f"The vectors have shape {array.shape}. Give a row for each, of 1 to {vectors.MAX_DIMENSION:,} numbers."
        )
    return array


def _check_fits(manifest: Manifest, draft: Manifest) -> None:
    name = repr(manifest.collection)
    if manifest.embedder:
        raise InputError(f"{name} holds pictures embedded by {manifest.embedder['model']}. Put vectors in another.")
    if draft.dimension != manifest.dimension:
        raise InputError(
            f"The vectors have dimension {draft.dimension}, and {name} holds dimension {manifest.dimension}. "
            "Use the same model, or another collection."
        )
    if draft.metric != manifest.metric:
        raise InputError(f"{name} uses the {manifest.metric} metric, not {draft.metric}. Use another collection.")


def _refuse_copy(target: Owned, rows: Rows, start: int) -> None:
    """Refuse the rows from `start` on if the collection has most of them: they are an edit, and would be doubled."""
    places = np.unique(np.linspace(start, len(rows) - 1, _SAMPLED_ROWS).astype(np.intp))
    sample = dict(zip(vectors.to_base64(vectors.quantize(rows[places])), places.tolist(), strict=True))
    if len(sample) < 3:  # Too few to tell an edit from a repeated vector
        return
    unpadded = {vector.rstrip("="): row for vector, row in sample.items()}  # As OpenSearch returns them

    def look_up(generation: Generation) -> dict[int | None, str]:
        # Equal vectors have the same point on the map, so only the documents in its smallest square are read.
        squares = {"terms": {fields.TAGS: quadtree.paths(generation.model.project(rows[places]))}}
        hits = chain.from_iterable(generation.scan({"query": squares, **values_only(fields.VECTOR)}))
        return {unpadded.get(hit["fields"][fields.VECTOR][0].rstrip("=")): id_of(hit) for hit in hits}

    found = target.read(look_up)
    found.pop(None, None)
    if 2 * len(found) > len(sample):
        row = min(row for row in found if row is not None)
        raise InputError(
            f"Most of these vectors are in {target.name!r} already: row {row} is there with the id {found[row]!r}. "
            "To replace them, give the ids that they have. To add them again, give unused ones. "
            "Ids come from an id column, --first-id N or ids=. Nothing was changed."
        )


def _given_ids(ids: Iterable[object] | None, table: Table | None, count: int) -> list[str] | None:
    given: Sequence[object]
    if isinstance(ids, str | bytes):
        raise InputError("ids is one string. Give a list with an id for each vector.")
    if ids is not None:
        given = list(ids)
    elif table is not None and table.ids is not None:
        given = table.ids
    else:
        return None
    if len(given) != count:
        raise InputError(f"There are {count:,} vectors and {len(given):,} ids. Give an id for each.")
    names = ["" if id is None else readable(str(id)) for id in given]
    for row, name in enumerate(names):
        if not 0 < len(name) <= MAX_ID_LENGTH:
            where = table.where(row) if ids is None and table is not None else f"Row {row}"
            raise InputError(f"{where} needs an id of 1 to {MAX_ID_LENGTH:,} characters.")
    if len(set(names)) < count:
        ((repeated, times),) = Counter(names).most_common(1)
        raise InputError(f"The id {repeated!r} is given {times} times. Give each vector its own.")
    return names
