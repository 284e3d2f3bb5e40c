"""One fixed ranking for each query, whatever page is asked for.

An approximate search that looks further finds more, so a top 20 need not start with the top 10. The
ranking is therefore made of bands of fixed size, each leaving out those before it. Any page is a slice
of the same list, and the first costs one band.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, Protocol

from quadlens.plugin.generation import Generation
from quadlens.query.question import MAX_DEPTH
from quadlens.query.results import Match
from quadlens.schemas.arrays import Json

BANDS = (10, 20, 70, 200, 700)


class Ranker(Protocol):
    """A way to rank documents."""

    def band(self, size: int, depth: int, filters: Sequence[Json], excluded: Sequence[str]) -> list[Match]:
        """Return the best `size` documents, or all if fewer match. `depth` counts the excluded `_id`s too."""


@dataclass
class Quota:
    """Lets at most `limit` documents of each group through."""

    limit: int
    groups_of: Callable[[Match], list[Any]]
    field_name: str  # Where groups are found by a terms query
    taken: Counter[Any] = field(default_factory=Counter)

    def is_full(self, match: Match) -> bool:
        """Whether one of the document's groups has no room left."""
        return any(self.taken[group] >= self.limit for group in self.groups_of(match))

    def take(self, match: Match) -> None:
        """Count a document against each of its groups."""
        self.taken.update(set(self.groups_of(match)))

    def open_groups(self) -> list[Json]:
        """Return the filters that leave out the full groups."""
        full = [group for group, count in self.taken.items() if count >= self.limit]
        return [{"bool": {"must_not": [{"terms": {self.field_name: full}}]}}] if full else []


def ranking(
    ranker: Ranker,
    filters: Sequence[Json],
    left_out: Sequence[str],
    quotas: Sequence[Quota],
    min_score: float | None,
    generation: Generation,
) -> Iterator[Match]:
    """Yield the ranking, asking for each band only when it is reached."""
    seen = list(left_out)
    for size in (min(size, generation.result_window) for size in chain(BANDS, repeat(BANDS[-1]))):
        open_groups = [clause for quota in quotas for clause in quota.open_groups()]
        depth = min(len(seen) - len(left_out) + size, MAX_DEPTH)
        band = ranker.band(size, depth, [*filters, *open_groups], list(seen))
        if len(band) < size:
            generation.verify()  # A client with an old model finds nothing.
        passing = [match for match in band if min_score is None or match.score >= min_score]
        for match in passing:
            if not any(quota.is_full(match) for quota in quotas):
                for quota in quotas:
                    quota.take(match)
                yield match
        # The next band looks further, so it may pass the least score even if the end of this one does not.
        if len(band) < size or not passing:
            return
        seen += [match.key for match in band]
