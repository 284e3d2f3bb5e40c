"""CSV and TSV files as spreadsheets save them, with any usual separator, and Markdown tables."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TextIO

from quadlens.errors import InputError
from quadlens.indexer.metadata.cells import Sheet
from quadlens.indexer.metadata.grid import SAMPLE_ROWS, Row, find_header, read_grid
from quadlens.indexer.metadata.text import table_lines

_SEPARATORS = "\t;,|"
_MARKDOWN_RULE = re.compile(r"[ :|]*-{3}[- :|]*")


class _BadQuotes(InputError):
    pass


def read_delimited(file: TextIO, name: str) -> Sheet:
    """Read a table whose cells are all text."""
    regularity = {separator: _regularity(_sample(file, separator)) for separator in _SEPARATORS}
    separator = max(regularity, key=regularity.__getitem__)
    if not regularity[separator][0]:
        separator = "\t" if name.lower().endswith(".tsv") else ","
    try:
        return read_grid(_rows(file, name, separator), name, separator)
    except _BadQuotes:
        if separator != "\t":
            raise
        # Plain TSV has no quoting: a quotation mark in it is only a character.
        return read_grid(_rows(file, name, separator, quote=None), name, separator)


def _rows(file: TextIO, name: str, separator: str, *, quote: str | None = '"', strict: bool = True) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    reader = csv.reader(table_lines(file), delimiter=separator, quotechar=quote, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if separator == "|":  # Markdown pads its cells, and rules off its header.
                cells = [] if _MARKDOWN_RULE.fullmatch("|".join(cells)) else [cell.strip() for cell in cells]
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadQuotes(
            f'{name} line {line}: {error}. Close every quoted cell, and write a quotation mark inside one as "".'
        ) from error


def _sample(file: TextIO, separator: str) -> list[list[str]]:
    rows = []
    with suppress(_BadQuotes):  # Either the wrong separator, or an error that the real pass reports.
        for _, cells in islice(_rows(file, "", separator, strict=False), SAMPLE_ROWS):
            rows.append(cells)
    return rows


def _regularity(sample: list[list[str]]) -> tuple[int, int]:
    """Score a separator by the rows that it splits as it splits the header, then by the header's width."""
    if not sample:
        return 0, 0
    rows = sample[find_header(sample) :]
    width = len(rows[0])
    return (sum(len(cells) == width for cells in rows), width) if width > 1 else (0, 0)
