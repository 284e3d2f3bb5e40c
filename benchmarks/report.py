"""Measured tables and plots, written into their places under docs/."""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

if TYPE_CHECKING:
    from benchmarks.race import Outcome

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


def plot(name: str, curves: Mapping[str, Sequence["Outcome"]]) -> None:
    """Draw each contender's median time against its recall, into docs/images."""
    figure = Figure(figsize=(5, 3.4), layout="constrained")
    axes = figure.subplots()
    for label, outcomes in curves.items():
        axes.plot([one.recall for one in outcomes], [one.median for one in outcomes], "o-", markersize=3, label=label)
    axes.set(title=name, xlabel="Recall@10", ylabel="Median ms", xlim=(0.85, 1))
    axes.set_ylim(0, min(axes.get_ylim()[1], 20))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    figure.savefig(PAGE.with_name("images") / f"recall-{name}.png", dpi=110, metadata={"Software": None})


def seconds(work: Callable[[], object]) -> float:
    """Return the wall-clock time that `work` takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
