"""Choosing which documents a query scans."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from quadlens.errors import InputError
from quadlens.model import nodes
from quadlens.model.calibration import Reach, share_ahead
from quadlens.query.question import Strategy
from quadlens.query.results import Match
from quadlens.query.scoring import Scored, Scorer, Shortlist
from quadlens.query.session import Session, restrict
from quadlens.query.snapshot import Snapshot
from quadlens.schemas import fields
from quadlens.schemas.arrays import Floats, Ints, Json

# In multiples of an unfiltered query's candidates: a filter with this few matches is scanned whole,
_SCAN_WHOLE = 2
# as is one with this many that lie far away, and a search that has scanned this many stops widening.
_AMPLE = 8
# A filtered search scans this many times as far as its hits lie, since hits near the edge imply more beyond it.
_MARGIN = 2.5
_FAR_MARGIN = 4  # Once it has had to widen
_TIED_TAIL = 3


class Router:
    """Ranks by looks, with one strategy and effort. `snapshot_for` gives the preloaded documents that pass filters."""

    def __init__(
        self,
        session: Session,
        query: Floats,
        strategy: Strategy,
        effort: float,
        snapshot_for: Callable[[Sequence[Json]], Snapshot | None] = lambda _: None,
    ):
        self._snapshot_for = snapshot_for
        self._session = session
        self._generation = session.reader.generation
        self._model = self._generation.model
        self._strategy = strategy
        self._effort = effort
        if strategy in {"window", "distance"} and self._generation.manifest.retiring:
            raise InputError(
                f"A refit is rewriting the tags that the {strategy} strategy goes by. "
                "Use the default strategy until it ends. If it was killed, `quadlens attach` finishes it."
            )
        self.scorer = Scorer(session, query)

    def band(self, size: int, depth: int, filters: Sequence[Json], excluded: Sequence[str]) -> list[Match]:
        """Return the nearest `size` documents, reaching as far as the nearest `depth` need.

        Fewer come back only when no more match.
        """
        if self._strategy == "landmark":
            return self._by_landmarks(size, depth, filters, excluded)
        selection = restrict([self._generation.searchable, *filters], excluded)
        if self._strategy != "exact":
            selection = restrict([selection, {"terms": {fields.TAGS: self._paper_nodes(selection, depth)}}])
        return self.scorer.nearest(selection, size).matches

    def first_request(self, size: int, filters: Sequence[Json], excluded: Sequence[str]) -> Json:
        """Return the request with which the landmark strategy would start, for others to send."""
        cells = self._cells(self._first_share(size, filters))
        return self.scorer.request(
            self._selection(cells, filters, excluded), size, Shortlist(cells, self._window(size))
        )

    def _by_landmarks(self, size: int, depth: int, filters: Sequence[Json], excluded: Sequence[str]) -> list[Match]:
        def in_engine(shortlist: Shortlist) -> Scored:
            values = [self._generation.cell_field] if filters else []
            selection = self._selection(shortlist.cells, filters, excluded)
            matches = self._session.reader.recent_count(filters) if filters else self._model.size
            # Codes are of no use where the shortlist has room for every match.
            return self.scorer.nearest(selection, size, shortlist if matches > shortlist.window else None, *values)

        if snapshot := self._snapshot_for(filters):
            in_memory = partial(self.scorer.nearest_in, snapshot, size, excluded)
            matches = self._widening(in_memory, size, depth, filters)
            if len(completed := self.scorer.completed(matches)) == len(matches):  # Else one has just been deleted.
                return completed
        return self._widening(in_engine, size, depth, filters)

    def _widening(
        self, scan: Callable[[Shortlist], Scored], size: int, depth: int, filters: Sequence[Json]
    ) -> list[Match]:
        """Scan the nearest cells, and more until the hits are enough and lie well inside them."""
        share, window, margin = self._first_share(depth, filters), self._window(depth), _MARGIN
        while True:
            matches, scanned = scan(Shortlist(self._cells(share), window))
            if len(matches) < size:
                needed = 4 * share
            elif filters and scanned < _AMPLE * self._budget(depth):
                needed = margin * self._position(matches)
            else:
                needed = 0
            if share < min(needed, 1):
                is_few = self._session.reader.recent_count(filters) <= _AMPLE * self._budget(depth)
                share = 1.0 if is_few else max(needed, 2 * share)
                if filters:  # The matches lie far off, where distances differ little and codes rank them worse.
                    window, margin = max(window, self._window(depth, self._model.far)), _FAR_MARGIN
            elif window < min(scanned, self._generation.result_window) and _ends_in_copies(matches):
                window = (
                    self._generation.result_window
                )  # Copies of one picture may have crowded others out of the shortlist.
            else:
                return matches

    def _cells(self, share: float) -> Ints:
        cells = self._model.cells(self.scorer.probe, share)
        self._note(self._model.tags[cell] for cell in cells)
        return cells

    def _selection(self, cells: Ints, filters: Sequence[Json], excluded: Sequence[str]) -> Json:
        is_whole = len(cells) == len(self._model.tags)
        return restrict(
            [self._generation.searchable if is_whole else self._generation.in_cells(cells), *filters], excluded
        )

    def _share(self, depth: float) -> float:
        return self._effort * self._model.reach(self.scorer.probe).share(depth)

    def _budget(self, depth: int) -> float:
        """Return the candidates that an unfiltered query scans."""
        return self._share(depth) * self._session.reader.recent_count([])

    def _window(self, depth: int, reach: Reach | None = None) -> int:
        window = (reach or self._model.reach(self.scorer.probe)).rescored(depth) * math.sqrt(self._effort)
        return min(max(round(window), depth), self._generation.result_window)

    def _first_share(self, depth: int, filters: Sequence[Json]) -> float:
        if not filters:
            return self._share(depth)
        matches, total = self._session.reader.recent_count(filters), self._session.reader.recent_count([])
        if matches <= _SCAN_WHOLE * self._budget(depth):
            return 1.0
        # Under a filter that passes one in ten, the nearest 10 lie among the nearest 100.
        return self._share(depth * total / matches)

    def _position(self, matches: list[Match]) -> float:
        """Return the share of the collection that lies ahead of most hits, in the order of scanning."""
        cells = self._model.landmarks_of([match.values(self._generation.cell_field)[0] for match in matches])
        return float(np.sort(share_ahead(self.scorer.probe, self._model.weights)[cells])[len(cells) * 3 // 4])

    def _paper_nodes(self, selection: Json, depth: int) -> list[str]:
        def count(tags: list[str]) -> dict[str, int]:
            counted = {"terms": {"field": fields.TAGS, "include": tags, "size": len(tags)}}
            query = restrict([selection, {"terms": {fields.TAGS: tags}}])
            reply = self._session.search({"size": 0, "query": query, "aggs": {"nodes": counted}})
            return {bucket["key"]: bucket["doc_count"] for bucket in reply["aggregations"]["nodes"]["buckets"]}

        choose = nodes.window if self._strategy == "window" else nodes.distance
        x, y = self._model.project(self.scorer.query[None])[0]
        wanted = max(round(self._budget(depth)), depth)
        tags = choose(nodes.Tree(count), (x, y), wanted)
        self._note(tags)
        return tags

    def _note(self, tags: Iterable[str]) -> None:
        if explanation := self._session.explanation:
            explanation.cells = list(dict.fromkeys([*explanation.cells, *tags]))


def _ends_in_copies(matches: list[Match]) -> bool:
    """Whether the last few tie, at a distance that another document could beat."""
    tail = {match.distance for match in matches[-_TIED_TAIL:]}
    return len(matches) >= _TIED_TAIL and len(tail) == 1 and tail != {0}
