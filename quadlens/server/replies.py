"""Replies and errors in the engine's shape."""

import re
from typing import Any

import msgspec
from starlette.responses import Response

from quadlens.errors import EngineError, InputError, NotFound, QuadlensError, Unreachable
from quadlens.progress import log
from quadlens.schemas.arrays import Json

# It is for the operator alone.
_ENGINE_ADDRESS = re.compile(r" at https?://\S+(?=\. )")


class Refusal(EngineError):
    """A request that the gateway turns down, with the status and error type that an engine would use."""

    def __init__(self, status: int, kind: str, reason: str):
        super().__init__(reason, status=status, kinds=frozenset({kind}), body=_shaped(status, kind, reason))


def json_reply(content: Any, status: int = 200, *, pretty: bool = False) -> Response:
    """Return JSON."""
    text = msgspec.json.encode(content)
    return Response(msgspec.json.format(text) + b"\n" if pretty else text, status, media_type="application/json")


def error_reply(error: QuadlensError) -> Response:
    """Return an error as a whole reply."""
    body = error_body(error)
    reply = json_reply(body, body["status"])
    if reply.status_code == 401:  # Makes a browser ask for a login.
        reply.headers["www-authenticate"] = 'Basic realm="quadlens", charset="UTF-8"'
    return reply


def error_body(error: QuadlensError) -> Json:
    """Return an object with `error` and `status`. The engine's own refusals pass unchanged."""
    if isinstance(error, EngineError) and isinstance(error.body, dict) and "error" in error.body:
        return {**error.body, "status": error.status}
    if isinstance(error, InputError):
        return _shaped(400, "illegal_argument_exception", str(error))
    if isinstance(error, NotFound):
        return _shaped(404, "resource_not_found_exception", _ENGINE_ADDRESS.sub("", str(error)))
    # These messages may hold the engine's address too.
    log.warning("%s", error)
    status = error.status if isinstance(error, EngineError) else 503 if isinstance(error, Unreachable) else 500
    kind = "security_exception" if status in (401, 403) else "exception"
    return _shaped(status, kind, "The engine gave no usable answer. The gateway's log has the cause.")


def _shaped(status: int, kind: str, reason: str) -> Json:
    cause = {"type": kind, "reason": reason}
    return {"error": {"root_cause": [cause], **cause}, "status": status}
