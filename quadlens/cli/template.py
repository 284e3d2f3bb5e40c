"""`quadlens template`."""

from typing import TYPE_CHECKING

import click

from quadlens.cli.options import on_collection
from quadlens.cli.output import print_json

if TYPE_CHECKING:
    from quadlens.collection import Collection


@click.command()
@click.option("--effort", type=float, default=1.0, show_default=True, help="More finds more, and takes longer.")
@click.option("--remove", is_flag=True, help="Delete the template.")
@on_collection
def template(collection: Collection, effort: float, remove: bool, as_json: bool) -> None:
    """Store a search template that finds more like a document.

    Any client can run it, with no gateway. Storing it takes the cluster privilege `manage`.
    """
    outcome: dict[str, object]
    if remove:
        removed = collection.remove_template()
        outcome, said = {"removed": removed}, f"{collection.name}: {'template removed' if removed else 'no template'}."
    else:
        id = collection.store_template(effort=effort)
        outcome = {"template": id}
        said = (
            f"Stored {id}. To find more like a document:\n\n"
            f"GET /{collection.name}/_source/ID?_source_includes=quadlens\n"
            f"POST /{collection.name}/_search/template\n"
            f'{{"id": "{id}", "params": {{"like": ITS_QUADLENS_OBJECT, "k": 10}}}}'
        )
    if as_json:
        print_json(outcome)
    else:
        click.echo(said)
