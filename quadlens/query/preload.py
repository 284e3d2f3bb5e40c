"""Keeping snapshots up to date, and using them only while the engine vouches for them."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

from quadlens.errors import InputError, QuadlensError
from quadlens.plugin.connection import encode
from quadlens.plugin.generation import Generation
from quadlens.plugin.index import Superseded
from quadlens.progress import log
from quadlens.query.snapshot import Snapshot
from quadlens.schemas.arrays import Json

MAX_AGE = 3600
# After catching up, rest this many times as long, so that constant writing cannot keep a client busy.
_REST = 4
_SECONDS_AFTER_FAILURE = 60


class Preloads:
    """A snapshot for each preloaded list of filters. Safe to share between threads."""

    def __init__(self) -> None:
        self._copies: dict[bytes, _Copy] = {}

    def add(self, generation: Generation, filters: Sequence[Json], max_age: float) -> int:
        """Take a snapshot, or bring one up to date, and return its size."""
        if not (isinstance(max_age, Real) and 0 <= max_age <= MAX_AGE):
            raise InputError(f"max_age is {max_age!r}. Give a number of seconds from 0 to {MAX_AGE}.")
        if _looks_up(list(filters)):
            raise InputError(
                "A filter that looks up another document cannot be preloaded, as a change there could go unseen. "
                "Write the values into the filter itself."
            )
        known = self._copies.get(_key(filters))
        snapshot = Snapshot.take(generation, filters, known.snapshot if known else None, quiet=False)
        generation.verify()
        self._copies[_key(filters)] = _Copy(snapshot, max_age)
        return len(snapshot.ids)

    def clear(self) -> None:
        """Forget every snapshot."""
        self._copies = {}

    def doubt(self) -> None:
        """Check each snapshot at its next use, whatever its age, as after a write."""
        for copy in list(self._copies.values()):
            copy.doubted = time.monotonic()

    def current(self, generation: Generation, filters: Sequence[Json]) -> Snapshot | None:
        """Return the filters' snapshot if it is up to date. One that is not catches up in the background."""
        copy = self._copies.get(_key(filters)) if self._copies else None
        return copy.current(generation, filters) if copy else None


class _Copy:
    """The latest snapshot for one list of filters."""

    def __init__(self, snapshot: Snapshot, max_age: float):
        self.snapshot = snapshot
        self.doubted = time.monotonic()
        self._max_age = max_age
        self._vouched = -math.inf  # When the engine last said that nothing had changed
        self._worker = threading.Thread()
        self._rests_until = 0.0
        self._lock = threading.Lock()

    def current(self, generation: Generation, filters: Sequence[Json]) -> Snapshot | None:
        snapshot, now = self.snapshot, time.monotonic()
        with suppress(Superseded):
            if snapshot.is_of(generation):
                if self._vouched > max(now - self._max_age, self.doubted):
                    return snapshot
                if snapshot.is_current(generation, filters):
                    self._vouched = now
                    return snapshot
        with self._lock:
            if not self._worker.is_alive() and now >= self._rests_until:
                self._worker = threading.Thread(target=self._catch_up, args=(generation, filters), daemon=True)
                self._worker.start()
        return None

    def _catch_up(self, generation: Generation, filters: Sequence[Json]) -> None:
        start = time.monotonic()
        self._rests_until = start + _SECONDS_AFTER_FAILURE
        try:
            with suppress(Superseded):
                self.snapshot = Snapshot.take(generation, filters, self.snapshot, quiet=True)
        except QuadlensError as error:
            log.warning("The preloaded vectors are out of date, so the engine answers for now. %s", error)
        else:
            self._rests_until = time.monotonic() + _REST * (time.monotonic() - start)


def _key(filters: Sequence[Json]) -> bytes:
    return encode({"filters": [_as_written(clause) for clause in filters]})


def _as_written(clause: Json) -> Any:
    """Return Lucene syntax as its text, since its clause also lists the text fields, and new ones may come."""
    lucene = clause.get("query_string")
    return lucene.get("query") if isinstance(lucene, dict) else clause


def _looks_up(node: Any) -> bool:
    if isinstance(node, dict):
        return {"index", "id"} <= node.keys() or _looks_up(list(node.values()))
    return isinstance(node, list | tuple) and any(map(_looks_up, node))
