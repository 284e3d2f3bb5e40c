"""What the indexer's tests share: a plain view of the engine, a proxy that misbehaves, and a command to kill."""

import base64
import http.client
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import numpy as np
import urllib3
from PIL import Image

from tests.samples import Palette, paint

LONG = 120  # Seconds to wait for what must happen


def fill(folder, seeds):
    for seed in seeds:
        paint(folder / f"{seed}.png", seed)
    return folder


def counts(report):
    return report.added, report.updated, report.unchanged, report.removed


def documents(collection):
    """Return every `_source` by id, as any client sees it now."""
    hits = collection.engine.request("POST", f"/{collection.name}/_search", {"size": 10_000})["hits"]["hits"]
    sources = {hit["_source"].get("quadlens", {}).get("id", hit["_id"]): hit["_source"] for hit in hits}
    assert len(sources) == len(hits), "an id is doubled"
    return sources


def indices(collection):
    return sorted(collection.engine.request("GET", f"/quadlens.{collection.name}.*/_alias"))


def annotate(collection, id, **fields):
    """Add fields to a document, as a user of the engine would."""
    collection.engine.request("POST", f"/{collection.name}/_update/{quote(id, safe='')}", {"doc": fields})


def vector_of(source):
    exponent, *levels = np.frombuffer(base64.b64decode(source["quadlens"]["vector"]), "<i2")
    return np.array(levels) * 2.0 ** int(exponent)


def assert_mirrors(collection, folder):
    """Check that there is a document for each file and no other, with the vector of that very file."""
    found = documents(collection)
    assert set(found) == {file.relative_to(folder).as_posix() for file in folder.rglob("*.png")}
    for id, source in found.items():
        with Image.open(folder / id) as image:
            (expected,) = Palette().embed_images([image])
        np.testing.assert_allclose(vector_of(source), expected / np.linalg.norm(expected), atol=1e-4, err_msg=id)


def assert_holds(collection, vectors):
    """Check that the ids are the row numbers, and that a search finds each of some rows first."""
    found = documents(collection)
    assert set(found) == set(map(str, range(len(vectors))))
    stored = [vector_of(found[str(row)]) for row in range(len(vectors))]
    np.testing.assert_allclose(stored, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), atol=1e-4)
    for row in (0, len(vectors) - 1):
        assert collection.search(vector=vectors[row], k=1).hits[0].id == str(row)


@dataclass
class Request:
    """A request that the proxy has caught. A reply is a status and a body."""

    engine_url: str
    method: str
    target: str
    body: bytes
    content_type: str

    def forward(self, body=None):
        url = urlsplit(self.engine_url)
        login = url.username and unquote(f"{url.username}:{url.password}")
        headers = {"content-type": self.content_type, **urllib3.make_headers(basic_auth=login)}
        connection = http.client.HTTPConnection(url.hostname, url.port, timeout=LONG)
        try:
            connection.request(self.method, self.target, body or self.body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()


def refusal(status, kind):
    return status, json.dumps({"status": status, "error": {"type": kind, "reason": kind}}).encode()


class Proxy:
    """Stands before the tests' engine, and lets a test answer chosen requests itself."""

    def __init__(self, engine_url):
        self.engine_url = engine_url
        self.url = None  # Set once it is served
        self.seen = []
        self.closing = threading.Event()
        self._rules = []
        self._lock = threading.Lock()

    def on(self, pattern, answer, *, times=1, skip=0):
        """Have `answer` reply to requests whose "METHOD /target" matches. If it gives None, the proxy hangs up."""
        self._rules.append((re.compile(pattern), iter([None] * skip + [answer] * times)))

    def hold(self, pattern):
        """Deliver a request but leave it unanswered, and return an event that is set when it has come."""
        arrived = threading.Event()

        def stall(request):
            request.forward()
            arrived.set()
            self.closing.wait()

        self.on(pattern, stall)
        return arrived

    def answer(self, caught):
        content_type = caught.headers.get("content-type", "application/json")
        request = Request(self.engine_url, caught.command, caught.path, caught.body, content_type)
        line = f"{request.method} {request.target}"
        with self._lock:
            self.seen.append(line)
            matching = (next(answers, None) for pattern, answers in self._rules if pattern.search(line))
            answer = next(filter(None, matching), Request.forward)
        return answer(request)


class Watched(Palette):
    """The commands' embedder. It notes each picture in a file, and can be told to stall."""

    def __init__(self):
        super().__init__()
        self.fingerprint = os.environ["WATCHED_LOG"]

    def embed_images(self, images):
        if self.images >= float(os.environ.get("WATCHED_STALL", "inf")):
            print("stalled", flush=True)  # noqa: T201
            time.sleep(LONG)
        if "WATCHED_STALL" in os.environ:
            time.sleep(0.6)  # Long enough for the store to be saved between batches
        with Path(os.environ["WATCHED_LOG"]).open("a") as log:
            log.write("." * len(images))
        return super().embed_images(images)


class Commands:
    """Runs `quadlens` on one collection, in processes that have `Watched` installed as the model `palette`."""

    def __init__(self, collection, folder):
        self._collection = collection
        self._log = folder / "embedded"
        package = folder / "watched-1.dist-info"
        package.mkdir(parents=True)
        (package / "METADATA").write_text("Name: watched\nVersion: 1\n")
        (package / "entry_points.txt").write_text(f"[quadlens.embedders]\npalette = {__name__}:Watched\n")
        self._log.touch()
        search_path = os.pathsep.join([str(folder), str(Path(__file__).parents[2])])
        self._environment = {"PYTHONPATH": search_path, "WATCHED_LOG": str(self._log)}

    @property
    def embedded(self):
        return self._log.stat().st_size

    @contextmanager
    def start(self, *arguments, url=None, **environment):
        where = ["--index", self._collection.name, "--url", url or url_with_login(self._collection.engine), "--json"]
        command = [sys.executable, "-m", "quadlens", *map(str, arguments), *where]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=os.environ | self._environment | environment, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments):
        with self.start(*arguments) as process:
            return printed(process)


def url_with_login(engine):
    """Return a URL that also works from another home, as when a test plays a second machine."""
    scheme, _, encoded = engine._headers.get("authorization", "").partition(" ")
    login = f"{quote(base64.b64decode(encoded), safe=':')}@" if scheme == "Basic" else ""
    return engine.url.replace("//", f"//{login}")


def printed(process):
    """Wait for a command to succeed, and return its JSON."""
    output, errors = process.communicate(timeout=LONG)
    assert process.returncode == 0, errors
    return json.loads(output)
