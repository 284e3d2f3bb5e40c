"""`quadlens engine`: the local engine, which is used when no URL is given."""

from dataclasses import asdict

import click

from quadlens.cli.options import json_option
from quadlens.cli.output import print_json


@click.group()
def engine() -> None:
    """Start, stop or look at the local engine."""


@engine.command()
@json_option
def start(as_json: bool) -> None:
    """Start the local engine, installing it on first use.

    Any command that needs it does this by itself.
    """
    from quadlens.plugin.local import service

    service.start()
    _report(as_json)


@engine.command()
@json_option
def stop(as_json: bool) -> None:
    """Stop the local engine. Its collections are kept."""
    from quadlens.plugin.local import service

    service.stop()
    _report(as_json)


@engine.command()
@json_option
def status(as_json: bool) -> None:
    """Show whether the local engine is running, and its URL."""
    _report(as_json)


def _report(as_json: bool) -> None:
    from quadlens.plugin.local import service

    state = service.status()
    if as_json:
        print_json(asdict(state))
    else:
        click.echo(f"The local engine is {f'running at {state.url}' if state.running else 'stopped'}.")
        click.echo(f"Its folder is {state.folder}")
