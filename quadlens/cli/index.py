"""`quadlens index`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from quadlens.cli.options import on_collection, picture_options, shards_option
from quadlens.cli.output import plain, print_json

if TYPE_CHECKING:
    from quadlens.collection import Collection
    from quadlens.indexer.report import Report

_SHOWN_SKIPS = 20


@click.command()
@click.argument("folder", required=False, type=click.Path(path_type=Path, readable=False))
@click.option(
    "--vectors", type=Path, metavar="FILE.npy", help="Index your own vectors, a row each, in place of a folder."
)
@click.option("--metadata", type=Path, metavar="FILE", help="CSV, Excel, JSON Lines or Parquet, joined by path.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave out the files and folders that match.")
@picture_options
@click.option("--metric", type=click.Choice(["cosine", "l2"]), help="For --vectors.  [default: cosine]")
@click.option("--first-id", type=click.IntRange(0), metavar="N", help="For --vectors: number the rows from N.")
@click.option("--prune", is_flag=True, help="Remove the pictures whose files are gone, and the fields of lost rows.")
@click.option("--force", is_flag=True, help="Go on even if most of the pictures or rows are gone or replaced.")
@click.option("--new-folder", is_flag=True, help="This is another card or drive than the one that was mounted here.")
@click.option("--frames", type=click.Choice(["first", "all"]), default="first", help="Which pages of a file to index.")
@click.option("--gps", is_flag=True, help="Store where each photo was taken.")
@click.option("--shard", metavar="I/N", help="Take part I of N, from 0, while other processes take the rest.")
@shards_option
@on_collection
def index(
    collection: Collection,
    folder: Path | None,
    vectors: Path | None,
    metric: Any,
    first_id: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Index a folder of pictures, or bring it up to date.

    \b
    quadlens index ~/Pictures --metadata catalog.csv
    quadlens index --vectors embeddings.npy --metric l2 --index own
    """
    from quadlens.schemas.vectors import open_matrix

    if folder is not None and vectors is None:
        if metric is not None:
            raise click.UsageError("--metric goes with --vectors. Pictures are always compared by cosine.")
        if first_id is not None:
            raise click.UsageError("--first-id goes with --vectors. Pictures take their ids from an id column.")
        report = collection.add_images(folder, **options)
    elif vectors is not None and folder is None:
        shared = {name: options.pop(name) for name in ("metadata", "shard", "shards")}
        for name in options:
            if click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT:
                raise click.UsageError(f"--{name.replace('_', '-')} goes with a folder, not with --vectors.")
        ids = None if first_id is None else range(first_id, first_id + len(open_matrix(vectors)))
        report = collection.add_vectors(vectors, ids, metric=metric, **shared)
    else:
        raise click.UsageError("Give either a folder or --vectors.")
    print_report(collection.name, report, as_json)


def print_report(name: str, report: Report, as_json: bool = False) -> None:
    """Print what a run did, and what deserves a look."""
    if as_json:
        print_json(report.to_json())
        return
    click.echo(
        f"{name}: {report.added:,} added, {report.updated:,} updated, {report.unchanged:,} unchanged, "
        f"{report.removed:,} removed, {len(report.skipped):,} skipped."
    )
    for skipped in report.skipped[:_SHOWN_SKIPS]:
        click.echo(plain(f"  Skipped {skipped.path}: {skipped.reason}"))
    for count, remark in (
        (max(len(report.skipped) - _SHOWN_SKIPS, 0), "More skipped files, which --json lists"),
        (report.missing, "Pictures whose files are gone, which --prune removes"),
        (report.rows_without_image, "Rows of metadata with no picture"),
        (report.images_without_row, "Pictures with no row of metadata"),
    ):
        if count:
            click.echo(f"{remark}: {count:,}.")
    for omission in report.omissions():
        click.echo(plain(omission))
    for note in report.notes:
        click.echo(note)
