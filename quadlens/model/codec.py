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
_REACH = 0.7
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

    @classmethod
    def fit(cls, sample: Floats, metric: Metric, landmarks: int, random: np.random.Generator) -> Self:
        """Train on `(n, d)` comparable vectors in random order, which are overwritten to save memory."""
        mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        sample -= mean
        scale = float(np.sqrt(np.einsum("nd,nd->", sample, sample, dtype=np.float64) / len(sample))) or 1.0
        sample /= np.float32(scale)
        centres = kmeans(sample, landmarks, random)
        if metric == "cosine":  # On the sphere, the nearest landmark is the one at the smallest angle.
            centres = (comparable(centres * scale + mean, metric) - mean) / scale
        near, distances = nearest(sample[:_CODEBOOK_SAMPLE], centres)
        residuals = sample[:_CODEBOOK_SAMPLE] - centres[near[:, 0]]
        subspaces = code_size(sample.shape[1])
        rotation = _balanced_axes(residuals, subspaces, random)
        quantizer = Asdpq.fit(residuals @ rotation.T, subspaces, random)
        return cls(metric, mean, scale, centres, rotation, quantizer, max(float(distances.mean()), 1e-6))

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
        # For one query, a matrix product would wake BLAS's threads, which then spin on cores that a local engine needs.
        terms = np.vecdot(self.landmarks, points)[None] if len(points) == 1 else points @ self.landmarks.T
        terms *= -2
        distances = terms + self._landmark_norms
        remoteness = np.maximum(distances.min(axis=1) + np.vecdot(points, points), 0)
        stretch = np.ones_like(remoteness)
        if self.metric == "cosine":
            # Stretching a query changes no true rank on the sphere. Stretched until it lies over its
            # nearest landmark, a far query (a description) ignores the error in a decoded vector's
            # length, while a near one keeps the accuracy of the Euclidean form.
            stretch = 1 / np.maximum(1 - remoteness * (self.scale**2 / 2), 0.05)
            excess = stretch[:, None] - 1
            points = points + excess * (points + self.mean / self.scale)
            terms += self._mean_terms
            terms *= excess
            distances += terms
        distances -= distances.min(axis=1, keepdims=True)
        return Probes(self, points, distances, remoteness, stretch)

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
    def _mean_terms(self) -> Floats:
        return -2 / self.scale * (self.landmarks @ self.mean)

    @cached_property
    def _rotated_landmarks(self) -> Floats:
        return self.landmarks @ self.rotation.T


@dataclass(frozen=True)
class Probes:
    """What `Probe` holds, for each of n queries, and what follows from the distance of a query's last hit."""

    codec: Codec
    points: Floats
    cell_terms: Floats
    remoteness: Floats
    stretch: Floats

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, row: int) -> "Probe":
        return Probe(self.codec, self.points[row], self.cell_terms[row], float(self.remoteness[row]))

    def expected_distances(self) -> Floats:
        """Return the squared distance at which each query's last hit usually lies."""
        return (self.remoteness + _HITS_BEYOND * self.codec.residual) * self.codec.scale**2

    def reaching(self, distances: Floats, effort: float) -> Floats:
        """Return the largest term of a cell that may well hold a vector within these squared distances.

        A member r of the cell of c lies at |q - c|² + |r|² - 2(q - c)·r. The last term varies as |q - c||r| does,
        so the further a query's hits are, the more cells can beat them.
        """
        last, residual = distances / self.codec.scale**2, self.codec.residual
        beyond = np.maximum(last - (self.remoteness + _HITS_BEYOND * residual), 0)
        # Hits that are nearer than any landmark are unlike the vectors of the fit, and have longer residuals.
        residuals = residual + np.maximum(self.remoteness - last, 0)
        reach = beyond + _REACH * np.sqrt(last * residuals * effort)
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
