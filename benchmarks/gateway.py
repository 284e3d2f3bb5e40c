"""`quadlens serve` under load, the time that it adds to a search, and commands that borrow its model.

python -m benchmarks.gateway [--index NAME] [--url URL] [--model NAME] [--seconds N]
"""

import argparse
import base64
import io
import json
import random
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import numpy as np
import orjson
import psutil
from PIL import Image

from quadlens import Collection
from quadlens.cli.demo import SAMPLE
from quadlens.vision.stored import encoder_for

CLIENTS = 16
QUADLENS = [sys.executable, "-m", "quadlens", "--quiet"]


class Caller:
    """Sends searches, on one kept connection for each thread."""

    def __init__(self, url: str, index: str):
        self._host, self._path = urlsplit(url).netloc, f"/{index}/_search"
        self._local = threading.local()

    def __call__(self, body: dict) -> list[str]:
        """Return the hits' ids. Raises `HTTPException` for anything but a 200 with hits."""
        connection = vars(self._local).pop("connection", None) or HTTPConnection(self._host, timeout=120)
        connection.request("POST", self._path, orjson.dumps(body))
        reply = connection.getresponse()
        hits = orjson.loads(reply.read()).get("hits", {}).get("hits")
        self._local.connection = connection
        if reply.status != 200 or not hits:
            raise HTTPException(f"status {reply.status}, no hits")
        return [hit["_id"] for hit in hits]


def run(index: str | None = None, url: str | None = None, *, model: str = "siglip2", seconds: float = 60) -> dict:
    """Measure a gateway on an existing collection, or on the demo's pictures in a new one."""
    with ExitStack() as stack:
        collection = Collection(index or f"bench-gateway-{secrets.token_hex(3)}", url)
        if index is None:
            collection.add_images(SAMPLE, SAMPLE / "catalog.csv", model=model)
            stack.callback(collection.drop)
        manifest = collection.read(lambda reader: reader.generation.manifest)
        kinds = [] if manifest.embedder is None else ["image"]
        kinds += ["describe"] if kinds and encoder_for(manifest).reads_text else []
        ids = [hit.id for hit in collection.search(filter={"match_all": {}}, k=1000, fields=[]).hits]
        where = ["--index", collection.name, "--json", *(["--url", url] if url else [])]
        server, address = stack.enter_context(_serving(where))
        ask = Caller(address, collection.name)
        embedding = {kind: partial(_fresh_search, kind) for kind in kinds}
        return {
            "documents": collection.read(lambda reader: reader.recent_count([])),
            "model": manifest.embedder and manifest.embedder["model"],
            "by_id_ms": _added_time(collection, ask, ids, seconds / 4),
            "load": _load(
                ask, {"id": partial(_by_id, ids), "nested": partial(_nested, ids), **embedding}, server, seconds
            ),
            "embeddings_per_second": {kind: _batching(ask, make, seconds / 8) for kind, make in embedding.items()},
            "command_seconds": {kind: _command(kind, where, max(1, round(seconds / 8))) for kind in kinds},
        }


@contextmanager
def _serving(where: list[str]) -> Iterator[tuple[psutil.Process, str]]:
    with subprocess.Popen([*QUADLENS, "serve", "--port", "0", *where], stdout=subprocess.PIPE) as server:
        try:
            yield psutil.Process(server.pid), json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


def _added_time(collection: Collection, ask: Caller, ids: list[str], seconds: float) -> dict:
    """Ask both ways in turn, swapping which goes first, since the second finds the engine's caches warm."""
    ways = {
        "library": lambda id: collection.search(like=id),
        "gateway": lambda id: ask({"query": {"similar_image": {"id": id}}}),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    order, end = list(ways), time.monotonic() + seconds
    while time.monotonic() < end:
        id = random.choice(ids)
        order.reverse()
        for name in order:
            times[name].append(_timed(partial(ways[name], id)))
    # The first third lets the engine compile its hot paths.
    library, gateway = (1000 * median(each[len(each) // 3 :]) for each in times.values())
    return {"library": round(library, 2), "gateway": round(gateway, 2), "added": round(gateway - library, 2)}


def _load(ask: Caller, makers: dict[str, Callable[[], dict]], server: psutil.Process, seconds: float) -> dict:
    """Run the clients, shared evenly between the kinds of search."""
    times: dict[str, list[float]] = {kind: [] for kind in makers}
    errors: list[str] = []
    end = time.monotonic() + seconds

    def client(kind: str) -> None:
        while time.monotonic() < end:
            try:
                times[kind].append(_timed(partial(ask, makers[kind]())))
            except (OSError, HTTPException) as error:
                errors.append(f"{kind}: {error!r}")

    memory = [server.memory_info().rss >> 20]
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, list(makers)[number % len(makers)]) for number in range(CLIENTS)]
        while wait(clients, seconds / 6).not_done:
            memory.append(server.memory_info().rss >> 20)
    for finished in clients:
        finished.result()
    return {
        "clients": CLIENTS,
        "seconds": seconds,
        "errors": dict(Counter(errors)),
        "searches": {kind: len(each) for kind, each in times.items()},
        "median_ms": {kind: round(1000 * median(each), 1) for kind, each in times.items() if each},
        "memory_mib": memory,
    }


def _batching(ask: Caller, make: Callable[[], dict], seconds: float) -> dict:
    """Return the searches a second with one client, and with all. Embeddings run on one thread either way."""

    def client(end: float) -> int:
        count = 0
        while time.monotonic() < end:
            ask(make())
            count += 1
        return count

    rates = {}
    for clients in (1, CLIENTS):
        start = time.monotonic()
        with ThreadPoolExecutor(clients) as pool:
            count = sum(pool.map(client, [start + seconds] * clients))
        rates[f"{clients}_at_once"] = round(count / (time.monotonic() - start), 1)
    return rates


def _command(kind: str, where: list[str], runs: int) -> float:
    times = []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "query.jpg")
        for _ in range(runs):
            file.write_bytes(_fresh_picture())
            command = [*QUADLENS, "search", f"--{kind}", str(file) if kind == "image" else _fresh_text(), *where]
            times.append(_timed(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)))
    return round(median(times), 2)


def _by_id(ids: list[str]) -> dict:
    return {"query": {"similar_image": {"id": random.choice(ids)}}}


def _nested(ids: list[str]) -> dict:
    clauses = {"must": _by_id(ids)["query"], "should": {"prefix": {"quadlens.tags": "00"}}}
    return {"query": {"bool": clauses}, "aggs": {"looks": {"terms": {"field": "quadlens.tags"}}}}


def _fresh_search(kind: str) -> dict:
    """Return a search by an example that is in no cache."""
    example = base64.b64encode(_fresh_picture()).decode() if kind == "image" else _fresh_text()
    return {"query": {"similar_image": {kind: example}}}


def _fresh_text() -> str:
    return f"a red thing with the number {random.randrange(10**9)} on it"


def _fresh_picture() -> bytes:
    blocks, file = np.random.default_rng().integers(256, size=(12, 16, 3), dtype=np.uint8), io.BytesIO()
    Image.fromarray(blocks).resize((640, 480)).save(file, "JPEG")
    return file.getvalue()


def _timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--index", help="an existing collection; by default the demo's pictures are indexed")
    parser.add_argument("--url", help="the cluster; by default QUADLENS_URL, or the local engine")
    parser.add_argument("--model", default="siglip2", help="the model for a new collection")
    parser.add_argument("--seconds", type=float, default=60, help="the length of the load; other parts scale with it")
    print(json.dumps(run(**vars(parser.parse_args())), indent=2))
