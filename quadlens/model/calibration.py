"""How far a search has to reach, measured on the collection's own vectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from quadlens.model.codec import Codec, Probe
from quadlens.model.exact import Rows
from quadlens.schemas.arrays import Bytes, Floats, Ints

DEPTHS = (10, 100, 1000)
# The two stages lose neighbours independently. Together they leave a margin over a recall of 0.97.
CELL_RECALL = 0.987
WINDOW_RECALL = 0.997
_RANKS_PER_DEPTH = 10
_WINDOW_QUERIES = 80
_WINDOW_RIVALS = 400
_MIN_WINDOW = 30


@dataclass(frozen=True)
class Reach:
    """What one kind of query needs to find its nearest neighbours."""

    shares: Floats  # For each of DEPTHS, the share of the collection to scan
    window: int  # How many of the best codes to rescore for a top 10

    def share(self, depth: float) -> float:
        """Return the share of the collection, nearest cells first, that holds the nearest `depth` vectors."""
        shares = self.shares.tolist()
        if depth > DEPTHS[-1]:
            return float(shares[-1] * (depth / DEPTHS[-1]) ** 0.6)
        step = int(depth > DEPTHS[1])  # Between two depths, the share follows a power of the depth.
        power = math.log(shares[step + 1] / shares[step], DEPTHS[step + 1] / DEPTHS[step])
        return float(shares[step] * max(depth / DEPTHS[step], 1) ** power)

    def rescored(self, depth: int) -> int:
        """Return how many of the best codes hold the nearest `depth` vectors."""
        return max(round(self.window * (depth / DEPTHS[0]) ** 0.7), 2 * depth)

    @classmethod
    def measure(cls, codec: Codec, weights: Floats, queries: Floats, truth: Ints, vectors: Rows) -> Self:
        """Measure with `queries` that the codec never saw, and the rows of their true neighbours, nearest first."""
        depths = np.minimum(DEPTHS, truth.shape[1])
        ranks = np.linspace(0, depths - 1, _RANKS_PER_DEPTH).T.round().astype(np.intp)
        probes = [codec.probe(query) for query in queries]
        cells = _per_row(truth[:, ranks], lambda rows: codec.nearest(vectors[rows])[0][:, 0])
        ahead = [share_ahead(probe, weights)[own] for probe, own in zip(probes, cells, strict=True)]

        def encode(rows: Ints) -> Bytes:
            return codec.encode(vectors[rows], codec.nearest(vectors[rows])[0][:, 0])

        rivals = _per_row(truth[:_WINDOW_QUERIES, :_WINDOW_RIVALS], encode)
        estimates = [probe.estimate(codes) for probe, codes in zip(probes, rivals, strict=False)]
        code_ranks = [(estimate < estimate[: DEPTHS[0], None]).sum(axis=1) for estimate in estimates]
        shares = np.quantile(ahead, CELL_RECALL, axis=(0, 2), method="higher") + weights.mean()
        window = float(np.quantile(code_ranks, WINDOW_RECALL)) + 1
        # Only the nearest rivals were ranked, so a window that nears their number is an underestimate.
        window *= 1.1 + 6 * (window / _WINDOW_RIVALS) ** 2
        return cls(np.maximum.accumulate(shares), max(round(window), _MIN_WINDOW))


def share_ahead(probe: Probe, weights: Floats) -> Floats:
    """Return, for each cell, the share of the collection that a query scans before it."""
    ahead = np.empty_like(weights)
    ahead[probe.order] = weights[probe.order].cumsum()
    return ahead - weights


def _per_row(rows: Ints, compute: Callable[[Ints], NDArray[Any]]) -> NDArray[Any]:
    """Apply a function of rows to an array of them, once for each distinct row and a block at a time."""
    distinct, places = np.unique(rows, return_inverse=True)
    return np.concatenate([compute(block) for block in np.array_split(distinct, len(distinct) // 2048 + 1)])[places]
