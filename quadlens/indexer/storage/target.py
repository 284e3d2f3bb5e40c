"""The index that a run writes to, whether quadlens owns it or is attached to it, and the one way to read it."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from quadlens.errors import EngineError, InputError
from quadlens.indexer.storage.documents import Address, Document
from quadlens.indexer.storage.ledger import Ledger
from quadlens.indexer.storage.obstacles import obstacle
from quadlens.indexer.storage.patience import PatientEngine, is_passing, retrying
from quadlens.plugin.connection import Engine, engine_error
from quadlens.plugin.index import Index
from quadlens.plugin.paths import path
from quadlens.schemas.arrays import Json

if TYPE_CHECKING:
    from quadlens.vision.embedders import Embedder


class _Stored(msgspec.Struct):
    found: bool = False
    seq_no: int = msgspec.field(name="_seq_no", default=-1)  # Which the engine refuses as a condition
    primary_term: int = msgspec.field(name="_primary_term", default=0)
    source: msgspec.Raw = msgspec.field(name="_source", default=msgspec.Raw(b"{}"))
    error: Any = None


_ANY = Address("quadlens")
_REPLY = msgspec.json.Decoder(dict[str, list[_Stored]])


class Target(ABC):
    """`name` is what documents are written through, and what their model and records are kept under."""

    is_alias: bool

    def __init__(self, engine: Engine, name: str, custom: Embedder | None):
        self.engine = PatientEngine(engine)
        self.name = name
        self.custom = custom
        self.ledger = Ledger(self.engine, name)
        self.has_removed = False
        self.released: set[str] = set()  # The content hashes of pictures that documents have ceased to show

    @abstractmethod
    def recover(self, refusal: EngineError) -> None:
        """Get ready to repeat a write that was refused, or raise if that cannot help."""

    def index(self) -> Index:
        """Return the whole index, as it is defined now."""
        return Index.open(self.engine, self.name, as_stored=True)

    def check(self, index: Index, overrides: Json | None = None) -> None:
        """Refuse unless this account can read documents whole and write them back, under these settings."""
        if reason := obstacle(index.mappings, index.settings | (overrides or {})):
            raise InputError(f"quadlens leaves {self.name!r} alone, since {reason}")
        # Engines refuse an update from an account that sees only some fields, yet let it overwrite them all.
        nobody = path(self.name, "_update", f"quadlens-{secrets.token_hex(16)}")
        needs_routing = index.mappings.get("_routing", {}).get("required")  # Serverless refuses any.
        parameters = {"require_alias": self.is_alias, "routing": "quadlens" if needs_routing else None}
        try:
            self.engine.request("POST", nobody, {"doc": {}}, params=parameters)
        except EngineError as error:
            if "document_missing_exception" not in error.kinds:
                self.recover(error)

    def addresses(self, query: Json) -> Iterator[Address]:
        """Yield where the matching documents are, as of the last refresh."""
        for hits in self.index().scan({"query": query, "_source": False}):
            yield from map(Address.of, hits)

    def read_documents(self, addresses: Sequence[Address], refused: dict[Address, str]) -> list[Document]:
        """Return what each address holds at this moment, and note in `refused` those that cannot be parsed."""
        try:
            found = retrying(is_passing)(self._get, addresses) if addresses else []
        except msgspec.DecodeError, UnicodeDecodeError:  # Engines take comments in a source, and return them.
            if half := len(addresses) // 2:
                return self.read_documents(addresses[:half], refused) + self.read_documents(addresses[half:], refused)
            refused[addresses[0]] = "its _source is not standard JSON; write it again as that"
            return []
        return [
            Document(address, bytes(one.source), {"if_seq_no": one.seq_no, "if_primary_term": one.primary_term})
            if one.found
            else Document(address)
            for address, one in zip(addresses, found, strict=True)
        ]

    @cached_property
    def with_vectors(self) -> Json:
        """The `_source` option without which Elasticsearch 9.2 leaves vectors out of hits, if the engine knows it."""
        return self._if_known({"exclude_vectors": False}, lambda it: self.index().search({"size": 0, "_source": it}))

    @cached_property
    def _get_with_vectors(self) -> Json:
        """The same for `_mget`, where it has another spelling and came in a later release."""
        return self._if_known({"_source_exclude_vectors": False}, lambda it: self._mget([_ANY], it))

    @staticmethod
    def _if_known(option: Json, try_out: Callable[[Json], object]) -> Json:
        try:
            try_out(option)
        except EngineError as error:
            if error.status != 400:
                raise
            return {}
        return option

    def _mget(self, addresses: Sequence[Address], parameters: Json) -> Any:
        # Unlike a search, this sees the latest writes, passes through no pipeline and has no result window.
        # Any `_source` filter or `filter_path` would have the engine respell numbers.
        body = {"docs": [address.to_json() for address in addresses]}
        return self.engine.request("POST", path(self.name, "_mget"), body, params=parameters, raw=True)

    def _get(self, addresses: Sequence[Address]) -> list[_Stored]:
        found = _REPLY.decode(self._mget(addresses, self._get_with_vectors))["docs"]
        for failed in (one for one in found if one.error):
            self.index()  # Raises if it is gone.
            raise engine_error(503, failed.error)
        return found
