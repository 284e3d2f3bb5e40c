"""Searching by description, with Tux Paint's captions, which the fit's own prompts do not include."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.replay import Replay, write_pictures
from benchmarks.report import publish
from benchmarks.truth import Truth, recall
from quadlens import Collection
from quadlens.plugin.connection import Engine
from quadlens.vision.embedders import load
from quadlens.vision.recipe import Recipe


def caption_vectors() -> np.ndarray:
    """Return the stamps' captions through SigLIP 2."""
    return datasets.cached("captions", lambda: load(Recipe("siglip2")).embed_texts(list(datasets.stamps().values())))


def run(engine: Engine) -> None:
    """Publish both tables."""
    with tempfile.TemporaryDirectory() as folder:
        _clipart(engine, Path(folder))
    with tempfile.TemporaryDirectory() as folder:
        _stamps(Collection("stamps", engine, cache=False), Path(folder))


def _clipart(engine: Engine, folder: Path) -> None:
    data = datasets.clipart()
    collection = Collection("described", engine, embedder=Replay(data.name, data.vectors, reads_text=True), cache=False)
    write_pictures(folder, len(data.vectors))
    collection.add_images(folder, thumbnails=False)
    truth, rows = Truth(data.vectors, data.metric), []
    for kind, queries in (("Pictures", data.queries), ("Captions", caption_vectors())):
        results = [collection.search(vector=query, explain=True) for query in queries]
        found = [[Path(hit.id).stem for hit in result.hits] for result in results]
        scanned = np.median([result.explain.candidates for result in results]) / len(data.vectors)
        rows.append([kind, len(queries), f"{recall(found, truth.top(queries)):.3f}", f"{scanned:.0%}"])
    publish("descriptions", ["Queries", "Number", "Recall@10", "Share scanned"], rows)
    collection.drop()


def _stamps(collection: Collection, folder: Path) -> None:
    stamps = datasets.stamps()
    for number, file in enumerate(stamps):
        (folder / f"{number}.png").symlink_to(file)
    collection.add_images(folder)
    rows = []
    for strategy in ("landmark", "exact"):
        results = [collection.search(vector=vector, strategy=strategy) for vector in caption_vectors()]
        own = np.array([[hit.id == f"{number}.png" for hit in result.hits] for number, result in enumerate(results)])
        rows.append([strategy, f"{own[:, 0].mean():.1%}", f"{own.any(axis=1).mean():.1%}"])
    publish("stamps", ["Strategy", "Own picture first", "In the top 10"], rows)
    collection.drop()
