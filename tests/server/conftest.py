"""Servers for tests, each in a thread on a free loopback port."""

import threading
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn

from quadlens.server.app import create_app
from quadlens.server.running import listen
from tests import samples


@contextmanager
def _running(app, *more_sockets):
    with listen("127.0.0.1", 0) as listener:
        server = uvicorn.Server(
            uvicorn.Config(app, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=2)
        )
        thread = threading.Thread(target=server.run, args=([listener, *more_sockets],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def running():
    """Return a context manager that serves an ASGI app and gives its URL."""
    return _running


@pytest.fixture(scope="module")
def serve(engine):
    """Return a function that takes `create_app`'s arguments and gives a URL. The embedder defaults to `Palette`."""
    with ExitStack() as stack:

        def start(client=engine, **options):
            options.setdefault("embedder", samples.Palette())
            return stack.enter_context(_running(create_app(client, **options)))

        yield start
