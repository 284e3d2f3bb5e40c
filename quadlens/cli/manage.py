"""Commands that change a collection as a whole: `refit` and `delete`."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from quadlens.cli.options import filter_option, on_collection, shards_option
from quadlens.cli.output import print_json
from quadlens.errors import NotFound

if TYPE_CHECKING:
    from quadlens.collection import Collection


@click.command()
@shards_option
@on_collection
def refit(collection: Collection, shards: int | None, as_json: bool) -> None:
    """Fit the index afresh from the stored vectors.

    Searches and writes go on meanwhile. `index` does this by itself when a collection needs it.
    """
    collection.refit(shards=shards)
    facts = collection.status()
    if as_json:
        print_json(facts)
    else:
        click.echo(f"{collection.name}: {facts['vectors']:,} vectors in {facts['cells']:,} cells.")


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@filter_option
@click.option(
    "--column", "columns", multiple=True, metavar="NAME", help="Delete a column of metadata from every entry."
)
@click.option("--all", "everything", is_flag=True, help="Delete the whole collection.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@on_collection
def delete(
    collection: Collection,
    ids: tuple[str, ...],
    filter: tuple[str, ...],
    columns: tuple[str, ...],
    everything: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Delete entries, columns or a whole collection. Your files are never touched.

    \b
    quadlens delete cats/tom.jpg
    quadlens delete --filter 'year:<2000'
    quadlens delete --column price
    quadlens delete --all --index demo
    """
    if everything + bool(columns) + bool(ids or filter) != 1:
        raise click.UsageError("Say what to delete: ids or --filter, or --column alone, or --all alone.")
    outcome: dict[str, object]
    if everything:
        if not yes:
            with suppress(NotFound):  # Only its records can be left, as when its index was deleted by hand.
                documents = collection.read(lambda reader: reader.generation.count())
                click.confirm(f"Delete {collection.name} and its {documents:,} documents?", abort=True, err=True)
        collection.drop()
        outcome, said = {"dropped": collection.name}, "deleted"
    elif columns:
        if not yes:
            click.confirm(f"Delete {', '.join(columns)} from every entry of {collection.name}?", abort=True, err=True)
        updated = collection.drop_columns(columns)
        outcome, said = {"updated": updated}, f"{updated:,} updated"
    else:
        selected = collection.select(ids or None, filter=filter)
        if selected and not yes:
            click.confirm(f"Delete {len(selected):,} documents from {collection.name}?", abort=True, err=True)
        removed = collection.delete(selected, filter=filter)
        outcome, said = {"removed": removed}, f"{removed:,} removed"
    if as_json:
        print_json(outcome)
    else:
        click.echo(f"{collection.name}: {said}.")
