"""The ASGI application: the search gateway and the explorer."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from quadlens.errors import QuadlensError
from quadlens.plugin.connection import Client, connect
from quadlens.server import routes
from quadlens.server.callers import checked_token
from quadlens.server.embedding import WarmEmbeddings
from quadlens.server.explorer import routes as explorer
from quadlens.server.gateway import Gateway
from quadlens.server.guard import Guard
from quadlens.server.replies import Refusal, error_reply

if TYPE_CHECKING:
    from quadlens.vision.embedders import Embedder


def create_app(
    client: Client = None,
    *,
    index: str | None = None,
    hosts: Iterable[str] = (),
    embedder: Embedder | None = None,
    token: str | None = None,
) -> Starlette:
    """Return the application for a cluster's collections, or for `index` alone.

    It answers to IP addresses, to `localhost` and to the names in `hosts`. `embedder` is a model of your own.
    Only this account, and callers who send `token`, read with the client's credentials.
    """
    token = None if token is None else checked_token(token)
    app = Starlette(
        routes=[*routes.ROUTES, *explorer.ROUTES],
        middleware=[Middleware(Guard, hosts)],
        exception_handlers={QuadlensError: _refuse, HTTPException: _unknown, ClientDisconnect: _gone, Exception: _fail},
    )
    app.state.gateway = Gateway(connect(client), WarmEmbeddings(embedder), index, token)
    return app


async def _refuse(request: Request, error: Any) -> Response:
    return error_reply(error)


async def _unknown(request: Request, error: Any) -> Response:
    reason = (
        f"no handler for [{request.method} {request.scope['path']}]: "
        "this gateway only reads, through /{index}/_search and /{index}/_msearch"
    )
    reason = reason if error.status_code in (404, 405) else error.detail
    return error_reply(Refusal(error.status_code, "illegal_argument_exception", reason))


async def _gone(request: Request, error: Any) -> Response:
    return Response(status_code=400)


async def _fail(request: Request, error: Any) -> Response:
    return error_reply(Refusal(500, "exception", "The gateway failed. Its log has the cause."))
