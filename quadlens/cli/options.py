"""Options that commands share, and their types."""

import functools
import re
from collections.abc import Callable
from typing import Any

import click

from quadlens.vision.recipe import DEFAULT_MAX_PIXELS

DEFAULT_COLLECTION = "images"

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
filter_option = click.option(
    "--filter",
    multiple=True,
    metavar="QUERY",
    help="Lucene syntax, as in 'brand:acme AND price:[10 TO 20]', or Query DSL as JSON. All must hold.",
)
url_option = click.option("--url", metavar="URL", help="The cluster.  [default: QUADLENS_URL, or the local engine]")
shards_option = click.option(
    "--shards", type=click.IntRange(1, 1024), metavar="N", help="Primary shards.  [default: one for 10 million images]"
)


def on_collection(command: Callable[..., None]) -> Callable[..., None]:
    """Add --index, --url and --json, and call the command with the `Collection` that they name."""

    @click.option("--index", metavar="NAME", default=DEFAULT_COLLECTION, show_default=True, help="The collection.")
    @url_option
    @json_option
    @functools.wraps(command)
    def with_collection(index: str, url: str | None, **options: Any) -> None:
        from quadlens.collection import Collection

        command(Collection(index, url), **options)

    return with_collection


def picture_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say how pictures are read and embedded."""
    options = [
        click.option(
            "--model", metavar="NAME", help="siglip2 (the default), dinov2, resnet18, classic, a hub name or a folder."
        ),
        click.option(
            "--channels", type=Numbers(int), metavar="C[,C,C]", help="The channels to look at, counted from 0."
        ),
        click.option("--symmetric", is_flag=True, default=None, help="Ignore turns and flips, at 8 times the work."),
        click.option(
            "--thumbnails/--no-thumbnails",
            default=None,
            help="Whether small pictures enter the cluster.  [default: on]",
        ),
        click.option(
            "--max-pixels",
            type=click.IntRange(1),
            metavar="N",
            default=DEFAULT_MAX_PIXELS,
            help="Skip larger pictures.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


class Weighted(click.ParamType[tuple[str, float]]):
    """An example, with a weight after `^` if it is not 1."""

    name = "example"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, float]:
        """Split off the weight."""
        match = re.fullmatch(r"(.+)\^(\d*\.?\d+)", value, re.DOTALL)
        return (match[1], float(match[2])) if match else (value, 1.0)


class Numbers(click.ParamType[tuple[float, ...]]):
    """Numbers with commas between them."""

    name = "numbers"

    def __init__(self, kind: type[int] | type[float], count: int | None = None):
        self._kind = kind
        self._count = count

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[float, ...]:
        """Parse the numbers."""
        try:
            numbers = tuple(self._kind(part) for part in value.split(","))
        except ValueError:
            numbers = ()
        if not numbers or self._count not in (None, len(numbers)):
            self.fail(f"{value!r} is not {self._count or 'some'} numbers with commas between them.", param, ctx)
        return numbers
