"""Small records that every indexer of a collection shares, kept beside its models."""

from collections.abc import Callable

from quadlens.errors import EngineError
from quadlens.plugin.connection import Engine
from quadlens.plugin.paths import path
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
        while True:
            record, condition = self._read(name)
            revised = revise(record)
            if revised == record:
                return record
            if "op_type" in condition:
                self._create()
            try:
                self.engine.request("PUT", path(self.index, "_doc", name), {"record": revised}, params=condition)
            except EngineError as error:
                if error.status != 409:
                    raise
            else:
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
        engine.request("PUT", path(index), definition)
    except EngineError as error:
        if "resource_already_exists_exception" not in error.kinds:
            raise


def delete_index(engine: Engine, index: str) -> None:
    """Delete an index, if it exists."""
    engine.request("DELETE", path(index), params={"ignore_unavailable": True})
