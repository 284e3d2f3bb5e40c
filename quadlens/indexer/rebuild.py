"""Refitting a collection that quadlens owns: fill a new index, catch up, and swap the alias."""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from itertools import batched

from quadlens.errors import EngineError, InputError, NotFound, QuadlensError
from quadlens.indexer.fitting import index_definition, refitted, shard_count
from quadlens.indexer.storage import bulk
from quadlens.indexer.storage.documents import Address
from quadlens.indexer.storage.lease import Lease
from quadlens.indexer.storage.ledger import Ledger, create_index, delete_index
from quadlens.indexer.storage.obstacles import obstacle
from quadlens.indexer.storage.rewrite import Refused, insist
from quadlens.indexer.storage.target import Target
from quadlens.model.fitted import Model
from quadlens.plugin import models
from quadlens.plugin.generation import Generation
from quadlens.plugin.index import Index
from quadlens.plugin.paths import path
from quadlens.progress import progress
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import Manifest, data_index

_RECORD = "rebuild"
_WRITE_BLOCK = "index.blocks.write"
# Settings that the engine gave the old index, and that a new one refuses or must not share
_NOT_INHERITED = tuple(
    f"index.{name}"
    for name in (
        *("uuid", "version.", "creation_date", "provided_name", "history.uuid", "sort.", "blocks."),
        *("resize.", "routing.allocation.initial_recovery.", "verified_", "remote_store."),
    )
)
_MANAGED_BY_SERVERLESS = ("index.number_of_", "index.routing.", "index.replication.")
# The documents have been through the user's pipelines once, and nobody searches them yet.
SUSPENDED = {"index.refresh_interval": "-1", "index.default_pipeline": "_none", "index.final_pipeline": "_none"}
_PAGE = 1000


def rebuild(
    target: Target, old: Generation, manifest: Manifest, model: Model, lease: Lease, shards: int | None
) -> None:
    """Move a collection to a new generation. Until the last step, the old one serves and is left whole."""
    engine, ledger = target.engine, target.ledger
    index = data_index(target.name, manifest.generation)
    settings = {name: value for name, value in target.index().settings.items() if not name.startswith(_NOT_INHERITED)}
    if engine.serverless:
        settings = {name: value for name, value in settings.items() if not name.startswith(_MANAGED_BY_SERVERLESS)}
    else:
        needed = max(int(settings["index.number_of_shards"]), shard_count(model.size))
        settings["index.number_of_shards"] = shards or needed

    try:
        ledger.change(_RECORD, lambda _: {"building": index})
        definition = index_definition(manifest, old.mappings, settings | SUSPENDED)
        create_index(engine, index, definition | {"aliases": {_filling(index): {}}})
        new = Index.open(engine, index, as_stored=True)
        if reason := obstacle(new.mappings, new.settings):
            raise InputError(f"The refit was undone. An index template applies to the new index, so that {reason}")
        models.save_manifest(engine, manifest)
        with closing(_Copier(target, old, manifest, model, _filling(index))) as copier:
            with progress("Rewriting", model.size, "documents") as advance:
                copier.catch_up(advance)
            copier.catch_up()  # Leaves little to do under the block.
            new.refresh()
            lease.confirm()
            ledger.change(_RECORD, lambda record: record | {"blocked": old.index})
            engine.request("PUT", path(old.index, "_block", "write"))
            copier.catch_up()
        engine.request("PUT", path(index, "_settings"), {name: settings.get(name) for name in SUSPENDED})
        new.refresh()
        copied, original = new.count(), old.count()
        if copied != original:
            raise EngineError(f"The refit copied {copied:,} of {original:,} documents, and was undone. Run it again.")
        lease.confirm()
        _swap(old, target.name, index)
    finally:
        with suppress(QuadlensError):  # The next holder of the lease tidies up otherwise.
            lease.confirm()
            tidy(ledger)


def tidy(ledger: Ledger) -> None:
    """Remove what a rebuild left behind, whether it finished or crashed. The caller holds the lease."""
    record, engine = ledger.read(_RECORD), ledger.engine
    if not record:
        return
    # A swap whose answer was not waited for may still be on its way, and would make `building` the collection.
    # It needs the alias removed here, so after this it has either happened or never will.
    engine.request_if_exists("POST", "/_aliases", {"actions": [_end_filling(record["building"])]})
    current = None
    with suppress(NotFound):
        current = Generation.of(Index.open(engine, ledger.collection))
    if current is not None and current.index == record.get("blocked"):  # First, as a snapshot can delay the rest.
        engine.request("PUT", path(current.index, "_settings"), {_WRITE_BLOCK: None})
    if current is None or current.index != record["building"]:
        delete_index(engine, record["building"])
    elif "blocked" in record:
        delete_index(engine, record["blocked"])
    if current is not None:
        models.discard_others(engine, ledger.collection, {current.manifest.model})
    ledger.change(_RECORD, lambda _: {})


def wait_for_swap(ledger: Ledger) -> bool:
    """If a rebuild has blocked writes, wait until it ends or undo it if it crashed. Return whether one had."""
    if "blocked" not in ledger.read(_RECORD):
        return False
    with Lease(ledger):
        tidy(ledger)
    return True


def _filling(index: str) -> str:
    """Name the alias through which a new index is filled."""
    return f"{index}.filling"


def _end_filling(index: str) -> Json:
    return {"remove": {"index": index, "alias": _filling(index), "must_exist": True}}


def _swap(old: Generation, name: str, index: str) -> None:
    """Move the aliases. Deleting the old index in the same step would fail searches before they could see why."""
    aliases = Index.open(old.engine, old.index).aliases
    actions = [
        *({"remove": {"index": old.index, "alias": alias}} for alias in aliases),
        *({"add": {"index": index, "alias": alias, **options}} for alias, options in aliases.items()),
        _end_filling(index),
    ]
    try:
        old.engine.request("POST", "/_aliases", {"actions": actions})
    except EngineError:
        if Index.open(old.engine, name).index != index:  # Or only the first answer was lost.
            raise


class _Copier:
    """Keeps the new index in step with the old, remembering on disk which version of each document it has."""

    def __init__(self, source: Target, old: Generation, manifest: Manifest, model: Model, target: str):
        self._source = source
        self._old = old
        self._manifest = manifest
        self._model = model
        self._target = target
        self._copied_through = -1  # Every write with a sequence number up to this has been copied.
        self._versions = sqlite3.connect("")
        self._versions.execute("CREATE TABLE copied (key TEXT, routing TEXT, version TEXT, PRIMARY KEY (key, routing))")

    def close(self) -> None:
        self._versions.close()

    def catch_up(self, advance: Callable[[int], object] = int) -> None:
        old = self._old
        checkpoint = self._checkpoint()
        old.refresh()
        self._copy_mappings()
        since = {"range": {"_seq_no": {"gt": self._copied_through}}} if self._copied_through >= 0 else {"match_all": {}}
        pages = old.scan({"query": since, "size": _PAGE, "seq_no_primary_term": True, "_source": False})
        for count in bulk.concurrently(self._copy, map(self._unseen, pages)):
            advance(count)
        self._copied_through = checkpoint
        if self._versions.execute("SELECT count(*) FROM copied").fetchone()[0] != old.count():
            self._copy_deletions()

    def _checkpoint(self) -> int:
        """Return a sequence number up to which every shard has applied every write, or -1 if it is not told."""
        old = self._old
        if not old.engine.serverless:
            with suppress(EngineError, KeyError):
                reply = old.engine.request("GET", path(old.index, "_stats", "docs"), params={"level": "shards"})
                shards = reply["indices"][old.index]["shards"].values()
                # A shard with no live copy is left out, and not counted as failed.
                expected = int(old.settings["index.number_of_shards"])
                if not reply["_shards"]["failed"] and len(shards) == expected:
                    return int(min(copy["seq_no"]["local_checkpoint"] for copies in shards for copy in copies))
        return -1

    def _copy_mappings(self) -> None:
        mappings = self._source.index().mappings
        if mappings != self._old.mappings:
            latest = index_definition(self._manifest, mappings, {})["mappings"]
            self._old.engine.request("PUT", path(self._target, "_mapping"), latest)

    def _unseen(self, documents: list[Json]) -> list[Json]:
        note = """INSERT INTO copied VALUES (?, ?, ?) ON CONFLICT (key, routing)
            DO UPDATE SET version = excluded.version WHERE version != excluded.version"""
        return [one for one in documents if self._versions.execute(note, (*_identity(one), _version(one))).rowcount]

    def _copy(self, hits: list[Json]) -> int:
        refused: Refused = {}
        documents = [one for one in self._source.read_documents([*map(Address.of, hits)], refused) if one.source]
        insist(refused, "The refit was undone.")
        fits = zip(documents, refitted(documents, self._model, self._manifest.generation), strict=True)
        sources = (old.with_ours(fields.without_fit(old.ours) | fit) if fit else old.source for old, fit in fits)
        self._send(
            bulk.action("index", old.address.to_json(), new) for old, new in zip(documents, sources, strict=True)
        )
        return len(hits)

    def _copy_deletions(self) -> None:
        versions = self._versions
        versions.execute("CREATE TABLE alive (key TEXT, routing TEXT)")
        for documents in self._old.scan({"_source": False}):
            versions.executemany("INSERT INTO alive VALUES (?, ?)", map(_identity, documents))
        versions.execute("CREATE TABLE gone AS SELECT key, routing FROM copied EXCEPT SELECT * FROM alive")
        for rows in batched(versions.execute("SELECT * FROM gone"), 5000):
            self._send(bulk.action("delete", Address(key, to or None).to_json()) for key, to in rows)
        versions.executescript("DELETE FROM copied WHERE (key, routing) IN gone; DROP TABLE gone; DROP TABLE alive")

    def _send(self, items: Iterable[bytes]) -> None:
        bulk.send_all(self._old.engine, self._target, items)


def _identity(document: Json) -> tuple[str, str]:
    return document["_id"], document.get("_routing", "")


def _version(document: Json) -> str:
    return f"{document['_primary_term']}.{document['_seq_no']}"
