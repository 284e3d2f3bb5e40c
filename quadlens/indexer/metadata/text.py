"""The lines of a text file that hold its table."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

_FENCE = re.compile(r"\s*(```+|~~~+)[\w -]*\s*")
_PREAMBLE_LINES = 20


def table_lines(file: TextIO) -> Iterator[str]:
    """Yield a file's lines from its start. Of one pasted from Markdown, only those inside the fence are not blank."""
    file.seek(0)
    quotes, opening = 0, None
    for number, line in enumerate(islice(file, _PREAMBLE_LINES), 1):
        if quotes % 2 == 0 and _FENCE.fullmatch(line):  # A quoted cell may hold Markdown too.
            opening = number
            break
        quotes += line.count('"')
    if opening is None:
        file.seek(0)
        yield from iter(file.readline, "")
        return
    yield from ["\n"] * opening
    is_inside, quotes = True, 0
    for line in iter(file.readline, ""):
        if quotes % 2 == 0 and _FENCE.fullmatch(line):
            is_inside, line = not is_inside, "\n"
        quotes += is_inside * (line.count('"') - line.count('\\"'))
        yield line if is_inside else "\n"
