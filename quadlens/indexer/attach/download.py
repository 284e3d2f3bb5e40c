"""Fetching a URL that a document names, and that therefore cannot be trusted."""

import http.client
import ipaddress
import socket
import ssl
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import urljoin

from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from quadlens.errors import InputError, UnreadableImage
from quadlens.indexer.attach.limits import MAX_REDIRECTS
from quadlens.plugin.address import DEFAULT_PORTS

_REDIRECTS = {301, 302, 303, 307, 308}
_HEADERS = {"User-Agent": "quadlens", "Accept": "image/*, */*;q=0.5"}
_CONNECT_SECONDS = 10.0
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
# Internal, though Python may call them global: protocol assignments, and Azure's platform address
_ALSO_PRIVATE = (ipaddress.IPv4Network("192.0.0.0/24"), ipaddress.IPv4Network("168.63.129.16/32"))


def is_public(address: str) -> bool:
    """Whether an IP address is on the open internet. IPv4 inside IPv6 is judged as the IPv4 address."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv4Address):
        return ip.is_global and not ip.is_multicast and not any(ip in network for network in _ALSO_PRIVATE)
    inner = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
    return is_public(str(inner)) if inner else ip.is_global and ip in _GLOBAL_UNICAST


class Downloader:
    """Saves URLs to files within limits. Safe to share between threads.

    Its errors never repeat a URL, which may hold a signature.
    """

    def __init__(self, allowed_hosts: Iterable[str], max_bytes: int, timeout: float):
        if max_bytes < 1 or not 0 < timeout <= threading.TIMEOUT_MAX:
            raise InputError(f"max_bytes is {max_bytes} and timeout is {timeout}. Both must be finite and above 0.")
        self._allowed = {_host_and_port(name) for name in allowed_hosts}
        self._max_bytes = max_bytes
        self._timeout = timeout

    def save(self, url: str, file: Path) -> None:
        """Write the URL's content to `file`, or raise `UnreadableImage`."""
        deadline = time.monotonic() + self._timeout
        try:
            for _ in range(1 + MAX_REDIRECTS):
                with self._get(url, deadline) as response:
                    location = response.getheader("location")
                    if response.status not in _REDIRECTS or not location:
                        return self._copy(response, file)
                url = urljoin(url, location)
        except UnreadableImage:
            raise
        except TimeoutError:
            raise UnreadableImage(f"its server was too slow; --timeout is {self._timeout:g} s") from None
        except OSError as error:
            raise UnreadableImage(f"the download failed: {error.strerror or error}") from None
        except ValueError, http.client.InvalidURL:
            raise UnreadableImage("its URL is not valid") from None
        except http.client.HTTPException:
            raise UnreadableImage("its server's answer is cut short or is not HTTP") from None
        raise UnreadableImage(f"its URL redirects more than {MAX_REDIRECTS} times")

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    @contextmanager
    def _get(self, url: str, deadline: float) -> Iterator[http.client.HTTPResponse]:
        parts = parse_url(url)
        if parts.scheme not in DEFAULT_PORTS or not parts.host:
            raise UnreadableImage("only http and https URLs are fetched")
        host, port = parts.host.strip("[]"), parts.port or DEFAULT_PORTS[parts.scheme]
        with (
            self._connect(host, port, deadline) as plain,
            _cut_off(plain, deadline),
            closing(http.client.HTTPConnection(host, port)) as connection,
        ):
            connection.sock = self._tls.wrap_socket(plain, server_hostname=host) if parts.scheme == "https" else plain
            connection.request("GET", parts.request_uri, headers={"Host": parts.netloc or host, **_HEADERS})
            with connection.getresponse() as response:
                yield response

    def _connect(self, host: str, port: int, deadline: float) -> socket.socket:
        """Look the name up once and connect to an address that passed, so that a second answer cannot differ."""
        addresses = [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        if self._allowed.isdisjoint({(host, None), (host, port)}):
            addresses = [address for address in addresses if is_public(address)]
        failure: Exception = UnreadableImage(f"{host} is a private address; if you trust it, add --allow-host {host}")
        for address in addresses:
            try:
                patience = max(min(_CONNECT_SECONDS, deadline - time.monotonic()), 0.001)
                connection = socket.create_connection((address, port), patience)
            except OSError as error:
                failure = error
            else:
                connection.settimeout(self._timeout)
                return connection
        raise failure

    def _copy(self, response: http.client.HTTPResponse, file: Path) -> None:
        if response.status != 200:
            raise UnreadableImage(f"its server answered HTTP {response.status}")
        with file.open("wb") as saved:
            # `length` counts down the bytes that the server has promised.
            while saved.tell() + (response.length or 0) <= self._max_bytes:
                if not saved.write(response.read(1 << 16)):
                    if response.length:
                        raise http.client.IncompleteRead(b"")
                    return
        raise UnreadableImage(f"it is larger than --max-bytes, which is {self._max_bytes:,}")


@contextmanager
def _cut_off(connection: socket.socket, deadline: float) -> Iterator[None]:
    """End a connection at the deadline. A socket's own timeout starts anew with every byte that trickles in."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        with suppress(OSError):
            handle.shutdown(socket.SHUT_RDWR)

    with connection.dup() as handle:  # TLS takes the original over.
        timer = threading.Timer(deadline - time.monotonic(), expire)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            if expired.is_set():
                raise TimeoutError


def _host_and_port(name: str) -> tuple[str, int | None]:
    with suppress(LocationParseError):
        parts = parse_url(f"http://{name}")
        if parts.host and not (parts.path or parts.auth or parts.query or "*" in name):
            return parts.host.strip("[]"), parts.port
    raise InputError(f"Cannot allow the host {name!r}. Give one whole name, such as media.internal or 10.0.0.7:8080.")
