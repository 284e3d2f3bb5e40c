"""The gateway's addresses."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Scope

from quadlens.errors import EngineError, InputError, NotFound, QuadlensError
from quadlens.query import warm
from quadlens.schemas.arrays import Json
from quadlens.server.callers import is_on_private_socket
from quadlens.server.gateway import Gateway
from quadlens.server.limits import MAX_SEARCHES, parse_object, read_body, read_json, read_text
from quadlens.server.replies import error_body, json_reply
from quadlens.server.screening import MSEARCH_HEADER, MSEARCH_PARAMETERS, check_names
from quadlens.server.search import answer
from quadlens.server.verbatim import with_numbers

_SEARCHES_AT_ONCE = 8
_HEALTH_SECONDS = 5
# Handing a search to a plain pool costs less than to Starlette's, which shows in a search of a millisecond or two.
_SEARCHERS = ThreadPoolExecutor(40, thread_name_prefix="quadlens-search")


async def search(request: Request) -> Response:
    """Answer `_search`."""
    body = await read_json(request)
    parameters, pretty = _parameters(request)
    reply = await _answer(request, request.path_params.get("index"), body, parameters)
    return json_reply(reply, pretty=pretty)


async def msearch(request: Request) -> Response:
    """Answer `_msearch`. Each search is checked and sent by itself, and fails by itself."""
    started = time.perf_counter()
    parameters, pretty = _parameters(request)
    check_names(parameters, MSEARCH_PARAMETERS, "_msearch parameter")
    parameters.pop("max_concurrent_searches", None)
    lines = (await read_text(request)).rstrip().splitlines()
    if not lines or len(lines) % 2 or len(lines) > 2 * MAX_SEARCHES:
        raise InputError(f"[_msearch] takes a header line and a body line for each of 1 to {MAX_SEARCHES} searches.")
    objects = [parse_object(line) for line in lines]
    turns = asyncio.Semaphore(_SEARCHES_AT_ONCE)

    async def one(header: Json, body: Json) -> Json:
        index = header.pop("index", request.path_params.get("index"))
        try:
            check_names(header, MSEARCH_HEADER, "_msearch header")
            async with turns:
                return {**await _answer(request, index, body, parameters | with_numbers(header)), "status": 200}
        except QuadlensError as error:
            if isinstance(error, EngineError) and error.status == 401:
                raise
            return error_body(error)

    responses = await asyncio.gather(*map(one, objects[::2], objects[1::2], strict=False))
    return json_reply({"took": round(1000 * (time.perf_counter() - started)), "responses": responses}, pretty=pretty)


def health(request: Request) -> Response:
    """Answer 200 while the engine can be reached. That it wants a login is no fault."""
    gateway: Gateway = request.app.state.gateway
    try:
        gateway.engine(request).request("GET", "/", timeout=_HEALTH_SECONDS)
    except EngineError as error:
        if error.status >= 500:
            raise
    return json_reply({"status": "ok"})


def info(request: Request) -> Response:
    """Answer a client's `info` and `ping`."""
    gateway: Gateway = request.app.state.gateway
    about = {"name": "quadlens", "version": {"number": version("quadlens")}}
    return json_reply({**about, "collections": gateway.names(request)})


async def embed(request: Request) -> Response:
    """Lend the model to this account's other processes. `quadlens.query.warm` is the other end."""
    if not is_on_private_socket(request):
        raise HTTPException(404)
    gateway: Gateway = request.app.state.gateway
    asked, example = request.query_params, await read_body(request)

    def run() -> Response:
        served = gateway.collection(request, gateway.only or asked["index"])  # The caller may know it by an alias.
        manifest = served.read(lambda reader: reader.generation.manifest)
        if manifest.fingerprint != asked["fingerprint"]:
            raise NotFound(f"Here {manifest.collection!r} has another model.")
        if asked["kind"] == "text":
            vector = gateway.embeddings.of_text(manifest, example.decode())
        else:
            crop: Any = tuple(map(float, asked.getlist("crop"))) or None
            vector = gateway.embeddings.of_picture(manifest, example, crop)
        return Response(vector.astype(np.float32).tobytes(), headers={warm.FINGERPRINT_HEADER: asked["fingerprint"]})

    return await run_in_threadpool(run)


async def _answer(request: Request, index: Any, body: Json, parameters: Json) -> Json:
    gateway: Gateway = request.app.state.gateway
    name = index[0] if isinstance(index, list) and len(index) == 1 else index or gateway.only
    if not isinstance(name, str):
        raise InputError("Name exactly one collection as the [index], as in /images/_search.")
    return await asyncio.get_running_loop().run_in_executor(
        _SEARCHERS, lambda: answer(gateway.collection(request, name), gateway.embeddings, body, parameters)
    )


def _parameters(request: Request) -> tuple[Json, bool]:
    """Return the URL's parameters, and apart from them whether to indent the reply."""
    parameters: Json = dict(request.query_params)
    return parameters, parameters.pop("pretty", "false") != "false"


class _ForClients(Route):
    """A route for callers that ask for JSON. Browsers find the explorer at the same address."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match = super().matches(scope)
        return (
            match if match[0] is Match.FULL and "json" in Headers(scope=scope).get("accept", "") else (Match.NONE, {})
        )


ROUTES = [
    Route("/{index}/_search", search, methods=["GET", "POST"]),
    Route("/{index}/_msearch", msearch, methods=["GET", "POST"]),
    Route("/_search", search, methods=["GET", "POST"]),
    Route("/_msearch", msearch, methods=["GET", "POST"]),
    Route("/_health", health),
    Route(warm.PATH, embed, methods=["POST"]),
    _ForClients("/", info),
]
