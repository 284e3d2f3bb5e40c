"""Commands that look at a collection: `duplicates`, `evaluate` and `status`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from quadlens.cli import sheet
from quadlens.cli.options import Numbers, filter_option, on_collection
from quadlens.cli.output import print_json, print_table
from quadlens.cli.search import STRATEGIES

if TYPE_CHECKING:
    from quadlens.collection import Collection
    from quadlens.query.duplicates.find import Group


@click.command()
@click.option("--min-score", type=float, help="Group by the model's similarity alone, look-alikes too.")
@click.option("--verify", is_flag=True, help="Compare the pictures themselves even with --min-score.")
@click.option("--root", type=Path, metavar="FOLDER", help="Where the files of an attached index are.")
@filter_option
@click.option("--html", type=Path, metavar="FILE", help="Also write a contact sheet.")
@on_collection
def duplicates(collection: Collection, html: Path | None, as_json: bool, **options: Any) -> None:
    """Find groups of copies, resized and recompressed ones too. The first of each is the one to keep."""
    from quadlens.query.results import Result

    groups = collection.duplicates(fields=sheet.FIELDS if html else None, **options)
    if html:
        numbered = ((f"Group {number}: {_summary(group)}", group) for number, group in enumerate(groups, 1))
        sheet.write_sheet(html, f"Copies in {collection.name}", numbered)
    if as_json:
        summaries = [{"kind": group.kind, "spare_bytes": group.spare_bytes} for group in groups]
        print_json({"groups": [Result(list(group)).to_json()["hits"] for group in groups], "summaries": summaries})
    elif groups:
        rows = (
            [number, f"{hit.score:#.4g}", hit.id, "" if place else _summary(group)]
            for number, group in enumerate(groups, 1)
            for place, hit in enumerate(group)
        )
        print_table(["group", "score", "id", ""], rows)
    else:
        click.echo("No copies.")


def _summary(group: Group) -> str:
    from rich.filesize import decimal

    kind = {"identical": "identical", "visual": "look the same", "similar": "similar, not compared"}[group.kind]
    return kind if group.spare_bytes is None else f"{kind}; the rest take {decimal(group.spare_bytes)}"


@click.command()
@click.option("-k", type=int, default=10, show_default=True, help="How many hits to compare.")
@click.option("--queries", type=int, default=100, show_default=True, help="How many entries to ask with.")
@click.option("--strategy", "strategies", multiple=True, type=click.Choice(STRATEGIES), default=STRATEGIES)
@click.option("--effort", "efforts", type=Numbers(float), default="0.25,0.5,1,2,4", show_default=True)
@filter_option
@click.option("--plot", type=Path, metavar="FILE", help="Draw recall against time, as PNG, SVG or PDF.")
@on_collection
def evaluate(collection: Collection, plot: Path | None, as_json: bool, **options: Any) -> None:
    """Measure recall, NDCG and time against exact search."""
    from quadlens.query import evaluation

    if plot and plot.suffix.lower() not in {".png", ".svg", ".pdf"}:
        raise click.BadParameter("the name must end in .png, .svg or .pdf.", param_hint="--plot")
    measurements = collection.evaluate(**options)
    if as_json:
        print_json({"k": options["k"], "results": [asdict(one) for one in measurements]})
    else:
        print_table(
            ["strategy", "effort", f"recall@{options['k']}", "NDCG", "median ms", "p95 ms"],
            (
                [
                    one.strategy,
                    one.effort,
                    f"{one.recall:.3f}",
                    f"{one.ndcg:.3f}",
                    f"{one.median_ms:.1f}",
                    f"{one.p95_ms:.1f}",
                ]
                for one in measurements
            ),
        )
    if plot:
        evaluation.plot(measurements, options["k"], plot)


@click.command()
@on_collection
def status(collection: Collection, as_json: bool) -> None:
    """Show counts, size, model, cell balance and drift."""
    facts = collection.status()
    if as_json:
        print_json(facts)
        return
    shown = {
        name: f"{value:,}" if isinstance(value, int) else value for name, value in facts.items() if value is not None
    }
    heading, *rows = ([name.replace("_", " "), value] for name, value in shown.items())
    print_table(heading, rows)
