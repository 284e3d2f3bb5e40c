"""The map: a quadtree cell for each landmark, and a point inside it for each vector."""

import math
import warnings

import numpy as np

from quadlens.model.landmarks import nearest
from quadlens.progress import log
from quadlens.schemas.arrays import Floats, Ints

# With fewer landmarks each is a neighbour of half the rest, and UMAP has no structure to find.
MIN_UMAP_LANDMARKS = 32
_UMAP_NEIGHBOURS = 15
_MAX_ASSIGNMENT = 256


def routing_depth(landmarks: int) -> int:
    """Return the shallowest depth whose grid the landmarks fill a third of, at most."""
    return math.ceil(math.log(3 * landmarks, 4))


def lay_out(landmarks: Floats, seed: int) -> Ints:
    """Give each landmark a tile of its own at the routing depth, near the tiles of landmarks like it."""
    plane = _umap(landmarks, seed) if len(landmarks) >= MIN_UMAP_LANDMARKS else _principal_plane(landmarks)
    plane = plane - plane.min(axis=0)
    side = 2 ** routing_depth(len(landmarks))
    return assign_tiles(plane / np.maximum(plane.max(axis=0), 1e-30) * side, side)


def assign_tiles(points: Floats, side: int) -> Ints:
    """Move `(n, 2)` points as little as possible to distinct tiles of a `side` by `side` grid."""
    tiles = np.empty(points.shape, np.intp)
    _assign(points, np.arange(len(points)), np.zeros(2, np.intp), np.array([side, side]), tiles)
    return tiles


def place(tiles: Ints, near: Ints, distances: Floats) -> Floats:
    """Return `(n, 2)` map points, each in its nearest landmark's tile and pulled toward the next nearest.

    `near` and `distances` are each vector's nearest landmarks, nearest first, and its squared distances to them.
    """
    home = tiles[near[:, 0]]
    directions = tiles[near[:, 1:]] - home[:, None]
    directions = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    pulls = distances[:, :1] / np.maximum(distances[:, 1:], 1e-12)
    offsets = 0.49 * np.tanh(np.einsum("nk,nkd->nd", pulls**2, directions))
    return np.asarray((home + 0.5 + offsets) / 2 ** routing_depth(len(tiles)))


def _assign(points: Floats, members: Ints, corner: Ints, size: Ints, tiles: Ints) -> None:
    """Halve the rectangle until its points are few, since an exact assignment takes cubic time."""
    if len(members) > _MAX_ASSIGNMENT or (len(members) and size.prod() > 16 * _MAX_ASSIGNMENT):
        axis = int(size.argmax())
        step = np.where(np.arange(2) == axis, size // 2, 0)
        room = int(size.prod()) // 2
        ordered = members[points[members, axis].argsort(kind="stable")]
        split = int(np.clip((points[members, axis] < (corner + step)[axis]).sum(), len(members) - room, room))
        _assign(points, ordered[:split], corner, size - step, tiles)
        _assign(points, ordered[split:], corner + step, size - step, tiles)
        return
    from scipy.optimize import linear_sum_assignment

    grid = corner + np.indices(tuple(size)).reshape(2, -1).T
    _, chosen = linear_sum_assignment(((points[members, None] - grid - 0.5) ** 2).sum(axis=2))
    tiles[members] = grid[chosen]


def _principal_plane(landmarks: Floats) -> Floats:
    left, spread, _ = np.linalg.svd(landmarks - landmarks.mean(axis=0), full_matrices=False)
    return np.pad(left * spread, ((0, 0), (0, 1)))[:, :2]


def _umap(landmarks: Floats, seed: int) -> Floats:
    log.info("Laying out the map. After an install, UMAP first takes a minute or two to compile.")
    with warnings.catch_warnings(action="ignore"):  # UMAP warns about seeds and the transform that we never use
        from umap.umap_ import UMAP

        # Exact neighbours are quicker than compiling UMAP's approximate search.
        neighbours, distances = nearest(landmarks, landmarks, _UMAP_NEIGHBOURS)
        umap = UMAP(
            n_neighbors=_UMAP_NEIGHBOURS,
            min_dist=0.8,  # Spread out, as each landmark needs a tile
            n_epochs=200,
            init=_principal_plane(landmarks).astype(np.float32),
            precomputed_knn=(neighbours, np.sqrt(distances)),
            force_approximation_algorithm=True,
            random_state=seed,
        )
        return np.asarray(umap.fit_transform(landmarks))
