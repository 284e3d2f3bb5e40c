"""Typed columns, nested as the documents are, and the mapping that they need."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NoReturn

import numpy as np

from quadlens.errors import InputError
from quadlens.indexer.metadata import scalars
from quadlens.indexer.metadata.cells import (
    MAX_DEPTH,
    MAX_FIELDS,
    Cells,
    Indices,
    as_json,
    as_text,
    from_records,
    from_values,
    too_deep,
    too_many_fields,
)

_RESERVED = {
    *("quadlens", "_id", "_index", "_source", "_type", "_routing", "_version", "_seq_no", "_primary_term", "_score"),
    *("_field_names", "_ignored", "_ignored_source", "_doc_count", "_size", "_tier", "_tsid", "_nested_path"),
    *("_data_stream_timestamp", "_feature", "_index_mode", "_inference_fields", "_ts_routing_hash", "_doc"),
}


@dataclass(frozen=True)
class Column:
    """Values and the rising positions of their owners. Only filled cells take memory."""

    owners: Indices
    values: Any | Lists | Objects

    def between(self, start: int, stop: int) -> zip[tuple[int, Any]]:
        """Pair each value owned by start..stop with its owner's offset from `start`."""
        low, high = self.owners.searchsorted((start, stop)).tolist()
        if isinstance(self.values, Lists | Objects):
            values = self.values.slice(low, high)
        else:
            values = self.values[low:high] if isinstance(self.values, list) else self.values[low:high].to_pylist()
        return zip((self.owners[low:high] - start).tolist(), values, strict=True)


@dataclass(frozen=True)
class Lists:
    """A run of lists, kept as one column of their items."""

    items: Column

    def slice(self, start: int, stop: int) -> list[list[Any]]:
        """Build the lists from `start` up to `stop`."""
        lists: list[list[Any]] = [[] for _ in range(start, stop)]
        for i, item in self.items.between(start, stop):
            lists[i].append(item)
        return lists


@dataclass(frozen=True)
class Objects:
    """A run of objects, kept as a column for each key."""

    columns: dict[str, Column]

    def slice(self, start: int, stop: int) -> list[dict[str, Any]]:
        """Build the objects from `start` up to `stop`."""
        objects: list[dict[str, Any]] = [{} for _ in range(start, stop)]
        for key, column in self.columns.items():
            for i, value in column.between(start, stop):
                objects[i][key] = value
        return objects


class Schema:
    """Types columns against a collection's mapping, and gathers in `properties` the fields that it lacks."""

    def __init__(self, known: Mapping[str, Any], spelling: scalars.Spelling):
        self.properties: dict[str, Any] = {}
        self._known = known
        self._spelling = spelling
        self._room = MAX_FIELDS - _count_fields({name: known[name] for name in known if name != "quadlens"})

    def identifier(self, cells: Cells) -> Column:
        """Type a column of ids or paths, which stay exactly as written unless the collection maps them otherwise."""
        field = self._known_field(cells)
        if field is None:
            self._declare(cells, scalars.keyword_field())
        elif field.get("type") in scalars.TEXT_TYPES:
            scalars.convert(cells, field, self._spelling)
        else:
            return self.column(cells)
        return Column(cells.owners, cells.values)

    def column(self, cells: Cells, depth: int = 0) -> Column:
        """Type a column of scalars, lists or objects."""
        if not len(cells):
            return Column(cells.owners, [])
        if max(depth, cells.name.count(".")) >= MAX_DEPTH:
            raise too_deep(cells)
        field = self._known_field(cells)
        kind = field.get("type", "object") if field else None
        if field and (kind not in {*scalars.SCALAR_TYPES, "object", "nested"} or field.get("enabled") is False):
            return Column(cells.owners, as_json(cells).values)  # A type that the user mapped, such as geo_point.

        shapes = set(map(type, cells.values)) if isinstance(cells.values, list) else set()
        if list in shapes:
            return self._lists(cells, depth)
        if shapes == {dict} and kind not in scalars.SCALAR_TYPES:
            columns = from_records(cells.values, cells.place, f"{cells.name}.")
            objects = Objects({key: self.column(column, depth + 1) for key, column in columns.items()})
            if field is None and self._find(self.properties, cells) is None:
                return Column(cells.owners[:0], [])
            return Column(cells.owners, objects)
        if kind in ("object", "nested"):
            filled = scalars.without_blanks(as_text(cells))
            wrong = np.isin(cells.owners, filled.owners) & [not isinstance(value, dict) for value in cells.tolist()]
            cells.require(~wrong, "is not an object, as this field is in the collection. Give the column a new name.")
            return self.column(cells.keep([isinstance(value, dict) for value in cells.tolist()]), depth)

        if field:
            cells = scalars.convert(cells, field, self._spelling)
        else:
            cells, inferred = scalars.infer(cells, self._spelling)
            if inferred:
                self._declare(cells, inferred)
        return Column(cells.owners, cells.values)

    def _lists(self, cells: Cells, depth: int) -> Column:
        lists = [value if isinstance(value, list) else [value] for value in cells.values]
        owners = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        items = self.column(from_values(cells.name, list(chain.from_iterable(lists)), owners, cells.place), depth + 1)
        filled, positions = np.unique(items.owners, return_inverse=True)
        return Column(cells.owners[filled], Lists(Column(positions, items.values)))

    def _known_field(self, cells: Cells) -> Mapping[str, Any] | None:
        parts = cells.name.split(".")
        if not all(map(str.strip, parts)):
            _refuse(cells, "needs a name with no dot at either end and none doubled. Rename it.")
        if parts[0] in _RESERVED:
            _refuse(cells, f"uses the name {parts[0]!r}, which quadlens or the engine keeps for itself. Rename it.")
        return self._find(self._known, cells)

    def _find(self, properties: Mapping[str, Any], cells: Cells) -> Mapping[str, Any] | None:
        """Look a column up in a mapping, where the engine reads `a.b` as the key `b` of an object `a`."""
        parts = cells.name.split(".")
        field = properties.get(parts[0])
        for parent, part in pairwise(parts):
            if field is None:
                break
            if field.get("type", "object") not in ("object", "nested"):
                _refuse(cells, f"would lie inside {parent!r}, which holds values of its own. Rename one of the two.")
            field = field.get("properties", {}).get(part)
        return field

    def _declare(self, cells: Cells, field: scalars.Field) -> None:
        if self._find(self.properties, cells) is not None:
            _refuse(cells, "clashes with another column, since the engine reads a.b as b inside a. Rename one.")
        *parents, leaf = cells.name.split(".")
        properties, known = self.properties, self._known
        for parent in parents:
            self._room -= parent not in properties and parent not in known
            kind = {"type": "nested"} if known.get(parent, {}).get("type") == "nested" else {}
            properties = properties.setdefault(parent, {**kind, "properties": {}})["properties"]
            known = known.get(parent, {}).get("properties", {})
        properties[leaf] = field
        self._room -= _count_fields({leaf: field})
        if self._room < 0:
            raise too_many_fields(f"{cells.place(0)}, column {cells.name!r}")


def _count_fields(properties: Mapping[str, Any]) -> int:
    return sum(1 + _count_fields(field.get("properties") or field.get("fields", {})) for field in properties.values())


def _refuse(cells: Cells, problem: str) -> NoReturn:
    raise InputError(f"{cells.place(0)}: the column {cells.name!r} {problem}")
