"""A table of metadata, looked up by the name of a picture."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from quadlens.schemas.arrays import Json
from quadlens.schemas.content import digest

if TYPE_CHECKING:
    from quadlens.indexer.metadata.table import Table

_ROWS_AT_ONCE = 10_000


class Catalog:
    """The rows that describe a folder's pictures. Without a table, no picture has one."""

    def __init__(self, table: Table | None, folder: Path, names: Sequence[str]):
        self.table = table
        self._rows: dict[str, int] = {}
        self._digests: list[str] = []
        self.images_without_row = self.rows_without_image = 0
        if table is not None:
            from quadlens.indexer.metadata.join import join_paths

            joined = zip(names, join_paths(table, folder, names), strict=True)
            self._rows = {name: row for name, row in joined if row is not None}
            self._digests = [
                digest(orjson.dumps(_by_value(row), option=orjson.OPT_SORT_KEYS))
                for start in range(0, len(table), _ROWS_AT_ONCE)
                for row in table.rows(start, start + _ROWS_AT_ONCE)
            ]
            self.images_without_row = len(names) - len(self._rows)
            self.rows_without_image = len(table) - len(self._rows)

    def __contains__(self, name: str) -> bool:
        return name in self._rows

    def id(self, name: str) -> str | None:
        """Return what the id column calls a picture."""
        ids = self.table.ids if self.table is not None and name in self else None
        return ids[self._rows[name]] if ids else None

    def digest(self, name: str) -> str | None:
        """Return the hash of a picture's row."""
        return self._digests[self._rows[name]] if name in self else None

    def has_described(self, columns: Collection[str]) -> bool:
        """Whether a document with these columns had a row in this table, and not only in others."""
        if self.table is None or not columns:
            return False
        shared = set(columns).intersection(self.table.column_names)
        return len(shared) == len(columns) or not shared.issubset(self.table.key_columns)

    def fields(self, name: str) -> Json:
        """Return a picture's row."""
        return self.table.row(self._rows[name]) if self.table is not None and name in self else {}


def _by_value(value: Any) -> Any:
    """Spell 10.0 as 10, so that one fraction in a column does not change all of its rows."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    if isinstance(value, dict):
        return {key: _by_value(item) for key, item in value.items()}
    return [_by_value(item) for item in value] if isinstance(value, list) else value
