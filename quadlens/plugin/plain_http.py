"""A node for `http://` on the standard library's client.

It takes half of urllib3's time for a small request, and it can send one and read the reply later.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from typing import Any

import elastic_transport
from elastic_transport import ApiResponseMeta, BaseNode, HttpHeaders, NodeConfig
from urllib3.util import Timeout, wait_for_read

type Reply = Callable[[], tuple[int, bytes]]


class PlainNode(BaseNode):
    """Keeps connections open between requests. Safe to share between threads."""

    _CLIENT_META_HTTP_CLIENT = ("py", "3")

    def __init__(self, config: NodeConfig):
        super().__init__(config)
        self._idle: list[HTTPConnection] = []

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle connections."""
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def begin(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], connect: float, read: float
    ) -> Reply:
        """Send a request, and return the function that waits for its status and body. That must be called."""
        connection = self._idle_connection() or HTTPConnection(self.host, self.port, connect)
        try:
            if connection.sock is None:
                connection.connect()
            connection.sock.settimeout(connect)
            with suppress(BrokenPipeError, ConnectionResetError):  # A refusal can come before all has been sent.
                connection.request(method, self.path_prefix + target, body, headers)
        except (OSError, HTTPException) as error:
            connection.close()
            raise elastic_transport.ConnectionError(str(error), errors=(error,)) from error

        def reply() -> tuple[int, bytes]:
            try:
                connection.sock.settimeout(read)
                response = connection.getresponse()
                content = response.read()
            except (OSError, HTTPException) as error:
                connection.close()
                is_late = isinstance(error, TimeoutError)
                failure = elastic_transport.ConnectionTimeout if is_late else elastic_transport.ConnectionError
                raise failure(str(error), errors=(error,)) from error
            if connection.sock is not None and len(self._idle) < self.config.connections_per_node:
                self._idle.append(connection)
            else:
                connection.close()
            return response.status, content

        return reply

    def perform_request(
        self, method: str, target: str, body: bytes | None = None, headers: Any = None, request_timeout: Any = None
    ) -> Any:
        """Send a request and wait. `request_timeout` is seconds or a `urllib3.Timeout`, as for urllib3's node."""
        timeout: Any = request_timeout if isinstance(request_timeout, Timeout) else Timeout.from_float(request_timeout)
        started, limits = time.perf_counter(), (timeout.connect_timeout, timeout.read_timeout)
        status, content = self.begin(method, target, body, headers, *limits)()
        return ApiResponseMeta(status, "1.1", HttpHeaders(), time.perf_counter() - started, self.config), content

    def _idle_connection(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while wait_for_read((connection := self._idle.pop()).sock, 0):  # The server has hung up.
                connection.close()
            return connection
        return None
