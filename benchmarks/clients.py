"""Reaching quadlens from outside the process: its command and its gateway."""

import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

import orjson
import psutil

QUADLENS = [sys.executable, "-m", "quadlens", "--quiet"]
_JSON = {"content-type": "application/json"}


class Caller:
    """Sends searches, on one kept connection for each thread."""

    def __init__(self, url: str, index: str):
        self._host, self._path = urlsplit(url).netloc, f"/{index}/_search"
        self._local = threading.local()

    def __call__(self, body: dict) -> list[str]:
        """Return the hits' ids. Raises `HTTPException` for anything but a 200 with hits."""
        connection = vars(self._local).pop("connection", None) or HTTPConnection(self._host, timeout=120)
        connection.request("POST", self._path, orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY), _JSON)
        reply = connection.getresponse()
        hits = orjson.loads(reply.read()).get("hits", {}).get("hits")
        self._local.connection = connection
        if reply.status != 200 or not hits:
            raise HTTPException(f"status {reply.status}, no hits")
        return [hit["_id"] for hit in hits]


@contextmanager
def serving(where: list[str]) -> Iterator[tuple[psutil.Process, str]]:
    """Run `quadlens serve` with these options, and yield its process and URL."""
    with subprocess.Popen([*QUADLENS, "serve", "--port", "0", *where], stdout=subprocess.PIPE) as server:
        try:
            yield psutil.Process(server.pid), json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()
