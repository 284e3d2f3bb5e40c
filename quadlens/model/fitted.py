"""A fitted model: everything that turns a vector into fields, or a query into a plan."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from quadlens.model import quadtree
from quadlens.model.asdpq import Asdpq
from quadlens.model.calibration import Reach
from quadlens.model.codec import Codec, Probe
from quadlens.model.layout import place, routing_depth
from quadlens.schemas.arrays import Bytes, Floats, Ints, Metric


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

    def landmarks_of(self, tags: list[str]) -> Ints:
        """Return the landmark of each cell tag."""
        return np.array([self.landmark_of[tag] for tag in tags])

    def reach(self, probe: Probe) -> Reach:
        """Return the calibration that suits a query."""
        return self.far if probe.remoteness > self.horizon else self.near

    def cells(self, probe: Probe, share: float) -> Ints:
        """Return the nearest landmarks whose cells hold `share` of the collection, nearest first."""
        order = self._nearest_first(probe.cell_terms[None], share)[0]
        return np.asarray(order[: self.weights[order].cumsum().searchsorted(share) + 1])

    def route(self, queries: Floats, depth: int, effort: float) -> tuple[Ints, Ints]:
        """Do what `cells` does for `(n, d)` queries at once. Return the pairs, as query rows and landmarks."""
        distances = self.codec.distances(queries)
        shares = effort * np.where(distances.min(axis=1) > self.horizon, self.far.share(depth), self.near.share(depth))
        order = self._nearest_first(distances, shares.max())
        weights = self.weights[order]
        rows, places = np.nonzero(weights.cumsum(axis=1) - weights < shares[:, None])
        return rows, order[rows, places]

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
            codec = Codec(metric, arrays["mean"], scale, arrays["landmarks"], arrays["rotation"], quantizer, residual)
            near, far = map(Reach, arrays["shares"], arrays["windows"].tolist())
            return cls(codec, arrays["tiles"], arrays["counts"], near, far, horizon)


def cell_weights(counts: Floats) -> Floats:
    """Return each cell's share of the collection, capped so that copies of one picture use up no query's budget."""
    capped = np.clip(counts, 1e-3, 3 * counts.mean())
    return np.asarray(capped / capped.sum())
