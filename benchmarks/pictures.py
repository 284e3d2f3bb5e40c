"""A folder of camera-sized JPEGs to searchable: quadlens against the usual recipe, each as a whole process."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from benchmarks import datasets
from benchmarks.clients import QUADLENS
from benchmarks.peer import LuceneHnsw
from benchmarks.report import PAGE, publish, seconds
from quadlens import Collection
from quadlens.plugin.connection import Engine, connect

PICTURES = 100
SIZE = (4000, 3000)
BATCH = 8
_USUAL = "from benchmarks.pictures import index_as_usual; import sys; index_as_usual(*sys.argv[1:])"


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
    random = np.random.default_rng(0)
    pieces = random.uniform((0, 0, 0.4), 1, (count, 3))
    # An enlarged picture is too smooth: without a sensor's grain it would be far smaller and quicker to decode.
    grain = Image.fromarray(random.normal(128, 4, SIZE[::-1]).round().astype(np.uint8)).convert("RGB")

    def write(destination: Path, number: int) -> None:
        picture = Image.open(sources[number % len(sources)]).convert("RGB")
        extent = pieces[number, 2] * min(np.divide(picture.size, SIZE)) * np.array(SIZE)
        corner = pieces[number, :2] * (picture.size - extent)
        piece = picture.resize(SIZE, Image.Resampling.BILINEAR, (*corner, *corner + extent))
        ImageChops.add(piece, grain, offset=-128).save(destination / f"{number}.jpg", quality=92)

    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        (unfinished := Path(scratch, "pictures")).mkdir()
        list(pool.map(partial(write, unfinished), range(count)))
        unfinished.rename(folder)
    return folder


def index_as_usual(url: str, name: str, folder: str, saved: str) -> None:
    """Embed in float32 through transformers and a DataLoader, and write to native k-NN. Also save the vectors."""
    import torch
    from transformers import AutoImageProcessor, SiglipVisionModel, logging

    logging.set_verbosity_error()  # It would list the text tower's weights as unused.
    files = sorted(Path(folder).iterdir(), key=lambda file: int(file.stem))
    model = SiglipVisionModel.from_pretrained(datasets.SIGLIP, dtype=torch.float32).eval()
    collate = partial(_pixels, AutoImageProcessor.from_pretrained(datasets.SIGLIP))
    loader = torch.utils.data.DataLoader(files, BATCH, num_workers=os.cpu_count(), collate_fn=collate)
    with torch.inference_mode():
        vectors = torch.cat([model(pixel_values=pixels).pooler_output for pixels in loader]).numpy()
    LuceneHnsw(connect(url), name, vectors.shape[1], "cosine").add(vectors, [{"row": row} for row in range(len(files))])
    np.save(saved, vectors)


def _pixels(processor, files: list[Path]):
    return processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")["pixel_values"]


def _contest(engine: Engine, folder: Path) -> tuple[float, float, float]:
    """Return our seconds, theirs, and the mean overlap of each picture's nearest 10 others."""
    collection, peer = Collection(folder.name, engine), f"hnsw-{folder.name}"
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "vectors.npy")
        execute = partial(subprocess.run, check=True, env=os.environ | {"QUADLENS_HOME": scratch})  # An empty store
        ours = seconds(lambda: execute([*QUADLENS, "index", folder, "--url", engine.url, "--index", collection.name]))
        theirs = seconds(lambda: execute([sys.executable, "-c", _USUAL, engine.url, peer, folder, saved]))
        vectors = np.load(saved)

    overlaps = []
    for row, vector in enumerate(vectors / np.linalg.norm(vectors, axis=1, keepdims=True)):
        nearest = {"query": {"knn": {"vector": {"vector": vector, "k": 100}}}, "size": 11, "_source": False}
        hits = engine.request("POST", f"/{peer}/_search", nearest)["hits"]["hits"]
        expected = [f"{hit['_id']}.jpg" for hit in hits if hit["_id"] != str(row)][:10]
        overlaps.append(np.isin(expected, [hit.id for hit in collection.search(like=f"{row}.jpg").hits]).mean())
    collection.drop()
    engine.request("DELETE", f"/{peer}")
    return ours, theirs, float(np.mean(overlaps))
