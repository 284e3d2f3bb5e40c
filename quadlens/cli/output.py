"""Results on standard output, as JSON or as tables."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from quadlens.query.results import Hit, Result

_MAX_COLUMNS = 4
_MAX_CELL = 48
_HIDDEN = {"quadlens", "id", "path"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_json(value: Any) -> None:
    """Print one JSON value."""
    import orjson

    click.echo(
        orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | (orjson.OPT_INDENT_2 if sys.stdout.isatty() else 0))
    )


def plain(value: Any) -> str:
    """Return a value as one line of text that cannot steer the terminal."""
    if isinstance(value, list):
        return ", ".join(map(plain, value))
    return _CONTROL.sub(" ", "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns. Nothing is wrapped, so an id can be copied whole."""
    from rich.cells import cell_len

    lines = [[plain(value) for value in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        padded = "  ".join(text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        click.secho(padded.rstrip(), bold=number == 0)


def print_hits(hits: Sequence[Hit], *, first: int = 1, every_field: bool = False) -> None:
    """Print hits with their first few fields."""
    from quadlens.schemas.fields import flattened

    sources = [dict(flattened(hit.source)) for hit in hits]
    names = list(dict.fromkeys(name for source in sources for name in source))
    if not every_field:
        names = [name for name in names if name.partition(".")[0].lower() not in _HIDDEN][:_MAX_COLUMNS]
    fused = any(hit.text_score is not None for hit in hits)
    rows = []
    for rank, (hit, source) in enumerate(zip(hits, sources, strict=True), first):
        scores = [hit.score, hit.similarity, hit.text_score] if fused else [hit.score]
        values = [plain(source.get(name)) for name in names]
        cells = [text if len(text) <= _MAX_CELL else text[: _MAX_CELL - 1] + "…" for text in values]
        rows.append([rank, *(f"{score:#.4g}" for score in scores), hit.id, *cells])
    print_table(["#", "score", *(["looks", "text"] if fused else []), "id", *names], rows)


def print_result(result: Result, *, first: int = 1, every_field: bool = False) -> None:
    """Print a search's hits, and whatever else it was asked for."""
    if result.hits:
        print_hits(result.hits, first=first, every_field=every_field)
    else:
        click.echo("No matches.")
    if scope := result.scope:
        click.echo(
            f"\nOver the {scope.size:,} most similar."
            if scope.kind == "similar"
            else f"\nOver all {scope.size:,} matches."
        )
    for name, buckets in (result.facets or {}).items():
        click.echo()
        print_table([name, "count"], ([bucket.value, bucket.count] for bucket in buckets))
    if result.looks:
        click.echo()
        print_table(["look", "count", "sample"], ([look.tag, look.count, look.sample.id] for look in result.looks))
    if told := result.explain:
        times = ", ".join(f"{stage} {spent:.1f} ms" for stage, spent in told.milliseconds.items())
        click.echo(f"\nScored {told.candidates:,} candidates in the {told.scored_by}: {times}.")
        click.echo(f"Cells ({len(told.cells):,}): {' '.join(told.cells[:12])}{' …' if len(told.cells) > 12 else ''}")
        click.echo(f"Searches sent: {len(told.requests)}. Add --json to see them.")
