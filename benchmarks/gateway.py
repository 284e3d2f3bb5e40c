"""`quadlens serve` under load, the time that it adds to a search, and commands that borrow its model."""

import base64
import io
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from http.client import HTTPException
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from PIL import Image

from benchmarks import report
from benchmarks.clients import QUADLENS, Caller, serving
from benchmarks.race import rate
from quadlens import Collection
from quadlens.cli.demo import SAMPLE
from quadlens.plugin.connection import Engine

CLIENTS = 16
SECONDS = 60


def run(engine: Engine) -> None:
    """Measure a gateway on the demo's pictures, with the default model."""
    collection = Collection("served", engine)
    collection.add_images(SAMPLE, SAMPLE / "catalog.csv")
    ids = collection.select(filter={"match_all": {}})
    where = ["--index", collection.name, "--json", "--url", engine.url]
    embedding = {kind: partial(_fresh_search, kind) for kind in ("image", "describe")}
    with serving(where) as (server, address):
        ask = Caller(address, collection.name)
        rows = [*_added_time(collection, ask, ids, SECONDS / 3)]
        rows += _load(ask, {"id": partial(_by_id, ids), "nested": partial(_nested, ids), **embedding}, server, SECONDS)
        for kind, make in embedding.items():
            rows.append(
                [f"New `{kind}` searches a second, 1 and {CLIENTS} clients", _batching(ask, make, SECONDS / 12)]
            )
            rows.append([f"`quadlens search --{kind}`, whole process, s", _command(kind, where, runs=7)])
    report.publish("gateway", ["Measure", "Result"], rows)
    collection.drop()


def _added_time(collection: Collection, ask: Caller, ids: list[str], seconds: float) -> list:
    """Ask both ways in turn, swapping which goes first, since the second finds the engine's caches warm."""

    def refused() -> None:
        with suppress(HTTPException):
            ask({"scroll": "1m"})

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
            times[name].append(report.seconds(partial(ways[name], id)))
    hops = [report.seconds(refused) for _ in range(1000)]
    # The first third lets the engine compile its hot paths.
    alone = [median(each[len(each) // 3 :]) for each in times.values()]
    turns = [
        [rate(lambda way=way: way(random.choice(ids)), CLIENTS, seconds / 10) for way in ways.values()]
        for _ in range(5)
    ]
    return [
        ["By id, 1 client: `Collection.search`, gateway, added, ms", _difference(*alone)],
        [
            f"The same with {CLIENTS} clients, as time over searches answered",
            _difference(*1 / np.median(turns, axis=0)),
        ],
        ["A search that is refused without asking the engine, ms", f"{1000 * median(hops):.2f}"],
    ]


def _difference(library: float, gateway: float) -> str:
    return ", ".join(f"{1000 * seconds:.2f}" for seconds in (library, gateway, gateway - library))


def _load(ask: Caller, makers: dict[str, Callable[[], dict]], server: psutil.Process, seconds: float) -> list:
    """Run the clients, shared evenly between the kinds of search."""
    times: dict[str, list[float]] = {kind: [] for kind in makers}
    errors: list[str] = []
    end = time.monotonic() + seconds

    def client(kind: str) -> None:
        while time.monotonic() < end:
            try:
                times[kind].append(report.seconds(partial(ask, makers[kind]())))
            except (OSError, HTTPException) as error:
                errors.append(f"{kind}: {error!r}")

    memory = [server.memory_info().rss >> 20]
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, list(makers)[number % len(makers)]) for number in range(CLIENTS)]
        while wait(clients, seconds / 6).not_done:
            memory.append(server.memory_info().rss >> 20)
    for finished in clients:
        finished.result()
    return [
        [f"{CLIENTS} clients for {seconds:g} s: searches, errors", f"{sum(map(len, times.values())):,}, {len(errors)}"],
        ["The server's MiB, at even intervals", ", ".join(map(str, memory))],
    ]


def _batching(ask: Caller, make: Callable[[], dict], seconds: float) -> str:
    """Return the searches a second with one client, and with all. Embeddings run on one thread either way."""
    return ", ".join(f"{rate(lambda: ask(make()), clients, seconds):.1f}" for clients in (1, CLIENTS))


def _command(kind: str, where: list[str], runs: int) -> float:
    times = []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "query.jpg")
        for _ in range(runs):
            file.write_bytes(_fresh_picture())
            command = [*QUADLENS, "search", f"--{kind}", str(file) if kind == "image" else _fresh_text(), *where]
            times.append(report.seconds(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)))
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
