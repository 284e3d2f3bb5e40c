"""Running the application: its sockets, and its models loaded before the first request."""

import os
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette

from quadlens.errors import EngineError, InputError, NotFound, QuadlensError
from quadlens.home import private_folder
from quadlens.progress import log
from quadlens.query import warm
from quadlens.server.gateway import Gateway

# Longer than clients keep an idle connection, so that they never send on one that is being closed.
_KEEP_ALIVE_SECONDS = 620
_SHUTDOWN_SECONDS = 5


def run(app: Starlette, host: str, port: int, on_ready: Callable[[str, list[str]], None]) -> None:
    """Serve until interrupted. `on_ready` is given the URL and the collections' names."""
    # uvicorn raises a signal again once it has stopped. As an interrupt, it leaves time to tidy up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,  # They would let a proxy's caller claim to be local.
        server_header=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        sockets = [stack.enter_context(listen(host, port))]
        names = warm_up(app.state.gateway)
        try:
            sockets += [stack.enter_context(lending())] if warm.SUPPORTED else []
        except OSError as error:
            log.warning("Other commands will load a model of their own: %s", error)
        address, port = sockets[0].getsockname()[:2]
        on_ready(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}", names)
        uvicorn.Server(config).run(sockets)


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket. Callers wait in its queue until the server is ready."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}: {error.strerror}. Choose another --port or --host.") from None
    # asyncio sets this only on sockets of its own making. Without it, every reply stalls for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def lending() -> Iterator[socket.socket]:
    """Yield the Unix socket on which this account's other processes borrow the models."""
    # The home's own path may be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="quadlens-") as folder, socket.socket(socket.AF_UNIX) as listener:
        address = Path(folder, "model")
        listener.bind(os.fspath(address))
        listener.listen()
        link = private_folder(warm.LINKS) / address.parent.name
        link.symlink_to(address)
        try:
            yield listener
        finally:
            link.unlink(missing_ok=True)


def warm_up(gateway: Gateway) -> list[str]:
    """Load the served collections' models, and return the collections' names."""
    try:
        names = gateway.names(None)
    except EngineError as error:
        if error.status not in (401, 403):
            raise
        log.info("The cluster wants a login, so each model loads when a caller first needs it.")
        return []
    if gateway.only and not names:
        raise NotFound(f"There is no collection {gateway.only!r}. Create it with `quadlens index`.")
    for name in names:
        log.info("Loading %s", name)
        try:
            generation = gateway.collection(None, name).read(lambda reader: reader.generation)
            _ = generation.model
            if generation.manifest.embedder:
                gateway.embeddings.warm_up(generation.manifest)
        except QuadlensError as error:
            log.warning("Some searches of %s will fail. %s", name, error)
    return names
