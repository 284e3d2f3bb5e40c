"""Borrowing the loaded model of a running `quadlens serve`, which saves importing torch and reading weights.

A server listens on a Unix socket in a folder that only its account can enter, and links to it from the home.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlencode

import numpy as np

from quadlens.home import home
from quadlens.schemas.arrays import Floats
from quadlens.schemas.manifest import Manifest

LINKS = "servers"
PATH = "/_quadlens/embed"
FINGERPRINT_HEADER = "x-quadlens-fingerprint"
SUPPORTED = hasattr(socket, "AF_UNIX")
_PATIENCE_SECONDS = 30


def embed(manifest: Manifest, example: str | bytes | Path, crop: tuple[int, ...] | None = None) -> Floats | None:
    """Return the vector of a description or a picture, or None if no server offers it.

    Every failure is silent, since the caller's own attempt will explain what is wrong with an example.
    """
    kind = "text" if isinstance(example, str) else "picture"
    name, *_ = manifest.aliases or [manifest.collection]
    asked = {"index": name, "fingerprint": manifest.fingerprint, "kind": kind, "crop": crop or ()}
    for address in _own_sockets():
        with suppress(OSError, HTTPException, ValueError), closing(HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(_PATIENCE_SECONDS)
            connection.sock.connect(str(address))
            _post(connection, f"{PATH}?{urlencode(asked, doseq=True)}", example)
            reply = connection.getresponse()
            if reply.status == 200 and reply.getheader(FINGERPRINT_HEADER) == manifest.fingerprint:
                return np.frombuffer(reply.read(), np.float32).reshape(manifest.dimension)
    return None


def _post(connection: HTTPConnection, target: str, example: str | bytes | Path) -> None:
    if isinstance(example, Path):
        with example.open("rb") as file:
            connection.request("POST", target, file, {"content-length": str(example.stat().st_size)})
    else:
        connection.request("POST", target, example.encode() if isinstance(example, str) else example)


def _own_sockets() -> Iterator[Path]:
    for link in (home() / LINKS).glob("*") if SUPPORTED else ():
        with suppress(OSError):
            address = link.readlink()
            # Once a server's temporary folder is gone, any account can make another of that name.
            if address.parent.lstat().st_uid == os.getuid():
                yield address
