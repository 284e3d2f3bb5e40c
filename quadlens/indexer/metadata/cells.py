"""Values as a source gives them, before they have a type in the engine."""

import datetime
import decimal
import json
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain, compress
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from quadlens.errors import InputError

MAX_FIELDS = 900  # The engine allows an index 1,000, and quadlens needs some of its own.
MAX_DEPTH = 16  # The engine allows objects 20 deep.
MAX_LIST_ITEMS = 50_000_000
BATCH_ROWS = 10_000

Where = Callable[[int], str]
Indices = NDArray[np.intp]

_ARROW_TYPES = {str: pa.large_string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_JSON_TYPES = {*_ARROW_TYPES, list, dict}


@dataclass(frozen=True)
class Cells:
    """The filled cells of one column.

    `values` is an Arrow array when they are scalars of one type, and otherwise a list of JSON values.
    `owners` holds, in rising order, the row (or enclosing list or object) of each; `where` names an owner.
    """

    name: str
    values: Any
    owners: Indices
    where: Where

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def is_text(self) -> bool:
        """Whether every value is a string."""
        return not isinstance(self.values, list) and self.values.type == pa.large_string()

    def place(self, i: int) -> str:
        """Name the row that holds the i-th value."""
        return self.where(int(self.owners[i]))

    def tolist(self) -> list[Any]:
        """Return the values as Python objects."""
        return _tolist(self.values)

    def keep(self, mask: Any) -> Cells:
        """Return the cells where `mask` is true."""
        mask = np.asarray(mask, dtype=bool)
        if mask.all():
            return self
        values = _pack(list(compress(self.values, mask))) if isinstance(self.values, list) else self.values.filter(mask)
        return replace(self, values=values, owners=self.owners[mask])

    def refuse(self, i: int, problem: str) -> NoReturn:
        """Raise an error that names the i-th value, its row and its column."""
        shown = repr(_tolist(self.values[i : i + 1])[0])
        shown = shown if len(shown) <= 80 else shown[:77] + "..."
        raise InputError(f"{self.place(i)}, column {self.name!r}: {shown} {problem}")

    def require(self, valid: Any, problem: str) -> None:
        """Refuse the first value for which `valid` is false."""
        valid = np.asarray(valid, dtype=bool)
        if not valid.all():
            self.refuse(int(valid.argmin()), problem)


@dataclass(frozen=True)
class Sheet:
    """A source's columns. `separator` is set for spreadsheets, whose text may spell numbers, dates and booleans."""

    name: str
    length: int
    columns: list[Cells]
    where: Where
    separator: str | None = None


def from_values(name: str, values: list[Any], owners: Indices, where: Where) -> Cells:
    """Make cells of any Python values, leaving out None and NaN."""
    cells = Cells(name, values, owners, where)
    kinds = set(map(type, values))
    if not kinds <= _JSON_TYPES or (float in kinds and len(kinds) > 1):
        values = [_plain(value, cells, i) for i, value in enumerate(values)]
        filled = [i for i, value in enumerate(values) if value is not None]
        cells = Cells(name, [values[i] for i in filled], owners[filled], where)
    try:
        cells = replace(cells, values=_pack(cells.values))
    except UnicodeEncodeError as error:
        cells.refuse(cells.values.index(error.object), "is not valid Unicode. Correct or remove it.")
    return cells.keep(~np.isnan(cells.values.to_numpy())) if kinds == {float} else cells


def from_arrow(name: str, column: Any, where: Where) -> Cells:
    """Make cells of an Arrow column, leaving out nulls and NaN."""
    owners = np.flatnonzero(np.asarray(column.is_valid()))
    values = column.drop_null()
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    kind = values.type
    if pa.types.is_floating(kind):
        # Through text, so that the float32 19.99 does not become 19.9899997711.
        values = (values.cast(pa.string()) if kind == pa.float32() else values).cast(pa.float64()).combine_chunks()
        return Cells(name, values, owners, where).keep(~np.isnan(values.to_numpy()))
    if pa.types.is_signed_integer(kind):
        return Cells(name, values.cast(pa.int64()).combine_chunks(), owners, where)
    if pa.types.is_boolean(kind):
        return Cells(name, values.combine_chunks(), owners, where)
    if kind in (pa.string(), pa.large_string(), pa.date32()):
        return Cells(name, values.cast(pa.large_string()).combine_chunks(), owners, where)
    if pa.types.is_timestamp(kind):
        values = values.cast(pa.timestamp("us", kind.tz), safe=False)
    if hasattr(kind, "value_field") and (pc.sum(pc.list_value_length(values)).as_py() or 0) > MAX_LIST_ITEMS:
        raise InputError(
            f"{where(0)}: the lists in the column {name!r} hold more than {MAX_LIST_ITEMS:,} items in all. "
            "Leave the column out; vectors go in a .npy file."
        )
    maps = {"maps_as_pydicts": "strict"} if "map<" in str(kind) else {}
    return from_values(name, values.to_pylist(**maps), owners, where)


def from_records(records: Iterable[Mapping[Any, Any]], where: Where, prefix: str = "") -> dict[str, Cells]:
    """Turn rows into columns, a batch at a time so that few Python objects are alive at once."""
    parts: dict[str, list[Cells]] = defaultdict(list)
    start = 0
    for batch in batched(records, BATCH_ROWS):
        values, owners = defaultdict[Any, list[Any]](list), defaultdict(list)
        for i, record in enumerate(batch, start):
            for key, value in record.items():
                filled = values[key]  # A column of None is a column still, and clears what the collection has.
                if value is not None:
                    filled.append(value)
                    owners[key].append(i)
        if len(values.keys() | parts.keys()) > MAX_FIELDS:
            raise too_many_fields(where(start))
        if len(set(map(str, values))) < len(values):
            raise InputError(f"{where(start)}: two keys are the same once written as text. Use strings as keys.")
        for key in values:
            parts[str(key)].append(from_values(f"{prefix}{key}", values[key], np.array(owners[key], np.intp), where))
        start += len(batch)
    return {key: concatenate(parts.pop(key)) for key in list(parts)}


def concatenate(parts: Sequence[Cells]) -> Cells:
    """Join consecutive batches of one column."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    chunks = [part.values for part in parts]
    alike = all(not isinstance(chunk, list) and chunk.type == chunks[0].type for chunk in chunks)
    values = pa.concat_arrays(chunks) if alike else list(chain.from_iterable(map(_tolist, chunks)))
    return replace(parts[0], values=values, owners=np.concatenate([part.owners for part in parts]))


def as_text(cells: Cells) -> Cells:
    """Write every value as text: strings as they are, anything else as JSON."""
    if not isinstance(cells.values, list) and not pa.types.is_floating(cells.values.type):
        return replace(cells, values=cells.values.cast(pa.large_string()))
    texts = [_text(value) for value in as_json(cells).tolist()]
    return from_values(cells.name, texts, cells.owners, cells.where)


def as_json(cells: Cells) -> Cells:
    """Make plain JSON values of whatever the lists and objects hold."""

    def deep(value: Any, i: int, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise too_deep(cells)
        value = _plain(value, cells, i)
        if isinstance(value, dict):
            return {str(key): deep(item, i, depth + 1) for key, item in value.items()}
        return [deep(item, i, depth + 1) for item in value] if isinstance(value, list) else value

    if not isinstance(cells.values, list):
        return cells
    return replace(cells, values=[deep(value, i, 0) for i, value in enumerate(cells.values)])


def too_deep(cells: Cells) -> InputError:
    """Describe a column with more levels than an index can have."""
    return InputError(
        f"{cells.place(0)}: the column {cells.name!r} is nested more than {MAX_DEPTH} levels deep. "
        "Flatten it, or store it as a JSON string."
    )


def too_many_fields(place: str) -> InputError:
    """Describe a table that is wider than an index can be."""
    return InputError(
        f"{place}: the metadata needs more than {MAX_FIELDS} fields in the engine (a number or date takes one, "
        "a text column two or three). Leave out columns, and use lists for keys that differ from row to row."
    )


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))  # pandas turns a column of integers with a gap into floats
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _tolist(values: Any) -> list[Any]:
    return values if isinstance(values, list) else list(values.to_pylist())


def _pack(values: list[Any]) -> Any:
    kinds = set(map(type, values)) or {str}
    if len(kinds) == 1 and (kind := _ARROW_TYPES.get(kinds.pop())):
        try:
            return pa.array(values, kind)
        except OverflowError:
            return pa.array(map(str, values), pa.large_string())
    return values


def _plain(value: Any, cells: Cells, i: int) -> Any:
    """Return the JSON value that a Python or NumPy object stands for, or None for a missing one."""
    match value:
        case None:
            return None
        case bool() | np.bool_():
            return bool(value)
        case np.floating() if value.itemsize < 8:
            return None if value != value else float(str(value))
        case float() | np.floating() | decimal.Decimal():
            return None if value != value else float(value)
        case datetime.timedelta() | np.timedelta64():
            return None if value != value else float(value / np.timedelta64(1, "s"))
        case int() | np.integer():
            return int(value)
        case str():
            return str.__str__(value)
        case np.datetime64():
            return None if value != value else np.datetime_as_string(value, unit="auto").item()
        case datetime.date() | datetime.time():
            return None if value != value else value.isoformat()
        case os.PathLike():
            return os.fsdecode(value)
        case uuid.UUID():
            return str(value)
        case np.ndarray():
            return list(value) if value.ndim else _plain(value[()], cells, i)
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=str)
        case Mapping():
            return dict(value)
    if type(value).__name__ != "NAType":  # pandas.NA, without importing pandas
        cells.refuse(i, f"is of type {type(value).__name__}, which cannot be stored. Convert it, or leave it out.")
    return None
