"""All pairs of near vectors, found cell by cell."""

from collections.abc import Iterator

import numpy as np

from quadlens.model.codec import Codec
from quadlens.model.exact import Rows
from quadlens.model.landmarks import squared_norms
from quadlens.schemas.arrays import Floats, Ints

_BLOCK = 2048


def near_pairs(vectors: Rows, codec: Codec, limit: float) -> Iterator[Ints]:
    """Yield `(m, 2)` pairs of rows within a squared distance of each other. A pair may come more than once.

    Each vector meets the members of its few nearest cells. Of identical vectors only the first does,
    so that a thousand copies make a thousand pairs and not half a million.
    """
    near = np.concatenate([codec.nearest(vectors[rows])[0].astype(np.int32) for rows in vectors.slices()])
    hashes = np.concatenate([[hash(row.tobytes()) for row in vectors[rows]] for rows in vectors.slices()])
    _, firsts, original = np.unique(hashes, return_index=True, return_inverse=True)
    copies = np.flatnonzero(firsts[original] != np.arange(len(vectors)))
    yield np.column_stack([firsts[original[copies]], copies])

    members = _by_cell(near[firsts, :1], firsts, len(codec.landmarks))
    visitors = _by_cell(near[firsts], firsts, len(codec.landmarks))
    for at_home, visiting in zip(members, visitors, strict=True):
        for left in _blocks(at_home):
            for right in _blocks(visiting):
                rows, columns = np.nonzero(_distances(vectors[left], vectors[right]) <= limit)
                pairs = np.column_stack([left[rows], right[columns]])
                yield pairs[pairs[:, 0] != pairs[:, 1]]


def _by_cell(cells: Ints, rows: Ints, cell_count: int) -> list[Ints]:
    order = cells.argsort(axis=None, kind="stable")
    ends = np.bincount(cells.ravel(), minlength=cell_count).cumsum()
    return np.split(rows[order // cells.shape[1]], ends[:-1])


def _blocks(rows: Ints) -> Iterator[Ints]:
    return (rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK))


def _distances(left: Floats, right: Floats) -> Floats:
    left, right = left - left[0], right - left[0]  # Distances by products lose their digits far from the origin.
    return np.asarray(squared_norms(left)[:, None] - 2 * left @ right.T + squared_norms(right))
