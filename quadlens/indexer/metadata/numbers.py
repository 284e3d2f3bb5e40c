"""Numbers as people write them: 1234.5, 1,234.50, 1.234,50, 1 234,5, $12, 12 %."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from quadlens.indexer.metadata.cells import Cells

# These patterns are in the syntax of RE2, which Arrow uses.
_GAP = r" '\x{A0}\x{2009}\x{202F}\x{2019}"
_SPACE = r"[ \x{A0}\x{202F}]?"
_SIGN = r"[-+\x{2212}]?"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY))"


def _pattern(point: str, group: str) -> str:
    # No leading zeros and at most 15 digits: anything else is a code, which a double would not give back as written.
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}{_GAP}]\d{{3}}){{1,4}}|[1-9]\d?(?:{group}\d\d){{1,5}}{group}\d{{3}}"
    whole = rf"(?:0|[1-9]\d{{0,14}}|{grouped})"
    fraction = rf"(?:{whole}{point}\d+|{point}\d+)(?:[eE][-+]?\d{{1,3}})?"
    number = rf"(?:{fraction}|{whole}|[1-9][eE][-+]\d{{1,3}})"
    prefix = rf"(?:{_CURRENCY}{_SPACE}{_SIGN}|{_SIGN}{_CURRENCY}{_SPACE})"
    signed = rf"{prefix}{number}|{_SIGN}{number}(?:{_SPACE}(?:{_CURRENCY}|%))?"
    # Accountants' negatives need a fraction or a currency here, because (1999) is more often a year.
    amount = rf"(?:{_CURRENCY}{_SPACE}{number}|{fraction})"
    return rf"^(?:{signed}|\({amount}\)|{amount}-)$"


_PATTERNS = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}


def are_numbers(texts: Any, mark: str) -> Any:
    """Tell for each text whether it is a number written with this decimal mark."""
    return pc.match_substring_regex(texts, _PATTERNS[mark])


def possible_marks(texts: Any) -> list[str]:
    """Return the decimal marks with which every text is a number."""
    return [mark for mark in _PATTERNS if all(pc.all(are_numbers(part, mark)).as_py() for part in (texts[:20], texts))]


def file_mark(columns: Iterable[Any], separator: str) -> str | None:
    """Return the decimal mark that a file's unambiguous columns agree on."""
    shown = {marks[0] for texts in columns if len(marks := possible_marks(texts)) == 1}
    if separator == "," and "." in shown:
        return "."
    return shown.pop() if len(shown) == 1 else None


def units(texts: Any) -> Any:
    """Return each number's currency or percent sign, or an empty string."""
    return pc.replace_substring_regex(texts, rf"[eE][-+]?\d|[-+\x{{2212}}\d.,(){_GAP}]+", "")


def parse_numbers(cells: Cells, marks: list[str], *, usual_mark: str | None, separator: str | None) -> Any:
    """Read texts that are numbers with each of `marks`, refusing those such as 1,234 that nothing settles."""
    texts, mark = cells.values, marks[0]
    if len(marks) > 1 and usual_mark:
        mark = usual_mark
    elif len(marks) > 1:
        # Semicolons separate cells where the comma is the decimal mark, so there 1.234 is in doubt too.
        doubtful = pc.match_substring_regex(texts, "[.,]" if separator == ";" else ",")
        cells.require(
            pc.invert(doubtful),
            "may have a thousands separator or a decimal mark. "
            "Write thousands without a separator (1234), or show one more decimal (1.2340).",
        )
    if pc.any(pc.match_substring_regex(texts, rf"[^-\d{mark}]|-$")).as_py():
        texts = pc.replace_substring_regex(texts, r"[(\x{2212}]", "-")
        texts = pc.replace_substring_regex(texts, r"^(.+)-$", r"-\1")
        texts = pc.replace_substring_regex(texts, rf"{_CURRENCY}|[^-\deE{mark}]", "")
    if pc.any(pc.match_substring_regex(texts, f"[eE{mark}]")).as_py():
        return pc.replace_substring(texts, mark, ".").cast(pa.float64())
    return texts.cast(pa.int64())
