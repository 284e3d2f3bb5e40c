"""Inverted lists of 4-bit codes, which faiss scans with SIMD shuffles, and the exact distances that rerank them.

ASDPQ's byte codes cannot be scanned that way. The lists are the model's cells, so faiss needs no centroids.
"""

from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np

from quadlens.model.codec import Codec
from quadlens.model.exact import Rows
from quadlens.schemas.arrays import Bytes, Floats, Ints

_DIMENSIONS_PER_CODE = 2
_CODEWORDS = 16
_TRAINING_ROWS = 2048
_TRAINING_ROUNDS = 10


class FastScan:
    """The codes of a matrix's rows. Safe to share between threads."""

    def __init__(self, index: Any, codec: Codec):
        self._index = index
        self._codec = codec

    @classmethod
    def encode(cls, vectors: Floats, cells: Ints, codec: Codec) -> Self:
        """Train codebooks on `(n, d)` comparable vectors, and put each row's code in the list of its cell."""
        width = vectors.shape[1] + vectors.shape[1] % _DIMENSIONS_PER_CODE
        centroids = faiss.IndexFlatL2(width)
        lists = faiss.IndexIVFPQ(centroids, width, len(codec.landmarks), width // _DIMENSIONS_PER_CODE, 4)
        lists.by_residual = False  # A table for each list would cost more than the scan.
        lists.pq.cp.niter, lists.pq.cp.min_points_per_centroid = _TRAINING_ROUNDS, 1
        sample = vectors[:: len(vectors) // _TRAINING_ROWS + 1] if len(vectors) else codec.mean[None]
        with _OneThread():
            lists.pq.train(_points(np.resize(sample, (max(len(sample), _CODEWORDS), sample.shape[1])), codec))
            lists.is_trained = True
            for rows in Rows(vectors, "l2").slices():
                points, homes = _points(vectors[rows], codec), cells[rows].astype(np.int64)
                lists.add_core(len(points), faiss.swig_ptr(points), None, faiss.swig_ptr(homes))
            index = faiss.IndexIVFPQFastScan(lists)
        index.orig_invlists = None
        index.referenced_objects = [centroids]
        return cls(index, codec)

    @classmethod
    def load(cls, file: Path, codec: Codec) -> Self:
        """Read what `save` wrote."""
        with file.open("rb") as opened:
            return cls(faiss.read_index(faiss.PyCallbackIOReader(opened.read)), codec)

    def save(self, file: Path) -> None:
        """Write the codebooks and the lists."""
        with file.open("wb") as opened:
            faiss.write_index(self._index, faiss.PyCallbackIOWriter(opened.write))

    def candidates(self, queries: Floats, cells: Ints, count: int, allowed: Bytes | None) -> Ints:
        """Return each query's `count` best rows in its `cells`, best first. In both, -1 fills the places left.

        `allowed` has a bit for each row, the lowest first.
        """
        if not cells.size:
            return np.full((len(queries), count), -1)
        points, rows = _points(queries, self._codec), np.empty((len(queries), count), np.int64)
        estimates, unused = np.empty(rows.shape, np.float32), np.zeros(cells.shape, np.float32)
        parameters = faiss.SearchParametersIVF()
        parameters.nprobe = cells.shape[1]
        if allowed is not None:
            parameters.sel = selector = faiss.IDSelectorBitmap(len(allowed), faiss.swig_ptr(allowed))  # noqa: F841 (kept alive)
        arrays = map(faiss.swig_ptr, (cells, unused, estimates, rows))
        with _OneThread():
            self._index.search_preassigned_c(len(points), faiss.swig_ptr(points), count, *arrays, False, parameters)
        return rows


def distances_to_rows(queries: Floats, vectors: Floats, rows: Ints) -> Floats:
    """Return the squared distance from each of n queries to its `(n, m)` rows of a matrix. Row -1 is infinitely far."""
    distances = np.full(rows.shape, np.inf, np.float32)
    with _OneThread():
        faiss.fvec_L2sqr_by_idx(
            *map(faiss.swig_ptr, (distances, queries, vectors, rows)), vectors.shape[1], *rows.shape
        )
    return distances


def _points(vectors: Floats, codec: Codec) -> Floats:
    points = np.ascontiguousarray(codec.standard(vectors), np.float32)
    return np.pad(points, ((0, 0), (0, 1))) if points.shape[1] % _DIMENSIONS_PER_CODE else points


class _OneThread:
    """Keeps OpenMP to the calling thread. Its pool would spin on cores that others need, and hang after a `fork`."""

    def __enter__(self) -> None:
        self._before = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        faiss.omp_set_num_threads(self._before)
