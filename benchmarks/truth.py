"""Exact answers in plain NumPy."""

from collections.abc import Sequence

import numpy as np


class Truth:
    """Brute-force search over a matrix."""

    def __init__(self, vectors: np.ndarray, metric: str):
        self._vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if metric == "cosine" else vectors
        self._norms = (self._vectors**2).sum(axis=1) if metric == "l2" else 0

    def top(self, queries: np.ndarray, allowed: np.ndarray | None = None, k: int = 10) -> list[np.ndarray]:
        """Return each query's k nearest allowed rows, and any that tie with the last."""
        tops = []
        for some in np.array_split(queries, len(queries) // 64 + 1):
            for costs in self._norms - 2 * some @ self._vectors.T:
                if allowed is not None:
                    costs[~allowed] = np.inf
                tops.append(np.flatnonzero(np.isfinite(costs) & (costs <= np.partition(costs, k - 1)[k - 1])))
        return tops


def recall(found: Sequence[Sequence[str]], tops: Sequence[np.ndarray], k: int = 10) -> float:
    """Return the mean share of the true top k that was found."""
    pairs = zip(found, tops, strict=True)
    return float(np.mean([np.isin(np.array(ids, int), top).sum() / min(k, len(top)) for ids, top in pairs]))
