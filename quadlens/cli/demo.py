"""`quadlens demo`."""

import shlex
import shutil
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from quadlens.cli import sheet
from quadlens.cli.index import print_report
from quadlens.cli.options import json_option, url_option
from quadlens.cli.output import print_hits, print_json

SAMPLE = Path(__file__).with_name("sample")
_HITS = 6
_QUESTIONS: list[dict[str, Any]] = [
    {"image": SAMPLE / "mammals/tiger.webp"},
    {"describe": "an animal that lives in the sea"},
    {"describe": "red", "filter": "category:food"},
]
_NEXT_STEPS = """
Now your own pictures:

  quadlens index ~/Pictures
  quadlens search --describe 'a dog on a beach'
  quadlens search --image photo.jpg --html similar.html"""


@click.command()
@click.option("--index", metavar="NAME", default="demo", show_default=True, help="The collection to make.")
@click.option("--model", metavar="NAME", help="Another model. One that reads no text skips the descriptions.")
@url_option
@json_option
def demo(index: str, model: str | None, url: str | None, as_json: bool) -> None:
    """Index 280 sample pictures and search them."""
    from quadlens.collection import Collection
    from quadlens.home import private_folder
    from quadlens.vision.stored import encoder_for

    collection = Collection(index, url)
    # From the package's own folder, another installation's pictures would join the collection as a second set.
    folder = shutil.copytree(SAMPLE, private_folder("sample"), copy_function=shutil.copyfile, dirs_exist_ok=True)
    report = collection.add_images(folder, folder / "catalog.csv", model=model)
    questions = _QUESTIONS
    if not collection.read(lambda reader: encoder_for(reader.generation.manifest).reads_text):
        questions = [_QUESTIONS[0], _QUESTIONS[0] | {"filter": "category:food"}]
    answers = {
        _command(question): collection.search(**question, k=_HITS, fields=sheet.FIELDS) for question in questions
    }
    page = private_folder("sheets") / f"{index}.html"
    sheet.write_sheet(page, "quadlens demo", ((command, result.hits) for command, result in answers.items()))

    if as_json:
        searches = [{"command": command, **result.to_json()} for command, result in answers.items()]
        print_json({**report.to_json(), "searches": searches, "sheet": str(page)})
        return
    print_report(index, report)
    for command, result in answers.items():
        click.secho(f"\n$ {command} --index {index}", fg="cyan")
        print_hits(result.hits)
    click.echo(f"\nSee the pictures: {page.as_uri()}\n{_NEXT_STEPS}")
    # A URL may hold a password, so it is not repeated.
    cluster = " --url URL" if _is_typed("url") else ""
    click.echo("\nOr explore these on a map. Run this, and open the address that it prints:\n")
    click.echo(f"  quadlens serve --index {index}{cluster}")


def _is_typed(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) is ParameterSource.COMMANDLINE


def _command(question: dict[str, Any]) -> str:
    words = ["quadlens", "search"]
    for name, value in question.items():
        words += [f"--{name}", value.name if isinstance(value, Path) else value]
    return shlex.join(words)
