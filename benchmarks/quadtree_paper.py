"""The quadtree paper's table, on our map and on a UMAP of all images. docs/papers.md gives the method."""

import time
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
from sklearn.neighbors import NearestNeighbors

from benchmarks import datasets
from benchmarks.report import PAPERS, publish
from benchmarks.truth import Truth
from quadlens import Collection
from quadlens.model import nodes, quadtree
from quadlens.model.landmarks import squared_norms
from quadlens.plugin.connection import Engine
from quadlens.query.evaluation import quality
from quadlens.schemas.vectors import comparable

SIZES = (30_000, 50_000, 69_000)
QUERIES = 200
PAPER_QUERIES = 1000  # Times are scaled to this many.
K = 20
RERANKED = 1000
WARM_UP = 10
UMAP_NEIGHBOURS = 15

Ask = Callable[[int], np.ndarray]  # From a query's number to the rows found, best first
Choose = Callable[[nodes.Tree, nodes.Point, int], list[str]]


class Method(NamedTuple):
    """A row of the table. `ask_all` answers the queries of some numbers."""

    label: tuple[str, str, str, str]
    ask_all: Callable[[range], Sequence[np.ndarray]]
    warm_up: int = WARM_UP


def run(engine: Engine, sizes: Sequence[int] = SIZES, queries: int = QUERIES, page: Path = PAPERS) -> None:
    """Publish the table, with a column for each size."""
    data = datasets.fashion()
    held_out = comparable(data.queries, data.metric)
    columns = []
    for size in sizes:
        collection = Collection(f"quadtree-paper-{size}", engine, cache=False)
        try:
            collection.add_vectors(data.vectors[:size], metric=data.metric)
            study = Study(comparable(data.vectors[:size], data.metric), held_out, queries)
            methods = [*study.methods(collection, octree=size == max(sizes))]
            columns.append({method.label: study.measure(method) for method in methods})
        finally:
            collection.drop()
    rows = ([*label, *(column.get(label, "") for column in columns)] for label in max(columns, key=len))
    publish("quadtree", ["Method", "Map", "Ranked by", "Runs in", *(f"{size:,}" for size in sizes)], rows, page)


class Study:
    """Unit vectors and held-out queries. The first `count` queries are measured, and the others warm up."""

    def __init__(self, vectors: np.ndarray, queries: np.ndarray, count: int):
        self._vectors = vectors
        self._queries = queries
        self._measured = range(count)
        tops = Truth(vectors, "cosine").top(queries[:count], k=K)
        self._truth = [np.sort(self._distances(number, rows))[:K] for number, rows in enumerate(tops)]

    def methods(self, collection: Collection, *, octree: bool) -> Iterator[Method]:
        """Yield the table's rows."""
        knn = NearestNeighbors(n_neighbors=K).fit(self._vectors)
        yield Method(("Pairwise full", "", "vectors", "process"), _singly(self._pairwise))
        yield Method(("KNN full", "", "vectors", "process"), lambda numbers: knn.kneighbors(self._queries[numbers])[1])

        # Queries are laid out with the images, which suits UMAP better than placing them afterwards.
        everything = np.vstack([self._vectors, self._queries])
        umap = partial(_umap, everything, _neighbours(everything))
        yield from self._on_map("plain UMAP", umap(2))
        if octree:
            yield from self._in_tree("Distance, octree", "plain UMAP, 3D", umap(3), Octree, nodes.distance)
        yield from self._on_map("ours", collection.read(lambda reader: reader.generation.model.project(everything)))

        def search(strategy: str, number: int) -> np.ndarray:
            result = collection.search(vector=self._queries[number], k=K, strategy=strategy, fields=[])
            return np.array([hit.id for hit in result.hits], int)

        # Each fit has scripts of its own for the engine to compile, so these warm up for longer.
        default = _singly(partial(search, "landmark"))
        yield Method(("Default", "ours", "codes, then vectors", "engine"), default, warm_up=len(self._queries))
        for strategy in ("distance", "window"):
            yield Method((strategy.title(), "ours", "vectors", "engine"), _singly(partial(search, strategy)))

    def measure(self, method: Method) -> str:
        """Return the mean NDCG, the median NDCG and the seconds for the paper's number of queries."""
        method.ask_all(range(self._measured.stop, len(self._queries))[: method.warm_up])
        start = time.perf_counter()
        found = method.ask_all(self._measured)
        spent = (time.perf_counter() - start) * PAPER_QUERIES / len(self._measured)
        scores = [quality(self._distances(number, found[number]), self._truth[number])[1] for number in self._measured]
        return f"{np.mean(scores):.3f} / {np.median(scores):.3f} / {spent:.2f}"

    def _on_map(self, name: str, points: np.ndarray) -> Iterator[Method]:
        images, queries = np.split(points, [len(self._vectors)])
        east, south = images.T.copy()

        def pairwise(number: int) -> np.ndarray:
            x, y = queries[number]
            return _least((east - x) ** 2 + (south - y) ** 2)

        yield Method(("Pairwise 2D", name, "map", "process"), _singly(pairwise))
        yield from self._in_tree("Distance", name, points, Quadtree, nodes.distance)
        yield from self._in_tree("Window", name, points, Quadtree, nodes.window)

    def _in_tree(
        self, method: str, name: str, points: np.ndarray, kind: type[Quadtree], choose: Choose
    ) -> Iterator[Method]:
        images, queries = np.split(points, [len(self._vectors)])
        tree = kind(images)

        def by_map(number: int) -> np.ndarray:
            rows = tree.rows(choose(tree, queries[number].tolist(), K))
            return rows[_least(squared_norms(images[rows] - queries[number]))]

        def by_vectors(number: int) -> np.ndarray:
            rows = tree.rows(choose(tree, queries[number].tolist(), RERANKED))
            return rows[_least(-(self._vectors[rows] @ self._queries[number]))]

        yield Method((f"{method}, n = {K}", name, "map", "process"), _singly(by_map))
        yield Method((f"{method}, n = {RERANKED:,}", name, "vectors", "process"), _singly(by_vectors))

    def _pairwise(self, number: int) -> np.ndarray:
        return _least(-(self._vectors @ self._queries[number]))

    def _distances(self, number: int, rows: np.ndarray) -> np.ndarray:
        return squared_norms(self._vectors[rows] - self._queries[number])


class Quadtree(nodes.Tree):
    """A tree in memory. With the points in the order of their paths, a node is a slice."""

    def __init__(self, points: np.ndarray):
        super().__init__(lambda tags: {tag: len(self._inside(tag)) for tag in tags})
        paths = self.paths(points)
        self._order = np.argsort(paths)
        self._sorted = sorted(paths)

    def paths(self, points: np.ndarray) -> list[str]:
        """Return each point's deepest tag."""
        return quadtree.paths(points)

    def rows(self, tags: list[str]) -> np.ndarray:
        """Return the points in these nodes."""
        return np.concatenate([self._inside(tag) for tag in tags])

    def _inside(self, tag: str) -> np.ndarray:
        return self._order[bisect_left(self._sorted, tag) : bisect_left(self._sorted, tag + "9")]


class Octree(Quadtree):
    """The same in the unit cube. A level's digit has a bit for each axis."""

    def paths(self, points: np.ndarray) -> list[str]:
        """Return each point's deepest tag."""
        bits = (points * 2**quadtree.DEPTH).astype(int)[:, None] >> np.arange(quadtree.DEPTH)[::-1, None] & 1
        return [quadtree.ROOT + "".join(map(str, digits)) for digits in (bits @ [1, 2, 4]).tolist()]

    def children(self, tag: str) -> list[str]:
        """Return a node's eighths."""
        return [tag + digit for digit in "01234567"]

    def tile(self, tag: str) -> tuple[int, ...]:
        """Return a node's depth, then its place along each axis."""
        x = y = z = 0
        for digit in map(int, tag[1:]):
            x, y, z = 2 * x + (digit & 1), 2 * y + (digit >> 1 & 1), 2 * z + (digit >> 2)
        return len(tag) - 1, x, y, z


def _singly(ask: Ask) -> Callable[[range], list[np.ndarray]]:
    return lambda numbers: [ask(number) for number in numbers]


def _least(costs: np.ndarray) -> np.ndarray:
    best = costs.argpartition(K - 1)[:K]
    return best[costs[best].argsort()]


def _neighbours(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return UMAP's neighbour graph. Its own search is approximate too, but is slow to compile."""
    index = faiss.IndexHNSWFlat(vectors.shape[1], 16)
    index.add(vectors)
    index.hnsw.efSearch = 32
    squared, rows = index.search(vectors, UMAP_NEIGHBOURS)
    return rows, np.sqrt(squared)


def _umap(vectors: np.ndarray, neighbours: tuple[np.ndarray, np.ndarray], dimensions: int) -> np.ndarray:
    """Lay out every vector at UMAP's defaults, inside the unit square or cube."""
    with warnings.catch_warnings(action="ignore"):  # UMAP warns about the transform that we never use
        from umap.umap_ import UMAP

        graph = tuple(part.copy() for part in neighbours)  # UMAP writes into it.
        umap = UMAP(UMAP_NEIGHBOURS, dimensions, precomputed_knn=graph)  # A seed would keep it to one thread.
        points = umap.fit_transform(vectors)
    points -= points.min(axis=0)
    return points / (1.001 * points.max())
