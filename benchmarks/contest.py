"""One data set in quadlens and in its peers, and each kind of work done by all."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import psutil
from opensearchpy import OpenSearch

from benchmarks import filters
from benchmarks.clients import Caller, serving
from benchmarks.datasets import Dataset
from benchmarks.peer import Peer
from benchmarks.race import Ask, Outcome, at_recall, race, rate
from benchmarks.report import seconds
from benchmarks.truth import Truth, recall
from quadlens import Collection
from quadlens.plugin.connection import Engine, connect
from quadlens.schemas.vectors import comparable

RECALL = 0.97
WARM_UP = 1500
BATCH = 10_000
CLIENTS = 16
WRITES_A_SECOND = 500
SECONDS = 6


class Row(NamedTuple):
    """What some work costs each contender, by label; or how much of it they do, if `is_rate`."""

    work: str
    figures: dict[str, float]
    is_rate: bool = False


class Ours:
    """quadlens, asked as a peer is. Its only setting is the default."""

    settings = (1,)

    def __init__(self, label: str, engine: Engine, data: Dataset, **options: bool):
        self.label, self.name = label, data.name
        self.collection = Collection(data.name, engine, **options)
        self._metric = data.metric

    def add(self, vectors: np.ndarray, rows: list[dict]) -> None:
        """Write the vectors and make them searchable."""
        self.collection.add_vectors(vectors, metadata=rows, metric=self._metric)

    def search(self, query: np.ndarray, effort: float, filter: dict | None = None) -> list[str]:
        """Return the ids of the top 10, having got their sources."""
        return [hit.id for hit in self.collection.search(vector=query, filter=filter, effort=effort).hits]

    def search_many(self, queries: np.ndarray, effort: float) -> list[list[str]]:
        """Return each query's top 10."""
        return [[hit.id for hit in one.hits] for one in self.collection.search_many(queries, effort=effort, fields=[])]

    def warm_up(self, query: np.ndarray, filter: dict | None = None) -> None:
        """Search until the cache has started by itself, or has learnt the filter."""
        while self.collection.search(vector=query, filter=filter, explain=True).explain.requests:
            pass


Contender = Ours | Peer


class Contest:
    """Each comparison yields rows. They build on each other, so they run in the order written here."""

    def __init__(self, engine: Engine, data: Dataset, peers: Sequence[type[Peer]]):
        self._engine, self._data = engine, data
        self._default = Ours("quadlens", engine, data)
        # The engine ignores this login, but quadlens cannot know that no role applies, and so checks by stamps.
        self._with_login = Ours("With a login", engine.with_authorization("Basic YTpi"), data)
        self._uncached = Ours("With no cache", engine, data, cache=False)
        self.ours = [self._default, self._with_login, self._uncached]
        self.peers = [_peer(kind, engine, data) for kind in peers]
        for peer in self.peers:
            peer.create()
        self._writers = [self._default, *self.peers]
        self._truth = Truth(data.vectors, data.metric)
        self._tops = self._truth.top(data.queries)
        self.curves: dict[Contender, list[Outcome]] = {}

    def load(self) -> Iterator[Row]:
        """Fill each."""
        rows = [{"label": int(label), "row": row} for row, label in enumerate(self._data.labels)]
        yield self._write("Vectors to searchable, fit included, s", self._data.vectors, rows)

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
        send, name = self._engine.request, self._default.name
        usage = send("POST", f"/{name}/_disk_usage", params={"run_expensive_tasks": True})
        (fields,) = (index["fields"] for index in usage.values() if "fields" in index)
        scanned = (field for name, field in fields.items() if name.startswith(("quadlens.cell_", "quadlens.code_")))
        sizes = {self._default.label: sum(field["total_in_bytes"] for field in scanned)}
        for peer in self.peers:
            files = send("GET", f"/{peer.name}/_stats/dense_vector")["_all"]["total"]["dense_vector"]["off_heap"]
            sizes[peer.label] = files["total_vex_size_bytes"] + (
                files["total_veb_size_bytes"] or files["total_vec_size_bytes"]
            )
        yield Row(
            "Memory for each vector, bytes", {label: size / len(self._data.vectors) for label, size in sizes.items()}
        )

    def warm(self) -> Iterator[Row]:
        """Count the cache's price: filling it from the engine, and opening its files in another client."""
        label, query = self._default.label, self._data.queries[0]
        filling, busy = Collection(self._data.name, self._engine), self._engine_seconds()
        yield Row("Filling the cache, s", {label: seconds(filling.preload)})
        yield Row("The engine's processor time for that, s", {label: self._engine_seconds() - busy})
        yield Row("The cache's files, MB", {label: filling.status()["cache_bytes"] / 1e6})
        filling.unload()
        with ProcessPoolExecutor(1) as pool:
            took, memory = pool.submit(_reopen, self._engine.url, replace(self._data, vectors=query[None])).result()
        yield Row("Warm again in a new process, s", {label: took})
        yield Row("Its own memory for the cache, MB", {label: memory / 1e6})
        self._default.warm_up(query)
        self._with_login.collection.preload()

    def single(self) -> Iterator[Row]:
        """Compare unfiltered queries."""
        self.curves = self._sweep([*self.ours, *self.peers])
        yield from _compared("One query, ms", self.curves)
        yield Row("The same, p99 ms", {one.label: _cost(one, curve, "p99") for one, curve in self.curves.items()})

    def other_clients(self) -> Iterator[Row]:
        """Compare with the peer through its official client, and the gateway with the peer asked directly."""
        (peer,), queries, official = self.peers, self._data.queries, OpenSearch(self._engine.url)

        def by_official(candidates: int, number: int) -> list[str]:
            reply = official.search(index=peer.name, body=peer.body(queries[number], candidates))
            return [hit["_id"] for hit in reply["hits"]["hits"]]

        def by_gateway(number: int) -> list[str]:
            return caller({"query": {"similar_image": {"vector": queries[number]}}})

        with serving(["--url", self._engine.url, "--index", self._data.name, "--json"]) as (_, address):
            caller, direct = Caller(address, self._data.name), Caller(self._engine.url, peer.name)
            for work, ours, theirs in (
                ("One query, the peer through opensearch-py, ms", partial(self._ask, self._default, 1), by_official),
                ("One query over HTTP, ms", by_gateway, lambda setting, n: direct(peer.body(queries[n], setting))),
            ):
                askers = [ours, *(partial(theirs, setting) for setting in self._near_target(peer))]
                _warm(askers, WARM_UP)
                outcomes = race(askers, self._tops)
                yield next(_compared(work, {self._default: outcomes[:1], peer: outcomes[1:]}))

    def concurrent(self) -> Iterator[Row]:
        """Count the queries that several threads get answered."""
        rates = {one.label: rate(self._asker(one), CLIENTS, SECONDS / 2) for one in self.curves}
        yield Row(f"Queries a second, {CLIENTS} at once", rates, is_rate=True)

    def filtered(self) -> Iterator[Row]:
        """Compare filtered queries, with a filter that is new and with one that is not."""
        for case in filters.cases(self._data, self._truth):
            yield from _compared(f"Filter {case.name}, new, ms", self._sweep(self._writers, case, filters.unseen))
            for query, filter in {str(one): (self._data.queries[0], one) for one in case.filters}.values():
                self._default.warm_up(query, filter)
            yield from _compared(f"Filter {case.name}, repeated, ms", self._sweep(self._writers, case))

    def batch(self) -> Iterator[Row]:
        """Compare `search_many` with `_msearch`: the held-out queries, then indexed vectors to make up the number."""
        queries = np.vstack([self._data.queries, self._data.vectors])[:BATCH]
        curves: dict[Contender, list[Outcome]] = {one: [] for one in [self._default, self._uncached, *self.peers]}
        for one, outcomes in curves.items():
            for setting in self._near_target(one):
                start = time.perf_counter()
                found = one.search_many(queries, setting)
                spent = time.perf_counter() - start
                outcomes.append(Outcome(recall(found[: len(self._tops)], self._tops), spent, spent))
        yield from _compared(f"{BATCH:,} queries, s", curves)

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
        for one in [self._default, self._uncached, *self.peers]:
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
        """Time queries while another process writes and refreshes once a second."""
        times, start = {}, len(self._data.vectors) // 10
        batches = [self._blends(start + turn * WRITES_A_SECOND, WRITES_A_SECOND) for turn in range(SECONDS + 1)]
        data = replace(self._data, vectors=self._data.vectors[:1])
        self._default.warm_up(self._data.queries[0])
        with ProcessPoolExecutor(1) as pool:
            for one in self._writers:
                write = partial(pool.submit, _write_each_second, type(one), self._engine.url, data)
                write(batches[:1]).result()  # The process starts, and loads the model.
                ask, spent, writing = self._asker(one), [], write(batches[1:])
                while not writing.done():
                    spent.append(1000 * seconds(ask))
                writing.result()
                times[one.label] = spent
                self._settle()
        for name, figure in (("median", np.median), ("mean", np.mean), ("p99", partial(np.percentile, q=99))):
            yield Row(f"One query while indexing, {name} ms", {label: figure(spent) for label, spent in times.items()})

    def close(self) -> None:
        """Delete the indices."""
        self._default.collection.drop()
        for peer in self.peers:
            self._engine.request("DELETE", f"/{peer.name}")

    def _ask(self, one: Contender, setting: float, number: int, filter: dict | None = None) -> list[str]:
        return one.search(self._data.queries[number], setting, filter)

    def _sweep(
        self, contenders: Sequence[Contender], case: filters.Case | None = None, vary: Callable[[dict], dict] = dict
    ) -> dict[Contender, list[Outcome]]:
        def ask(one: Contender, setting: float, number: int) -> list[str]:
            return self._ask(one, setting, number, case and vary(case.filters[number]))

        _warm([partial(ask, one, one.settings[0]) for one in contenders], filters.QUERIES if case else WARM_UP)
        askers = [partial(ask, one, setting) for one in contenders for setting in one.settings]
        outcomes = iter(race(askers, case.tops if case else self._tops))
        return {one: list(islice(outcomes, len(one.settings))) for one in contenders}

    def _near_target(self, one: Contender) -> Sequence[float]:
        """Return the least setting that passed the target in single queries, after the one before it."""
        reached = np.searchsorted([outcome.recall for outcome in self.curves[one]], RECALL)
        return one.settings[max(reached - 1, 0) : reached + 1]

    def _asker(self, one: Contender) -> Callable[[], object]:
        """Return a function that asks the next query, at whichever of those settings came nearer to the target."""
        recalls = {setting: outcome.recall for setting, outcome in zip(one.settings, self.curves[one], strict=True)}
        setting = min(self._near_target(one), key=lambda setting: abs(recalls[setting] - RECALL))
        queries = cycle(list(self._data.queries))
        return lambda: one.search(next(queries), setting)

    def _engine_seconds(self) -> float:
        (node,) = self._engine.request("GET", "/_nodes/stats/process")["nodes"].values()
        return node["process"]["cpu"]["total_in_millis"] / 1000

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


def _cost(one: Contender, outcomes: list[Outcome], figure: str = "median") -> float:
    """Return our cost as it is, and a peer's at a recall of just the target."""
    return getattr(outcomes[0], figure) if isinstance(one, Ours) else at_recall(outcomes, RECALL, figure)


def _compared(work: str, curves: dict[Contender, list[Outcome]]) -> Iterator[Row]:
    yield Row(work, {one.label: _cost(one, outcomes) for one, outcomes in curves.items()})
    yield Row(
        "Its recall", {one.label: outcomes[0].recall for one, outcomes in curves.items() if isinstance(one, Ours)}
    )


def _peer(kind: type[Peer], engine: Engine, data: Dataset) -> Peer:
    return kind(engine, f"{kind.label.lower()}-{data.name}", data.vectors.shape[1], data.metric)


def _reopen(url: str, data: Dataset) -> tuple[float, int]:
    """Return the seconds from a first search until the cache answers, and the private bytes that it then takes."""

    def private() -> int:
        return (memory := psutil.Process().memory_info()).rss - memory.shared

    ours = Ours("", connect(url), data)
    ours.search(data.queries[0], 1)
    before = private()
    return seconds(partial(ours.warm_up, data.queries[0])), private() - before


def _write_each_second(kind: type[Contender], url: str, data: Dataset, batches: list[tuple]) -> None:
    writer = Ours("", connect(url), data) if kind is Ours else _peer(kind, connect(url), data)
    for batch in batches:
        time.sleep(max(1 - seconds(partial(writer.add, *batch)), 0))
