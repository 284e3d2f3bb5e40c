"""Open a metadata source, whichever form it has."""

import json
import os
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from quadlens.errors import InputError
from quadlens.indexer.metadata.cells import Sheet, Where, from_arrow, from_records
from quadlens.indexer.metadata.delimited import read_delimited
from quadlens.indexer.metadata.text import table_lines
from quadlens.indexer.metadata.workbook import read_workbook

Source = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def read_sheet(source: Source) -> Sheet:
    """Read a file, a sequence of dicts or a data frame into untyped columns."""
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source).expanduser())
    if hasattr(source, "__arrow_c_stream__"):
        try:
            return _from_arrow(pa.table(source), "metadata", "metadata[{}]".format)
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"Cannot read the metadata table: {error}. Pass its rows as a list of dicts.") from error
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise InputError(f"metadata is a {type(source).__name__}. Pass a file's path, or a list with a dict per row.")
    return _from_rows(source, "metadata", "metadata[{}]".format)


def _read_file(path: Path) -> Sheet:
    name, suffix = path.name, path.suffix.lower()
    if suffix == ".numbers":
        raise InputError(f"{name} is in Apple's own format. Export it to Excel or CSV, and give that file.")
    try:
        if suffix in _WORKBOOKS:
            return read_workbook(path)
        if suffix in {".parquet", ".pq"}:
            return _read_parquet(path)
        with path.open(encoding="utf-8-sig", newline="") as file:
            return _read_json(file, name) if suffix in {".jsonl", ".ndjson", ".json"} else read_delimited(file, name)
    except UnicodeDecodeError as error:
        raise InputError(f'{name} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").') from error
    except OSError as error:
        raise InputError(f"Cannot read the metadata file {path}: {error.strerror or error}.") from error


def _read_parquet(path: Path) -> Sheet:
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file).read()
    except pa.ArrowException as error:
        raise InputError(f"{path.name} is not a readable Parquet file: {error}") from error
    return _from_arrow(table, path.name, lambda i: f"{path.name} row {i + 1}")


def _read_json(file: TextIO, name: str) -> Sheet:
    """Read an object per line, or one array of objects."""
    first = next(filter(None, map(str.strip, table_lines(file))), None)
    if first is None:
        raise InputError(f"{name} is empty. Write one JSON object on each line.")
    if first.startswith("["):
        return _from_rows(_parse("".join(table_lines(file)), name, 1), name, lambda i: f"{name} item {i + 1}")
    lines = array("q")

    def records() -> Iterator[Any]:
        for line, text in enumerate(table_lines(file), 1):
            if text := text.strip():
                lines.append(line)
                yield _parse(text, name, line)

    return _from_rows(records(), name, lambda i: f"{name} line {lines[i]}")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is repeated")
    return record


# Not orjson, which rounds long integers and refuses the NaN that Python's own writer leaves.
_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def _parse(text: str, name: str, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name} line {line + error.lineno - 1} is not valid JSON ({error.msg}: character {error.colno}). "
            "Write one whole object on each line."
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} line {line}: {error}. Correct or remove the row.") from error


def _from_rows(rows: Iterable[Any], name: str, where: Where) -> Sheet:
    length = 0

    def records() -> Iterator[Mapping[Any, Any]]:
        nonlocal length
        for row in rows:
            if not isinstance(row, dict | Mapping):
                raise InputError(f'{where(length)} is not an object. Write each row as {{"column": value}}.')
            length += 1
            yield row

    columns = from_records(records(), where)
    return Sheet(name, length, list(columns.values()), where)


def _from_arrow(table: Any, name: str, where: Where) -> Sheet:
    columns = [
        from_arrow(column, values, where)
        for column, values in zip(table.column_names, table.columns, strict=True)
        if not column.startswith("__index_level_")  # pandas' unnamed row labels
    ]
    return Sheet(name, table.num_rows, columns, where)
