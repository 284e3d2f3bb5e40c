"""Quadtree tags (Zhang and Heflin, "Efficient Image Similarity Search with Quadtrees").

The map is the unit square, with x growing east and y south as in web map tiles. The root's tag is `0`,
and each level adds a digit: 0 north-east, 1 south-east, 2 south-west, 3 north-west.
"""

import numpy as np

from quadlens.schemas.arrays import Floats, Ints

DEPTH = 10
ROOT = "0"
_DIGITS = np.frombuffer(b"3201", np.uint8).reshape(2, 2)  # Indexed by east, then south


def tile_tags(tiles: Ints, depth: int) -> list[str]:
    """Return the tags of `(n, 2)` tiles, given as columns and rows of the grid at `depth`."""
    bits = tiles[:, :, None] >> np.arange(depth - 1, -1, -1) & 1
    letters = np.full((len(tiles), depth + 1), ord(ROOT), np.uint8)
    letters[:, 1:] = _DIGITS[bits[:, 0], bits[:, 1]]
    return list(letters.view(f"S{depth + 1}").ravel().astype(str).tolist())


def paths(points: Floats) -> list[str]:
    """Return the depth-10 tags of `(n, 2)` points."""
    return tile_tags((points * 2**DEPTH).astype(np.intp), DEPTH)


def prefixes(path: str) -> list[str]:
    """Return the tags of every node from the root down to `path`."""
    return [path[:length] for length in range(1, len(path) + 1)]


def children(tag: str) -> list[str]:
    """Return the tags of a node's four quarters."""
    return [tag + digit for digit in "0123"]


def tile(tag: str) -> tuple[int, int, int]:
    """Return a node's web map tile as zoom, column and row."""
    column = row = 0
    for digit in tag[1:]:
        column, row = 2 * column + (digit in "01"), 2 * row + (digit in "12")
    return len(tag) - 1, column, row


def geo_points(points: Floats) -> Floats:
    """Return `(n, 2)` longitudes and latitudes that put each point's tag at depth z in its tile at zoom z."""
    # Engines round coordinates, so a point keeps clear of its deepest tile's edges.
    corners, inside = np.divmod(points.astype(np.float64) * 2**DEPTH, 1)
    x, y = ((corners + inside.clip(0.02, 0.98)) / 2**DEPTH).T
    return np.column_stack([360 * x - 180, np.degrees(np.arctan(np.sinh(np.pi * (1 - 2 * y))))]).round(4)
