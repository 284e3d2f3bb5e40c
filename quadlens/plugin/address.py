"""URLs, Cloud IDs and credentials, turned into a transport and an `Authorization` header.

No message here repeats its input: a mistyped URL may still hold a password.
"""

import base64
import os
import re
import ssl
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from elastic_transport import NodeConfig, Transport, client_utils

from quadlens.errors import InputError
from quadlens.plugin.plain_http import PlainNode

CONNECTIONS_PER_HOST = 32
DEFAULT_PORTS = {"http": 80, "https": 443}


def parse_urls(urls: str | Sequence[str]) -> tuple[list[NodeConfig], str | None]:
    """Return the hosts, free of credentials, and the header for the credentials that the URLs held."""
    if isinstance(urls, str):
        # Only a comma before a scheme separates hosts; any other may be part of a password.
        urls = re.split(r",(?=\s*https?://)", urls)
    parsed = [_parse_url(url) for url in urls]
    if not parsed:
        raise InputError("The list of engine URLs is empty.")
    headers = {header for _, header in parsed if header}
    if len(headers) > 1:
        raise InputError("The engine URLs hold different credentials. Hosts of one cluster share them: give them once.")
    return list(dict.fromkeys(node for node, _ in parsed)), next(iter(headers), None)


def parse_cloud_id(cloud_id: str) -> list[NodeConfig]:
    """Return the host that an Elastic Cloud ID stands for."""
    try:
        address = client_utils.parse_cloud_id(cloud_id.strip()).es_address
    except ValueError:
        address = None
    if address is None:
        raise InputError("The Cloud ID is not valid. Copy it whole from the deployment's page in Elastic Cloud.")
    return [NodeConfig("https", *address, http_compress=True)]


def authorization(api_key: str | None, basic_auth: tuple[str, str] | None) -> str | None:
    """Return the header for an API key, encoded or as `id:key`, or for a user name and password."""
    if api_key and basic_auth:
        raise InputError("Give an API key or a user name and password, not both.")
    if api_key:
        api_key = api_key.strip()
        return checked_header(f"ApiKey {_base64(api_key) if ':' in api_key else api_key}")
    return basic(*basic_auth) if basic_auth else None


def basic(user: str, password: str) -> str:
    """Return the header for a user name and password."""
    return f"Basic {_base64(f'{user}:{password}')}"


def authorization_from_environment() -> str | None:
    """Return the header for `QUADLENS_API_KEY`, or for `QUADLENS_USERNAME` and `QUADLENS_PASSWORD`."""
    user, password = os.environ.get("QUADLENS_USERNAME"), os.environ.get("QUADLENS_PASSWORD")
    if bool(user) != bool(password):
        raise InputError("Set both QUADLENS_USERNAME and QUADLENS_PASSWORD, or neither.")
    return authorization(os.environ.get("QUADLENS_API_KEY"), (user, password) if user and password else None)


def checked_header(value: str) -> str:
    """Refuse what HTTP cannot carry, before the HTTP library quotes it in an error of its own."""
    if not (value.isascii() and value.isprintable()):
        raise InputError("The credentials hold a line break or a character outside ASCII. Copy them again.")
    return value


def open_transport(nodes: Sequence[NodeConfig], ca_certs: str | os.PathLike[str] | None) -> Transport:
    """Return a connection pool for the hosts. Certificates are always verified."""
    nodes = [node.replace(connections_per_node=CONNECTIONS_PER_HOST) for node in nodes]
    if len({node.scheme for node in nodes}) > 1:
        raise InputError("The engine URLs mix http:// and https://, which would send credentials in the clear.")
    if ca_certs and nodes[0].scheme == "https":
        path = str(Path(ca_certs).expanduser())
        try:
            ssl.create_default_context(cafile=path)
        except OSError as error:
            reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise InputError(f"Cannot use the CA file {path}: {reason}.") from None
        nodes = [node.replace(ca_certs=path) for node in nodes]
    return Transport(nodes, node_class=PlainNode) if nodes[0].scheme == "http" else Transport(nodes)


def _parse_url(url: str) -> tuple[NodeConfig, str | None]:
    try:
        parts = urlsplit(url.strip())
        # An unescaped / ? or # in a password pushes the rest of it out of the credentials.
        if not parts.hostname or "@" in parts.path or parts.query or parts.fragment or "," in parts.hostname:
            raise ValueError
        default_port = DEFAULT_PORTS[parts.scheme]
        node = NodeConfig(parts.scheme, parts.hostname, parts.port or default_port, path_prefix=parts.path.rstrip("/"))
    except AttributeError, KeyError, ValueError:
        raise InputError(
            "The engine URL is not valid. Write http://HOST:PORT or https://USER:PASSWORD@HOST:PORT/PREFIX, "
            "with / ? and # in a password percent-encoded."
        ) from None
    credentials = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    return node, authorization(None, credentials)


def _base64(text: str) -> str:
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()
