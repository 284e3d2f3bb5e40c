"""Vectors made earlier, indexed as a folder of pictures, for sizes that a CPU would take hours to embed."""

from pathlib import Path

import numpy as np
from PIL import Image

from quadlens.vision.embedders import load
from quadlens.vision.recipe import Recipe


class Replay:
    """An embedder whose pictures are row numbers. Descriptions go through the real SigLIP 2."""

    name, size = "replay", 8

    def __init__(self, data_set: str, vectors: np.ndarray, *, reads_text: bool = False):
        self.fingerprint = data_set
        self._vectors = vectors
        self.embed_texts = load(Recipe("siglip2")).embed_texts if reads_text else None

    def embed_images(self, images: list[Image.Image]) -> np.ndarray:
        """Look up each picture's row."""
        return self._vectors[[int.from_bytes(bytes(image.getpixel((0, 0)))) for image in images]]


def write_pictures(folder: Path, count: int) -> None:
    """Write a picture for each row, a thousand to a subfolder."""
    for row in range(count):
        file = folder / f"{row // 1000}/{row}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (Replay.size, Replay.size), tuple(row.to_bytes(3))).save(file)
