"""The ASGI application: the search gateway and the explorer."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response

from quadlens.errors import QuadlensError
from quadlens.plugin.connection import Client, connect
from quadlens.query.examples import Embeddings
from quadlens.server.explorer.routes import ROUTES as EXPLORER_ROUTES
from quadlens.server.gateway import Gateway
from quadlens.server.guard import Guard
from quadlens.server.replies import error_reply

if TYPE_CHECKING:
    from quadlens.vision.embedders import Embedder


def create_app(
    client: Client = None, *, index: str | None = None, hosts: Iterable[str] = (), embedder: "Embedder | None" = None
) -> Starlette:
    """Return the application for a cluster's collections, or for `index` alone."""
    app = Starlette(
        routes=EXPLORER_ROUTES, middleware=[Middleware(Guard, hosts)], exception_handlers={QuadlensError: _refuse}
    )
    app.state.gateway = Gateway(connect(client), Embeddings(embedder), index)
    return app


async def _refuse(request: Request, error: Any) -> Response:
    return error_reply(error)
