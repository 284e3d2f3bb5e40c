"""Gather neighbours into groups without chains: every member is a copy of its group's first."""

from collections.abc import Callable, Iterator, Sequence

from quadlens.model.pairs import NeighbourGraph

type Mismatch = Callable[[int, int], float | None]  # How far two rows differ, or None unless they are copies


def gather(
    ranked: Sequence[int], graph: NeighbourGraph, mismatch: Mismatch, advance: Callable[[int], object] = lambda _: None
) -> list[list[int]]:
    """Let each row that is no copy of an earlier one lead a group. Members keep their order of rank.

    A rough copy may pass for either of two look-alikes, and goes to the one that it is nearer.
    """
    later = set(ranked)
    best: dict[int, tuple[float, int]] = {}
    for first in ranked:
        later.remove(first)
        if first not in best:
            for row, amount in _copies(first, later, graph, mismatch):
                if row not in best or amount < best[row][0]:
                    best[row] = amount, first
        advance(1)
    groups: dict[int, list[int]] = {}
    for row in filter(best.__contains__, ranked):
        first = best[row][1]
        groups.setdefault(first, [first]).append(row)
    return list(groups.values())


def _copies(first: int, among: set[int], graph: NeighbourGraph, mismatch: Mismatch) -> Iterator[tuple[int, float]]:
    """The graph links only the nearest few, so a large group is reached through the neighbours of its members."""
    searched, waiting = set[int](), [first]
    while waiting:
        nodes = graph.around(waiting.pop()) - searched
        searched |= nodes
        for row in (row for node in nodes for row in graph.rows(node) if row in among):
            if (amount := mismatch(first, row)) is not None:
                waiting.append(row)
                yield row, amount
