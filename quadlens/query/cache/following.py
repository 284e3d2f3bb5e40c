"""Bringing a snapshot up to date by reading only what has changed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import orjson

from quadlens.plugin import stamps
from quadlens.plugin.generation import VERSION, Generation
from quadlens.query.cache.reading import read_pages, read_versions
from quadlens.query.cache.snapshot import Members, Snapshot
from quadlens.query.cache.table import Table
from quadlens.schemas import fields
from quadlens.schemas.arrays import Ints, Json

MAX_FILTERS = 64


class TooDifferent(Exception):
    """The table is of no use any more, or reading everything again is as cheap as catching up."""


def opened(generation: Generation, table: Table) -> Snapshot:
    """Return the snapshot of a table's files."""
    places, shards = table.places[: table.filed], table.facts["shards"]
    versions = [places["version"][places["shard"] == shard] for shard in shards]
    newest = [int(each.max(initial=-1)) for each in versions]
    return Snapshot(generation, table, np.ones(table.filed, bool), shards, [*map(stamps.exact, versions)], newest, {})


def caught_up(old: Snapshot, generation: Generation, scope: Sequence[Json], seen: stamps.Seen) -> tuple[Snapshot, bool]:
    """Return the snapshot with every change up to `seen`, and whether no later one got in the way of matching it."""
    if not set(old.table.facts["fields"]) <= set(generation.columns.names):  # The account has lost sight of a field.
        raise TooDifferent
    change = _Change(old, generation, scope)
    for place, shard in enumerate(seen.shards):
        change.follow(place, shard)
    new = change.result()
    is_exact = all(stamps.agree(ours, shard.stamp) for ours, shard in zip(new.stamps, seen.shards, strict=True))
    if is_exact and not all(_holds(new, shard.newest) for shard in seen.shards if shard.newest):
        raise TooDifferent
    return new, is_exact


def with_filter(snapshot: Snapshot, key: bytes, filters: list[Json]) -> Snapshot:
    """Add the rows that pass some filters, if the engine has the same rows. A version passes for good, or never."""
    places, passing = snapshot.table.places[: len(snapshot.alive)], np.zeros(len(snapshot.alive), bool)
    for shard, stamp, newest in zip(snapshot.shards, snapshot.stamps, snapshot.newest, strict=True):
        versions, theirs = read_versions(snapshot.generation, [_up_to(newest)], filters, shard)
        if not stamps.agree(stamp, theirs):  # A copy that lags would leave out rows that pass.
            return snapshot
        passing |= (places["shard"] == shard) & np.isin(places["version"], versions)
    kept = dict(list(snapshot.members.items())[1 - MAX_FILTERS :])
    return replace(snapshot, members=kept | {key: Members.of(filters, passing)})


def _up_to(version: int) -> Json:
    return {"range": {VERSION: {"lte": version}}}


def _holds(snapshot: Snapshot, hit: Json) -> bool:
    """Whether a document is here just as the account sees it now."""
    source = hit.get("_source", {})
    shown = source | {fields.ROOT: fields.shown(source.get(fields.ROOT, {}))}
    table, rows = snapshot.table, snapshot.rows_of(hit["_id"])
    return any(not table.has_sources or orjson.loads(table.sources[row]) == shown for row in rows)


class _Change:
    """The next snapshot, while it is being made."""

    def __init__(self, old: Snapshot, generation: Generation, scope: Sequence[Json]):
        self._old, self._generation, self._scope, self._table = old, generation, scope, old.table
        self._count = len(old.alive)
        self._alive = np.zeros(old.table.filed + old.table.spare, bool)
        self._alive[: self._count] = old.alive
        self._stamps, self._newest = list(old.stamps), list(old.newest)
        # A new mapping or setting may give a filter another meaning.
        self._members = old.members if old.generation == generation else {}
        self._passing: list[list[bool]] = [[] for _ in self._members]

    def follow(self, place: int, shard: stamps.Shard) -> None:
        """Read a shard's new versions, then look for deletions if those do not account for its stamp."""
        newest = shard.newest["sort"][0] if shard.newest else -1
        if newest > self._newest[place]:
            self._add(place, {"range": {VERSION: {"gt": self._newest[place], "lte": newest}}})
            self._newest[place] = newest
        if not stamps.agree(self._stamps[place], shard.stamp):
            self._compare_cells(place)

    def result(self) -> Snapshot:
        """Return the snapshot."""
        members = {
            key: Members.of(known.filters, np.append(known.passing(len(self._old.alive)), np.array(added, bool)))
            for (key, known), added in zip(self._members.items(), self._passing, strict=True)
        }
        alive = self._alive[: self._count]
        return Snapshot(self._generation, self._table, alive, self._old.shards, self._stamps, self._newest, members)

    def _compare_cells(self, place: int) -> None:
        generation, shard, places = self._generation, self._old.shards[place], self._table.places[: self._count]
        known = [*self._scope, _up_to(self._newest[place])]
        rows = np.flatnonzero(self._alive[: self._count] & (places["shard"] == shard))
        cells, versions = places["cell"][rows], places["version"][rows]
        theirs = stamps.of_cells(generation, known, shard)
        differs = ~stamps.agree(stamps.of_versions(versions, cells, len(theirs)), theirs)
        living, _ = read_versions(generation, [*known, generation.in_cells(np.flatnonzero(differs))], [], shard)
        rows, versions = rows[differs[cells]], versions[differs[cells]]
        self._remove(place, rows[~np.isin(versions, living)])
        # Writes can become visible out of order, and an alias or a role can come to show more.
        if len(missed := np.setdiff1d(living, versions)) > generation.result_window:
            raise TooDifferent
        if len(missed):
            self._add(place, {"terms": {VERSION: missed}})

    def _add(self, place: int, which: Json) -> None:
        table, shard = self._table, self._old.shards[place]
        named = [members.filters for members in self._members.values()]
        for page, matched in read_pages(self._generation, [*self._scope, which], shard, named):
            if (stop := self._count + len(page.keys)) > len(self._alive):
                raise TooDifferent
            earlier = np.array([row for key in page.keys for row in table.rows_of(key, self._count)], np.intp)
            self._remove(place, earlier[self._alive[earlier] & (table.places["shard"][earlier] == shard)])
            table.put(self._count, page if table.has_sources else page._replace(sources=[b""] * len(page.keys)))
            self._alive[self._count : stop], self._count = True, stop
            self._restamp(place, page.places["version"], 1)
            for passing, more in zip(self._passing, matched, strict=True):
                passing += more

    def _remove(self, place: int, rows: Ints) -> None:
        self._alive[rows] = False
        self._restamp(place, self._table.places["version"][rows], -1)

    def _restamp(self, place: int, versions: Ints, sign: int) -> None:
        count, total, squares = (a + sign * b for a, b in zip(self._stamps[place], stamps.exact(versions), strict=True))
        self._stamps[place] = count, total, squares
