"""`quadlens attach`."""

from pathlib import Path
from typing import Any

import click

from quadlens.cli.index import print_report
from quadlens.cli.options import json_option, picture_options, url_option
from quadlens.cli.output import print_json
from quadlens.indexer.attach.limits import DEFAULT_DOWNLOAD_BYTES, DEFAULT_DOWNLOAD_SECONDS


@click.command()
@click.argument("name", required=False, metavar="INDEX")
@click.option("--image-field", metavar="FIELD", help="The field that holds a picture's path or http(s) URL.")
@click.option("--vector-field", metavar="FIELD", help="The field that holds your own vector.")
@click.option("--root", type=Path, metavar="FOLDER", help="The folder that paths lie in. Give it on every run.")
@click.option(
    "--allow-host", multiple=True, metavar="HOST[:PORT]", help="A private host to fetch from. Give it on every run."
)
@click.option(
    "--max-bytes",
    type=click.IntRange(1),
    metavar="N",
    default=DEFAULT_DOWNLOAD_BYTES,
    show_default=True,
    help="Skip larger downloads.",
)
@click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    default=DEFAULT_DOWNLOAD_SECONDS,
    show_default=True,
    help="Skip slower downloads.",
)
@picture_options
@click.option("--metric", type=click.Choice(["cosine", "l2"]), help="For --vector-field.  [default: cosine]")
@click.option("--undo", is_flag=True, help="Remove what quadlens added.")
@click.option("--index", metavar="NAME", help="The index, in place of the argument.")
@url_option
@json_option
def attach(name: str | None, index: str | None, url: str | None, undo: bool, as_json: bool, **options: Any) -> None:
    """Add image search to an index that you already have, or bring it up to date.

    \b
    quadlens attach products --image-field photo --root /srv/photos
    quadlens attach products --vector-field embedding
    quadlens attach products --undo
    """
    from quadlens.collection import Collection

    chosen = name or index
    if not chosen or index not in (None, chosen):
        raise click.UsageError("Name one index, as the argument or with --index.")
    collection = Collection(chosen, url)
    if not undo:
        print_report(chosen, collection.attach(**options), as_json)
    elif as_json:
        print_json({"removed": collection.detach()})
    else:
        click.echo(f"{chosen}: search is off, and our fields are gone from {collection.detach():,} documents.")
