"""Real vectors made from pictures that Debian packages, cached outside the checkout.

The models are called directly, so the data does not depend on the code under test.
"""

import gzip
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import platformdirs
from PIL import Image, ImageChops

CACHE = Path(os.environ.get("QUADLENS_BENCH_CACHE") or platformdirs.user_cache_dir("quadlens-bench"))
SIGLIP = "google/siglip2-base-patch16-224"
DINO = "facebook/dinov2-small"
HELD_OUT = 1000
PIECES_PER_WALLPAPER = 10
CLIPART_SIZE = 10_300
CLIPART_PIXELS = 128  # A third of the work of the model's own 224


@dataclass(frozen=True)
class Dataset:
    """Vectors to index, held-out queries, and for each a label that goes with its looks."""

    name: str
    metric: str
    vectors: np.ndarray
    labels: np.ndarray
    queries: np.ndarray
    query_labels: np.ndarray


def package(name: str) -> Path:
    """Return the unpacked files of a Debian package, without installing it."""
    folder = CACHE / "packages" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            subprocess.run(["apt-get", "-qq", "download", name], cwd=scratch, check=True)
            subprocess.run(["dpkg", "-x", *Path(scratch).glob("*.deb"), "files"], cwd=scratch, check=True)
            Path(scratch, "files").rename(folder)
    return folder


def cached(name: str, build: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the array of this name, building it the first time."""
    path = CACHE / f"{name}.npy"
    if not path.exists():
        print(f"Building {name}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.npy")
        np.save(partial, build())
        partial.rename(path)
    return np.load(path)


def fashion() -> Dataset:
    """Fashion-MNIST through ResNet-18 at 96 pixels, labelled by class."""
    vectors = cached("fashion", _resnet_vectors)
    return _split("fashion", "cosine", vectors, _fashion_file("labels-idx1", header=8), HELD_OUT)


def sift() -> Dataset:
    """SIFT descriptors of wallpapers and stamps, labelled by their strongest orientation."""
    vectors = cached("sift", _sift_descriptors).astype(np.float32)
    return _split("sift", "l2", vectors, vectors.reshape(-1, 16, 8).sum(1).argmax(1), HELD_OUT)


def patches() -> Dataset:
    """DINOv2's patch tokens of pieces of wallpapers, labelled by the wallpaper."""
    table = cached("patches", _patch_tokens)
    return _split("patches", "cosine", table[:, 1:], table[:, 0].astype(int) % 10, HELD_OUT)


def clipart() -> Dataset:
    """Stamps, clip art and pieces of wallpapers through SigLIP 2. The last are labelled 1."""
    step = 100  # Long work on a CPU, so it is kept in pieces.
    pictures = list(islice(_clipart_pictures(), CLIPART_SIZE))
    embed = _siglip_embedder()
    vectors = np.concatenate(
        [
            cached(f"clipart/{start}", lambda start=start: embed(pictures[start : start + step]))
            for start in range(0, len(pictures), step)
        ]
    )
    labels = np.array([int(box is not None) for _, box in pictures])
    return Dataset("clipart", "cosine", vectors[:-300], labels[:-300], vectors[-300:], labels[-300:])


def stamps() -> dict[Path, str]:
    """Return Tux Paint's stamps that have a caption, with the English one."""
    notes = sorted(package("tuxpaint-stamps-default").rglob("*.txt"))
    return {
        note.with_suffix(".png"): note.read_text().splitlines()[0].strip()
        for note in notes
        if note.with_suffix(".png").exists()
    }


def fashion_pictures() -> np.ndarray:
    """Return Fashion-MNIST's `(70000, 28, 28)` uint8 pictures."""
    return _fashion_file("images-idx3", header=16).reshape(-1, 28, 28)


def wallpapers() -> list[Path]:
    """Return each wallpaper once, at its largest size."""
    plasma = package("plasma-workspace-wallpapers").glob("usr/share/wallpapers/*/contents/images")
    largest = [max(_pictures_in(folder), key=lambda path: path.stat().st_size) for folder in sorted(plasma)]
    return largest + _pictures_in(package("mate-backgrounds"))


def camera(size: tuple[int, int]) -> Callable[[Image.Image, Path], None]:
    """Return a function that saves a picture of this size as a camera's JPEG."""
    # Without a sensor's grain, an enlarged picture is far too small and quick to decode.
    noise = np.random.default_rng(0).normal(128, 4, size[::-1])
    grain = Image.fromarray(noise.round().astype(np.uint8)).convert("RGB")
    return lambda picture, path: ImageChops.add(picture, grain, offset=-128).save(path, quality=92)


def _split(name: str, metric: str, vectors: np.ndarray, labels: np.ndarray, held_out: int) -> Dataset:
    queries, base = np.split(np.random.default_rng(0).permutation(len(vectors)), [held_out])
    return Dataset(name, metric, vectors[base], labels[base], vectors[queries], labels[queries])


def _pictures_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in {".png", ".jpg"} and not path.is_symlink())


def _fashion_file(kind: str, header: int) -> np.ndarray:
    folder = package("dataset-fashion-mnist") / "usr/share/datasets/fashion-mnist"
    parts = [gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes()) for part in ("train", "t10k")]
    return np.concatenate([np.frombuffer(part, np.uint8, offset=header) for part in parts])


def _resnet_vectors() -> np.ndarray:
    import timm
    import torch

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    model = model.to(memory_format=torch.channels_last)
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]).view(1, 3, 1, 1) for key in ("mean", "std"))
    with torch.inference_mode():
        batches = torch.from_numpy(fashion_pictures()).unsqueeze(1).split(64)
        enlarged = (torch.nn.functional.interpolate(batch / 255, size=96, mode="bilinear") for batch in batches)
        return torch.cat([model((batch - mean) / deviation) for batch in enlarged]).numpy()


def _sift_descriptors() -> np.ndarray:
    import cv2

    detector = cv2.SIFT_create(nfeatures=30_000, contrastThreshold=0.01)
    found = []
    for path in [*wallpapers(), *stamps()]:
        picture = Image.open(path).convert("L")
        picture.thumbnail((2560, 2560))
        _, descriptors = detector.detectAndCompute(np.asarray(picture), None)
        if descriptors is not None:
            found.append(descriptors.astype(np.uint8))
    return np.unique(np.concatenate(found), axis=0)


def _patch_tokens() -> np.ndarray:
    """Return rows of a wallpaper's number and a token."""
    import torch
    from transformers import AutoImageProcessor, AutoModel

    model, prepare = AutoModel.from_pretrained(DINO).eval(), AutoImageProcessor.from_pretrained(DINO)
    random, tokens = np.random.default_rng(0), []
    for number, path in enumerate(wallpapers()):
        picture = Image.open(path).convert("RGB")
        corners = random.uniform(0, 0.7, (PIECES_PER_WALLPAPER, 2))
        pieces = [picture.crop((np.append(at, at + 0.3) * (picture.size * 2)).round().tolist()) for at in corners]
        # Blank pieces all give the same tokens, and ties leave no true top 10.
        if pieces := [piece for piece in pieces if np.asarray(piece.convert("L")).std() > 2]:
            with torch.inference_mode():
                patches = model(**prepare(pieces, return_tensors="pt")).last_hidden_state[:, 1:].flatten(0, 1)
            tokens.append(np.insert(patches.numpy(), 0, number, axis=1))
    return np.concatenate(tokens)


Piece = tuple[Path, tuple[float, float, float] | None]


def _clipart_pictures() -> Iterator[Piece]:
    """Yield each picture's file and, for a piece of one, its left, top and side as shares."""
    yield from ((path, None) for path in stamps())
    Image.MAX_IMAGE_PIXELS = None
    files = [path for path in _pictures_in(package("openclipart-png")) if max(Image.open(path).size) <= 2000]
    distinct = {hashlib.sha256(path.read_bytes()).digest(): path for path in files}
    random = np.random.default_rng(0)
    pieces: list[Piece] = [(path, None) for path in distinct.values()]
    pieces += [(path, tuple(random.uniform((0, 0, 0.1), (0.6, 0.6, 0.4)))) for path in wallpapers() * 50]
    yield from (pieces[index] for index in random.permutation(len(pieces)))


def _siglip_embedder() -> Callable[[list[Piece]], np.ndarray]:
    from functools import cache

    @cache
    def model():
        from transformers import SiglipVisionModel

        return SiglipVisionModel.from_pretrained(SIGLIP).eval()

    @cache
    def wallpaper(path: Path) -> Image.Image:
        picture = Image.open(path).convert("RGBA")
        picture.thumbnail((1600, 1600))
        return picture

    def pixels(path: Path, piece: tuple[float, float, float] | None) -> np.ndarray:
        picture = wallpaper(path) if piece else Image.open(path).convert("RGBA")
        if piece:
            left, top, side = piece
            picture = picture.crop(np.multiply([left, top, left + side, top + side], picture.size * 2).round().tolist())
        flat = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
        return (
            np.asarray(flat.resize((CLIPART_PIXELS, CLIPART_PIXELS), Image.Resampling.BILINEAR), np.float32) / 127.5 - 1
        )

    def embed(pieces: list[Piece]) -> np.ndarray:
        import torch

        batch = torch.from_numpy(np.stack([pixels(*piece) for piece in pieces])).permute(0, 3, 1, 2)
        with torch.inference_mode():
            parts = [model()(pixel_values=part, interpolate_pos_encoding=True) for part in batch.split(20)]
        return torch.cat([part.pooler_output for part in parts]).numpy()

    return embed
