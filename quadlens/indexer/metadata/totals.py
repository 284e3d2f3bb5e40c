"""Rows that sum up others. Left in, one would become a document, or turn a column of dates into text."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile

import numpy as np
import pyarrow.compute as pc

from quadlens.indexer.metadata import numbers, scalars
from quadlens.indexer.metadata.cells import Cells, Sheet

log = logging.getLogger(__name__)

_WORDS = r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|gesamt|gesamtsumme|gesamtergebnis|итого|合計|合计)"
_MENTION = rf"(^|[\s*]){_WORDS}($|[\s:*])"
_LABEL = re.compile(rf"\**({_WORDS}|average|mean|count):?\**", re.IGNORECASE)
_LAST_ROWS = 3


def without_totals(sheet: Sheet) -> Sheet:
    """Leave out each row of totals, and say so.

    Such a row holds numbers and at most a label. It ends the table with a label such as "Total", or else its
    numbers are the sums of those above, since "Colgate Total" is a product.
    """
    texts = list(map(scalars.filled_texts, sheet.columns))
    mentions = [each.keep(pc.match_substring_regex(each.values, _MENTION, ignore_case=True)).owners for each in texts]
    last = range(max(1, sheet.length - _LAST_ROWS), sheet.length)
    labels = {row: _label(texts, row) for row in sorted({*last, *np.concatenate(mentions).tolist()})}
    footer = list(takewhile(lambda row: _LABEL.fullmatch(labels[row] or ""), reversed(last)))[::-1]
    end = sheet.length - len(footer)

    figures = cache(lambda: [_figures(each, mark, sheet.length) for each in texts for mark in ".,"])
    totals: list[int] = []
    for row, label in labels.items():
        is_suspect = re.search(_MENTION, label, re.IGNORECASE) if label else label == "" and row == end - 1
        if row < end and is_suspect and _adds_up(figures(), row, totals, 1 if _LABEL.fullmatch(label or "") else 2):
            totals.append(row)
    totals += footer
    if not totals:
        return sheet
    more = f" and {len(totals) - 1:,} more" if len(totals) > 1 else ""
    log.warning("Left out as totals: %s%s.", sheet.where(totals[0]), more)
    return _without(sheet, totals)


def _label(columns: list[Cells], row: int) -> str | None:
    """Return the one word among a row's numbers, or "" if its first cell is empty and it has none. Otherwise None."""
    cells = [each.values[slice(*each.owners.searchsorted([row, row + 1]))] for each in columns]
    filled = [cell for cell in cells if len(cell)]
    words: list[str] = [cell[0].as_py() for cell in filled if not numbers.possible_marks(cell)]
    if len(words) > 1 or len(words) == len(filled):
        return None
    return words[0] if words else None if len(cells[0]) else ""


def _figures(cells: Cells, mark: str, length: int) -> np.ndarray:
    """Return each row's number as read with one decimal mark, or 0."""
    figures, cells = np.zeros(length), cells.keep(numbers.are_numbers(cells.values, mark))
    figures[cells.owners] = numbers.parse_numbers(cells, [mark], usual_mark=None, separator=None)
    return figures


def _adds_up(figures: list[np.ndarray], row: int, totals: Sequence[int], least: int) -> bool:
    """Say whether some column holds in this row the sum of all rows above, or of those since the last total."""
    above = np.setdiff1d(np.arange(row), totals)
    return any(
        column[row]
        and np.count_nonzero(column[rows]) >= least
        and np.isclose(column[rows].sum(), column[row], 1e-9, 0.011)
        for rows in (above, above[above > max(totals, default=-1)])
        for column in figures
    )


def _without(sheet: Sheet, rows: list[int]) -> Sheet:
    kept = np.delete(np.arange(sheet.length), rows)

    def where(i: int) -> str:
        return sheet.where(int(kept[i]))

    columns = (cells.keep(~np.isin(cells.owners, rows)) for cells in sheet.columns)
    renumbered = [replace(cells, owners=kept.searchsorted(cells.owners), where=where) for cells in columns]
    return replace(sheet, length=len(kept), columns=renumbered, where=where)
