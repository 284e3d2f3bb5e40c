"""Plain ASDPQ against faiss's PQ and OPQ, with codes of equal size. docs/papers.md gives the method."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import faiss
import numba
import numpy as np
from PIL import Image

from benchmarks import datasets
from benchmarks.report import PAPERS, publish
from benchmarks.truth import Truth, recall
from quadlens.model.asdpq import ESCAPE, FINE, Asdpq
from quadlens.model.codec import code_size
from quadlens.model.landmarks import ROUNDS, squared_norms
from quadlens.plugin.connection import Engine
from quadlens.vision.classic import gist

PAPER_SUBSPACES = 8
CUT_OFFS = (1, 10, 100)
OPQ_ROUNDS = 5


class Sizes(NamedTuple):
    """How many vectors each part of a data set has. The parts share none."""

    queries: int
    training: int
    base: int


SIFT = Sizes(500, 20_000, 100_000)
GIST = Sizes(500, 5_000, 8_000)


class Coded(NamedTuple):
    """The base vectors through one quantizer."""

    name: str
    codes: np.ndarray
    error: float  # The mean squared distance from a vector to its decoded form
    additions: float  # The mean number of table entries that a code selects
    table: Callable[[np.ndarray], np.ndarray]  # Squared distances to the codewords, less the query's own norm
    scan: Callable[[np.ndarray, np.ndarray], np.ndarray]


def run(_: Engine | None, sift: Sizes = SIFT, gist: Sizes = GIST, page: Path = PAPERS) -> None:
    """Publish a table for each data set. No engine takes part."""
    recalls = [f"Recall@{cut_off}" for cut_off in CUT_OFFS]
    headings = ["Setting", "Method", *recalls, "Top 100 found", "Error", "Additions saved", "Table µs", "Scan ms"]
    for name, vectors, sizes in (("sift", datasets.sift().vectors, sift), ("gist", gist_vectors(sum(gist)), gist)):
        queries, training, base, _rest = np.split(vectors, np.cumsum(sizes))
        z_scored = ((part - training.mean(axis=0)) / training.std(axis=0) for part in (queries, training, base))
        subspaces = code_size(vectors.shape[1])
        rows = [[f"M = {PAPER_SUBSPACES}, z-scored", *row] for row in _compare(*z_scored, PAPER_SUBSPACES)]
        rows += [[f"M = {subspaces}", *row] for row in _compare(queries, training, base, subspaces)]
        publish(f"asdpq {name}", headings, rows, page)


def gist_vectors(count: int) -> np.ndarray:
    """Return the GIST of square pieces of the JPEG wallpapers, in random order and in 8 bits as SIFT is."""

    def build() -> np.ndarray:
        files = [path for path in datasets.wallpapers() if path.suffix == ".jpg"]
        random = np.random.default_rng(0)
        pieces = np.array_split(random.uniform((0, 0, 0.1), (1, 1, 0.4), (count, 3)), len(files))
        with ThreadPoolExecutor() as pool:
            found = np.array([vector for some in pool.map(_gist_of_pieces, files, pieces) for vector in some])
        return random.permutation(found * (255 / found.max())).round().astype(np.uint8)

    return datasets.cached(f"gist-{count}", build).astype(np.float32)


def _gist_of_pieces(file: Path, pieces: np.ndarray) -> list[np.ndarray]:
    picture = Image.open(file)
    picture.thumbnail((1280, 1280))
    picture = picture.convert("RGB")
    sides = pieces[:, 2:] * min(picture.size)
    corners = pieces[:, :2] * (picture.size - sides)
    return [gist(picture.crop(box)) for box in np.hstack([corners, corners + sides]).tolist()]


def _compare(queries: np.ndarray, training: np.ndarray, base: np.ndarray, subspaces: int) -> Iterator[list[str]]:
    methods = [
        _pq(training, base, subspaces),
        _pq(training, base, subspaces, _opq_rotation(training, subspaces)),
        _asdpq(training, base, subspaces),
    ]
    depth = max(CUT_OFFS)
    found = np.empty((len(methods), len(queries), depth), int)
    times = np.empty((len(methods), len(queries), 2))
    for number, query in enumerate(queries):  # The methods take turns, so the machine's drift favours none.
        for lane, method in enumerate(methods):
            start = time.perf_counter()
            table = method.table(query)
            middle = time.perf_counter()
            costs = method.scan(table, method.codes)
            times[lane, number] = middle - start, time.perf_counter() - middle
            best = costs.argpartition(depth - 1)[:depth]
            found[lane, number] = best[costs[best].argsort()]

    truth, variance = Truth(base, "l2"), base.var(axis=0).sum()
    nearest, tops = truth.top(queries, k=1), truth.top(queries, k=depth)
    for method, ranked, (table_time, scan_time) in zip(methods, found, np.median(times, axis=1), strict=True):
        is_nearest = np.array([np.isin(rows, true) for rows, true in zip(ranked, nearest, strict=True)])
        yield [
            method.name,
            *(f"{is_nearest[:, :cut_off].any(axis=1).mean():.3f}" for cut_off in CUT_OFFS),
            f"{recall(ranked, tops, depth):.3f}",
            f"{method.error / variance:.4f}",
            f"{1 - method.additions / subspaces:.2%}",
            f"{table_time * 1e6:.0f}",
            f"{scan_time * 1e3:.3f}",
        ]


def _asdpq(training: np.ndarray, base: np.ndarray, subspaces: int) -> Coded:
    quantizer = Asdpq.fit(training, subspaces, np.random.default_rng(0))
    codes = quantizer.encode(base)
    error = squared_norms(quantizer.decode(codes) - base).mean()
    additions = subspaces - (codes[:, ::2] >= ESCAPE).sum(axis=1).mean()
    norms = Asdpq(quantizer.fine**2, quantizer.coarse**2).table(np.ones(base.shape[1], np.float32))
    return Coded("ASDPQ", codes, error, additions, lambda query: norms + quantizer.table(-2 * query), _scan_asdpq)


def _pq(training: np.ndarray, base: np.ndarray, subspaces: int, rotation: np.ndarray | None = None) -> Coded:
    """Train and encode with faiss, but make and scan tables as ASDPQ's are, so that the times compare methods."""

    def rotated(vectors: np.ndarray) -> np.ndarray:
        return vectors if rotation is None else vectors @ rotation.T

    quantizer = _untrained_pq(training.shape[1], subspaces)
    quantizer.train(rotated(training))
    codes = quantizer.compute_codes(rotated(base))
    error = squared_norms(quantizer.decode(codes) - rotated(base)).mean()
    words = faiss.vector_to_array(quantizer.centroids).reshape(subspaces, FINE, -1).swapaxes(1, 2).copy()
    norms = (words**2).sum(axis=1)

    def table(query: np.ndarray) -> np.ndarray:
        return norms + (rotated(-2 * query).reshape(subspaces, 1, -1) @ words)[:, 0]

    return Coded("PQ" if rotation is None else "OPQ", codes, error, subspaces, table, _scan_pq)


def _opq_rotation(training: np.ndarray, subspaces: int) -> np.ndarray:
    dimension = training.shape[1]
    if len(training) < dimension:  # faiss would write past a buffer's end.
        raise ValueError(f"OPQ needs at least {dimension} training vectors, not {len(training)}")
    opq = faiss.OPQMatrix(dimension, subspaces)
    opq.pq = quantizer = _untrained_pq(dimension, subspaces)  # noqa: F841  (faiss keeps only a pointer)
    opq.niter, opq.niter_pq_0 = OPQ_ROUNDS, ROUNDS
    faiss.copy_array_to_vector(_opq_start(training, subspaces).ravel(), opq.A)
    opq.train(training)
    return faiss.vector_to_array(opq.A).reshape(dimension, dimension)


def _opq_start(training: np.ndarray, subspaces: int) -> np.ndarray:
    """Return the better of no rotation and the principal axes dealt out evenly. A random start needs more rounds."""
    axes = np.linalg.eigh(np.cov(training.T)).eigenvectors.T.astype(np.float32)
    hands = np.arange(len(axes)).reshape(-1, subspaces)
    hands[1::2] = hands[1::2, ::-1]
    starts = np.eye(len(axes), dtype=np.float32), axes[hands.T.ravel()]
    some, others = np.array_split(training[:4000], 2)
    return min(starts, key=lambda start: _pq(some, others, subspaces, start).error)


def _untrained_pq(dimension: int, subspaces: int) -> faiss.ProductQuantizer:
    quantizer = faiss.ProductQuantizer(dimension, subspaces, 8)
    quantizer.cp.niter = ROUNDS
    quantizer.cp.min_points_per_centroid = 1  # Only silences a warning.
    return quantizer


# NumPy would look up both kinds of code for every pair, so only compiled loops can show what fewer additions save.
@numba.njit
def _scan_pq(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    costs = np.empty(len(codes), np.float32)
    for row, code in enumerate(codes):
        cost = np.float32(0)
        for pair in range(len(table) // 2):
            cost += table[2 * pair, code[2 * pair]] + table[2 * pair + 1, code[2 * pair + 1]]
        costs[row] = cost
    return costs


@numba.njit
def _scan_asdpq(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    costs = np.empty(len(codes), np.float32)
    for row, code in enumerate(codes):
        cost = np.float32(0)
        for pair in range(len(table)):
            first, second = code[2 * pair], code[2 * pair + 1]
            if first < ESCAPE:
                cost += table[pair, first] + table[pair, np.uint16(FINE + second)]
            else:
                cost += table[pair, np.uint16(2 * FINE + ((first & 1) << 8 | second))]
        costs[row] = cost
    return costs
