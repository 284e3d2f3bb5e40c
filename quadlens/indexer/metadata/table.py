"""A user's metadata, checked and typed, ready to become document fields."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from quadlens.errors import InputError
from quadlens.indexer.metadata import numbers, scalars
from quadlens.indexer.metadata.cells import Cells, Sheet, Where, as_text
from quadlens.indexer.metadata.columns import Objects, Schema
from quadlens.indexer.metadata.sources import Source, read_sheet

_PATH_SYNONYMS = {
    *("file", "filename", "filepath", "relativepath", "relpath", "sourcefile"),
    *("image", "imagepath", "imagefile", "imagename", "imagefilename", "img", "imgpath", "photo", "picture"),
}


@dataclass(frozen=True)
class Table:
    """Rows of metadata, held by column.

    `ids` and `paths` are None without such a column, and hold None for an empty cell. `properties` maps the columns
    that the collection does not have yet. `where(i)` names a row for a message, such as "catalog.csv line 12".
    """

    name: str
    column_names: list[str]
    key_columns: list[str]  # Those of the ids and the paths
    ids: list[str | None] | None = field(repr=False)
    paths: list[str | None] | None = field(repr=False)
    properties: dict[str, Any]
    where: Where = field(repr=False)
    _length: int
    _objects: Objects = field(repr=False)

    def __len__(self) -> int:
        return self._length

    def row(self, i: int) -> dict[str, Any]:
        """Return one row's fields, ready for JSON, without its empty cells."""
        i = range(self._length)[i]
        return self._objects.slice(i, i + 1)[0]

    def rows(self, start: int, stop: int) -> list[dict[str, Any]]:
        """Return the rows of a slice, much faster than one by one."""
        start, stop, _ = slice(start, stop).indices(self._length)
        return self._objects.slice(start, max(start, stop))


def read_table(source: Source, *, known: Mapping[str, Any] = {}) -> Table:
    """Read a CSV, TSV, workbook, JSON Lines or Parquet file, or a sequence of dicts.

    `known` is the `properties` of the collection's mapping: columns found there are converted to their mapped types.
    Raises InputError for anything that the engine would refuse or alter, so that nothing is half written.
    """
    sheet = read_sheet(source)
    names = [cells.name for cells in sheet.columns]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(f"{sheet.name} has {count} columns named {name!r}. Give each a name of its own.")

    ids, paths = _identifiers(sheet, _named(sheet, "id")), _identifiers(sheet, _named(sheet, "path") or _synonym(sheet))
    if ids is not None:
        _refuse_repeats(ids)
    identifiers = {cells.name: cells for cells in (ids, paths) if cells is not None and len(cells)}

    schema = Schema(known, _spelling(sheet, [cells for cells in sheet.columns if cells.name not in identifiers]))
    columns = {}
    while sheet.columns:  # Letting go of each column's text as it is typed keeps the peak of memory low.
        cells = sheet.columns.pop(0)
        if cells.name in identifiers:
            columns[cells.name] = schema.identifier(identifiers[cells.name])
        else:
            columns[cells.name] = schema.column(_tidy(cells) if sheet.separator and cells.is_text else cells)
    id_list, path_list = _by_row(ids, sheet.length), _by_row(paths, sheet.length)
    return Table(
        sheet.name,
        names,
        list(identifiers),
        id_list,
        path_list,
        schema.properties,
        sheet.where,
        sheet.length,
        Objects(columns),
    )


def _named(sheet: Sheet, wanted: str) -> str | None:
    names = [cells.name for cells in sheet.columns if cells.name.strip().casefold() == wanted]
    if len(names) > 1:
        raise InputError(f"{sheet.name} has both {names[0]!r} and {names[1]!r}. Keep one {wanted} column.")
    return names[0] if names else None


def _synonym(sheet: Sheet) -> str | None:
    """Return the column that stands in for `path`, if exactly one is named so and holds file names."""
    names = [
        cells.name
        for cells in sheet.columns
        if "".join(filter(str.isalpha, cells.name.casefold())) in _PATH_SYNONYMS
        and not isinstance(cells.values, list)
        and pc.any(pc.match_substring_regex(as_text(cells).values, r"\.[A-Za-z]\w{1,4}\s*$")).as_py()
    ]
    return names[0] if len(names) == 1 else None


def _identifiers(sheet: Sheet, name: str | None) -> Cells | None:
    for cells in sheet.columns:
        if cells.name == name:
            if isinstance(cells.values, list):
                single = [not isinstance(value, list | dict) for value in cells.values]
                cells.require(single, "is not a single text or number. Give each row one, or rename the column.")
            return scalars.without_blanks(as_text(cells))
    return None


def _refuse_repeats(ids: Cells) -> None:
    firsts = pc.index_in(ids.values, ids.values).to_numpy()
    for i in np.flatnonzero(firsts != np.arange(len(ids))).tolist():
        ids.refuse(i, f"is also the id at {ids.place(firsts[i])}. Give each row its own id, or rename the column.")


def _tidy(cells: Cells) -> Cells:
    """Drop empty cells, and compose accents that macOS stores apart, so that a typed `café` finds them."""
    cells = scalars.without_blanks(cells)
    has_accents = pc.any(pc.match_substring_regex(cells.values, r"\p{M}")).as_py()
    return replace(cells, values=pc.utf8_normalize(cells.values, "NFC")) if has_accents else cells


def _spelling(sheet: Sheet, columns: list[Cells]) -> scalars.Spelling:
    if not sheet.separator:
        return scalars.Spelling()
    texts = (scalars.filled_texts(cells).values for cells in columns if cells.is_text)
    return scalars.Spelling(sheet.separator, numbers.file_mark(texts, sheet.separator))


def _by_row(cells: Cells | None, length: int) -> list[str | None] | None:
    return None if cells is None else pc.scatter(cells.values, cells.owners, max_index=length - 1).to_pylist()
