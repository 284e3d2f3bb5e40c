"""Sending saved objects to Kibana's import API."""

import os
from contextlib import closing

import orjson
from elastic_transport import HttpHeaders, TransportError
from urllib3 import encode_multipart_formdata

from quadlens.errors import InputError, QuadlensError, Unreachable
from quadlens.plugin import address
from quadlens.plugin.connection import LONGEST_REASON, TIMEOUT, explain
from quadlens.plugin.kibana.objects import to_ndjson
from quadlens.schemas.arrays import Json

_HINTS = {
    401: "Set QUADLENS_API_KEY, or QUADLENS_USERNAME and QUADLENS_PASSWORD, to valid credentials.",
    403: "The account needs the Kibana privilege Saved Objects Management.",
}
_WRONG_ADDRESS = "Check that the URL leads to Kibana itself, with its base path and any /s/SPACE, and nothing after."


def import_objects(
    objects: list[Json], url: str, *, overwrite: bool = False, ca_certs: str | os.PathLike[str] | None = None
) -> str:
    """Import the objects, with the URL's credentials or the environment's. Return the URL without credentials."""
    try:
        (config,), authorization = address.parse_urls([url])
    except InputError:
        raise InputError(
            "The Kibana URL is not valid. Write http://HOST:PORT, then its base path and /s/SPACE if it has them."
        ) from None
    body, content_type = encode_multipart_formdata({"file": ("quadlens.ndjson", to_ndjson(objects))})
    headers = HttpHeaders({"content-type": content_type, "kbn-xsrf": "true"})
    if authorization := authorization or address.authorization_from_environment():
        headers["authorization"] = authorization
    target = f"/api/saved_objects/_import?overwrite={str(overwrite).lower()}"
    with closing(address.open_transport([config], ca_certs)) as transport:
        node = transport.node_pool.get()
        try:
            meta, content = node.perform_request("POST", target, body, headers, TIMEOUT)
        except TransportError as error:
            raise Unreachable(f"Cannot reach Kibana at {node.base_url}: {explain(error)}") from error
    _check(meta.status, content)
    return node.base_url


def _check(status: int, content: bytes) -> None:
    """Kibana answers 200 to an import that it refused, so only `success` tells."""
    try:
        reply = dict(orjson.loads(content))
    except TypeError, ValueError:
        reply = {}
    if status != 200 or "success" not in reply:
        reason = str(reply.get("message", "not an import's reply"))[:LONGEST_REASON].rstrip(".")
        raise QuadlensError(f"Kibana answered {status}: {reason}. {_HINTS.get(status, _WRONG_ADDRESS)}")
    if reply["success"]:
        return
    errors = [(one["type"], one["error"]) for one in reply.get("errors", ())]
    if errors and all(error["type"] == "conflict" for _, error in errors):
        raise InputError("Kibana already has these objects. Add --overwrite to replace them, and any edits to them.")
    reasons = "; ".join(f"{kind}: {error.get('message', error['type'])}" for kind, error in errors)
    raise QuadlensError(f"Kibana refused the import ({reasons or 'no reason given'}). It needs version 8.8 or later.")
