"""A collection that quadlens owns, and the options that every run on one shares."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from quadlens.errors import EngineError, InputError, NotFound
from quadlens.indexer import store
from quadlens.indexer.fitting import check_shard_count
from quadlens.indexer.rebuild import SUSPENDED, wait_for_swap
from quadlens.indexer.refit import Health, refit
from quadlens.indexer.report import Report
from quadlens.indexer.storage.obstacles import obstacle
from quadlens.indexer.storage.patience import from_the_top
from quadlens.indexer.storage.target import Target
from quadlens.plugin.connection import Engine
from quadlens.plugin.generation import Follower, Generation
from quadlens.plugin.index import Index
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json

if TYPE_CHECKING:
    from quadlens.indexer.metadata.table import Table
    from quadlens.vision.embedders import Embedder


class Owned(Target):
    """A collection that may not exist yet. Once the engine has answered at all, its failures are waited out."""

    is_alias = True

    def __init__(self, engine: Engine, name: str, custom: Embedder | None = None):
        super().__init__(engine, name, custom)
        self.follower = Follower(self.engine, name, as_stored=True)
        try:
            self.existing = self.find(Follower(engine, name))
        except EngineError as error:
            if error.status != 429:  # Anything else may be a wrong URL, which is best reported at once.
                raise
            self.existing = self.find()
        self._kind = self.existing and _kind_of(self.existing)

    def find(self, follower: Follower | None = None) -> Generation | None:
        """Return the collection as it is now, if there is one."""
        with suppress(NotFound):
            generation = (follower or self.follower).reload()
            if generation.manifest.field:
                raise InputError(
                    f"{self.name!r} is your own index, with search attached. Update it with `quadlens attach`."
                )
            if (own_name := generation.manifest.collection) != self.name:  # Its ids and lease are kept under that.
                raise InputError(
                    f"{self.name!r} is another name for the collection {own_name!r}. Change it under that one."
                )
            return generation
        return None

    def index(self) -> Index:
        """Return the index under its own name, past any filter that the user has put on the alias."""
        return replace(index := super().index(), name=index.index)

    def check(self, index: Index, overrides: Json | None = None) -> None:
        """Also note what kind of collection it is, since what is written from now on is made for that."""
        self._kind = _kind_of(self.follower.current())
        super().check(index, overrides)

    def recover(self, refusal: EngineError) -> None:
        """Wait out a refit, which blocks writes for a moment and then refuses the old fit's fields."""
        is_block = "cluster_block_exception" in refusal.kinds
        has_swapped = is_block and refusal.status == 403 and wait_for_swap(self.ledger)
        if (latest := self.find()) is None:
            raise NotFound(f"{self.name!r} was deleted while this was writing to it. Run this again to make it anew.")
        if self._kind not in (None, _kind_of(latest)):
            raise EngineError(f"{self.name!r} was replaced by a collection of another kind. Run this again.")
        is_lifted = is_block and refusal.status == 403 and (has_swapped or not latest.is_blocked)
        if not (is_lifted or refusal.status == 404 or f"within [{fields.ROOT}]" in str(refusal)):
            raise refusal

    def read_table(self, metadata: Any) -> Table | None:
        """Read metadata, converted to the types that the collection already has."""
        if metadata is None:
            return None
        from quadlens.indexer.metadata.table import read_table

        return read_table(metadata, known=self.existing.mappings["properties"] if self.existing else {})

    def check_shards(self, shards: int | None) -> None:
        """Refuse a number of shards that indexing cannot bring about."""
        check_shard_count(shards)
        if shards and self.existing and not self.engine.serverless:
            present = int(self.existing.settings["index.number_of_shards"])
            if shards != present:
                raise InputError(
                    f"The number of shards of {self.name!r} is {present}. "
                    f"Leave out --shards, or change it with `quadlens refit --shards {shards}`."
                )

    def read[T](self, reader: Callable[[Generation], T]) -> T:
        """Run `reader`, and again if a refit or a restart of the engine cuts it short."""
        return from_the_top(lambda: self.follower.read(reader))

    def finish(self, report: Report) -> None:
        """Make the writes searchable, clear what is gone from this machine's cache, and refit if need be."""
        wait_for_swap(self.ledger)  # A killed refit may have left writes blocked.
        generation = self.follower.reload()
        generation.refresh()
        self.read(lambda now: store.forget_unused(now, self.released))
        health = self.read(Health.of)
        # Unless this run removed some, too few vectors mean that other processes are still writing theirs.
        is_due = health.complaint and (report.removed or not health.has_shrunk)
        if is_due and not obstacle(generation.mappings, generation.settings | SUSPENDED):
            refit(self, only_if_needed=True)
            self.follower.forget()


def _kind_of(generation: Generation) -> tuple[object, ...]:
    return (
        generation.manifest.fingerprint,
        generation.manifest.metric,
        generation.manifest.dimension,
        generation.manifest.origin,
    )


@dataclass(frozen=True)
class Part:
    """One of `count` processes that share an input, numbered from 0."""

    number: int = 0
    count: int = 1

    @classmethod
    def parse(cls, shard: str | tuple[int, int] | None) -> Part:
        """Read `I/N`, or a pair."""
        if shard is None:
            return cls()
        try:
            number, count = map(int, shard.split("/") if isinstance(shard, str) else shard)
        except ValueError:
            number = count = 0
        if not 0 <= number < count:
            raise InputError(f"Cannot use the shard {shard!r}. Write I/N with I from 0 to N-1, such as 0/4 to 3/4.")
        return cls(number, count)

    def has(self, name: str) -> bool:
        """Whether a file falls to this process."""
        return self.count == 1 or zlib.crc32(name.encode()) % self.count == self.number
