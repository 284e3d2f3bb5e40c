"""When a collection's cache starts, and which part of it answers a search."""

import json
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Real

import orjson
from cachetools import LRUCache

from quadlens.errors import InputError, QuadlensError
from quadlens.plugin.connection import encode
from quadlens.plugin.generation import Follower, Generation
from quadlens.query.cache import disk
from quadlens.query.cache.freshness import is_timeless
from quadlens.query.cache.keeper import Keeper
from quadlens.query.cache.snapshot import Snapshot
from quadlens.schemas.arrays import Json

MAX_AGE = 3600
# A search in the engine costs about as much as caching this many documents, or as listing this many for a filter.
# The cache starts once the searches so far would have paid for it, so it never costs over twice the better choice.
DOCUMENTS_PER_SEARCH, _LISTED_PER_SEARCH = 100, 5000
MIN_SEARCHES, _FEW = 50, 3

type Rows = tuple[Snapshot, bytes | None]  # With the key of the remembered filter that applies


class Cache:
    """The whole collection, and any filters that were preloaded by themselves. Safe to share between threads."""

    def __init__(self, follower: Follower, *, is_on: bool):
        self._follower = follower
        self._is_on = is_on and disk.budget() > 0
        self._keepers: dict[bytes | None, Keeper] = {}
        self._searches = 0
        self._uses: LRUCache[bytes, int] = LRUCache(1024)
        self._lock = threading.Lock()

    @property
    def has_started(self) -> bool:
        """Whether anything is cached, or about to be."""
        return bool(self._keepers)

    def lend[T](
        self, generation: Generation, filters: Sequence[Json], since: float, work: Callable[[Snapshot, bytes | None], T]
    ) -> T | None:
        """Return what `work` makes of the rows that pass, if they are as the engine had them at the time `since`."""
        if not self._keepers:
            self._count_search(generation)
            return None
        key = _key(filters)
        if keeper := self._keepers.get(key):
            return keeper.lend(generation, since, lambda snapshot: work(snapshot, None))
        if not (keeper := self._keepers.get(None)):
            self._count_search(generation)
        elif (snapshot := keeper.snapshot) and key in snapshot.members:
            return keeper.lend(generation, since, lambda now: work(now, key) if key in now.members else None)
        elif key and self._is_repeated(generation, key) and is_timeless(generation, filters):
            keeper.learn(key, _filters(key))
        return None

    def for_batch(self, generation: Generation, filters: Sequence[Json], searches: int) -> Rows | None:
        """Return rows that are up to date, if reading what is missing costs less than so many searches would."""
        key, size = _key(filters), generation.model.size
        keeper, wanted = self._keepers.get(key), {}
        if keeper is None and key and (keeper := self._keepers.get(None)):
            wanted = {key: _filters(key)}
            if not (keeper.snapshot and searches * _LISTED_PER_SEARCH >= size and is_timeless(generation, filters)):
                return None
        with suppress(QuadlensError, OSError):  # It is too large, or cannot be cached.
            if keeper and keeper.snapshot and searches >= _FEW:
                snapshot = keeper.renew(wanted=wanted)
                return (snapshot, key if wanted else None) if wanted.keys() <= snapshot.members.keys() else None
            if not filters and searches * DOCUMENTS_PER_SEARCH >= max(size, generation.count()):
                keeper = self._whole() if self._is_on else Keeper(self._follower, [], shared=False)
                return keeper.renew(), None
        return None

    def preload(self, filters: list[Json], max_age: float) -> int:
        """Cache the documents that pass now, and return how many they are."""
        if not (isinstance(max_age, Real) and 0 <= max_age <= MAX_AGE):
            raise InputError(f"max_age is {max_age!r}. Give a number of seconds from 0 to {MAX_AGE}.")
        keeper = self._keepers.get(key := _key(filters)) or Keeper(self._follower, _filters(key), shared=self._is_on)
        keeper.is_forced = True
        snapshot = keeper.renew(quiet=False)
        keeper.max_age, self._keepers[key] = max_age, keeper
        return snapshot.selection(None).size

    def unload(self) -> None:
        """Free the memory, and count searches from nothing again."""
        keepers, self._keepers, self._searches = self._keepers, {}, 0
        for keeper in keepers.values():
            keeper.close()

    def status(self, generation: Generation) -> Json:
        """Return the state of this process's cache, and the size of the collection's files."""
        keeper = self._keepers.get(None)
        state = keeper.state if keeper else "cold" if self._is_on else "off"
        return {"cache": state, "cache_bytes": disk.size_of(generation.manifest.collection)}

    def _count_search(self, generation: Generation) -> None:
        self._searches += 1
        has_paid = self._searches >= max(MIN_SEARCHES, generation.model.size // DOCUMENTS_PER_SEARCH)
        # Files that are there already cost little to open, but a command that searches once should not.
        may_reopen = self._searches == _FEW
        if self._is_on and (has_paid or (may_reopen and disk.Shelf(generation, [], shared=True).has_table())):
            self._whole().wake()

    def _whole(self) -> Keeper:
        return self._keepers.setdefault(None, Keeper(self._follower, [], shared=self._is_on))

    def _is_repeated(self, generation: Generation, key: bytes) -> bool:
        with self._lock:
            uses = self._uses[key] = self._uses.get(key, 0) + 1
            if is_repeated := uses >= max(_FEW, generation.model.size // _LISTED_PER_SEARCH):
                del self._uses[key]
        return is_repeated


def _key(filters: Sequence[Json]) -> bytes | None:
    return encode({"filters": filters}) if filters else None


def _filters(key: bytes | None) -> list[Json]:
    """Return a key's filters as a copy, since the caller may go on to change its own. Numbers stay as written."""
    return list(json.loads(key, parse_float=orjson.Fragment, parse_int=orjson.Fragment)["filters"]) if key else []
