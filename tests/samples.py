"""Seeded data for tests, and brute-force answers that owe nothing to the code under test."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor

from quadlens import Collection
from quadlens.cli.demo import SAMPLE as PICTURES

__all__ = ["KINDS", "PICTURES", "Palette", "Shop", "clustered", "cosines", "ids", "paint", "quadlens", "recall"]

KINDS = ["Bag", "Sneaker", "Coat", "Dress", "Sandal", "Shirt"]
_MATERIALS = ["leather", "canvas", "wool", "cotton", "linen"]


def clustered(count, dimension=64, *, seed=0):
    """Return vectors of low intrinsic dimension in a few groups, and each one's group. All seeds share the groups."""
    groups = len(KINDS)
    world, random = np.random.default_rng(12345), np.random.default_rng(seed)
    centres = 1.2 * world.normal(size=(groups, dimension))
    bases = world.normal(size=(groups, 8, dimension)) / np.sqrt(8)
    group = random.integers(groups, size=count)
    spread = np.einsum("nk,nkd->nd", random.normal(size=(count, 8)), bases[group])
    return (centres[group] + spread + 0.1 * random.normal(size=(count, dimension))).astype(np.float32), group


def cosines(vectors, query):
    vectors, query = np.asarray(vectors, np.float64), np.asarray(query, np.float64)
    return vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)


def ids(result):
    return [hit.id for hit in result.hits]


def recall(result, truth):
    return len(set(ids(result)) & set(truth)) / len(truth)


@dataclass
class Shop:
    """A collection whose ids are row numbers, with what went into it and queries that did not."""

    collection: Collection
    vectors: np.ndarray
    rows: list
    queries: np.ndarray
    query_kinds: list

    @classmethod
    def build(cls, collection, count=6000, **options):
        (vectors, groups), (queries, query_groups) = clustered(count), clustered(200, seed=1)
        random = np.random.default_rng(2)
        rows = [
            {
                "kind": KINDS[group],
                "title": f"A fine {_MATERIALS[random.integers(5)]} {KINDS[group].lower()} of batch b{row % 1500}",
                "price": int(random.integers(1000)),
                "product": f"p{row // 3}",
                "row": row,
            }
            for row, group in enumerate(groups)
        ]
        collection.add_vectors(vectors, metadata=rows, **options)
        return cls(collection, vectors, rows, queries, [KINDS[group] for group in query_groups])

    def nearest(self, query, k=10, where=lambda row: True):
        """Return the true top ids by cosine among the rows that pass."""
        order = np.argsort(-cosines(self.vectors, query), kind="stable")
        return [str(row) for row in order if where(self.rows[row])][:k]


class Palette:
    """An embedder that needs no network: a picture's colours on a 4 by 4 grid. It reads colour names too."""

    name, fingerprint, size = "palette", "1", 16

    def __init__(self):
        self.images = self.texts = 0

    def embed_images(self, images):
        self.images += len(images)
        return [self._colours(image) for image in images]

    def embed_texts(self, texts):
        self.texts += len(texts)
        names = [next((word for word in text.split() if word in ImageColor.colormap), "brown") for text in texts]
        return [self._colours(Image.new("RGB", (4, 4), name)) for name in names]

    @staticmethod
    def _colours(image):
        return 256.0 - np.asarray(image.resize((4, 4), Image.Resampling.BOX)).ravel()


def paint(file, seed, size=32):
    """Save a picture of random colour blocks, the same for the same seed."""
    file.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    Image.fromarray(blocks).resize((size, size), Image.Resampling.NEAREST).save(file)
    return file


def quadlens(*arguments, **options):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "quadlens", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
