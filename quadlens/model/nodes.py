"""The quadtree paper's two ways to choose the nodes that hold about n images near a point.

The tree is implicit in the tags: a node is a leaf when it holds at most `LEAF_CAPACITY` images.
"""

import math
from collections.abc import Callable, Mapping

from quadlens.model.quadtree import DEPTH, ROOT, children, tile

LEAF_CAPACITY = 100

Point = tuple[float, ...]
Counter = Callable[[list[str]], Mapping[str, int]]


class Tree:
    """A quadtree whose counts are asked for as they are needed, a level at a time."""

    def __init__(self, count: Counter):
        self._count = count
        self._counts: dict[str, int] = {}

    def occupied(self, tags: list[str]) -> dict[str, int]:
        """Return the count of each of these nodes that holds an image."""
        if unknown := [tag for tag in tags if tag not in self._counts]:
            self._counts |= dict.fromkeys(unknown, 0) | dict(self._count(unknown))
        return {tag: self._counts[tag] for tag in tags if self._counts[tag]}

    def split(self, nodes: dict[str, int], capacity: float) -> dict[str, int] | None:
        """Replace the nodes that hold more than `capacity` by their quarters. Return None if none does."""
        full = {tag for tag, count in nodes.items() if count > capacity and len(tag) <= DEPTH}
        if not full:
            return None
        return self.occupied([part for tag in nodes for part in (self.children(tag) if tag in full else [tag])])

    def children(self, tag: str) -> list[str]:
        """Return the nodes into which a node splits."""
        return children(tag)

    def gaps(self, tag: str, point: Point) -> list[float]:
        """Return how far the point lies outside a node, along each axis."""
        zoom, *corner = self.tile(tag)
        side = 0.5**zoom
        return [max(edge * side - at, at - (edge + 1) * side, 0) for edge, at in zip(corner, point, strict=True)]

    def tile(self, tag: str) -> tuple[int, ...]:
        """Return a node's depth, then its place along each axis."""
        return tile(tag)


def window(tree: Tree, point: Point, wanted: int) -> list[str]:
    """Take the leaves that a square around the point touches, widening it by their density until they suffice."""
    root = tree.occupied([ROOT])
    total = sum(root.values())
    side = math.sqrt(wanted / max(total, 1))
    while True:
        nodes = root
        while (finer := tree.split(nodes, LEAF_CAPACITY)) is not None:
            nodes = {tag: count for tag, count in finer.items() if max(tree.gaps(tag, point)) <= side / 2}
        held = sum(nodes.values())
        if held >= min(wanted, total) or side > 2:
            return list(nodes)
        area = sum(0.25 ** (len(tag) - 1) for tag in nodes)
        side = max(math.sqrt(wanted * area / held), 1.2 * side) if held else 2 * side


def distance(tree: Tree, point: Point, wanted: int) -> list[str]:
    """Walk down from the root, nearest nodes first, until those that hold `wanted` images are all small."""
    nodes = tree.occupied([ROOT])
    while True:
        taken: dict[str, int] = {}
        held = 0
        for tag in sorted(nodes, key=lambda tag: math.hypot(*tree.gaps(tag, point))):
            if held >= wanted:
                break
            taken[tag] = nodes[tag]
            held += nodes[tag]
        # A larger node brings strangers, and smaller ones make for many tags.
        finer = tree.split(taken, max(LEAF_CAPACITY, wanted / 4))
        if finer is None:
            return list(taken)
        nodes = finer | {tag: count for tag, count in nodes.items() if tag not in taken}
