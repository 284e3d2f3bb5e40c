"""How far a search has to reach, measured on the collection's own vectors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from quadlens.model.codec import Codec
from quadlens.model.exact import Rows
from quadlens.schemas.arrays import Floats, Ints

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
        if depth > DEPTHS[-1]:
            return float(self.shares[-1] * (depth / DEPTHS[-1]) ** 0.6)
        return float(np.exp(np.interp(np.log(depth), np.log(DEPTHS), np.log(self.shares))))

    def rescored(self, depth: int) -> int:
        """Return how many of the best codes hold the nearest `depth` vectors."""
        return max(round(self.window * (depth / DEPTHS[0]) ** 0.7), 2 * depth)

    @classmethod
    def measure(cls, codec: Codec, weights: Floats, queries: Floats, truth: Ints, vectors: Rows) -> Self:
        """Measure with `queries` that the codec never saw, and the rows of their true neighbours, nearest first."""
        depths = np.minimum(DEPTHS, truth.shape[1])
        ranks = np.linspace(0, depths - 1, _RANKS_PER_DEPTH).T.round().astype(np.intp)
        ahead, code_ranks = [], []
        for number, (query, neighbours) in enumerate(zip(queries, truth, strict=True)):
            probe = codec.probe(query)
            scanned_before = np.empty_like(weights)
            scanned_before[probe.order] = weights[probe.order].cumsum() - weights[probe.order]
            cells = codec.nearest(vectors[neighbours[ranks.ravel()]])[0][:, 0]
            ahead.append(scanned_before[cells].reshape(ranks.shape))
            if number < _WINDOW_QUERIES:
                rivals = vectors[neighbours[:_WINDOW_RIVALS]]
                estimates = probe.estimate(codec.encode(rivals, codec.nearest(rivals)[0][:, 0]))
                code_ranks.append((estimates < estimates[: DEPTHS[0], None]).sum(axis=1))
        shares = np.quantile(ahead, CELL_RECALL, axis=(0, 2), method="higher") + weights.mean()
        window = float(np.quantile(code_ranks, WINDOW_RECALL)) + 1
        # Only the nearest rivals were ranked, so a window that nears their number is an underestimate.
        window *= 1.1 + 6 * (window / _WINDOW_RIVALS) ** 2
        return cls(np.maximum.accumulate(shares), max(round(window), _MIN_WINDOW))
