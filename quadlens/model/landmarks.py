"""Landmarks: k-means centres in the full space, and the search for the nearest."""

import math
import warnings

import numpy as np

from quadlens.schemas.arrays import Floats, Ints

# The scripts name a landmark with one character, and the quadtree needs levels below its cell.
MAX_LANDMARKS = 32_768
_BLOCK_ENTRIES = 1 << 21
ROUNDS = 8


def landmark_count(n: int) -> int:
    """Return how many landmarks suit a collection of `n` vectors."""
    return max(1, min(round(5 * math.sqrt(n)), n // 8, MAX_LANDMARKS))


def kmeans(points: Floats, count: int, random: np.random.Generator) -> Floats:
    """Return `(count, d)` float32 centres. Points are repeated when there are too few."""
    if len(points) <= count:
        return np.resize(points, (count, points.shape[1]))
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    start = points[random.choice(len(points), count, replace=False)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Fewer distinct points than centres
        return np.asarray(KMeans(count, init=start, n_init=1, max_iter=ROUNDS).fit(points).cluster_centers_)


def squared_norms(vectors: Floats) -> Floats:
    """Return the squared length along the last axis."""
    return np.asarray(np.einsum("...d,...d->...", vectors, vectors))


def nearest(points: Floats, centres: Floats, count: int = 1) -> tuple[Ints, Floats]:
    """Return each point's `count` nearest centres and their squared distances, both `(n, count)`."""
    # |p - c|² = |p|² + [p, 1]·[-2c, |c|²], so one product ranks the centres.
    weights = np.vstack([-2 * centres.T, squared_norms(centres)])
    padded = np.hstack([points, np.ones((len(points), 1), points.dtype)])
    found = np.empty((len(points), count), np.intp)
    distances = np.empty((len(points), count), np.float32)
    # Narrow points make little arithmetic for each entry, so their blocks must stay in the cache.
    step = max(1, min(_BLOCK_ENTRIES, 8192 * len(weights)) // len(centres))
    for start in range(0, len(points), step):
        block = slice(start, start + step)
        costs = padded[block] @ weights
        rows = np.arange(len(costs))
        for place in range(count):
            best = found[block, place] = costs.argmin(axis=1)
            distances[block, place] = costs[rows, best]
            costs[rows, best] = np.inf
    return found, np.maximum(distances + squared_norms(points)[:, None], 0)
