"""`quadlens engine`: the local engine, which is used when no URL is given."""

import re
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
    """Show whether the local engine is running, and where.

    With --json, the URL holds the engine's login.
    """
    _report(as_json)


def _report(as_json: bool) -> None:
    from quadlens.plugin.local import service

    state = service.status()
    if as_json:
        print_json(asdict(state))
    else:
        where = state.url and re.sub(r"//.*@", "//", state.url)  # without the login
        click.echo(f"The local engine is {f'running at {where}' if state.running else 'stopped'}.")
        if state.running and where == state.url:
            click.echo("It does not ask for this home's login yet. `quadlens engine start` restarts it with one.")
        click.echo(f"Its folder is {state.folder}")
