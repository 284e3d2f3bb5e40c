"""Copies among look-alikes: quadlens with its defaults, against the PDQ perceptual hash."""

from collections.abc import Iterable
from itertools import combinations
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

import numpy as np
import pdqhash
from PIL import Image

from benchmarks import datasets, lookalikes
from benchmarks.report import PAGE, publish
from quadlens import Collection
from quadlens.plugin.connection import Engine

SEED = 7  # Nothing was tuned on this folder. Whoever tunes on it must publish another seed and other photos.
# What PDQ's authors advise: a match is within 31 of 256 bits, and a hash of quality below 50 is discarded.
PDQ_DISTANCE, PDQ_QUALITY = 31, 50

type Pairs = set[frozenset[str]]


def run(engine: Engine, page: Path = PAGE) -> None:
    """Write the folder, index it with the default model, and publish the table."""
    datasets.CACHE.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=datasets.CACHE) as scratch:
        lookalikes.write(folder := Path(scratch), SEED)
        collection = Collection("lookalikes", engine)
        collection.add_images(folder)
        _publish_table(collection, folder, page)
        collection.drop()


def _publish_table(collection: Collection, folder: Path, page: Path) -> None:
    """Count, for each kind of picture, the copies that are paired with their original, and the false pairs."""
    names = sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/*"))
    ours = {frozenset(pair) for group in collection.duplicates() for pair in combinations((hit.id for hit in group), 2)}
    contenders = ours, _pdq_pairs(folder, names)
    kinds = {f"Photos, {how}": f"{lookalikes.PHOTOS}/*.{how}.*" for how in lookalikes.COPIES}
    kinds |= {family.title(): f"{family}/*" for family in lookalikes.FAMILIES if family != lookalikes.PHOTOS}
    rows = []
    for kind, pattern in (kinds | {"All": "*"}).items():
        members = {name for name in names if PurePath(name).match(pattern)}
        copies = [frozenset([name, _original(name)]) for name in members if name != _original(name)]
        found = [
            f"{(count := sum(pair in pairs for pair in copies))} ({count / len(copies):.1%})" for pairs in contenders
        ]
        false = [sum(_is_false(pair) for pair in pairs if pair & members) for pairs in contenders]
        rows.append([kind, len(copies), *found, *false])
    headings = ["Pictures", "Copies", "Found by quadlens", "By PDQ", "False pairs, quadlens", "PDQ"]
    publish("duplicates", headings, rows, page)


def _pdq_pairs(folder: Path, names: list[str]) -> Pairs:
    hashed = {name: pdqhash.compute(np.asarray(Image.open(folder / name).convert("RGB"))) for name in names}
    hashes = {name: bits for name, (bits, quality) in hashed.items() if quality >= PDQ_QUALITY}
    return {frozenset([a, b]) for a, b in combinations(hashes, 2) if (hashes[a] != hashes[b]).sum() <= PDQ_DISTANCE}


def _original(name: str) -> str:
    return f"{name.partition('.')[0]}.{lookalikes.ORIGINAL}.png"


def _is_false(pair: Iterable[str]) -> bool:
    return len(set(map(_original, pair))) > 1
