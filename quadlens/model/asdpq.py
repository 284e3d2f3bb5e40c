"""Adaptive subspace dimension product quantization (Lu, Li and Liu, Informatica 49, 2025).

A vector is cut into pairs of subspaces. Each pair keeps two fine codewords, or one coarse codeword that
spans both, whichever lies nearer. Either choice takes two bytes: a first byte below `ESCAPE` starts
two fine codes, and the two values from `ESCAPE` up carry the ninth bit of a coarse code.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from quadlens.model.landmarks import kmeans, nearest
from quadlens.schemas.arrays import Bytes, Floats, Ints

FINE = 256
COARSE = 512
ESCAPE = 254


@dataclass(frozen=True)
class Asdpq:
    """Both codebooks, with codewords along the last axis so that a table is one product."""

    fine: Floats  # (pairs, 2, width, FINE)
    coarse: Floats  # (pairs, 2 * width, COARSE)

    @classmethod
    def fit(cls, vectors: Floats, subspaces: int, random: np.random.Generator) -> Self:
        """Train on `(n, d)` float32 vectors. `subspaces` is even and divides `d`, and is a code's size in bytes."""
        pairs = vectors.reshape(len(vectors), subspaces // 2, 2, -1).swapaxes(0, 1)

        def codebook(points: Floats, used: int, size: int) -> Floats:
            words = kmeans(np.ascontiguousarray(points).reshape(len(points), -1), used, random)
            return np.resize(words, (size, words.shape[1])).T

        fine = [[codebook(pair[:, 0], ESCAPE, FINE), codebook(pair[:, 1], FINE, FINE)] for pair in pairs]
        coarse = [codebook(pair, COARSE, COARSE) for pair in pairs]
        return cls(np.array(fine, np.float32), np.array(coarse, np.float32))

    def encode(self, vectors: Floats) -> Bytes:
        """Map `(n, d)` float32 vectors to `(n, subspaces)` codes."""
        codes = np.empty((len(vectors), len(self.coarse), 2), np.uint8)
        for index, pair in enumerate(np.split(vectors, len(self.coarse), axis=1)):
            left, right = np.split(pair, 2, axis=1)
            first, first_error = nearest(left, self.fine[index, 0, :, :ESCAPE].T)
            second, second_error = nearest(right, self.fine[index, 1].T)
            both, both_error = nearest(pair, self.coarse[index].T)
            codes[:, index] = np.where(
                both_error < first_error + second_error,
                np.hstack([ESCAPE + (both >> 8), both & 255]),
                np.hstack([first, second]),
            )
        return codes.reshape(len(vectors), -1)

    def decode(self, codes: Bytes) -> Floats:
        """Map codes back to the `(n, d)` vectors that they stand for."""
        first, second, both, is_coarse = _split(codes)
        pairs = np.arange(len(self.coarse))
        vectors = np.concatenate([self.fine[pairs, 0, :, first], self.fine[pairs, 1, :, second]], axis=2)
        rows, columns = np.nonzero(is_coarse)
        vectors[rows, columns] = self.coarse[columns, :, both[rows, columns]]
        return np.asarray(vectors.reshape(len(codes), -1))

    def table(self, query: Floats) -> Floats:
        """Return a `(d,)` query's inner product with every codeword.

        The shape is `(pairs, 2 * FINE + COARSE)`: a pair's first fine codebook, its second, then its coarse one.
        """
        pairs = len(self.coarse)
        fine = query.reshape(pairs, 2, 1, -1) @ self.fine
        coarse = query.reshape(pairs, 1, -1) @ self.coarse
        return np.concatenate([fine.reshape(pairs, -1), coarse.reshape(pairs, -1)], axis=1)


def adc(table: Floats, codes: Bytes) -> Floats:
    """Sum the entries of a table that each code selects: asymmetric distance computation."""
    first, second, both, is_coarse = _split(codes)
    pairs = np.arange(len(table))
    fine = table[pairs, first] + table[pairs, FINE + second]
    return np.asarray(np.where(is_coarse, table[pairs, 2 * FINE + both], fine).sum(axis=1))


def _split(codes: Bytes) -> tuple[Ints, Ints, Ints, np.typing.NDArray[np.bool_]]:
    """Return each pair's two fine codes, its coarse code, and whether the coarse one is meant."""
    first, second = codes[:, 0::2].astype(np.intp), codes[:, 1::2].astype(np.intp)
    return first, second, (first & 1) << 8 | second, first >= ESCAPE
