"""`quadlens search`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from quadlens.cli import sheet
from quadlens.cli.options import Numbers, Weighted, filter_option, on_collection
from quadlens.cli.output import print_json, print_result

if TYPE_CHECKING:
    from quadlens.collection import Collection

STRATEGIES = ["landmark", "window", "distance", "exact"]


@click.command()
@click.option("--image", multiple=True, type=Weighted(), metavar="FILE", help="A picture to look for.")
@click.option("--like", multiple=True, type=Weighted(), metavar="ID", help="An indexed picture to look for.")
@click.option("--unlike", multiple=True, type=Weighted(), metavar="ID", help="An indexed picture to steer away from.")
@click.option("--describe", multiple=True, type=Weighted(), metavar="WORDS", help="What the pictures should show.")
@click.option("--vector", type=Path, metavar="FILE.npy", help="A vector to look for.")
@click.option("--crop", type=Numbers(int, 4), metavar="L,T,R,B", help="The part of --image to use, in pixels.")
@click.option("--text", metavar="WORDS", help="Words to find in the metadata, by BM25.")
@click.option("--text-field", "text_fields", multiple=True, metavar="FIELD", help="Where.  [default: all text fields]")
@click.option("--text-weight", type=float, default=0.5, show_default=True, help="The share of text beside looks.")
@filter_option
@click.option("--exclude", multiple=True, metavar="ID", help="An id to leave out.")
@click.option("-k", type=int, default=10, show_default=True, help="How many hits.")
@click.option("--offset", type=int, default=0, help="How many to pass over.")
@click.option("--min-score", type=float, help="Leave out hits that score less.")
@click.option("--collapse", metavar="FIELD", help="One hit for each value of a field.")
@click.option("--per-look", type=int, metavar="N", help="At most this many hits from each visual group.")
@click.option("--facet", multiple=True, metavar="FIELD", help="Count a field's values.")
@click.option("--looks", is_flag=True, help="Count the visual groups.")
@click.option("--look-depth", type=int, metavar="1-10", help="The quadtree level of a visual group.")
@click.option("--sort", metavar="FIELD[:desc]", help="Order by a field.")
@click.option("--within", type=int, metavar="N", help="How many of the most similar to count or sort.  [default: 100]")
@click.option("--field", "fields", multiple=True, metavar="FIELD", help="A field to return.  [default: all of yours]")
@click.option("--strategy", type=click.Choice(STRATEGIES), default="landmark", help="How to choose candidates.")
@click.option("--effort", type=float, default=1.0, show_default=True, help="More finds more, and takes longer.")
@click.option("--explain", is_flag=True, help="Show what the search did.")
@click.option("--html", type=Path, metavar="FILE", help="Also write a contact sheet.")
@click.option("--print-query", is_flag=True, help="Print the request for Dev Tools, in place of searching.")
@on_collection
def search(collection: Collection, html: Path | None, print_query: bool, as_json: bool, **options: Any) -> None:
    """Find pictures by example, description, text and filter.

    Examples add up, and one counts double with ^2 after it.

    \b
    quadlens search --image shoe.jpg --text leather --filter 'price:<80'
    quadlens search --like cats/tom.jpg^2 --describe 'asleep' --unlike dogs/rex.jpg
    """
    shown = options["fields"]
    options["fields"] = ([*shown, "quadlens.thumbnail"] if shown else sheet.FIELDS) if html else shown or None
    if options["vector"] is not None:
        from quadlens.schemas.vectors import open_matrix

        options["vector"] = open_matrix(options["vector"])
    if print_query:
        body = collection.request(**options)
        if not as_json:
            click.echo(f"POST /{collection.name}/_search")
        # The scripts' tables hold control characters, which a copy from the terminal would lose unless escaped.
        click.echo(json.dumps(body, indent=None if as_json else 2, default=lambda numbers: numbers.tolist()))
        return

    result = collection.search(**options)
    if html:
        sheet.write_sheet(html, f"Search of {collection.name}", [("Hits", result.hits)])
    if as_json:
        print_json(result.to_json())
    else:
        print_result(result, first=options["offset"] + 1, every_field=bool(shown) and not html)
