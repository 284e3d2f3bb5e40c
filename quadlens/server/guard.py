"""Whether a browser is being used against its owner."""

import ipaddress
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quadlens.server.replies import Refusal, error_reply

_REPLY_HEADERS = [
    (b"x-elastic-product", b"Elasticsearch"),  # The official clients refuse a reply without it.
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class Guard:
    """Refuses a Host that is not this server's and an Origin that is not the Host."""

    def __init__(self, app: ASGIApp, hosts: Iterable[str]):
        self._app = app
        self._hosts = {"localhost", *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_REPLY_HEADERS]
            await send(message)

        objection = self._objection(Headers(scope=scope)) if scope["type"] == "http" else None
        app = error_reply(Refusal(403, "security_exception", objection)) if objection else self._app
        await app(scope, receive, send_with_headers)

    def _objection(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name = host_name(host)
        # Anyone can point a name of their own at this server. They cannot do that with an address.
        if name not in self._hosts and _address(name) is None:
            return f"This gateway does not answer to the Host {host!r}. Start it with --allow-host to add a name."
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return f"This gateway takes no requests from pages at {origin!r}. Call it from that site's server."
        return None


@lru_cache
def is_loopback(host: str) -> bool:
    """Whether a host name or address stands for this machine alone."""
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback


@lru_cache
def host_name(header: str) -> str:
    """Return a `Host` header without its port."""
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


@lru_cache
def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
