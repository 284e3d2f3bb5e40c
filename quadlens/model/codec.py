"""Vectors to cells and codes, and a query to the terms that rank those codes.

With c a vector's landmark and r its decoded residual,

    |q - c - r|² = |q - c|² + (|r|² + 2c·r) - 2q·r

which is a term for each cell, a constant for each document, and one table for each query.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from quadlens.model.asdpq import Asdpq, adc
from quadlens.model.landmarks import kmeans, nearest, squared_norms
from quadlens.schemas.arrays import Bytes, Floats, Ints, Metric
from quadlens.schemas.vectors import comparable

HEADER = np.dtype([("landmark", "<u2"), ("constant", "<f4")])
_MAX_CODED_DIMENSIONS = 768
_CODEBOOK_SAMPLE = 12_288
_PULLING_LANDMARKS = 3
_HITS_BEYOND = 0.25  # How much further than its nearest landmark a query's tenth hit lies, in residuals
_REACH = 0.8
_MOST_STRETCH = 3  # A description is stretched far more, and has a calibration of its own.


@dataclass(frozen=True)
class Codec:
    """Landmarks, and a quantizer of the residuals from them.

    Both work on vectors less `mean` and over `scale`, so float32 serves for data of any offset or size.
    """

    metric: Metric
    mean: Floats  # (d,)
    scale: float
    landmarks: Floats  # (landmarks, d)
    rotation: Floats  # (coded dimensions, d)
    quantizer: Asdpq
    residual: float  # The mean squared distance from a vector to its landmark
    spreads: Floats  # (landmarks,) The same within each cell, where that is more

    @classmethod
    def fit(cls, sample: Floats, metric: Metric, landmarks: int, random: np.random.Generator) -> tuple[Self, Ints]:
        """Train on `(n, d)` comparable vectors in random order, which are overwritten to save memory.

        Also return the landmark of each.
        """
        mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        sample -= mean
        scale = float(np.sqrt(np.einsum("nd,nd->", sample, sample, dtype=np.float64) / len(sample))) or 1.0
        sample /= np.float32(scale)
        centres = kmeans(sample, landmarks, random)
        if metric == "cosine":  # On the sphere, the nearest landmark is the one at the smallest angle.
            centres = (comparable(centres * scale + mean, metric) - mean) / scale
        found = nearest(sample, centres)
        near, distances = found[0][:, 0], found[1][:, 0]
        residuals = sample[:_CODEBOOK_SAMPLE] - centres[near[:_CODEBOOK_SAMPLE]]
        residual = max(float(distances.mean()), 1e-6)
        spreads = np.bincount(near, distances, len(centres)) / np.bincount(near, minlength=len(centres)).clip(1)
        spreads = spreads.clip(residual).astype(np.float32)
        subspaces = code_size(sample.shape[1])
        rotation = _balanced_axes(residuals, subspaces, random)
        quantizer = Asdpq.fit(residuals @ rotation.T, subspaces, random)
        return cls(metric, mean, scale, centres, rotation, quantizer, residual, spreads), near

    def nearest(self, vectors: Floats) -> tuple[Ints, Floats]:
        """Return the few nearest landmarks of `(n, d)` vectors, nearest first, and the squared distances."""
        return nearest(self.standard(vectors), self.landmarks, min(1 + _PULLING_LANDMARKS, len(self.landmarks)))

    def encode(self, vectors: Floats, cells: Ints) -> Bytes:
        """Return each vector's stored code: `HEADER`, then ASDPQ of the residual from the landmark in `cells`."""
        centres = self._rotated_landmarks[cells]
        codes = self.quantizer.encode(self.standard(vectors) @ self.rotation.T - centres)
        residuals = self.quantizer.decode(codes)
        header = np.empty((len(vectors), 1), HEADER)
        header["landmark"][:, 0] = cells
        header["constant"][:, 0] = np.einsum("nd,nd->n", residuals, residuals + 2 * centres)
        return np.hstack([header.view(np.uint8), codes])

    def probes(self, queries: Floats) -> "Probes":
        """Prepare `(n, d)` comparable queries for routing and ranking."""
        points = self.standard(queries)
        doubled = -2 * points
        # For one query, a matrix product would wake BLAS's threads, which then spin on cores that a local engine needs.
        terms = np.vecdot(self.landmarks, doubled)[None] if len(points) == 1 else doubled @ self.landmarks.T
        terms += self._landmark_norms
        cells = terms.argmin(axis=1)
        least = terms[np.arange(len(terms)), cells]
        terms -= least[:, None]
        remoteness = np.maximum(least + np.vecdot(points, points), 0)
        stretch = np.ones(len(points), np.float32)
        if self.metric == "cosine":
            # Stretching a query changes no true rank on the sphere. Stretched until it lies over its
            # nearest landmark, a far query (a description) ignores the error in a decoded vector's
            # length, while a near one keeps the accuracy of the Euclidean form. All landmarks have
            # length 1, so the gaps between their squared distances stretch with it.
            stretch = 1 / np.maximum(1 - remoteness * (self.scale**2 / 2), 0.05)
            terms *= stretch[:, None]
        return Probes(self, points, terms, remoteness, stretch, self.spreads[cells])

    def probe(self, query: Floats) -> "Probe":
        """Do the same for one `(d,)` query."""
        return self.probes(query[None])[0]

    def standard(self, vectors: Floats) -> Floats:
        """Return vectors as the landmarks and codes see them."""
        return (vectors - self.mean) / self.scale

    @cached_property
    def _landmark_norms(self) -> Floats:
        return squared_norms(self.landmarks)

    @cached_property
    def _rotated_landmarks(self) -> Floats:
        return self.landmarks @ self.rotation.T


@dataclass(frozen=True)
class Probes:
    """What `Probe` holds, for each of n queries, and what follows from the distance of a query's last hit."""

    codec: Codec
    points: Floats  # Not yet stretched, which only ranking by codes needs
    cell_terms: Floats
    remoteness: Floats
    stretch: Floats
    spreads: Floats  # Of the nearest cell

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, row: int) -> "Probe":
        point = self.points[row] + (self.stretch[row] - 1) * (self.points[row] + self.codec.mean / self.codec.scale)
        return Probe(self.codec, point, self.cell_terms[row], float(self.remoteness[row]))

    @cached_property
    def usual(self) -> Floats:
        """The squared distance at which each query's last hit usually lies, as the landmarks see it."""
        return self.remoteness + _HITS_BEYOND * self.spreads

    def reaching(self, last: Floats, effort: float) -> Floats:
        """Return the largest term of a cell that may well hold a vector within the squared distance `last`.

        A member r of the cell of c lies at |q - c|² + |r|² - 2(q - c)·r. The last term varies as |q - c||r| does,
        so the further a query's hits are, the more cells can beat them.
        """
        # Hits that are nearer than any landmark are unlike the vectors of the fit, and have longer residuals.
        residuals = self.spreads + np.maximum(self.remoteness - last, 0)
        reach = np.maximum(last - self.usual, 0) + _REACH * effort**0.5 * np.sqrt(last * residuals)
        return np.asarray(reach * np.minimum(self.stretch, _MOST_STRETCH))


@dataclass(frozen=True)
class Probe:
    """One query's share of the sum, up to a constant that changes no rank."""

    codec: Codec
    point: Floats
    cell_terms: Floats  # (landmarks,) |q - c|², less the smallest
    remoteness: float  # The squared distance to the nearest landmark

    @cached_property
    def order(self) -> Ints:
        """The landmarks, nearest first."""
        return self.cell_terms.argsort()

    @cached_property
    def table(self) -> Floats:
        """-2q·r for every codeword r, laid out as `Asdpq.table` is."""
        return self.codec.quantizer.table(-2 * np.vecdot(self.codec.rotation, self.point))

    def estimate(self, codes: Bytes) -> Floats:
        """Return the estimated squared distances of stored codes. Lower is nearer."""
        header = np.ascontiguousarray(codes[:, : HEADER.itemsize]).view(HEADER)[:, 0]
        residual_terms = header["constant"] + adc(self.table, codes[:, HEADER.itemsize :])
        return np.asarray(self.cell_terms[header["landmark"]] + residual_terms)


def code_size(dimension: int) -> int:
    """Return the bytes of ASDPQ code for a vector: one for 8 dimensions, from 32 to 96."""
    size = min(max(dimension // 8, 32), _MAX_CODED_DIMENSIONS // 8, dimension)
    return size + size % 2


def _balanced_axes(residuals: Floats, subspaces: int, random: np.random.Generator) -> Floats:
    """Deal the principal axes out among the subspaces, back and forth, so that each has like variance."""
    from sklearn.utils.extmath import randomized_svd

    width = -(-min(residuals.shape[1], _MAX_CODED_DIMENSIONS) // subspaces)
    wanted = min(subspaces * width, *residuals.shape)
    axes = np.zeros((subspaces * width, residuals.shape[1]), np.float32)
    axes[:wanted] = randomized_svd(residuals[:4096], wanted, n_iter=1, random_state=int(random.integers(2**31)))[2]
    hands = np.arange(len(axes)).reshape(width, subspaces)
    hands[1::2] = hands[1::2, ::-1]
    return np.asarray(axes[hands.T.ravel()])
