"""Asking the engine whether a snapshot is still what a search would see.

The stamps are the authority: they pass through the account's privileges and the alias's filter. The index's statistics
cost half as much. If no copy of any shard has taken a write or refreshed, no document can have changed, but they are
blind to privileges, so they stand in only where none can apply, and never for longer than a second.
"""

import math
import re
import threading
import time
from collections.abc import Callable, Sequence

from quadlens.plugin import stamps
from quadlens.plugin.connection import encode
from quadlens.plugin.generation import Generation
from quadlens.plugin.paths import path
from quadlens.query.question import listed
from quadlens.schemas.arrays import Json

# A write to a shard that nobody searches is not refreshed, yet the next search sees it. Hence `max_seq_no`.
_STATISTICS = "/_stats/refresh?level=shards&filter_path=**.external_total,**.max_seq_no"
_STAMP_SECONDS = 1.0
_PARTS = {"bool": ("filter", "must", "should", "must_not"), "constant_score": ("filter",), "nested": ("query",)}
_ABOUT_ONE_DOCUMENT = {
    *("exists", "ids", "match_all", "prefix", "range", "regexp", "term", "terms", "wildcard"),
    *("match", "match_phrase", "multi_match", "query_string", "geo_bounding_box", "geo_distance"),
}
_MOVING = re.compile(rb'\bnow\b|"index":|~|"fuzziness"')  # Dates, lookups, and terms chosen from the whole index


class Watch:
    """Vouches for the state that `seen` describes, until it differs once. Safe to share between threads."""

    def __init__(self, generation: Generation, seen: stamps.Seen, scope: Sequence[Json]):
        self._engine, self._seen = generation.engine, seen
        is_plain = not scope and not generation.aliases.get(generation.name)
        self._statistics_at = path(generation.name) + _STATISTICS if is_plain and self._engine.sees_all else None
        self._statistics: bytes | None = None
        self._vouched = self._stamped = seen.asked
        self._asking = threading.Lock()

    @property
    def is_stale(self) -> bool:
        """Whether the engine has shown something else, or failed to answer."""
        return self._vouched == -math.inf

    def during[T](self, since: float, work: Callable[[], T]) -> T | None:
        """Do some work while the engine is asked, and return its result if nothing had changed at the time `since`.

        A question that was sent after that time will do, so threads share them.
        """
        if self._vouched >= since:
            return work()
        if self._asking.acquire(blocking=False):
            try:
                finish = self._ask()
                try:
                    result = work()
                finally:
                    finish()
            finally:
                self._asking.release()
        else:
            result = work()
            with self._asking:
                if -math.inf < self._vouched < since:
                    self._ask()()
        return result if self._vouched >= since else None

    def _ask(self) -> Callable[[], None]:
        asked = time.monotonic()
        statistics_at = self._statistics_at if asked - self._stamped < _STAMP_SECONDS else None
        reply = self._engine.begin("GET", statistics_at) if statistics_at else self._seen.ask_again()

        def finish() -> None:
            answer = reply()
            if not (statistics_at and answer and answer == self._statistics):
                if statistics_at:  # They hold from now on, if the stamps that are read after them are unchanged.
                    self._statistics, self._statistics_at = answer, statistics_at if answer else None
                    answer = self._seen.ask_again()()
                if not self._seen.is_same(answer):
                    self._vouched, self._statistics = -math.inf, None
                    return
                self._stamped = asked
            self._vouched = asked

        return finish


def is_timeless(generation: Generation, filters: Sequence[Json]) -> bool:
    """Whether passing these filters depends on a document's own version alone, so that it can be remembered."""

    def check(clause: Json) -> bool:
        return all(
            all(check(inner) for part in _PARTS[kind] for inner in listed(body.get(part)))
            if kind in _PARTS
            else kind in _ABOUT_ONE_DOCUMENT and not _MOVING.search(encode(body))
            for kind, body in clause.items()
        )

    return generation.mappings.keys().isdisjoint({"runtime", "derived"}) and all(map(check, filters))
