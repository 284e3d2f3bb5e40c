"""Rows of cells as people lay them out: titles above the header, repeated headers, and totals below."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import batched, chain, islice
from typing import Any

import numpy as np

from quadlens.errors import InputError
from quadlens.indexer.metadata.cells import BATCH_ROWS, MAX_FIELDS, Sheet, concatenate, from_values, too_many_fields
from quadlens.indexer.metadata.totals import without_totals

SAMPLE_ROWS = 100

type Row = tuple[int, list[Any]]  # the line on which it starts, and its cells, of which an empty one is ""


def find_header(sample: Sequence[list[Any]]) -> int:
    """Return the position of the header: rows above it are titles, which fill much less of the table's width."""
    filled = [[text.casefold() for cell in cells if (text := str(cell).strip())] for cells in sample]
    widths = Counter(map(len, filled))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    first = next((i for i, cells in enumerate(filled) if len(cells) > usual / 2), 0)
    keyed = (i for i, cells in enumerate(filled[:10]) if "path" in cells or (i <= first and "id" in cells))
    return next(keyed, first)


def read_grid(rows: Iterator[Row], name: str, separator: str, *, unit: str = "line") -> Sheet:
    """Make columns of the rows, none of them empty, that lie under the header."""
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{name} is empty. Its first row should name the columns.")
    (header_line, header), *below = sample[find_header([cells for _, cells in sample]) :]
    if len(header) > MAX_FIELDS:
        raise too_many_fields(name)
    names = [str(cell).strip() for cell in header]
    names[0] = names[0] or "column_1"  # pandas and R leave the column of row labels unnamed
    while not names[-1]:
        names.pop()
    width, lines = len(names), array("q")

    def where(i: int) -> str:
        return f"{name} {unit} {lines[i]}"

    parts = [[from_values(column, [], np.arange(0), where)] for column in names]
    body = (row for row in chain(below, rows) if row[1] != header or width == 1)  # joined files repeat their header
    for batch in batched(body, BATCH_ROWS):
        owners = np.arange(len(lines), len(lines) + len(batch))
        for line, cells in batch:
            lines.append(line)
            if len(cells) != width:
                if any(str(cell).strip() for cell in cells[width:]):
                    quotes = f", and put quotes around cells that hold {separator!r}" if unit == "line" else ""
                    raise InputError(
                        f"{name} {unit} {line} has {len(cells)} cells, but the header on {unit} {header_line} names "
                        f"{width} columns. Name every column{quotes}."
                    )
                cells[:] = cells[:width] + [""] * (width - len(cells))
        for column, part, values in zip(names, parts, zip(*(cells for _, cells in batch), strict=True), strict=True):
            part.append(from_values(column, list(values), owners, where))
    columns = [concatenate(parts.pop(0)) for _ in names]
    return without_totals(Sheet(name, len(lines), columns, where, separator))
