"""Give a column of scalars its type: the one already mapped, or the one that its values call for."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quadlens.indexer.metadata import dates, numbers
from quadlens.indexer.metadata.cells import Cells, as_text

log = logging.getLogger(__name__)

Field = dict[str, Any]

TEXT_TYPES = {"keyword", "text", "wildcard", "match_only_text", "search_as_you_type"}
_INTEGER_BITS = {"byte": 8, "short": 16, "integer": 32, "long": 64}
_FLOAT_LIMITS = {"half_float": 65504.0, "float": 3.4e38, "double": np.inf, "scaled_float": np.inf}
SCALAR_TYPES = {*TEXT_TYPES, *_INTEGER_BITS, *_FLOAT_LIMITS, "boolean", "date", "date_nanos"}

_MAX_TERM_BYTES = 32_766  # Lucene's limit
_MAX_TERM_CHARACTERS = _MAX_TERM_BYTES // 4
_EXACT_IN_DOUBLE = 2**53

_PLACEHOLDERS = r"^(#?n/a|n\.a\.|nan|null|\\N|[-\x{2013}\x{2014}?.]|--+|#(value!|div/0!|ref!|num!|name\?))$"
_PLACEHOLDERS_OR_WORDS = _PLACEHOLDERS + "|^(na|none|nil|unknown|missing|tbd)$"
_DAY_NUMBER = r"^[1-9]\d,?\d{3}([.,]\d+)?$"  # from 1927 on, counted from 1900 or, on some Macs, from 1904
_TRUE, _FALSE = ["true", "yes", "y", "t", "1"], ["false", "no", "n", "f", "0"]

_PROSE_NAMES = re.compile(r"(?<![a-z])(title|caption|desc(ription)?|summary|abstract|comment|note|text|alt)s?$")
_LABEL_NAMES = re.compile(r"(brand|categor(y|ies)|class|label|tag|type|colou?r|city|country|licen[cs]e|status)s?$")


@dataclass(frozen=True)
class Spelling:
    """How a source writes values. Only a file with a `separator` has numbers and booleans hidden in text."""

    separator: str | None = None
    decimal_mark: str | None = None


def keyword_field() -> Field:
    """Map an identifier, which matches only exactly."""
    return {"type": "keyword", "ignore_above": _MAX_TERM_CHARACTERS}


def infer(cells: Cells, spelling: Spelling) -> tuple[Cells, Field | None]:
    """Type a new column. A column with nothing in it gets no field, so that a later file can decide."""
    if isinstance(cells.values, list):
        cells = _unmix(cells)
    kind = cells.values.type
    if kind == pa.bool_():
        return cells, {"type": "boolean"}
    if kind != pa.large_string():
        return _finite(cells), _number_field(cells)

    cells = without_blanks(cells, trim=spelling.separator is not None)
    if not len(cells) or (spelling.separator and not len(_without_placeholders(cells, _PLACEHOLDERS))):
        return cells.keep(np.zeros(len(cells))), None
    if len(filled := _without_placeholders(cells)):
        if (days := dates.parse_dates(filled, iso_only=not spelling.separator)) is not None:
            return replace(filled, values=days), {"type": "date"}
        if spelling.separator and (values := _hidden_values(filled, spelling)) is not None:
            return infer(replace(filled, values=values), spelling)
    return cells, _text_field(cells)


def convert(cells: Cells, field: Mapping[str, Any], spelling: Spelling) -> Cells:
    """Convert a column to the type it has in the collection, refusing what the engine would refuse or alter."""
    kind = field["type"]
    misfit = f"does not fit the collection's {kind} field. Correct the value, or give the column a new name."
    if kind in TEXT_TYPES:
        cells = without_blanks(as_text(cells), trim=spelling.separator is not None)
        fields = [field, *field.get("fields", {}).values()]
        if any(each.get("type") == "keyword" and "ignore_above" not in each for each in fields):
            cells.require(pc.less_equal(pc.binary_length(cells.values), _MAX_TERM_BYTES), f"is too long and {misfit}")
        return cells

    is_number = kind in _INTEGER_BITS or kind in _FLOAT_LIMITS
    if isinstance(cells.values, list):
        cells = _unmix(cells)
    if not (is_number and cells.values.type in (pa.int64(), pa.float64())):
        cells = filled_texts(cells)
        if not len(cells):
            return cells
        if kind == "boolean":
            words = pc.utf8_lower(cells.values)
            cells.require(_among(words, _TRUE + _FALSE), misfit)
            return replace(cells, values=_among(words, _TRUE))
        if not is_number:
            return _to_dates(cells, field, misfit)
        cells = _to_numbers(cells, spelling, misfit)

    values = _finite(cells).values.to_numpy()
    if kind in _INTEGER_BITS:
        limit = 2 ** (_INTEGER_BITS[kind] - 1)
        cells.require((values == np.floor(values)) & (values >= -limit) & (values < limit), misfit)
        return replace(cells, values=pa.array(values.astype(np.int64)))
    limit = _EXACT_IN_DOUBLE if values.dtype == np.int64 else np.inf
    cells.require((np.abs(values) <= _FLOAT_LIMITS[kind]) & (np.abs(values) <= limit), misfit)
    return cells


def without_blanks(cells: Cells, *, trim: bool = False) -> Cells:
    """Leave out texts that are empty or only spaces, and with `trim` the spaces around the others."""
    trimmed = pc.utf8_trim_whitespace(cells.values)
    return (replace(cells, values=trimmed) if trim else cells).keep(pc.not_equal(trimmed, ""))


def filled_texts(cells: Cells) -> Cells:
    """Return the values as trimmed text, without blanks and placeholders."""
    return _without_placeholders(without_blanks(as_text(cells), trim=True))


def _without_placeholders(cells: Cells, pattern: str = _PLACEHOLDERS_OR_WORDS) -> Cells:
    """Leave out N/A and its kin. Not for text columns, where NA may be Namibia."""
    return cells.keep(pc.invert(pc.match_substring_regex(cells.values, pattern, ignore_case=True)))


def _unmix(cells: Cells) -> Cells:
    """Give values of several types one type that holds them all."""
    texts = as_text(cells)
    words = [value for value in cells.values if isinstance(value, str) and value.strip()]
    if all(re.fullmatch(r"#?n/?a|nan|null|none|-", word.strip(), re.IGNORECASE) for word in words):
        cells = cells.keep([not isinstance(value, str) for value in cells.values])
        if not isinstance(cells.values, list):
            return cells
        if all(
            type(value) is float or (type(value) is int and abs(value) <= _EXACT_IN_DOUBLE) for value in cells.values
        ):
            return replace(cells, values=pa.array(cells.values, pa.float64()))
    return texts


def _among(texts: Any, words: list[str]) -> Any:
    return pc.is_in(texts, pa.array(words, pa.large_string()))


def _finite(cells: Cells) -> Cells:
    cells.require(pc.is_finite(cells.values), "is infinite, which the engine cannot store. Leave the cell empty.")
    return cells


def _hidden_values(cells: Cells, spelling: Spelling) -> Any | None:
    """Return the booleans or numbers that a column of text spells, if it spells nothing else."""
    if pc.all(pc.match_substring_regex(cells.values, "^(true|false)$", ignore_case=True)).as_py():
        return pc.equal(pc.utf8_lower(cells.values), "true")
    marks = numbers.possible_marks(cells.values)
    if marks == [","] and spelling == Spelling(",", "."):
        marks = []  # Among decimal points, "8,10" is a list.
    if marks and len(set(pc.unique(numbers.units(cells.values)).to_pylist()) - {""}) <= 1:
        return numbers.parse_numbers(cells, marks, usual_mark=spelling.decimal_mark, separator=spelling.separator)
    numeric = np.asarray(numbers.are_numbers(cells.values, spelling.decimal_mark or "."))
    if numeric.mean() > 0.5:
        units = numbers.units(cells.values)
        odd = int(np.argmin(numeric & np.asarray(pc.equal(units, units[int(numeric.argmax())]))))
        log.warning(
            "Column %r is stored as text, so ranges on it compare letters: %s holds %r.",
            *(cells.name, cells.place(odd), cells.values[odd].as_py()[:80]),
        )
    return None


def _to_numbers(cells: Cells, spelling: Spelling, misfit: str) -> Cells:
    if pc.all(pc.match_substring_regex(cells.values, r"^-?(0|[1-9]\d{0,17})$")).as_py():
        return replace(cells, values=cells.values.cast(pa.int64()))
    if not (marks := numbers.possible_marks(cells.values)):
        cells.require(
            max((numbers.are_numbers(cells.values, mark) for mark in ".,"), key=lambda v: v.true_count), misfit
        )
    units = numbers.units(cells.values)
    first = next(filter(None, pc.unique(units).to_pylist()), "")
    cells.require(_among(units, ["", first]), f"is not in {first} like the numbers above it. Use one unit a column.")
    values = numbers.parse_numbers(cells, marks, usual_mark=spelling.decimal_mark, separator=spelling.separator)
    return replace(cells, values=values)


def _to_dates(cells: Cells, field: Mapping[str, Any], misfit: str) -> Cells:
    format = field.get("format", "strict_date_optional_time||epoch_millis")
    if "epoch" in format or "date_optional_time" in format:
        cells.require(
            pc.invert(pc.match_substring_regex(cells.values, _DAY_NUMBER)),
            "looks like a spreadsheet's day number, which the collection's date field would misread. "
            "Format the column as dates, and save it again.",
        )
    if "date_optional_time" not in format:
        return cells  # The user chose a format of their own, which only the engine can check.
    days = dates.parse_dates(cells, iso_only=False)
    if days is None:
        valid = [any(dates.any_date(text, day_first=order) for order in (True, False)) for text in cells.tolist()]
        cells.require(valid, misfit)
    return replace(cells, values=days)


def _number_field(cells: Cells) -> Field:
    """Whole numbers are doubles too, since the next file's price may be 9.99, unless a double would round them."""
    values = cells.values.to_numpy()
    if values.dtype == np.int64 and ((values > _EXACT_IN_DOUBLE) | (values < -_EXACT_IN_DOUBLE)).any():
        return {"type": "long", "coerce": False}
    return {"type": "double"}


def _text_field(cells: Cells) -> Field:
    """Labels match whole and prose by the word; each has the other's form as a subfield."""
    if _is_prose(cells):
        return {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 1024}}}
    subfields = {"keyword": keyword_field(), "text": {"type": "text"}}
    return {**keyword_field(), "normalizer": "lowercase", "fields": subfields}


def _is_prose(cells: Cells) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cells.name).lower()
    if _PROSE_NAMES.search(name) or _LABEL_NAMES.search(name):
        return not _LABEL_NAMES.search(name)
    sample = cells.values[:: max(1, len(cells) // 1000)].to_pylist()
    words = sum(len(text.split()) for text in sample) / len(sample)
    varied = len(sample) >= 10 and len(set(sample)) > len(sample) / 2
    return words > 3 or (words >= 1.5 and (varied or name.endswith("name")))
