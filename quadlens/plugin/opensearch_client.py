"""Sending requests through the connections of an `opensearchpy.OpenSearch`, which hold its signer, TLS and proxy."""

import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import elastic_transport
import opensearchpy
from elastic_transport import ApiResponseMeta, BaseNode, HttpHeaders, NodeConfig, Transport

from quadlens.plugin.address import DEFAULT_PORTS

_EVERY_STATUS = range(100, 600)
_FAILURES = {
    opensearchpy.ConnectionTimeout: elastic_transport.ConnectionTimeout,
    opensearchpy.SSLError: elastic_transport.TlsError,
}


def transport_of(client: opensearchpy.OpenSearch) -> Transport:
    """Return a transport with a node for each of the client's hosts."""
    return Transport([_config(each) for each, _ in client.transport.connection_pool.connection_opts], node_class=_Node)


def _config(connection: Any) -> NodeConfig:
    url = urlsplit(connection.host)
    login = {name: value for name, value in connection.headers.items() if name.lower() == "authorization"}
    return NodeConfig(
        url.scheme,
        url.hostname,
        url.port or DEFAULT_PORTS[url.scheme],
        path_prefix=connection.url_prefix,
        headers=login,  # so that `Engine.with_authorization` knows of it
        _extras={"connection": connection},
    )


class _Node(BaseNode):
    _CLIENT_META_HTTP_CLIENT = ("os", opensearchpy.__versionstr__)

    def perform_request(
        self, method: str, target: str, body: bytes | None = None, headers: Any = None, request_timeout: Any = None
    ) -> Any:
        started = time.perf_counter()
        try:
            status, reply_headers, text = self.config._extras["connection"].perform_request(
                method, target, body=body, headers=dict(headers), timeout=request_timeout, ignore=_EVERY_STATUS
            )
        except opensearchpy.ConnectionError as error:
            failure = _FAILURES.get(type(error), elastic_transport.ConnectionError)
            raise failure(str(error), errors=tuple(_causes(error))) from error
        meta = ApiResponseMeta(status, "1.1", HttpHeaders(reply_headers), time.perf_counter() - started, self.config)
        return meta, text.encode("utf-8", "surrogatepass")


def _causes(error: BaseException) -> Iterator[Exception]:
    while isinstance(cause := error.__cause__ or error.__context__, Exception):
        yield (error := cause)
