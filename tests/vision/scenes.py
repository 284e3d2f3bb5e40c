"""Seeded pictures for the vision tests."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


def scene(seed, size=(320, 240)):
    """Overlapping shapes on a smooth ground, with no symmetry."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    for _ in range(30):
        corners = rng.random(2) * size + rng.normal(0, 0.1, (4, 2)) * size
        draw.polygon([tuple(corner) for corner in corners], fill=tuple(rng.integers(0, 256, 3).tolist()))
    return image.filter(ImageFilter.GaussianBlur(1))


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def difference(a, b):
    """The mean difference between two images of one size, of 255."""
    assert a.size == b.size
    return np.abs(np.asarray(a.convert("RGB"), float) - np.asarray(b.convert("RGB"), float)).mean()
