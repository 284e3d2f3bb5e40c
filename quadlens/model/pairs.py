"""Which vectors are near each other, found cell by cell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from quadlens.model.codec import Codec
from quadlens.model.exact import Rows
from quadlens.model.landmarks import squared_norms
from quadlens.schemas.arrays import Floats, Ints

MOST_NEIGHBOURS = 16
_BLOCK = 2048
_NO_PAIRS = np.empty(0, [("row", np.intp), ("other", np.intp), ("distance", np.float32)])


@dataclass(frozen=True)
class NeighbourGraph:
    """Links between near vectors. Identical ones share a node, so a thousand copies cost no more links than one."""

    nodes: Ints  # Of each row
    members: csr_array  # (nodes, rows)
    links: csr_array  # (nodes, nodes), symmetric

    def around(self, row: int) -> set[int]:
        """Return a row's node, and the nodes linked to it."""
        node = int(self.nodes[row])
        return {node, *_entries(self.links, node)}

    def rows(self, node: int) -> list[int]:
        """Return the rows that have a node's vector."""
        return _entries(self.members, node)

    def linked_rows(self) -> Ints:
        """Return the rows that have a neighbour."""
        has_company = (np.diff(self.links.indptr) > 0) | (np.diff(self.members.indptr) > 1)
        return np.flatnonzero(has_company[self.nodes])

    def clusters(self, rows: Iterable[int]) -> list[list[int]]:
        """Split rows, keeping their order, into lists with no link between them."""
        components, clusters = connected_components(self.links, directed=False)[1][self.nodes], defaultdict(list)
        for row in rows:
            clusters[components[row]].append(row)
        return list(clusters.values())


def neighbour_graph(vectors: Rows, codec: Codec, limit: float) -> NeighbourGraph:
    """Link each vector to its nearest few within a squared distance, among the members of its few nearest cells."""
    if not len(vectors):
        return NeighbourGraph(np.arange(0), csr_array((0, 0)), csr_array((0, 0)))
    cells = np.concatenate([codec.nearest(vectors[rows])[0].astype(np.int32) for rows in vectors.slices()])
    hashes = np.concatenate([[hash(row.tobytes()) for row in vectors[rows]] for rows in vectors.slices()])
    _, firsts, nodes = np.unique(hashes, return_index=True, return_inverse=True)
    members = csr_array((np.ones(len(nodes), bool), (nodes, np.arange(len(nodes)))), (len(firsts), len(nodes)))

    found = [_NO_PAIRS]
    residents = _by_cell(cells[firsts, :1], firsts, len(codec.landmarks))
    visitors = _by_cell(cells[firsts], firsts, len(codec.landmarks))
    for at_home, visiting in zip(residents, visitors, strict=True):
        for left, right in product(_blocks(visiting), _blocks(at_home)):
            distances = _distances(vectors[left], vectors[right])
            rows, columns = np.nonzero(distances <= limit)
            pairs = np.empty(len(rows), _NO_PAIRS.dtype)
            pairs["row"], pairs["other"], pairs["distance"] = left[rows], right[columns], distances[rows, columns]
            found.append(_nearest_few(pairs[pairs["row"] != pairs["other"]]))
    pairs = _nearest_few(np.concatenate(found))
    links = csr_array((np.ones(len(pairs), bool), (nodes[pairs["row"]], nodes[pairs["other"]])), (len(firsts),) * 2)
    return NeighbourGraph(nodes, members, links + links.T)


def _nearest_few(pairs: NDArray[np.void]) -> NDArray[np.void]:
    """Bound the links, since ten thousand pages of one book are all near each other."""
    if len(pairs) <= MOST_NEIGHBOURS:
        return pairs
    pairs = pairs[np.lexsort([pairs["distance"], pairs["row"]])]
    ranks = np.arange(len(pairs)) - np.searchsorted(pairs["row"], pairs["row"])
    return pairs[ranks < MOST_NEIGHBOURS]


def _entries(matrix: csr_array, row: int) -> list[int]:
    entries: list[int] = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]].tolist()
    return entries


def _by_cell(cells: Ints, rows: Ints, cell_count: int) -> list[Ints]:
    order = cells.argsort(axis=None, kind="stable")
    ends = np.bincount(cells.ravel(), minlength=cell_count).cumsum()
    return np.split(rows[order // cells.shape[1]], ends[:-1])


def _blocks(rows: Ints) -> Iterator[Ints]:
    return (rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK))


def _distances(left: Floats, right: Floats) -> Floats:
    left, right = left - left[0], right - left[0]  # Distances by products lose their digits far from the origin.
    return np.asarray(squared_norms(left)[:, None] - 2 * left @ right.T + squared_norms(right))
