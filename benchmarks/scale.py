"""The indexer at size: time and memory, a rerun over unchanged files, growth, and the commands' start-up."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks import datasets
from benchmarks.clients import QUADLENS, Caller, serving
from benchmarks.race import race
from benchmarks.replay import Replay, write_pictures
from benchmarks.report import publish, seconds
from benchmarks.truth import Truth
from quadlens import Collection
from quadlens.plugin.connection import Engine

SIZES = (10_000, 100_000, 1_000_000)
FILES = 70_000
_RERUN = "from benchmarks.scale import index_files; import sys; index_files(*sys.argv[1:])"


def sizes(engine: Engine) -> None:
    """Index a memory-mapped file through the CLI. Beyond sift's own size, its descriptors come again, mirrored."""
    data = datasets.sift()
    mirrored = data.vectors.reshape(-1, 4, 4, 8)[:, :, ::-1, ::-1].reshape(-1, 128)
    vectors, queries, rows = np.vstack([data.vectors, mirrored]), data.queries[:500], []
    for size in SIZES:
        collection = Collection(f"sift-{size}", engine, cache=False)
        with tempfile.TemporaryDirectory() as folder:
            np.save(file := Path(folder, "vectors.npy"), vectors[:size])
            command = [*QUADLENS, "index", "--vectors", file, "--metric", "l2", "--url", engine.url]
            spent, peak = _watch([*command, "--index", collection.name])
        outcome = _measure(collection, queries, Truth(vectors[:size], "l2"))
        rows.append(
            [f"{size:,}", f"{spent:.0f}", f"{peak / 1e6:.0f}", f"{outcome.recall:.3f}", f"{outcome.median:.2f}"]
        )
        collection.drop()
    publish("sizes", ["Vectors", "Seconds to index", "Peak MB beyond the mapping", "Recall@10", "Median ms"], rows)


def growth(engine: Engine) -> None:
    """Begin with 50 vectors and add fashion a class at a time, asking about each class as it arrives."""
    data = datasets.fashion()
    order = np.argsort(data.labels, kind="stable")
    vectors, ends = data.vectors[order], np.bincount(data.labels).cumsum()
    collection, rows = Collection("growing", engine, cache=False), []
    collection.add_vectors(vectors[:50])
    for label, (start, end) in enumerate(zip([50, *ends], ends, strict=False)):
        collection.add_vectors(vectors[start:end])
        queries = data.queries[data.query_labels == label] if end < len(vectors) else data.queries
        outcome = _measure(collection, queries, Truth(vectors[:end], data.metric))
        rows.append(
            [f"{end:,}", f"{collection.status()['fitted']:,}", f"{outcome.recall:.3f}", f"{outcome.median:.2f}"]
        )
    publish("growth", ["Vectors", "At the last fit", "Recall@10", "Median ms"], rows)
    collection.drop()


def commands(engine: Engine) -> None:
    """Time a search through each interface, and other whole processes, against a collection of 70,000 files."""
    with tempfile.TemporaryDirectory() as folder:
        write_pictures(Path(folder), FILES)
        collection = index_files(engine.url, folder)
        where = ["--url", engine.url, "--index", collection.name]
        timed = [
            ("`quadlens search --like`", [*QUADLENS, "search", "--like", "0/1.png", *where], 15),
            ("`quadlens --help`", [*QUADLENS, "--help"], 15),
            (f"Indexing {FILES:,} unchanged files again", [sys.executable, "-c", _RERUN, engine.url, folder], 3),
        ]
        rows = _by_id(collection, where)
        rows += [[name, f"{1000 * median(_quietly(line) for _ in range(runs)):,.0f}"] for name, line, runs in timed]
    publish("commands", ["Work", "Median ms"], rows)
    collection.drop()


def index_files(url: str, folder: str) -> Collection:
    """Index the pictures that stand for fashion's vectors."""
    vectors = np.load(datasets.CACHE / "fashion.npy", mmap_mode="r")
    collection = Collection("files", url, embedder=Replay("fashion", vectors))
    report = collection.add_images(folder, thumbnails=False)
    if report.added + report.unchanged != FILES:
        raise RuntimeError(f"Expected {FILES} files: {report}")
    return collection


def _by_id(collection: Collection, where: list[str]) -> list[list[str]]:
    ids = [f"{row // 1000}/{row}.png" for row in range(0, FILES, 100)]
    with serving([*where, "--json"]) as (_, address):
        ask = Caller(address, collection.name)
        ways = {
            "`Collection.search(like=...)`": lambda id: collection.search(like=id),
            "`similar_image` by id, through the gateway": lambda id: ask({"query": {"similar_image": {"id": id}}}),
        }
        askers = [lambda number, way=way: way(ids[number]) and [] for way in ways.values()]
        *_, outcomes = (race(askers, [np.zeros(1)] * len(ids)) for _ in range(3))  # The first two warm up.
    return [[name, f"{outcome.median:.2f}"] for name, outcome in zip(ways, outcomes, strict=True)]


def _measure(collection: Collection, queries: np.ndarray, truth: Truth):
    def ask(number: int) -> list[str]:
        return [hit.id for hit in collection.search(vector=queries[number]).hits]

    tops = truth.top(queries)
    race([ask] * 3, tops)  # The engine compiles its hot paths.
    return race([ask], tops)[0]


def _quietly(command: list) -> float:
    return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def _watch(command: list) -> tuple[float, int]:
    """Return a process's seconds, and its peak resident bytes less those of mapped files."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([os.fspath(word) for word in command])
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak
