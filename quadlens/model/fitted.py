"""A fitted model: everything that turns a vector into fields, or a query into a plan."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from quadlens.model import quadtree
from quadlens.model.asdpq import Asdpq
from quadlens.model.calibration import Reach
from quadlens.model.codec import Codec, Probes
from quadlens.model.layout import place, routing_depth
from quadlens.schemas.arrays import Bytes, Floats, Ints, Metric

_USUAL_DISTANCE, _MOST_ROUGHNESS = 1.5, 8  # In residuals


class Encoded(NamedTuple):
    """For each of n vectors: its landmark, its `(n, 2)` point on the map and its stored code."""

    cells: Ints
    points: Floats
    codes: Bytes


@dataclass(frozen=True)
class Model:
    """One fit of a collection."""

    codec: Codec
    tiles: Ints  # (landmarks, 2) each landmark's column and row at the routing depth
    counts: Floats  # (landmarks,) each cell's estimated vectors at the fit
    near: Reach  # For queries like the collection's own vectors
    far: Reach  # For descriptions, and other queries unlike any of them
    horizon: float  # The remoteness beyond which a query is far

    @cached_property
    def size(self) -> int:
        """The number of vectors at the fit."""
        return round(float(self.counts.sum()))

    @cached_property
    def depth(self) -> int:
        """The routing depth, at which each landmark has a cell of its own."""
        return routing_depth(len(self.tiles))

    @cached_property
    def tags(self) -> list[str]:
        """Each landmark's tag."""
        return quadtree.tile_tags(self.tiles, self.depth)

    @cached_property
    def landmark_of(self) -> dict[str, int]:
        """Each cell's landmark, by tag."""
        return {tag: landmark for landmark, tag in enumerate(self.tags)}

    @cached_property
    def weights(self) -> Floats:
        """What scanning each cell takes from a query's share."""
        return cell_weights(self.counts)

    def shares(self, probes: Probes, depth: float) -> Floats:
        """Return the share of the collection that held the nearest `depth` of such queries at the fit."""
        return np.where(probes.remoteness > self.horizon, self.far.share(depth), self.near.share(depth))

    def holding(self, cell_terms: Floats, shares: Floats) -> Floats:
        """Return the term up to which each query's nearest cells hold its share of the collection."""
        rows, order = np.arange(len(shares)), self._nearest_first(cell_terms, float(shares.max()))
        places = (self.weights[order].cumsum(axis=1)[:, :-1] < shares[:, None]).sum(axis=1)
        return np.asarray(cell_terms[rows, order[rows, places]])

    def candidates(self, probes: Probes, distances: Floats, depth: int) -> float:
        """Return how many of the best codes to rerank for the middle one of some queries, with hits this far off."""
        middle = len(probes) // 2
        remoteness, distance = sorted(probes.remoteness.tolist())[middle], sorted(distances.tolist())[middle]
        # Far off, distances differ little, and vectors unlike those of the fit have poor codes.
        roughness = min(max(remoteness, distance) / (_USUAL_DISTANCE * self.codec.residual), _MOST_ROUGHNESS)
        reach = self.far if remoteness > self.horizon else self.near
        return max(reach.rescored(depth), roughness * self.near.rescored(depth))

    def _nearest_first(self, distances: Floats, share: float) -> Ints:
        """Order each row's landmarks, but no more of them than could be needed to hold `share`."""
        most = int(self._lightest.searchsorted(share)) + 2
        if 2 * most > len(self.tiles):
            return distances.argsort(axis=1)
        rows, nearest = np.arange(len(distances))[:, None], distances.argpartition(most, axis=1)[:, :most]
        return nearest[rows, distances[rows, nearest].argsort(axis=1)]

    @cached_property
    def _lightest(self) -> Floats:
        return np.sort(self.weights).cumsum()

    def project(self, vectors: Floats) -> Floats:
        """Return the `(n, 2)` map points of comparable vectors."""
        return place(self.tiles, *self.codec.nearest(vectors))

    def encode(self, vectors: Floats) -> Encoded:
        """Encode `(n, d)` comparable vectors. No row's result depends on the others."""
        near, distances = self.codec.nearest(vectors)
        return Encoded(near[:, 0], place(self.tiles, near, distances), self.codec.encode(vectors, near[:, 0]))

    def to_bytes(self) -> bytes:
        """Return the model as an `.npz` file of plain arrays."""
        codec, file = self.codec, io.BytesIO()
        np.savez(
            file,
            mean=codec.mean,
            landmarks=codec.landmarks,
            rotation=codec.rotation,
            fine=codec.quantizer.fine,
            coarse=codec.quantizer.coarse,
            tiles=self.tiles,
            counts=self.counts,
            spreads=codec.spreads,
            shares=[self.near.shares, self.far.shares],
            windows=[self.near.window, self.far.window],
            scalars=[codec.scale, codec.residual, self.horizon],
        )
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, metric: Metric) -> Self:
        """Read what `to_bytes` wrote."""
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            scale, residual, horizon = arrays["scalars"].tolist()
            quantizer = Asdpq(arrays["fine"], arrays["coarse"])
            spreads = arrays.get("spreads", np.full(len(arrays["tiles"]), residual, np.float32))  # 0.1.0 kept none.
            mean, landmarks, rotation = (arrays[name] for name in ("mean", "landmarks", "rotation"))
            codec = Codec(metric, mean, scale, landmarks, rotation, quantizer, residual, spreads)
            near, far = map(Reach, arrays["shares"], arrays["windows"].tolist())
            return cls(codec, arrays["tiles"], arrays["counts"], near, far, horizon)


def cell_weights(counts: Floats) -> Floats:
    """Return each cell's share of the collection, capped so that copies of one picture use up no query's budget."""
    capped = np.clip(counts, 1e-3, 3 * counts.mean())
    return np.asarray(capped / capped.sum())
