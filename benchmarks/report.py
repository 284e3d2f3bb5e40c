"""Measured tables, written into their places under docs/."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
PAPERS = PAGE.with_name("papers.md")


def publish(name: str, headings: Sequence[str], rows: Iterable[Sequence[object]], page: Path = PAGE) -> None:
    """Print a table, and put it between the page's `<!-- name -->` and `<!-- end -->`."""
    table = "".join(f"| {' | '.join(map(str, row))} |\n" for row in (headings, ["---"] * len(headings), *rows))
    print(f"\n{name}\n{table}", flush=True)
    start = f"<!-- {name} -->\n"
    text, found = re.subn(
        f"{re.escape(start)}.*?(?=<!-- end -->)", lambda _: start + table, page.read_text(), flags=re.S
    )
    if not found:
        raise LookupError(f"{page} has no place for the table {name!r}")
    page.write_text(text)


def seconds(work: Callable[[], object]) -> float:
    """Return the wall-clock time that `work` takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
