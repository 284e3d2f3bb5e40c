"""quadlens at its defaults against exact search, then side by side with the engine's HNSW."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from benchmarks.datasets import Dataset
from benchmarks.peer import Hnsw
from benchmarks.report import publish, seconds
from benchmarks.truth import Truth, recall
from quadlens import Collection
from quadlens.plugin.connection import Engine

EFFORTS = (0.1, 0.2, 0.35, 0.6, 1, 1.7)
CANDIDATES = (10, 16, 25, 40, 80, 160)
WARM_UP = 1500
FILTERED_QUERIES = 120
BATCH = 10_000

Ask = Callable[[int], list[str]]  # From a query's number to the ids found


class Outcome(NamedTuple):
    """How one setting did."""

    recall: float
    median: float  # ms
    p99: float


class Case(NamedTuple):
    """A filter for each query, as Query DSL and as the rows that pass."""

    name: str
    filters: list[dict]
    passing: list[np.ndarray]


def run(engine: Engine, data: Dataset) -> None:
    """Publish a data set's two tables."""
    contest = Contest(engine, data)
    versus = [*contest.load()]
    publish(f"{data.name} defaults", ["Filter", "Recall@10", "Median ms", "p99 ms", "Bare fetches"], contest.defaults())
    versus += [*contest.merge(), *contest.single(), *contest.filtered(), *contest.batch(), *contest.extend()]
    rows = ([work, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:.2f}"] for work, ours, theirs in versus)
    publish(f"{data.name} versus", ["Work", "quadlens", "HNSW", "Ratio"], rows)
    contest.ours.drop()
    engine.request("DELETE", f"/{contest.peer.name}")


class Contest:
    """One data set in both systems. Each comparison yields its name, our cost and the peer's."""

    def __init__(self, engine: Engine, data: Dataset):
        self.engine = engine
        self.data = data
        self.ours = Collection(data.name, engine)
        self.peer = Hnsw(engine, f"hnsw-{data.name}", data.vectors.shape[1], data.metric)
        self.truth = Truth(data.vectors, data.metric)
        self.tops = self.truth.top(data.queries)
        self.cases = [(case, self._filtered_tops(case)) for case in _cases(data)]
        self._uses = count(1)

    def load(self) -> Iterator[tuple[str, float, float]]:
        """Fill both."""
        vectors = self.data.vectors
        rows = [{"label": int(label), "row": row} for row, label in enumerate(self.data.labels)]
        ours = seconds(lambda: self.ours.add_vectors(vectors, metadata=rows, metric=self.data.metric))
        self._settle()
        yield "Vectors to searchable, fit included, s", ours, seconds(lambda: self.peer.add(vectors, rows))
        self._settle()

    def defaults(self) -> Iterator[list[str]]:
        """Time `search(vector=...)` as a user calls it, beside a bare fetch of 10 ids."""

        def fetch(_: int) -> list[str]:
            self.engine.request("POST", f"/{self.ours.name}/_search", {"size": 10, "_source": False})
            return []

        def ask(number: int, case: Case | None = None) -> list[str]:
            filter = self._unseen(case.filters[number]) if case else None
            return [hit.id for hit in self.ours.search(vector=self.data.queries[number], filter=filter).hits]

        self._warm([ask, fetch])
        for case, tops in [(None, self.tops), *self.cases]:
            ours, floor = race([partial(ask, case=case), fetch], tops)
            figures = f"{ours.recall:.3f}", f"{ours.median:.2f}", f"{ours.p99:.2f}", f"{ours.median / floor.median:.1f}"
            yield [case.name if case else "None", *figures]

    def merge(self) -> Iterator[tuple[str, float, float]]:
        """Merge each to one segment, which is how both search best."""
        sizes = []
        for name in (self.ours.name, self.peer.name):
            self.engine.request("POST", f"/{name}/_forcemerge", params={"max_num_segments": 1}, timeout=3600)
            self.engine.request("POST", f"/{name}/_refresh")
            (index,) = self.engine.request("GET", f"/{name}/_segments")["indices"].values()
            (segment,) = (one for one in index["shards"]["0"][0]["segments"].values() if one["search"])
            sizes.append(segment["size_in_bytes"] / len(self.data.vectors) / 1000)
        yield "Disk for each vector, kB", *sizes

    def single(self) -> Iterator[tuple[str, float, float]]:
        """Compare unfiltered queries at equal recall."""
        ours, theirs = self._sweep(lambda _: None, self.tops)
        for target in (0.95, 0.99):
            for figure in ("median", "p99"):
                name = f"One query at recall {target}, {figure} ms"
                yield name, at_recall(ours, target, figure), at_recall(theirs, target, figure)

    def filtered(self) -> Iterator[tuple[str, float, float]]:
        """Compare filtered queries at equal recall, with a filter that is new and with one that is not."""
        for case, tops in self.cases[1:]:
            for use, vary in (("first use", self._unseen), ("repeat", dict)):
                ours, theirs = self._sweep(lambda number, case=case, vary=vary: vary(case.filters[number]), tops)
                yield f"Filter {case.name}, {use}, recall 0.95, ms", at_recall(ours, 0.95), at_recall(theirs, 0.95)

    def batch(self) -> Iterator[tuple[str, float, float]]:
        """Compare `search_many` with `_msearch`: the held-out queries, then indexed vectors to make up the number."""
        queries = np.vstack([self.data.queries, self.data.vectors])[:BATCH]

        def sweep(search: Callable[[float], list[list[str]]], settings: Sequence[float]) -> list[Outcome]:
            outcomes: list[Outcome] = []
            for setting in settings:
                start = time.perf_counter()
                found = search(setting)
                spent = time.perf_counter() - start
                outcomes.append(Outcome(recall(found[: len(self.tops)], self.tops), spent, spent))
                if outcomes[-1].recall >= 0.99:
                    break
            return outcomes

        def together(effort: float) -> list[list[str]]:
            return [[hit.id for hit in one.hits] for one in self.ours.search_many(queries, effort=effort, fields=[])]

        ours, theirs = sweep(together, EFFORTS[2:]), sweep(partial(self.peer.search_many, queries), CANDIDATES)
        for target in (0.95, 0.99):
            yield f"{BATCH:,} queries at recall {target}, s", at_recall(ours, target), at_recall(theirs, target)

    def extend(self) -> Iterator[tuple[str, float, float]]:
        """Add a tenth more: blends of indexed vectors, standing for new data of the same kind."""
        size = len(self.data.vectors)
        more = 0.9 * self.data.vectors[: size // 10] + 0.1 * self.data.vectors[-(size // 10) :]
        rows = [{"label": 0, "row": size + row} for row in range(len(more))]
        ours = seconds(lambda: self.ours.add_vectors(more, metadata=rows))
        self._settle()
        yield f"Adding {len(more):,} vectors, s", ours, seconds(lambda: self.peer.add(more, rows))

    def _sweep(self, filter_of: Callable[[int], dict | None], tops: list[np.ndarray]) -> tuple[list[Outcome], ...]:
        def ours(effort: float, number: int) -> list[str]:
            result = self.ours.search(
                vector=self.data.queries[number], filter=filter_of(number), effort=effort, fields=[]
            )
            return [hit.id for hit in result.hits]

        def theirs(candidates: int, number: int) -> list[str]:
            return self.peer.search(self.data.queries[number], candidates, filter_of(number))

        askers = [*(partial(ours, effort) for effort in EFFORTS), *(partial(theirs, size) for size in CANDIDATES)]
        self._warm([askers[0], askers[len(EFFORTS)]], WARM_UP if filter_of(0) is None else FILTERED_QUERIES)
        outcomes = race(askers, tops)
        return outcomes[: len(EFFORTS)], outcomes[len(EFFORTS) :]

    def _warm(self, askers: Sequence[Ask], rounds: int = WARM_UP) -> None:
        for number in range(rounds):
            for ask in askers:
                ask(number % FILTERED_QUERIES)

    def _unseen(self, filter: dict) -> dict:
        """Return a range that passes the same whole numbers, but that no cache has seen."""
        ((field, bounds),) = filter["range"].items()
        return {"range": {field: bounds | {"gte": bounds["gte"] - 1e-7 * next(self._uses)}}}

    def _filtered_tops(self, case: Case) -> list[np.ndarray]:
        tops = {}
        for passing in {id(rows): rows for rows in case.passing}.values():
            numbers = [number for number, rows in enumerate(case.passing) if rows is passing]
            tops |= zip(numbers, self.truth.top(self.data.queries[numbers], passing), strict=True)
        return [tops[number] for number in range(len(tops))]

    def _settle(self) -> None:
        """Wait for merges, so that neither pays for the other's."""
        while self.engine.request("GET", "/_stats/merge")["_all"]["total"]["merges"]["current"]:
            time.sleep(0.5)


def race(askers: Sequence[Ask], tops: list[np.ndarray]) -> list[Outcome]:
    """Run every query through every asker in turn. Each is at a different query, so none warms a cache for the next."""
    found = [[[] for _ in tops] for _ in askers]
    times = np.empty((len(askers), len(tops)))
    for step in range(len(tops)):
        for lane, ask in enumerate(askers):
            number = (step + lane * len(tops) // len(askers)) % len(tops)
            start = time.perf_counter()
            found[lane][number] = ask(number)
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


def _cases(data: Dataset) -> Iterator[Case]:
    size = len(data.vectors)
    for percent in (50, 10, 1):  # Rows are in random order.
        stop = size * percent // 100
        filter, passing = {"range": {"row": {"gte": 0, "lt": stop}}}, np.arange(size) < stop
        yield Case(f"{percent}%", [filter] * FILTERED_QUERIES, [passing] * FILTERED_QUERIES)
    labels = int(data.labels.max()) + 1
    with_label = [data.labels == label for label in range(labels)]
    others = [(int(label) + 1 + number % (labels - 1)) % labels for number, label in enumerate(data.query_labels)]
    filters = [{"range": {"label": {"gte": label, "lt": label + 1}}} for label in others[:FILTERED_QUERIES]]
    yield Case("by looks", filters, [with_label[label] for label in others[:FILTERED_QUERIES]])
