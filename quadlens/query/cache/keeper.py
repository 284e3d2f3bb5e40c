"""Keeping one snapshot up to date in the background, and lending it out while the engine vouches for it."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

import numpy as np

from quadlens.errors import InputError, NotFound, QuadlensError
from quadlens.plugin import forks, stamps
from quadlens.plugin.generation import Follower, Generation
from quadlens.progress import log, progress
from quadlens.query.cache import disk, following
from quadlens.query.cache.freshness import Watch
from quadlens.query.cache.reading import read_pages
from quadlens.query.cache.snapshot import Members, Snapshot
from quadlens.query.cache.table import Page, Table, write_table
from quadlens.schemas.arrays import Json

# A table with deleted rows is written anew this long afterwards, or later if that would keep a core busy.
ERASE_SECONDS, _ERASE_DUTY = 60.0, 20
# After catching up, rest a few times as long, so that constant writing cannot keep a client busy.
_REST, _LONGEST_REST = 4, 2.0
_FIRST_SETBACK, _LONGEST_SETBACK = 1.0, 600.0
_SLOW_TO_IMPORT = ("quadlens.model.fastscan", "filelock", "psutil", "tqdm")


class _Held(NamedTuple):
    snapshot: Snapshot
    shelf: str
    watch: Watch | None  # None if a write came while it was catching up


class Keeper:
    """The cache of the documents that pass the filters in `scope`. Safe to share between threads."""

    def __init__(self, follower: Follower, scope: list[Json], *, shared: bool):
        self.max_age = 0.0
        self.is_forced = False  # By `preload`, past the budget for the disk
        self.trouble: str | None = None
        self._follower, self._scope, self._shared = follower, scope, shared and disk.can_share(follower.engine)
        self._held: _Held | None = None
        self._is_closed = False
        self._wanted_filters: dict[bytes, list[Json]] = {}
        self._rests_until, self._setback, self._writing_took = 0.0, _FIRST_SETBACK, 0.0
        self._start_afresh()
        forks.after_fork(self, Keeper._start_afresh)

    @property
    def snapshot(self) -> Snapshot | None:
        """The latest snapshot, which may be out of date."""
        return self._held.snapshot if self._held else None

    @property
    def state(self) -> str:
        """A word for `status`."""
        if held := self._held:
            return "warm" if held.watch and not held.watch.is_stale else "catching up"
        return self.trouble or ("warming" if self._working.locked() else "cold")

    def lend[T](self, generation: Generation, since: float, work: Callable[[Snapshot], T]) -> T | None:
        """Return what `work` makes of the snapshot, or None if that was out of date. It then catches up."""
        held = self._held
        if held and held.watch and not held.watch.is_stale and held.snapshot.generation is generation:
            result = held.watch.during(since - self.max_age, lambda: work(held.snapshot))
            if not held.watch.is_stale:
                return result
        self.wake()
        return None

    def learn(self, key: bytes, filters: list[Json]) -> None:
        """Have the engine work out which rows pass some filters, in the background."""
        self._wanted_filters[key] = filters
        self.wake()

    def wake(self) -> None:
        """Catch up in the background, unless that is under way or has only just been done."""
        if time.monotonic() >= self._rests_until and not self._working.locked():
            self._rests_until = time.monotonic() + _LONGEST_REST  # Until the thread has the lock
            threading.Thread(target=self._work, name="quadlens-cache", daemon=True).start()

    def renew(self, *, quiet: bool = True, wanted: dict[bytes, list[Json]] | None = None) -> Snapshot:
        """Catch up now, and return a snapshot that holds every write that was visible when this was called."""
        with forks.importing:
            for module in _SLOW_TO_IMPORT:
                import_module(module)
        with self._working:
            self._wanted_filters |= wanted or {}
            return self._follower.read(lambda _: self._renew(self._follower.reload(), quiet))

    def close(self) -> None:
        """Let go of the snapshot, and stop the work in the background."""
        self._is_closed, self._held = True, None
        self._eraser.cancel()

    def _start_afresh(self) -> None:
        """Make what threads share. After a `fork` they are gone, and may have held these locks."""
        self._working, self._eraser = threading.Lock(), threading.Timer(0, int)
        self._held, self._rests_until = self._held and self._held._replace(watch=None), 0.0
        self._erase_at: float | None = None

    def _work(self) -> None:
        started = time.monotonic()
        try:
            self.renew()
        except (QuadlensError, OSError, RuntimeError) as error:  # The last when the interpreter is shutting down
            self.trouble = "too large" if isinstance(error, disk.TooLarge) else "failed"
            if self.trouble == "too large":
                self._held = None
            elif isinstance(error, NotFound | InputError) and self._held:  # It was deleted or detached.
                disk.remove(self._held.snapshot.generation.manifest.collection)
                self._held = None
            elif self._held and self._erase_at is not None:
                self._erase_in(max(self._setback, self._erase_at - time.monotonic()))
            log.debug("The query cache is not in use, so the engine answers. %s", error)
            self._rests_until, self._setback = (
                time.monotonic() + self._setback,
                min(4 * self._setback, _LONGEST_SETBACK),
            )
        else:
            self._rests_until = time.monotonic() + min(_REST * (time.monotonic() - started), _LONGEST_REST)
            self._setback, self.trouble = _FIRST_SETBACK, None

    def _renew(self, generation: Generation, quiet: bool) -> Snapshot:
        if generation.has_search_pipeline:
            self._held = None
            raise InputError(f"{generation.name!r} has a default search pipeline, which only the engine can apply.")
        shelf, held = disk.Shelf(generation, self._scope, shared=self._shared), self._held
        ours = held.snapshot if held and held.shelf == shelf.key else None
        renewed = self._caught_up(ours, generation, shelf) if ours else None
        if not renewed or self._is_untidy(renewed.snapshot):
            renewed = self._rewritten(generation, shelf, ours, renewed, quiet)
        while self._wanted_filters:
            key, filters = self._wanted_filters.popitem()
            if key not in renewed.snapshot.members:
                renewed = self._hold(renewed._replace(snapshot=following.with_filter(renewed.snapshot, key, filters)))
        if self._erase_at is None and not renewed.snapshot.alive.all():
            self._erase_in(max(ERASE_SECONDS, _ERASE_DUTY * self._writing_took))
        return renewed.snapshot

    def _erase_in(self, seconds: float) -> None:
        self._eraser.cancel()
        self._erase_at, self._eraser = time.monotonic() + seconds, threading.Timer(seconds, self._work)
        self._eraser.daemon = True
        self._eraser.start()

    def _caught_up(self, snapshot: Snapshot, generation: Generation, shelf: disk.Shelf) -> _Held | None:
        seen = stamps.see(generation, self._scope, snapshot.shards)
        with suppress(following.TooDifferent):
            snapshot, is_exact = following.caught_up(snapshot, generation, self._scope, seen)
            return self._hold(_Held(snapshot, shelf.key, Watch(generation, seen, self._scope) if is_exact else None))
        self._held = None
        return None

    def _is_untidy(self, snapshot: Snapshot) -> bool:
        is_due = self._erase_at is not None and time.monotonic() >= self._erase_at
        return is_due or len(snapshot.alive) > snapshot.table.filed + snapshot.table.spare // 2

    def _rewritten(
        self, generation: Generation, shelf: disk.Shelf, ours: Snapshot | None, usable: _Held | None, quiet: bool
    ) -> _Held:
        """Move to the table that another process has written, or write one: from our rows if they are of use."""
        self._erase_at = None
        self._eraser.cancel()
        with shelf.locked() as folder:
            if folder and not (ours and ours.table.folder == folder):
                with suppress(OSError, ValueError, RuntimeError):  # It is damaged, or was removed just now.
                    theirs = following.opened(generation, Table(folder, generation.model.codec))
                    if held := self._caught_up(theirs, generation, shelf):
                        return held
            snapshot = self._written(generation, shelf, usable.snapshot if usable else None, quiet)
        return self._caught_up(snapshot, generation, shelf) or _Held(snapshot, shelf.key, None)

    def _written(self, generation: Generation, shelf: disk.Shelf, old: Snapshot | None, quiet: bool) -> Snapshot:
        started, codec = time.monotonic(), generation.model.codec
        shards = old.shards if old else stamps.shard_numbers(generation)
        count = old.selection(None).size if old else generation.count(generation.passing(self._scope))
        read = (page for shard in shards for page, _ in read_pages(generation, self._scope, shard))
        pages = old.table.pages(np.flatnonzero(old.alive)) if old else read
        with (
            shelf.writing(count, forced=self.is_forced) as (folder, source_bytes),
            progress("Caching", 0 if quiet else count, "vectors") as advance,
        ):
            source_bytes = -1 if old and not old.table.has_sources else source_bytes
            facts = {"shards": shards, "fields": generation.columns.names}
            write_table(folder, self._while_open(pages, advance), codec, facts, source_bytes)
            snapshot = following.opened(generation, Table(folder, codec))
        self._writing_took = time.monotonic() - started
        if old is None:
            return snapshot
        members = {key: Members.of(one.filters, old.passing(key)[old.alive]) for key, one in old.members.items()}
        return replace(snapshot, members=members)

    def _while_open(self, pages: Iterable[Page], advance: Callable[[int], object]) -> Iterator[Page]:
        for page in pages:
            if self._is_closed:
                raise QuadlensError("The cache was unloaded while it was being filled.")
            yield page
            advance(len(page.keys))

    def _hold(self, held: _Held) -> _Held:
        held.snapshot.selection(None)  # Here, and not in the next search
        self._held = None if self._is_closed else held
        return held
