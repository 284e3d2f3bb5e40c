"""The filters that are measured, and the true answers under them."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from benchmarks.datasets import Dataset
from benchmarks.truth import Truth

QUERIES = 120
_uses = count(1)


class Case(NamedTuple):
    """A filter for each query, and its true top 10."""

    name: str
    filters: list[dict]
    tops: list[np.ndarray]


def cases(data: Dataset, truth: Truth) -> Iterator[Case]:
    """Yield random filters of three widths, and one that passes a label other than the query's."""
    size, queries = len(data.vectors), data.queries[:QUERIES]
    for percent in (50, 10, 1):  # Rows are in random order.
        stop = size * percent // 100
        filter = {"range": {"row": {"gte": 0, "lt": stop}}}
        yield Case(f"{percent}%", [filter] * QUERIES, truth.top(queries, np.arange(size) < stop))
    labels = int(data.labels.max()) + 1
    others = ((data.query_labels[:QUERIES].astype(int) + 1 + np.arange(QUERIES) % (labels - 1)) % labels).tolist()
    tops = [truth.top(query[None], data.labels == label)[0] for query, label in zip(queries, others, strict=True)]
    yield Case("by looks", [{"range": {"label": {"gte": label, "lt": label + 1}}} for label in others], tops)


def unseen(filter: dict) -> dict:
    """Return a range that passes the same whole numbers, but that no cache has seen."""
    ((field, bounds),) = filter["range"].items()
    return {"range": {field: bounds | {"gte": bounds["gte"] - 1e-7 * next(_uses)}}}
