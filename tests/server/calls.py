"""Plain HTTP calls, and a stand-in for a cluster that wants a login."""

import base64

import urllib3
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse

from quadlens import EngineError

_POOL = urllib3.PoolManager(retries=False, maxsize=16, timeout=60)


def call(url, body=None, method="POST", headers=None):
    content = {"json": body} if isinstance(body, dict) else {"body": body}
    return _POOL.request(method, url, headers=headers, **content)


def found(url, body, **options):
    reply = call(url, body, **options)
    assert reply.status == 200, reply.data
    return reply.json()


def refusal(reply, status=400):
    """Return the reason of an error that has the engine's shape."""
    body = reply.json()
    assert (reply.status, body.get("status")) == (status, status), body
    assert body["error"]["type"] and body["error"]["root_cause"][0]["reason"]
    return body["error"]["reason"]


def ids(reply):
    return [hit["_id"] for hit in reply["hits"]["hits"]]


def scores(reply):
    return [hit["_score"] for hit in reply["hits"]["hits"]]


def similar(**options):
    return {"similar_image": options}


def encoded(file):
    return base64.b64encode(file.read_bytes()).decode()


class Doorman:
    """An ASGI app that records each request, and passes it to the engine if it has one of these API keys."""

    def __init__(self, engine, *keys):
        self.engine = engine
        self.accepted = {f"ApiKey {key}" for key in keys}
        self.requests = []

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        self.requests.append(request)
        cause = {"type": "security_exception", "reason": "unable to authenticate"}
        reply = JSONResponse({"error": {"root_cause": [cause], **cause}, "status": 401}, 401)
        body = await request.json() if await request.body() else None
        if request.headers.get("authorization") in self.accepted:
            try:
                arguments, parameters = (request.method, scope["raw_path"].decode(), body), dict(request.query_params)
                reply = JSONResponse(await run_in_threadpool(self.engine.request, *arguments, params=parameters))
            except EngineError as error:
                reply = JSONResponse(error.body, error.status)
        await reply(scope, receive, send)
