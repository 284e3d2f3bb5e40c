"""A folder of copies and look-alikes whose truth is known by construction.

A file is named `FAMILY/NUMBER.HOW.EXT`. Two files show the same picture exactly when family and number agree.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks import datasets
from quadlens.cli.demo import SAMPLE

type Random = np.random.Generator

ORIGINAL = "original"
PHOTOS = "photos"
_PER_FAMILY = 12
_PACKAGES = ("lomiri-wallpapers-16.04", "lomiri-wallpapers-20.04", "ukui-wallpapers")
_FONTS = Path(matplotlib.get_data_path(), "fonts/ttf")


def write(folder: Path, seed: int) -> None:
    """Save each photo with a copy of every kind, and each look-alike with one copy."""
    random = np.random.default_rng(seed)
    for family, make in FAMILIES.items():
        (folder / family).mkdir(parents=True)
        for number, picture in enumerate(make(random)):
            picture.save(folder / family / f"{number}.{ORIGINAL}.png", compress_level=1)
            for how in COPIES if family == PHOTOS else [list(COPIES)[number % len(COPIES)]]:
                copy, suffix, options = COPIES[how](picture, random)
                copy.save(folder / family / f"{number}.{how}.{suffix}", **options)


def _resized(picture: Image.Image, random: Random) -> tuple[Image.Image, str, dict]:
    size = (np.array(picture.size) * random.uniform(0.3, 0.8)).round().astype(int).tolist()
    how = Image.Resampling[random.choice(["LANCZOS", "BICUBIC", "BILINEAR", "HAMMING"])]
    return picture.resize(size, how), "jpg", {"quality": int(random.integers(75, 93))}


def _recompressed(picture: Image.Image, random: Random) -> tuple[Image.Image, str, dict]:
    return picture, "jpg", {"quality": int(random.integers(30, 80))}


def _converted(picture: Image.Image, random: Random) -> tuple[Image.Image, str, dict]:
    return picture, random.choice(["webp", "avif", "tif", "gif"]), {"speed": 9}


def _cropped(picture: Image.Image, random: Random) -> tuple[Image.Image, str, dict]:
    left, top, right, bottom = random.uniform(0, 0.06, 4)
    box = np.multiply([left, top, 1 - right, 1 - bottom], picture.size * 2).round().tolist()
    return picture.crop(box), "jpg", {"quality": int(random.integers(75, 93))}


def _photos(_: Random) -> Iterator[Image.Image]:
    """Camera pictures and painted wallpapers, and the demo's small photographs."""
    yield from map(_wallpaper, _wallpapers())
    yield from (Image.open(path).convert("RGB") for path in sorted(SAMPLE.glob("mammals/*.webp"))[::7])


def _pages(random: Random) -> Iterator[Image.Image]:
    """Pages in one layout. Every other one is the page before with one word changed."""
    for _ in range(_PER_FAMILY // 2):
        lines = [_words(random, 13) for _ in range(48)]
        for _ in range(2):
            lines[random.integers(48)][-1] = _words(random, 1)[0]
            page, draw = _sheet((1240, 1754), "white")
            for number, line in enumerate(lines):
                draw.text((110, 110 + 32 * number), " ".join(line), "black", _font("DejaVuSerif", 20))
            yield page


def _forms(random: Random) -> Iterator[Image.Image]:
    """One printed form. Only its number and one amount differ."""
    labels, answers = _words(random, 14), _words(random, 13)
    for number in range(_PER_FAMILY):
        page, draw = _sheet((1240, 1754), (250, 249, 244))
        draw.text((100, 90), f"Claim form {4100 + number}", "black", _font("DejaVuSans-Bold", 30))
        for row, (label, answer) in enumerate(zip(labels, [*answers, str(random.integers(100, 999))], strict=True)):
            top = 200 + 100 * row
            draw.text((100, top + 15), label.title(), "black", _font("DejaVuSans", 22))
            draw.rectangle((400, top, 1140, top + 60), outline="gray", width=2)
            draw.text((420, top + 15), answer, "navy", _font("DejaVuSansMono", 22))
        yield page


def _screenshots(random: Random) -> Iterator[Image.Image]:
    """A program in a light and a dark theme. From one shot to the next, one number in its table changes."""
    for ground, panel, ink in (("white", "#e8eaee", "#222222"), ("#1e1f24", "#2b2d35", "#c8ccd4")):
        names, cells = _words(random, 30), random.integers(1000, 9999, (30, 8))
        for _ in range(_PER_FAMILY // 2):
            cells[random.integers(30), random.integers(8)] += random.integers(1, 999)
            screen, draw = _sheet((1440, 900), ground)
            draw.rectangle((0, 0, 240, 900), panel)
            draw.rectangle((0, 0, 1440, 40), "#3465a4")
            for row, name in enumerate(names):
                draw.text((20, 60 + 27 * row), name, ink, _font("DejaVuSans", 14))
                draw.line((240, 82 + 27 * row, 1440, 82 + 27 * row), panel)
                for column, value in enumerate(cells[row]):
                    draw.text((280 + 140 * column, 60 + 27 * row), str(value), ink, _font("DejaVuSans", 14))
            yield screen


def _micrographs(random: Random) -> Iterator[Image.Image]:
    """A few fluorescent spots on a dark, noisy field."""
    y, x = np.mgrid[:640, :640]
    for _ in range(_PER_FAMILY):
        places = random.uniform(20, 620, (random.integers(3, 15), 2))
        spots = sum(np.exp(-((x - a) ** 2 + (y - b) ** 2) / 10) for a, b in places)
        yield _picture(random.poisson(12 + 180 * spots))


def _frames(random: Random) -> Iterator[Image.Image]:
    """A shot, the next as the camera pans, the next as a small thing moves, and the next as nothing does."""
    things = list(datasets.stamps())
    for path in _wallpapers()[: _PER_FAMILY // 4]:
        # Mirrored, so that no frame is a crop of one of the photos.
        scene = _wallpaper(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        thing = Image.open(things[random.integers(len(things))]).convert("RGBA").resize((48, 48))
        for pan, walk in ((0, 0), (8, 0), (8, 6), (8, 6)):
            frame = scene.copy()
            frame.paste(thing, (500 + walk, 400), thing)
            yield _shot(np.asarray(frame.crop((pan, 0, pan + 1280, 720))), random)


def _products(random: Random) -> Iterator[Image.Image]:
    """One product on white, in two colours that are equally bright."""
    for path in sorted(SAMPLE.glob("vehicles/*.webp"))[: _PER_FAMILY // 2]:
        grey = np.asarray(Image.open(path).convert("L"))
        hue = random.uniform(0, 2 * np.pi)
        for turned in (hue, hue + random.uniform(0.8, np.pi)):
            tint = 30 * np.sin(np.pi * grey / 255)[..., None] * [np.cos(turned), np.sin(turned)]
            yield Image.fromarray(np.dstack([grey, 128 + tint]).round().astype(np.uint8), "YCbCr").convert("RGB")


def _blanks(random: Random) -> Iterator[Image.Image]:
    """Blank scans, shots with the lens cap on, and scenes that are far too dark."""
    for path in _wallpapers()[: _PER_FAMILY // 3]:
        yield _shot(np.full((900, 640, 3), 246), random)
        yield _shot(np.full((600, 800, 3), 5), random)
        yield _shot(np.asarray(_wallpaper(path).resize((800, 600)))[::-1] * 0.05, random)


def _wallpapers() -> list[Path]:
    """Leave out links, which are further names for the same pictures."""
    paths = (path for name in _PACKAGES for path in sorted(datasets.package(name).glob("usr/share/backgrounds/*")))
    return [path for path in paths if path.suffix in {".png", ".jpg"} and not path.is_symlink()]


def _wallpaper(path: Path) -> Image.Image:
    picture = Image.open(path).convert("RGB")
    picture.thumbnail((1600, 1600))
    return picture


def _shot(light: np.ndarray, random: Random) -> Image.Image:
    return _picture(light + random.normal(0, 2.5, light.shape))


def _picture(values: np.ndarray) -> Image.Image:
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8)).convert("RGB")


def _sheet(size: tuple[int, int], colour: str | tuple[int, int, int]) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    picture = Image.new("RGB", size, colour)
    return picture, ImageDraw.Draw(picture)


def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_FONTS / f"{name}.ttf", size)


def _words(random: Random, count: int) -> list[str]:
    return ["".join(random.choice(list("etaoinshrdlucmfw"), random.integers(3, 9))) for _ in range(count)]


COPIES = {"resized": _resized, "recompressed": _recompressed, "converted": _converted, "cropped": _cropped}
FAMILIES: dict[str, Callable[[Random], Iterator[Image.Image]]] = {
    PHOTOS: _photos,
    "pages": _pages,
    "forms": _forms,
    "screenshots": _screenshots,
    "micrographs": _micrographs,
    "frames": _frames,
    "products": _products,
    "blanks": _blanks,
}
