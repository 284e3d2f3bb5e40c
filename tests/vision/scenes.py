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


def page(last_line):
    """Small print, the same on every page but for its last line."""
    rng, image = np.random.default_rng(0), Image.new("RGB", (640, 480), "white")
    lines = ["".join(rng.choice(list("etaoinshrdlu   "), 80)) for _ in range(20)]
    ImageDraw.Draw(image).text((30, 30), "\n".join([*lines, last_line]), "black", font_size=15)
    return image


def tiff(array, **options):
    import tifffile  # A GPU image, which runs test_cuda.py, need not have it.

    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def difference(a, b):
    """The mean difference between two images of one size, of 255."""
    assert a.size == b.size
    return np.abs(np.asarray(a.convert("RGB"), float) - np.asarray(b.convert("RGB"), float)).mean()
