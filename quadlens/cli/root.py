"""The group of commands, and how their errors and progress are shown."""

import errno
import io
import logging
import sys
from typing import Any

import click

from quadlens.cli import attach, demo, engine, index, inspect, kibana, manage, search, serve, template
from quadlens.errors import QuadlensError
from quadlens.home import home

_FULL_DISK = ". quadlens works in {}. Free some space, or set QUADLENS_HOME to a folder on another disk."


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects.
        except (QuadlensError, OSError) as error:
            advice = _FULL_DISK.format(home()) if getattr(error, "errno", None) == errno.ENOSPC else ""
            raise click.ClickException(f"{error}{advice}") from None


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(record.getMessage(), err=True)


_HANDLER = _ToStandardError()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="quadlens")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
def main(quiet: bool) -> None:
    """Image similarity search for a stock Elasticsearch or OpenSearch cluster.

    Start with `quadlens demo`. Results go to standard output, and progress to standard error.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("quadlens")
    log.addHandler(_HANDLER)
    log.setLevel(logging.WARNING if quiet else logging.INFO)


for command in (
    demo.demo,
    index.index,
    search.search,
    inspect.duplicates,
    inspect.evaluate,
    inspect.status,
    manage.refit,
    manage.delete,
    attach.attach,
    kibana.kibana,
    template.template,
    serve.serve,
    engine.engine,
):
    main.add_command(command)
