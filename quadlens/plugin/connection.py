"""One way to talk to Elasticsearch 8 and 9 and OpenSearch 2 and 3: plain JSON over `elastic_transport`.

The `elasticsearch` client refuses OpenSearch and older servers, but the transport under it is happy with all of them.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import elastic_transport
import orjson
import urllib3
from elastic_transport import HttpHeaders, Transport, Urllib3HttpNode

from quadlens.errors import EngineError, InputError, Unreachable
from quadlens.plugin import address, forks
from quadlens.plugin.local import service
from quadlens.plugin.plain_http import PlainNode
from quadlens.plugin.refusals import LONGEST_REASON, engine_error, not_json_error

if TYPE_CHECKING:
    from elasticsearch import Elasticsearch
    from opensearchpy import OpenSearch

type Client = str | Sequence[str] | Elasticsearch | OpenSearch | Engine | None

__all__ = ["LONGEST_REASON", "TIMEOUT", "Client", "Engine", "connect", "encode", "engine_error", "explain"]

TIMEOUT = 60.0
CONNECT_TIMEOUT = 5.0
CHECK_TIMEOUT = 10.0
SLOWEST_UPLOAD = 50_000  # bytes a second


class Engine:
    """A cluster and the credentials to use on it. Safe to share between threads."""

    def __init__(self, transport: Transport, headers: Mapping[str, str]):
        self._transport = transport
        forks.after_fork(transport, _leave_connections)
        self._parse: Callable[[bytes], Any] = orjson.loads
        self._headers = HttpHeaders(headers)
        self._headers["accept"] = "application/json"
        self._json_headers = HttpHeaders({**self._headers, "content-type": "application/json"})
        self._ndjson_headers = HttpHeaders({**self._headers, "content-type": "application/x-ndjson"})

    def __repr__(self) -> str:
        return f"Engine({self.url!r})"

    @property
    def url(self) -> str:
        """The hosts, comma-separated, without credentials."""
        return ",".join(sorted(node.base_url for node in self._transport.node_pool.all()))

    @cached_property
    def serverless(self) -> bool:
        """Whether this is Elastic Cloud Serverless."""
        try:
            return bool(self.request("GET", "/").get("version", {}).get("build_flavor") == "serverless")
        except EngineError as error:
            if error.status not in (403, 405):  # 405: an Elasticsearch built without this route
                raise
        try:
            # Serverless answers 410 for the APIs that it lacks, before it looks at an account's privileges.
            self.request("GET", "/_cluster/health", params={"local": True})
        except EngineError as error:
            return error.status == 410
        return False

    @cached_property
    def identity(self) -> str | None:
        """A hash that two engines share only if they have the same cluster and rights, if those can be told."""
        configs = [node.config for node in self._transport.node_pool.all()]
        if any(config._extras or config.ssl_context for config in configs):  # These may hold a signer or a key.
            return None
        headers = {
            (name.lower(), value)
            for each in (self._headers, *(c.headers for c in configs))
            for name, value in each.items()
        }
        said = sorted(header for header in headers if header[0] != "user-agent")
        return hashlib.sha256(repr((self.url, said, {config.client_cert for config in configs})).encode()).hexdigest()

    @cached_property
    def sees_all(self) -> bool:
        """Whether no role can limit what it sees: it does not log in, or is the local engine's one account."""
        return all(
            isinstance(node, PlainNode)
            and ("authorization" not in self._headers or service.listens_at(node.host, node.port))
            for node in self._transport.node_pool.all()
        )

    def begin(self, method: str, target: str, lines: bytes | None = None) -> Callable[[], bytes | None]:
        """Start a small request, and return the function that gives its reply, or None if it failed in any way.

        That function must be called. Where the connection allows, the engine works on the request until then.
        """
        headers, pool = self._headers if lines is None else self._ndjson_headers, self._transport.node_pool
        node, reply = pool.get(), partial(self._send, method, target, lines, headers, CHECK_TIMEOUT)
        if isinstance(node, PlainNode):
            with suppress(elastic_transport.TransportError):  # `_send` will try the other nodes.
                reply = partial(node.begin(method, target, lines, headers, CONNECT_TIMEOUT, CHECK_TIMEOUT))

        def finish() -> bytes | None:
            try:
                status, content = reply()
            except Unreachable, elastic_transport.TransportError:
                return None
            return content if status == 200 else None

        return finish

    def request_if_exists(self, method: str, path: str, body: Any = None) -> Any:
        """Send a request, and return None if the engine answers 404."""
        try:
            return self.request(method, path, body)
        except EngineError as error:
            if error.status != 404:
                raise
            return None

    def with_authorization(self, header: str | None) -> Engine:
        """Return an engine on the same connections that sends this `Authorization` header, or none, for its own."""
        headers = self._headers.copy()
        headers.pop("authorization", None)
        if header:
            headers["authorization"] = address.checked_header(header)
        elif any("authorization" in node.config.headers for node in self._transport.node_pool.all()):
            # A client keeps a URL's credentials on its nodes, where they can be overridden but not left out.
            headers["authorization"] = ""
        return Engine(self._transport, headers)

    def parsing_with(self, parse: Callable[[bytes], Any]) -> Engine:
        """Return an engine on the same connections that reads successful replies in another way."""
        engine = copy(self)
        engine._parse = parse
        return engine

    def request(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | bytes | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        raw: bool = False,
    ) -> Any:
        """Send one request and return its parsed reply, or None for an empty one, or its bytes if `raw`.

        `path` is already percent-encoded. A dict is sent as JSON and may hold NumPy arrays; bytes are sent as NDJSON.
        Raises `EngineError` for a refusal and `Unreachable` when no host answers within `timeout` seconds.
        """
        if params:
            path = f"{path}?{urlencode({k: _parameter(v) for k, v in params.items() if v is not None})}"
        if body is None:
            headers = self._headers
        elif isinstance(body, bytes):
            headers = self._ndjson_headers
        else:
            headers, body = self._json_headers, encode(body)

        status, content = self._send(method, path, body, headers, timeout or TIMEOUT)
        if raw and status < 300:
            return content
        parse = self._parse if status < 300 else orjson.loads
        try:
            reply = parse(content) if content else None
        except ValueError:
            raise not_json_error(self.url, status, content) from None
        if status >= 300:
            raise engine_error(status, reply)
        return reply

    def _send(
        self, method: str, target: str, body: bytes | None, headers: HttpHeaders, timeout: float
    ) -> tuple[int, bytes]:
        # Going to the nodes spares the transport's serializers and retries, whichever a user's client has set.
        pool = self._transport.node_pool
        for _ in range(len(pool)):
            node = pool.get()
            limit: Any = timeout
            if isinstance(node, Urllib3HttpNode | PlainNode):
                # urllib3 counts sending the body as part of connecting.
                connect = min(timeout, CONNECT_TIMEOUT + len(body or b"") / SLOWEST_UPLOAD)
                limit = urllib3.Timeout(connect=connect, read=timeout)
            try:
                meta, content = node.perform_request(method, target, body, headers, limit)
            except elastic_transport.TransportError as error:
                pool.mark_dead(node)
                failure = error
                if _may_still_be_running(error):
                    raise Unreachable(f"The engine at {node.base_url} did not answer in {timeout:g} s.") from error
            else:
                pool.mark_live(node)
                return meta.status, content
        raise Unreachable(f"Cannot reach the engine at {self.url}: {explain(failure)}") from failure


def connect(
    client: Client = None,
    *,
    api_key: str | None = None,
    basic_auth: tuple[str, str] | None = None,
    ca_certs: str | os.PathLike[str] | None = None,
    cloud_id: str | None = None,
) -> Engine:
    """Return the engine that `client` names: URLs, an `Elasticsearch` or `OpenSearch` object, or an `Engine`.

    None means `QUADLENS_URL`, then `QUADLENS_CLOUD_ID`, then the local engine, which is installed and started if
    need be. The options apply to URLs and Cloud IDs, and default to `QUADLENS_API_KEY`, `QUADLENS_USERNAME` with
    `QUADLENS_PASSWORD`, and `QUADLENS_CA_CERTS`.
    """
    if isinstance(client, Engine):
        return client
    if client is not None and not isinstance(client, str | Sequence):
        return _borrow(client)
    if client and cloud_id:
        raise InputError("Give a URL or a Cloud ID, not both.")

    if client is None and not cloud_id:
        client = os.environ.get("QUADLENS_URL") or None
        cloud_id = os.environ.get("QUADLENS_CLOUD_ID")
    if client is not None:
        nodes, in_url = address.parse_urls(client)
    elif cloud_id:
        nodes, in_url = address.parse_cloud_id(cloud_id), None
    else:
        nodes, in_url = address.parse_urls(service.start())

    authorization = address.authorization(api_key, basic_auth) or in_url
    if not authorization:
        is_local = [service.listens_at(node.host, node.port) for node in nodes]
        # The local engine's login is for it alone, and credentials in the environment are meant for a real cluster.
        if all(is_local):
            authorization = service.authorization()
        elif not any(is_local):
            authorization = address.authorization_from_environment()
    transport = address.open_transport(nodes, ca_certs or os.environ.get("QUADLENS_CA_CERTS"))
    return Engine(transport, {"authorization": authorization} if authorization else {})


def _leave_connections(transport: Transport) -> None:
    """Open connections afresh. On a socket that two processes share, each reads the other's replies."""
    for node in transport.node_pool.all():
        inner = node.config._extras.get("connection", node)  # opensearch-py's own
        if isinstance(node, PlainNode):
            node.close()
        elif session := getattr(inner, "session", None):
            session.close()  # requests goes on with new ones.
        elif (pool := getattr(inner, "pool", None)) and pool.pool:
            pool.pool = pool.QueueCls(size := pool.pool.maxsize)
            for _ in range(size):
                pool.pool.put(None)


def _borrow(client: Any) -> Engine:
    # quadlens does not depend on opensearch-py, which is loaded if the client is one of its own.
    if (opensearchpy := sys.modules.get("opensearchpy")) and isinstance(client, opensearchpy.OpenSearch):
        from quadlens.plugin.opensearch_client import transport_of

        return Engine(transport_of(client), {})
    transport = getattr(client, "transport", None)
    if not isinstance(transport, Transport) or isinstance(transport, elastic_transport.AsyncTransport):
        raise InputError(
            f"Cannot connect through {type(client).__name__}. "
            "Give a URL, or a synchronous elasticsearch.Elasticsearch or opensearchpy.OpenSearch."
        )
    # The client, not its transport, holds the credentials, and has no public way to read them.
    return Engine(transport, client._headers)


def encode(body: Mapping[str, Any]) -> bytes:
    """Return a request's body as it is sent."""
    try:
        return orjson.dumps(body, default=_as_list, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError as error:
        raise InputError(f"The request cannot be written as JSON: {error}.") from None


def _as_list(array: Any) -> Any:
    """Cover the arrays that orjson leaves: those that are not contiguous, or not of numbers."""
    return array.tolist()


def _parameter(value: Any) -> Any:
    if isinstance(value, bool):
        return "true" if value else "false"
    return ",".join(value) if isinstance(value, list | tuple) else value


def _may_still_be_running(error: elastic_transport.TransportError) -> bool:
    """Whether a host took the request, so that sending it to another would only double the work."""
    never_connected = any(isinstance(cause, urllib3.exceptions.ConnectTimeoutError) for cause in error.errors)
    return isinstance(error, elastic_transport.ConnectionTimeout) and not never_connected


def explain(error: BaseException) -> str:
    """Say why a host could not be reached, and what to check."""
    is_tls = isinstance(error, elastic_transport.TlsError)
    while cause := error.__cause__ or error.__context__:
        error = cause
    if untrusted := getattr(error, "verify_message", None):
        return f"its certificate is not trusted ({untrusted}). Set QUADLENS_CA_CERTS to the cluster's CA file."
    if is_tls:
        return "the TLS handshake failed. If the engine does not use TLS, start the URL with http://."
    reason = getattr(error, "strerror", None) or str(error)
    return f"{reason[:LONGEST_REASON]}. Check that it is running, and the URL's scheme, host and port."
