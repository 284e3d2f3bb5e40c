"""Timing several ways of asking, in turn."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from benchmarks.truth import recall

Ask = Callable[[int], list[str]]  # From a query's number to the ids found


class Outcome(NamedTuple):
    """How one setting did."""

    recall: float
    median: float  # ms
    p99: float


def race(askers: Sequence[Ask], tops: list[np.ndarray]) -> list[Outcome]:
    """Run every query through every asker in turn. Each is at a different query, so none warms a cache for the next."""
    found = [[[] for _ in tops] for _ in askers]
    times = np.empty((len(askers), len(tops)))
    random = np.random.default_rng(0)
    for step in range(len(tops)):
        for lane in random.permutation(len(askers)):  # An asker's time depends on which went before it.
            number = (step + lane * len(tops) // len(askers)) % len(tops)
            start = time.perf_counter()
            found[lane][number] = askers[lane](number)
            times[lane, number] = 1000 * (time.perf_counter() - start)
    return [
        Outcome(recall(ids, tops), *np.percentile(spent, [50, 99])) for ids, spent in zip(found, times, strict=True)
    ]


def at_recall(outcomes: Sequence[Outcome], target: float, figure: str = "median") -> float:
    """Return the least cost of reaching a recall, between two settings if need be, or NaN if none reaches it."""
    costs = [getattr(one, figure) for one in outcomes if one.recall >= target]
    for low, high in pairwise(outcomes):
        if low.recall < target <= high.recall:
            costs.append(np.interp(target, [low.recall, high.recall], [getattr(low, figure), getattr(high, figure)]))
    return min(costs, default=np.nan)


def rate(work: Callable[[], object], clients: int, seconds: float) -> float:
    """Return how many times a second some threads together can do `work`."""
    start = time.monotonic()

    def client(_: int) -> int:
        count = 0
        while time.monotonic() < start + seconds:
            work()
            count += 1
        return count

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(client, range(clients))) / (time.monotonic() - start)
