"""Reading a request's body within limits of size and nesting."""

import zlib
from typing import Any

from starlette.requests import Request

from quadlens.schemas.arrays import Json
from quadlens.server.replies import Refusal
from quadlens.server.verbatim import parse_request

MAX_BODY_BYTES = 32 << 20
MAX_VALUES = 500_000
MAX_NESTING = 100
MAX_PIXELS = 128_000_000
MAX_DESCRIPTION = 10_000
MAX_CLAUSES = 16
MAX_SEARCHES = 1000


async def read_json(request: Request) -> Json:
    """Return the JSON object that a request holds. No body counts as an empty object."""
    return parse_object(await read_text(request))


async def read_text(request: Request) -> bytes:
    """Return a body of JSON or NDJSON, unparsed."""
    body = await read_body(request)
    # Parsed, a short value takes many times its size in memory.
    if body.count(b",") + body.count(b"[") + body.count(b"{") > MAX_VALUES:
        raise Refusal(413, "content_too_long_exception", f"The request holds over {MAX_VALUES:,} values. Split it.")
    return body


async def read_body(request: Request) -> bytes:
    """Return a request's body, decompressed."""
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _check_size(len(body))
    encoding = request.headers.get("content-encoding", "identity")
    if encoding == "identity" or not body:
        return bytes(body)
    try:
        expanded = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error:
        raise Refusal(400, "parse_exception", f"Cannot decompress the body as {encoding}. Use gzip, or none.") from None
    _check_size(len(expanded))
    return expanded


def parse_object(text: bytes) -> Json:
    """Parse one JSON object, whose numbers reach the engine as they were written."""
    try:
        parsed = parse_request(text.decode("utf-8-sig").strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise Refusal(400, "parse_exception", f"The body is not valid JSON: {error}.") from None
    if not isinstance(parsed, dict):
        raise Refusal(400, "parse_exception", "The body must be a JSON object.")
    level: list[Any] = [parsed]
    for _ in range(MAX_NESTING):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return parsed
    raise Refusal(400, "parse_exception", f"The body is nested more than {MAX_NESTING} levels deep. Flatten it.")


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        reason = f"The body is larger than {MAX_BODY_BYTES >> 20} MiB. Send a smaller picture, or fewer searches."
        raise Refusal(413, "content_too_long_exception", reason)
