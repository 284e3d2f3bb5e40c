"""`quadlens serve`."""

import os

import click

from quadlens.cli.options import url_option
from quadlens.progress import log

DEFAULT_PORT = 9280


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    metavar="N",
    help="0 picks a free one.",
)
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Where to listen.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="A host name by which callers reach this server.")
@click.option("--index", metavar="NAME", help="Serve only this collection.  [default: all]")
@url_option
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON when ready.")
def serve(port: int, host: str, allow_host: tuple[str, ...], index: str | None, url: str | None, as_json: bool) -> None:
    """Serve the explorer, and _search with a similar_image clause.

    Your own account needs no login. Anyone else needs one for the cluster, or the token that is printed.
    QUADLENS_SERVE_TOKEN fixes that token.

    While it runs, `quadlens search` borrows its loaded models.

    \b
    curl localhost:9280/images/_search -d '{"query": {"similar_image": {"describe": "a red shoe"}}}'
    """
    import json
    import secrets

    from quadlens.server.app import create_app
    from quadlens.server.guard import is_loopback
    from quadlens.server.running import run

    fixed = os.environ.get("QUADLENS_SERVE_TOKEN")
    token = fixed or secrets.token_hex(24)

    def announce(address: str, names: list[str]) -> None:
        if as_json:
            click.echo(json.dumps({"url": address, "collections": names, "token": None if fixed else token}))
        else:
            click.echo(f"Serving {', '.join(names) or 'collections'} at {address}  (Ctrl+C stops it)")
            if not fixed:  # A service's output is kept in logs.
                click.echo(f"Other accounts and machines can use this token as their password: {token}")

    if not is_loopback(host):
        log.warning("Other machines reach this server by plain HTTP, which shows logins. Put a TLS proxy in front.")
    run(create_app(url, index=index, hosts=[host, *allow_host], token=token), host, port, announce)
