"""CSV and TSV files as spreadsheets save them: any usual separator, titles above the header, empty rows."""

import csv
from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa

from quadlens.errors import InputError
from quadlens.indexer.metadata.cells import BATCH_ROWS, MAX_FIELDS, Cells, Sheet, concatenate, too_many_fields

_SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 100

Row = tuple[int, list[str]]  # the line on which it starts, and its cells


class _BadQuotes(InputError):
    pass


def read_delimited(file: TextIO, name: str) -> Sheet:
    """Read a table whose cells are all text."""
    separator = max(_SEPARATORS, key=lambda separator: _regularity(_sample(file, separator)))
    sample = _sample(file, separator)
    if not _regularity(sample)[0]:
        separator = "\t" if name.lower().endswith(".tsv") else ","
        sample = _sample(file, separator)
    header = _find_header(sample)
    try:
        return _read(_rows(file, name, separator), header, name, separator)
    except _BadQuotes:
        if separator != "\t":
            raise
        # Plain TSV has no quoting: a quotation mark in it is only a character.
        return _read(_rows(file, name, separator, quote=None), header, name, separator)


def _rows(file: TextIO, name: str, separator: str, *, quote: str | None = '"', strict: bool = True) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    file.seek(0)
    reader = csv.reader(file, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadQuotes(
            f'{name} line {line}: {error}. Close every quoted cell, and write a quotation mark inside one as "".'
        ) from error


def _sample(file: TextIO, separator: str) -> list[list[str]]:
    rows = []
    try:
        for _, cells in islice(_rows(file, "", separator, strict=False), _SAMPLE_ROWS):
            rows.append(cells)
    except _BadQuotes:
        pass  # Either the wrong separator, or an error that the real pass reports.
    return rows


def _regularity(sample: list[list[str]]) -> tuple[int, int]:
    """Score a separator by the rows that it splits as it splits the header, then by the header's width."""
    if not sample:
        return 0, 0
    rows = sample[_find_header(sample) :]
    width = len(rows[0])
    return (sum(len(cells) == width for cells in rows), width) if width > 1 else (0, 0)


def _find_header(sample: list[list[str]]) -> int:
    """Return the position of the header: rows above it are titles, which fill much less of the table's width."""
    filled = [[cell.strip().casefold() for cell in cells if cell.strip()] for cells in sample]
    widths = Counter(map(len, filled))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    first = next((i for i, cells in enumerate(filled) if len(cells) > usual / 2), 0)
    keyed = (i for i, cells in enumerate(filled[:10]) if "path" in cells or (i <= first and "id" in cells))
    return next(keyed, first)


def _read(rows: Iterator[Row], titles: int, name: str, separator: str) -> Sheet:
    header_line, header = next(islice(rows, titles, None), (0, []))
    if not header:
        raise InputError(f"{name} is empty. Its first row should name the columns.")
    if len(header) > MAX_FIELDS:
        raise too_many_fields(name)
    names = [cell.strip() for cell in header]
    names[0] = names[0] or "column_1"  # pandas and R leave the column of row labels unnamed
    while not names[-1]:
        names.pop()
    width, lines = len(names), array("q")

    def where(i: int) -> str:
        return f"{name} line {lines[i]}"

    parts: list[list[Cells]] = [[] for _ in names]
    body = (row for row in rows if row[1] != header or width == 1)  # joined files repeat their header
    while batch := list(islice(body, BATCH_ROWS)):
        owners = np.arange(len(lines), len(lines) + len(batch))
        for line, cells in batch:
            lines.append(line)
            if len(cells) != width:
                if any(map(str.strip, cells[width:])):
                    raise InputError(
                        f"{name} line {line} has {len(cells)} cells, but the header on line {header_line} names "
                        f"{width} columns. Name every column, and put quotes around cells that hold {separator!r}."
                    )
                cells[:] = cells[:width] + [""] * (width - len(cells))
        for column, part, texts in zip(names, parts, zip(*(cells for _, cells in batch), strict=True), strict=True):
            part.append(Cells(column, pa.array(texts, pa.large_string()), owners, where))

    columns = []
    for column in names:
        part = parts.pop(0) or [Cells(column, pa.array([], pa.large_string()), np.arange(0), where)]
        columns.append(concatenate(part))
    return Sheet(name, len(lines), columns, where, separator)
