"""`quadlens kibana`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from quadlens.cli.options import on_collection
from quadlens.cli.output import print_json
from quadlens.cli.serve import DEFAULT_PORT

if TYPE_CHECKING:
    from quadlens.collection import Collection


@click.command()
@click.option("--kibana-url", metavar="URL", help="Import into this Kibana. End it with /s/SPACE for a space.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier import, and any edits to it.")
@click.option(
    "--ca-certs", type=Path, metavar="FILE", envvar="QUADLENS_CA_CERTS", show_envvar=True, help="Kibana's authority."
)
@click.option(
    "--explorer-url",
    metavar="URL",
    default=f"http://127.0.0.1:{DEFAULT_PORT}",
    show_default=True,
    help="Where browsers find `quadlens serve`, for the links to more like a picture.",
)
@on_collection
def kibana(
    collection: Collection,
    kibana_url: str | None,
    overwrite: bool,
    ca_certs: Path | None,
    explorer_url: str,
    as_json: bool,
) -> None:
    """Make a picture table, a map and a dashboard for Kibana.

    \b
    quadlens kibana --index photos > photos.ndjson
    quadlens kibana --index photos --kibana-url http://localhost:5601
    """
    from quadlens.plugin.kibana.importing import import_objects
    from quadlens.plugin.kibana.objects import saved_objects, to_ndjson

    objects = collection.read(lambda reader: saved_objects(reader.generation, explorer_url))
    if kibana_url is None:
        if as_json:
            print_json({"objects": objects})
        else:
            click.echo(to_ndjson(objects), nl=False)
        return
    base = import_objects(objects, kibana_url, overwrite=overwrite, ca_certs=ca_certs)
    dashboards = f"{base}/app/dashboards"
    if as_json:
        print_json({"imported": len(objects), "dashboards": dashboards})
    else:
        click.echo(f'Imported {len(objects)} objects. Open "{objects[-1]["attributes"]["title"]}" at {dashboards}')
