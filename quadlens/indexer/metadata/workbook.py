"""Excel and OpenDocument workbooks, whose cells have types of their own."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from quadlens.errors import InputError
from quadlens.indexer.metadata import numbers
from quadlens.indexer.metadata.cells import Cells, Sheet, as_text
from quadlens.indexer.metadata.grid import Row, read_grid

log = logging.getLogger(__name__)

_HEADER_ROWS = 10
_SEPARATOR = ";"  # Text in a cell may have either decimal mark, as it may between semicolons.


def read_workbook(path: Path) -> Sheet:
    """Read the first visible sheet that has a path or id column, or else the first that has anything."""
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        shown = (
            book.get_sheet_by_name(each.name, load_merged_cells=True)
            for each in book.sheets_metadata
            if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
        )
        sheets = [sheet for sheet in shown if sheet.height]
    except CalamineError as error:
        raise InputError(
            f"{path.name} is not a readable workbook ({error}). Save it again, with no password."
        ) from error
    chosen = next(filter(_has_keys, sheets), sheets[0] if sheets else None)
    if chosen and len(sheets) > 1:
        log.warning("Of the sheets in %s, only %r is read.", path.name, chosen.name)
    table = read_grid(_rows(chosen) if chosen else iter(()), path.name, _SEPARATOR, unit="row")
    return replace(table, columns=list(map(_filled, table.columns)))


def _filled(cells: Cells) -> Cells:
    """Leave out empty cells. Where only some numbers are stored as text, spell the others so that none is in doubt."""
    cells = cells.keep([value != "" for value in cells.tolist()])
    texts = [value.strip() for value in cells.tolist() if isinstance(value, str)]
    if not (0 < len(texts) < len(cells) and numbers.possible_marks(pa.array(texts))):
        return cells
    spelled = [
        np.format_float_positional(each, min_digits=4) if isinstance(each, float) else each for each in cells.values
    ]
    return as_text(replace(cells, values=spelled))


def _has_keys(sheet: CalamineSheet) -> bool:
    return any(
        str(cell).strip().casefold() in {"path", "id"} for row in sheet.to_python(nrows=_HEADER_ROWS) for cell in row
    )


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    """Yield the rows that are not empty. A cell that is merged down a column belongs to each of its rows."""
    rows: list[list[Any]] = sheet.to_python()
    top, left = sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if first >= top and 0 <= column - left < len(rows[0]):
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    for number, row in enumerate(rows, top + 1):
        if any(str(cell).strip() for cell in row):
            yield number, [int(cell) if _is_whole(cell) else cell for cell in row]


def _is_whole(cell: Any) -> bool:
    return isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15
