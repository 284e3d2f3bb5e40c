"""Dates as people write them, turned into the ISO 8601 that the engine reads."""

import datetime
import re
from functools import lru_cache
from typing import Any

import pyarrow as pa
from dateutil import parser

from quadlens.indexer.metadata.cells import Cells

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[-+]\d\d:?\d\d)?)?", re.ASCII)
_DAY_AND_TIME = re.compile(
    r"(?P<day>.{5,40}?)(?:(?:T|,? +)(?P<time>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[AaPp][Mm])?"
    r"(?: ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?))?"
)
_YEAR_FIRST = re.compile(r"([12]\d{3})([-/.:])(\d\d?)\2(\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2([12]\d{3})|(\d\d?)(/)(\d\d?)/(\d\d)|(\d\d)(\.)(\d\d)\.(\d\d)")
_MONTH_FIRST = re.compile(
    r"(?:[^\W\d]+day,? |\w{3}, )?(?P<month>[A-Za-z]{3,9})\.? (?P<day>\d\d?)\w{0,2},? (?P<year>\d{4})"
)
_MONTH_SECOND = re.compile(
    r"(?:[^\W\d]+day,? |\w{3}, )?(?P<day>\d\d?)\w{0,2}\.?[- ](?P<month>[A-Za-z]{3,9})\.?,?[- ](?P<year>\d{4}|\d\d)"
)
_NAMES = parser.parserinfo()


def iso_date(text: str) -> str | None:
    """Return a valid ISO 8601 date or time as the engine wants it, or None."""
    if not _ISO.fullmatch(text):
        return None
    try:
        datetime.datetime.fromisoformat(text)
    except ValueError:
        return None
    return text.replace(" ", "T")


def any_date(text: str, *, day_first: bool) -> str | None:
    """Return a date in any usual spelling as ISO 8601, or None."""
    if iso := iso_date(text):
        return iso
    if not (match := _DAY_AND_TIME.fullmatch(text)):
        return None
    try:
        day = _day(match["day"], day_first)
        return f"{day}T{_time(match['time'])}" if day and match["time"] else day
    except ValueError:
        return None


def parse_dates(cells: Cells, *, iso_only: bool) -> Any | None:
    """Read a column of dates, or return None if it holds anything else.

    One value such as 25/12/2024 settles the order of day and month for all; without one, the column is refused.
    """
    if not any(any_date(cells.values[0].as_py(), day_first=order) for order in (True, False)):
        return None
    encoded = cells.values.dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    dates = [iso_date(text) for text in texts]
    if not all(dates):
        if iso_only:
            return None
        readings = [[any_date(text, day_first=order) for text in texts] for order in (True, False)]
        if not all(map(any, zip(*readings, strict=True))):
            return None
        whole = [reading for reading in readings if all(reading)]
        if len(whole) != 1:
            agreed = pa.array([one == other for one, other in zip(*readings, strict=True)])
            cells.require(
                agreed.take(encoded.indices),
                "is in a column whose dates do not show whether the day or the month comes first. "
                "Write them as year-month-day, such as 2024-02-01.",
            )
        dates = whole[0]
    return pa.array(dates, pa.large_string()).take(encoded.indices)


@lru_cache(maxsize=100_000)
def _day(text: str, day_first: bool) -> str | None:
    if match := _YEAR_FIRST.fullmatch(text):
        year, _, month, day = match.groups()
    elif match := _YEAR_LAST.fullmatch(text):
        day, separator, month, year = filter(None, match.groups())
        if not day_first and separator != ".":  # No country writes the month first with dots.
            day, month = month, day
    elif match := _MONTH_FIRST.fullmatch(text) or _MONTH_SECOND.fullmatch(text):
        year, month, day = match["year"], _NAMES.month(match["month"]) or 0, match["day"]
    else:
        return None
    century = 0 if len(year) == 4 else 2000 if int(year) < 50 else 1900
    return datetime.date(century + int(year), int(month), int(day)).isoformat()


@lru_cache(maxsize=100_000)
def _time(text: str) -> str:
    moment: datetime.datetime = parser.parse(text)
    return moment.timetz().isoformat()
