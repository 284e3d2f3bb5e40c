"""One data set in quadlens and in its peers, and each kind of work done by all."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from benchmarks import filters
from benchmarks.datasets import Dataset
from benchmarks.peer import Peer
from benchmarks.race import Ask, Outcome, at_recall, race, rate
from benchmarks.report import seconds
from benchmarks.truth import Truth, recall
from quadlens import Collection
from quadlens.plugin.connection import Engine
from quadlens.schemas.vectors import comparable

TARGETS = (0.95, 0.99)
WARM_UP = 1500
BATCH = 10_000
CLIENTS = (1, 4, 16)
WRITES_A_SECOND = 500
SECONDS = 6


class Row(NamedTuple):
    """What some work costs each contender, by label; or how much of it they do, if `is_rate`."""

    work: str
    figures: dict[str, float]
    is_rate: bool = False


class Ours:
    """quadlens, asked as a peer is. With a `max_age` it preloads."""

    settings = (0.15, 0.25, 0.4, 0.6, 1, 1.6, 2.8)  # Efforts

    def __init__(self, label: str, engine: Engine, data: Dataset, max_age: float | None = None):
        self.label, self.name = label, data.name
        self.collection = Collection(data.name, engine)
        self._metric, self._max_age = data.metric, max_age

    def add(self, vectors: np.ndarray, rows: list[dict]) -> None:
        """Write the vectors and make them searchable."""
        self.collection.add_vectors(vectors, metadata=rows, metric=self._metric)

    def preload(self, filter: dict | None = None) -> None:
        """Preload a filter's vectors."""
        self.collection.preload(filter, max_age=self._max_age)

    def search(self, query: np.ndarray, effort: float, filter: dict | None = None) -> list[str]:
        """Return the ids of the top 10."""
        return [hit.id for hit in self.collection.search(vector=query, filter=filter, effort=effort, fields=[]).hits]

    def search_many(self, queries: np.ndarray, effort: float) -> list[list[str]]:
        """Return each query's top 10."""
        return [[hit.id for hit in one.hits] for one in self.collection.search_many(queries, effort=effort, fields=[])]


Contender = Ours | Peer


class Contest:
    """Each comparison yields rows. They build on each other, so they run in the order written here."""

    def __init__(self, engine: Engine, data: Dataset, peers: Sequence[type[Peer]]):
        self._engine, self._data = engine, data
        self._plain = Ours("quadlens", engine, data)
        self._preloaded = [Ours("Preloaded", engine, data, 0), Ours("With max_age=1", engine, data, 1)]
        self.ours = [self._plain, *self._preloaded]
        self.peers = [
            kind(engine, f"{kind.label.lower()}-{data.name}", data.vectors.shape[1], data.metric) for kind in peers
        ]
        self._writers = [self._plain, *self.peers]
        self._truth = Truth(data.vectors, data.metric)
        self._tops = self._truth.top(data.queries)
        self._cases = list(filters.cases(data, self._truth))
        self.curves: dict[Contender, list[Outcome]] = {}

    def load(self) -> Iterator[Row]:
        """Fill each."""
        rows = [{"label": int(label), "row": row} for row, label in enumerate(self._data.labels)]
        yield self._write("Vectors to searchable, fit included, s", self._data.vectors, rows)

    def defaults(self) -> Iterator[list[str]]:
        """Time `search(vector=...)` as a user calls it, beside a bare fetch of 10 ids."""
        collection = self._plain.collection

        def fetch(_: int) -> list[str]:
            self._engine.request("POST", f"/{collection.name}/_search", {"size": 10, "_source": False})
            return []

        def ask(number: int, case: filters.Case | None = None) -> list[str]:
            filter = filters.unseen(case.filters[number]) if case else None
            return [hit.id for hit in collection.search(vector=self._data.queries[number], filter=filter).hits]

        _warm([ask, fetch], WARM_UP)
        for case in [None, *self._cases]:
            ours, floor = race([partial(ask, case=case), fetch], case.tops if case else self._tops)
            figures = f"{ours.recall:.3f}", f"{ours.median:.2f}", f"{ours.p99:.2f}", f"{ours.median / floor.median:.1f}"
            yield [case.name if case else "None", *figures]

    def merge(self) -> Iterator[Row]:
        """Merge each to one segment, which is how all search best."""
        send, sizes = self._engine.request, {}
        for one in self._writers:
            send("POST", f"/{one.name}/_forcemerge", params={"max_num_segments": 1}, timeout=3600)
            send("POST", f"/{one.name}/_refresh")
            (index,) = send("GET", f"/{one.name}/_segments")["indices"].values()
            (segment,) = (segment for segment in index["shards"]["0"][0]["segments"].values() if segment["search"])
            sizes[one.label] = segment["size_in_bytes"] / len(self._data.vectors)
        yield Row("Disk for each vector, bytes", sizes)

    def memory(self) -> Iterator[Row]:
        """Count the bytes that queries scan, less full vectors that only rescore. Only Elasticsearch tells them."""
        send, name = self._engine.request, self._plain.name
        usage = send("POST", f"/{name}/_disk_usage", params={"run_expensive_tasks": True})
        (fields,) = (index["fields"] for index in usage.values() if "fields" in index)
        scanned = (field for name, field in fields.items() if name.startswith(("quadlens.cell_", "quadlens.code_")))
        sizes = {self._plain.label: sum(field["total_in_bytes"] for field in scanned)}
        for peer in self.peers:
            files = send("GET", f"/{peer.name}/_stats/dense_vector")["_all"]["total"]["dense_vector"]["off_heap"]
            sizes[peer.label] = files["total_vex_size_bytes"] + (
                files["total_veb_size_bytes"] or files["total_vec_size_bytes"]
            )
        yield Row(
            "Memory for each vector, bytes", {label: size / len(self._data.vectors) for label, size in sizes.items()}
        )

    def single(self) -> Iterator[Row]:
        """Compare unfiltered queries at equal recall."""
        yield Row("Preloading, s", {one.label: seconds(one.preload) for one in self._preloaded})
        self.curves = self._sweep([*self.ours, *self.peers])
        for target in TARGETS:
            for figure in ("median", "p99"):
                yield _at(f"One query, recall {target}, {figure} ms", self.curves, target, figure)

    def concurrent(self) -> Iterator[Row]:
        """Count the queries that several threads get answered."""
        for clients in CLIENTS:
            rates = {one.label: rate(self._asker(one), clients, SECONDS / 2) for one in self.curves}
            yield Row(f"Queries a second, {clients} at once", rates, is_rate=True)

    def filtered(self) -> Iterator[Row]:
        """Compare filtered queries at equal recall, with a filter that is new and with one that is not."""
        for case in self._cases[1:]:
            for one in self._preloaded:
                for filter in {str(filter): filter for filter in case.filters}.values():
                    one.preload(filter)
            for use, vary, others in (("first use", filters.unseen, []), ("repeat", dict, self._preloaded)):
                curves = self._sweep([*self._writers, *others], case, vary)
                yield _at(f"Filter {case.name}, {use}, recall 0.95, ms", curves, 0.95)

    def batch(self) -> Iterator[Row]:
        """Compare `search_many` with `_msearch`: the held-out queries, then indexed vectors to make up the number."""
        queries = np.vstack([self._data.queries, self._data.vectors])[:BATCH]
        curves: dict[Contender, list[Outcome]] = {one: [] for one in [*self.ours[:2], *self.peers]}
        for one, outcomes in curves.items():
            # Only the settings around the targets, going by single queries
            reached = np.searchsorted([outcome.recall for outcome in self.curves[one]], TARGETS[0])
            for setting in one.settings[max(reached - 1, 0) :]:
                start = time.perf_counter()
                found = one.search_many(queries, setting)
                spent = time.perf_counter() - start
                outcomes.append(Outcome(recall(found[: len(self._tops)], self._tops), spent, spent))
                if outcomes[-1].recall >= TARGETS[-1]:
                    break
        for target in TARGETS:
            yield _at(f"{BATCH:,} queries, recall {target}, s", curves, target)

    def duplicates(self) -> Iterator[Row]:
        """Link the closest pairs, which hold 2% of the vectors. A peer asks with every vector, at its least setting."""
        vectors = comparable(self._data.vectors, self._data.metric)
        sample = np.arange(5000)
        nearest = np.array([top[top != row][0] for row, top in enumerate(self._truth.top(vectors[sample], k=2))])
        distances = ((vectors[sample] - vectors[nearest]) ** 2).sum(axis=1)
        limit = float(np.quantile(distances, 0.02))
        pairs = [(row, str(nearest[row])) for row in np.flatnonzero(distances < limit)]
        min_score = 1 - limit / 2 if self._data.metric == "cosine" else 1 / (1 + limit)

        def linked(one: Contender) -> dict[int, list[str]]:
            if isinstance(one, Peer):
                return dict(enumerate(one.search_many(vectors, one.settings[0])))
            groups = [[hit.id for hit in group] for group in one.collection.duplicates(min_score=min_score, fields=[])]
            return {int(id): group for group in groups for id in group}

        times, shares = {}, {}
        for one in [*self.ours[:2], *self.peers]:
            start = time.perf_counter()
            links = linked(one)
            times[one.label] = time.perf_counter() - start
            shares[one.label] = np.mean([other in links.get(row, ()) for row, other in pairs])
        yield Row("All-pairs duplicates, s", times)
        yield Row("The share of those pairs found", shares, is_rate=True)

    def extend(self) -> Iterator[Row]:
        """Add a tenth more."""
        count = len(self._data.vectors) // 10
        yield self._write(f"Adding {count:,} vectors, s", *self._blends(0, count))

    def while_indexing(self) -> Iterator[Row]:
        """Time queries while another thread writes and refreshes once a second."""

        def write(writer: Contender, turn: int) -> None:
            for second in range(turn * SECONDS, (turn + 1) * SECONDS):
                blends = self._blends(len(self._data.vectors) // 10 + second * WRITES_A_SECOND, WRITES_A_SECOND)
                time.sleep(max(1 - seconds(partial(writer.add, *blends)), 0))

        times = {}
        for turn, one in enumerate(self.curves):
            if one in self._preloaded:
                one.preload()
            ask, spent = self._asker(one), []
            with ThreadPoolExecutor(1) as pool:
                writing = pool.submit(write, one if isinstance(one, Peer) else Ours("", self._engine, self._data), turn)
                while not writing.done():
                    spent.append(1000 * seconds(ask))
            writing.result()
            times[one.label] = spent
            self._settle()
        for name, share in (("median", 50), ("p99", 99)):
            figures = {label: np.percentile(spent, share) for label, spent in times.items()}
            yield Row(f"One query while indexing, {name} ms", figures)

    def close(self) -> None:
        """Delete the indices."""
        self._plain.collection.drop()
        for peer in self.peers:
            self._engine.request("DELETE", f"/{peer.name}")

    def _sweep(
        self, contenders: Sequence[Contender], case: filters.Case | None = None, vary: Callable[[dict], dict] = dict
    ) -> dict[Contender, list[Outcome]]:
        def ask(one: Contender, setting: float, number: int) -> list[str]:
            return one.search(self._data.queries[number], setting, case and vary(case.filters[number]))

        _warm([partial(ask, one, one.settings[0]) for one in contenders], filters.QUERIES if case else WARM_UP)
        askers = [partial(ask, one, setting) for one in contenders for setting in one.settings]
        outcomes = iter(race(askers, case.tops if case else self._tops))
        return {one: list(islice(outcomes, len(one.settings))) for one in contenders}

    def _asker(self, one: Contender) -> Callable[[], object]:
        """Return a function that asks the next query, at the least setting that passed a recall of 0.95."""
        setting = one.settings[np.searchsorted([outcome.recall for outcome in self.curves[one]], TARGETS[0])]
        queries = cycle(list(self._data.queries))
        return lambda: one.search(next(queries), setting)

    def _blends(self, start: int, count: int) -> tuple[np.ndarray, list[dict]]:
        """Return blends of indexed vectors, which stand for new data of the same kind, and their metadata."""
        vectors, rows = self._data.vectors, np.arange(start, start + count)
        return 0.9 * vectors[rows] + 0.1 * vectors[~rows], [
            {"label": 0, "row": len(vectors) + row} for row in rows.tolist()
        ]

    def _write(self, work: str, vectors: np.ndarray, rows: list[dict]) -> Row:
        times = {}
        for one in self._writers:
            times[one.label] = seconds(partial(one.add, vectors, rows))
            self._settle()
        return Row(work, times)

    def _settle(self) -> None:
        """Wait for merges, so that none pays for another's."""
        while self._engine.request("GET", "/_stats/merge")["_all"]["total"]["merges"]["current"]:
            time.sleep(0.5)


def _warm(askers: Sequence[Ask], rounds: int) -> None:
    for number in range(rounds):
        for ask in askers:
            ask(number % filters.QUERIES)


def _at(work: str, curves: dict[Contender, list[Outcome]], target: float, figure: str = "median") -> Row:
    return Row(work, {one.label: at_recall(outcomes, target, figure) for one, outcomes in curves.items()})
