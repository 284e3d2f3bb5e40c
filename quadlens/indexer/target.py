"""The collection that a run of the indexer writes to, and the options that every run shares."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from quadlens.errors import EngineError, InputError, NotFound
from quadlens.indexer.fitting import check_shard_count
from quadlens.indexer.ledger import Ledger
from quadlens.indexer.patience import PatientEngine, from_the_top
from quadlens.indexer.rebuild import read_settings, wait_for_swap
from quadlens.indexer.refit import Health, refit
from quadlens.indexer.report import Report
from quadlens.plugin.connection import Engine
from quadlens.plugin.generation import Follower, Generation

if TYPE_CHECKING:
    from quadlens.indexer.metadata.table import Table
    from quadlens.vision.embedders import Embedder


class Target:
    """A collection that may not exist yet. Once the engine has answered at all, its failures are waited out."""

    def __init__(self, engine: Engine, name: str, custom: Embedder | None = None):
        self.engine = PatientEngine(engine)
        try:
            self.existing = _find(engine, name)
        except EngineError as error:
            if error.status != 429:  # Anything else may be a wrong URL, which is best reported at once.
                raise
            self.existing = _find(self.engine, name)
        if self.existing and self.existing.manifest.attached:
            raise InputError(f"{name!r} is your own index, with search attached. Update it with `quadlens attach`.")
        if self.existing and (own_name := self.existing.manifest.collection) != name:
            # Its ids and its lease are kept under that name.
            raise InputError(f"{name!r} is another name for the collection {own_name!r}. Change it under that one.")
        self.name = name
        self.custom = custom
        self.follower = Follower(self.engine, name)
        self.ledger = Ledger(self.engine, name)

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
            present = int(self.read(lambda now: read_settings(self.engine, now.index))["index.number_of_shards"])
            if shards != present:
                raise InputError(
                    f"The number of shards of {self.name!r} is {present}. "
                    f"Leave out --shards, or change it with `quadlens refit --shards {shards}`."
                )

    def read[T](self, reader: Callable[[Generation], T]) -> T:
        """Run `reader`, and again if a refit or a restart of the engine cuts it short."""
        return from_the_top(lambda: self.follower.read(reader))

    def finish(self, report: Report) -> None:
        """Make the writes searchable, and refit if they call for it."""
        wait_for_swap(self.ledger)  # A killed refit may have left writes blocked.
        self.follower.reload().refresh()
        health = self.read(Health.of)
        # Unless this run removed some, too few vectors mean that other processes are still writing theirs.
        if health.complaint and (report.removed or not health.has_shrunk):
            refit(self.follower, self.custom, only_if_needed=True)


def _find(engine: Engine, name: str) -> Generation | None:
    try:
        return Generation.open(engine, name)
    except NotFound:
        return None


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
