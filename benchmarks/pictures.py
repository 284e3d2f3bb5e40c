"""A folder of camera-sized JPEGs to searchable: quadlens against the usual recipe, each as a whole process."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import datasets
from benchmarks.clients import QUADLENS
from benchmarks.peer import LuceneHnsw
from benchmarks.report import PAGE, publish, seconds
from quadlens import Collection
from quadlens.plugin.connection import Engine

PICTURES = 100
SIZE = (4000, 3000)
DIMENSION = 768
_USUAL = [sys.executable, "-m", "benchmarks.usual_recipe", datasets.SIGLIP]


def run(engine: Engine, count: int = PICTURES, page: Path = PAGE) -> None:
    """Publish the table."""
    _contest(engine, camera_folder(2))  # So that neither pays for downloading or first reading the libraries and model
    folder = camera_folder(count)
    ours, theirs, overlap = _contest(engine, folder)
    megabytes = np.mean([file.stat().st_size for file in folder.iterdir()]) / 1e6
    row = [count, f"{megabytes:.1f}", f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}", f"{overlap:.3f}"]
    publish("pictures", ["JPEGs", "MB each", "quadlens, s", "Usual recipe, s", "Ratio", "Top-10 overlap"], [row], page)


def camera_folder(count: int) -> Path:
    """Return a folder of 12-megapixel JPEGs, cut from the JPEG wallpapers and named by number."""
    folder = datasets.CACHE / f"camera-{count}"
    if folder.exists():
        return folder
    sources = [path for path in datasets.wallpapers() if path.suffix == ".jpg"]
    pieces, save = np.random.default_rng(0).uniform((0, 0, 0.4), 1, (count, 3)), datasets.camera(SIZE)

    def write(destination: Path, number: int) -> None:
        picture = Image.open(sources[number % len(sources)]).convert("RGB")
        extent = pieces[number, 2] * min(np.divide(picture.size, SIZE)) * np.array(SIZE)
        corner = pieces[number, :2] * (picture.size - extent)
        piece = picture.resize(SIZE, Image.Resampling.BILINEAR, (*corner, *corner + extent))
        save(piece, destination / f"{number}.jpg")

    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        (unfinished := Path(scratch, "pictures")).mkdir()
        list(pool.map(partial(write, unfinished), range(count)))
        unfinished.rename(folder)
    return folder


def _contest(engine: Engine, folder: Path) -> tuple[float, float, float]:
    """Return our seconds, theirs, and the mean overlap of each picture's nearest 10 others."""
    collection, peer = Collection(folder.name, engine), LuceneHnsw(engine, f"hnsw-{folder.name}", DIMENSION, "cosine")
    with tempfile.TemporaryDirectory() as scratch:
        execute = partial(subprocess.run, check=True, env=os.environ | {"QUADLENS_HOME": scratch})  # An empty store
        ours = seconds(lambda: execute([*QUADLENS, "index", folder, "--url", engine.url, "--index", collection.name]))
        theirs = seconds(lambda: execute([*_USUAL, engine.url, peer.name, folder]))

    overlaps = []
    for file in folder.iterdir():
        vector = np.float32(engine.request("GET", f"/{peer.name}/_source/{file.stem}")["vector"])
        nearest = peer.search(vector, 100, {"bool": {"must_not": {"ids": {"values": [file.stem]}}}})
        found = [Path(hit.id).stem for hit in collection.search(like=file.name).hits]
        overlaps.append(np.isin(nearest, found).mean())
    collection.drop()
    engine.request("DELETE", f"/{peer.name}")
    return ours, theirs, float(np.mean(overlaps))
