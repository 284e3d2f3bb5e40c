"""The explorer's addresses: the page at `/`, and its files and JSON API under `/_explorer/`.

The API reads the same query parameters as the page's own URL. docs/explorer.md lists them.
"""

import base64
from collections.abc import Callable
from functools import partial
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Route

from quadlens.collection import Collection
from quadlens.errors import InputError
from quadlens.schemas.arrays import Json
from quadlens.server.explorer import overview, results, tiles
from quadlens.server.explorer.view import View
from quadlens.server.limits import read_json
from quadlens.server.replies import json_reply

STATIC = Path(__file__).with_name("static")

# Named here because Windows takes them from its registry, where .js is often plain text.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}


async def _file(file: Path, request: Request) -> Response:
    return FileResponse(file, headers=_HEADERS | {"Cache-Control": "no-cache"}, media_type=_MEDIA_TYPES[file.suffix])


def _collections(request: Request) -> Response:
    return _json({"names": request.app.state.gateway.names(request)})


def _overview(request: Request) -> Response:
    return _answer(request, lambda collection, _: collection.read(overview.contents))


def _model(request: Request) -> Response:
    embeddings = request.app.state.gateway.embeddings
    return _answer(request, lambda collection, _: overview.abilities(collection, embeddings))


def _tile(request: Request) -> Response:
    return _answer(request, lambda collection, view: collection.read(partial(tiles.tile, view, **request.path_params)))


async def _search(request: Request) -> Response:
    picture = _picture(await read_json(request))
    return await run_in_threadpool(_answer, request, partial(results.page, picture=picture))


def _picture(body: Json) -> bytes | None:
    """Return the picture in a body. Only bytes leave here, since a search would open a string as a path."""
    try:
        match body:
            case {"image": str(encoded)}:
                return base64.b64decode(encoded, validate=True)
            case {} if not body:
                return None
    except ValueError:
        pass
    raise InputError('The body is {} or {"image": BASE64}, with the bytes of a picture. Paths and URLs are not opened.')


def _answer(request: Request, answering: Callable[[Collection, View], Json]) -> Response:
    view = View.parse(request.query_params)
    return _json(answering(request.app.state.gateway.collection(request, view.index), view))


def _json(body: Json) -> Response:
    reply = json_reply(body)
    reply.headers.update(_HEADERS | {"Cache-Control": "no-store"})
    return reply


ROUTES: list[BaseRoute] = [
    Route("/", partial(_file, STATIC / "index.html")),
    Route("/_explorer/api/collections", _collections),
    Route("/_explorer/api/overview", _overview),
    Route("/_explorer/api/model", _model),
    Route("/_explorer/api/search", _search, methods=["POST"]),
    Route("/_explorer/api/tiles/{zoom:int}/{column:int}/{row:int}", _tile),
    *(
        Route(f"/_explorer/static/{file.relative_to(STATIC).as_posix()}", partial(_file, file))
        for file in STATIC.rglob("*")
        if file.suffix in _MEDIA_TYPES
    ),
]
