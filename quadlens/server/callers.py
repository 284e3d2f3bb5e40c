"""Who is calling, and so with whose credentials the cluster is asked."""

import base64
import secrets
from contextlib import suppress
from typing import NamedTuple

from starlette.requests import Request

from quadlens.errors import InputError
from quadlens.server import peers
from quadlens.server.guard import host_name, is_loopback

SHORTEST_TOKEN = 16
_EVERY_INTERFACE = {"0.0.0.0", "::"}  # As `serve` prints it. A client takes it for loopback.
_PROXY_HEADERS = {"forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"}


class Caller(NamedTuple):
    """One who borrows the server's credentials, or else has only the `Authorization` header that they sent."""

    borrows: bool
    authorization: str | None = None


OWNER = Caller(borrows=True)


def identify(request: Request, token: str | None) -> Caller:
    """Return the caller. The server's own account and the token's holders borrow its credentials."""
    authorization = request.headers.get("authorization")
    if authorization is None:
        return Caller(borrows=is_on_private_socket(request) or _is_own_account(request))
    if token and secrets.compare_digest(_secret(authorization), token.encode()):
        return OWNER
    can_be_forwarded = authorization.isascii() and authorization.isprintable()
    return Caller(borrows=False, authorization=authorization if can_be_forwarded else None)


def checked_token(token: str) -> str:
    """Refuse a token that could be guessed, or that a header or a URL would not carry as it is."""
    if len(token) < SHORTEST_TOKEN or not (token.isascii() and token.replace("-", "").replace("_", "").isalnum()):
        raise InputError(
            f"The gateway's token needs {SHORTEST_TOKEN} or more letters, digits, - or _. "
            "Make one with `openssl rand -hex 24`."
        )
    return token


def is_on_private_socket(request: Request) -> bool:
    """Whether the request came through the Unix socket that only this account can open."""
    server = request.scope.get("server")
    return server is not None and server[1] is None


def _is_own_account(request: Request) -> bool:
    """Whether this account made the connection, with no sign that it is a proxy's."""
    client, server = request.scope.get("client"), request.scope.get("server")
    host = host_name(request.headers.get("host", ""))
    return bool(
        client
        and server
        and is_loopback(client[0])
        and (is_loopback(host) or host in _EVERY_INTERFACE)
        and _PROXY_HEADERS.isdisjoint(request.headers)
        and peers.is_ours(tuple(client), tuple(server))
    )


def _secret(authorization: str) -> bytes:
    """Return a bearer token, an API key or a password: each client has a way to send one of them."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.encode()
