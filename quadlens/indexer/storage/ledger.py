"""Small records that every indexer of a collection shares, kept beside its models."""

from collections.abc import Callable

from quadlens.errors import EngineError
from quadlens.indexer.storage.patience import is_conflict, retrying
from quadlens.plugin.connection import Engine
from quadlens.plugin.paths import path
from quadlens.progress import log
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import model_index


class Ledger:
    """Named JSON objects, each changed atomically."""

    def __init__(self, engine: Engine, collection: str):
        self.engine = engine
        self.collection = collection
        self.index = model_index(collection)

    def read(self, name: str) -> Json:
        """Return a record, which is empty until it is first written."""
        return self._read(name)[0]

    def change(self, name: str, revise: Callable[[Json], Json]) -> Json:
        """Replace a record by `revise` of it, starting over if another writer got there first."""
        return retrying(is_conflict)(self._change, name, revise)

    def _change(self, name: str, revise: Callable[[Json], Json]) -> Json:
        record, condition = self._read(name)
        if (revised := revise(record)) != record:
            if "op_type" in condition:
                self._create()
            self.engine.request("PUT", path(self.index, "_doc", name), {"record": revised}, params=condition)
        return revised

    def _create(self) -> None:
        mappings = {"dynamic": False, "properties": {"model": {"type": "keyword"}}}
        create_index(self.engine, self.index, {"settings": placement(self.engine, 1), "mappings": mappings})

    def _read(self, name: str) -> tuple[Json, Json]:
        found = self.engine.request_if_exists("GET", path(self.index, "_doc", name))
        if found is None:
            return {}, {"op_type": "create"}
        return found["_source"]["record"], {"if_seq_no": found["_seq_no"], "if_primary_term": found["_primary_term"]}


def placement(engine: Engine, shards: int) -> Json:
    """Return the settings for an index's shards, with a replica wherever there is a second node."""
    return {} if engine.serverless else {"index.number_of_shards": shards, "index.auto_expand_replicas": "0-1"}


def create_index(engine: Engine, index: str, definition: Json) -> None:
    """Make an index, unless it exists."""
    try:
        is_placed = engine.request("PUT", path(index), definition)["shards_acknowledged"]
    except EngineError as error:
        settings = dict(definition["settings"])
        # Older engines cannot sort an index to which a template adds a nested field. Sorting only adds speed.
        if "when index sort is activated" in str(error) and settings.pop("index.sort.field", None):
            create_index(engine, index, definition | {"settings": settings})
        elif "resource_already_exists_exception" not in error.kinds:
            raise
        return
    if not is_placed and (reason := _why_unplaced(engine, index)):
        delete_index(engine, index)
        raise EngineError(f"No node of the cluster takes the new index {index}: {reason}", status=507)


def _why_unplaced(engine: Engine, index: str) -> str | None:
    """Return why no node will hold an index, as when their disks are full, or None if one may only be slow."""
    try:
        shard = {"index": index, "shard": 0, "primary": True}
        explained = engine.request("POST", "/_cluster/allocation/explain", shard)
    except EngineError:
        log.warning("No node has taken the new index %s yet. Check that the cluster has free disk space.", index)
        return None
    nodes = explained.get("node_allocation_decisions", ()) if explained.get("can_allocate") == "no" else ()
    return next((decider["explanation"] for node in nodes for decider in node.get("deciders", ())), None)


def delete_index(engine: Engine, index: str) -> None:
    """Delete an index, if it exists."""
    engine.request("DELETE", path(index), params={"ignore_unavailable": True})
