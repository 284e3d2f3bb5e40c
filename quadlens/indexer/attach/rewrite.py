"""Changing the `quadlens` object of documents, and not a byte of any other value.

The engine's own partial update parses numbers as doubles: 19.90 becomes 19.9, long decimals are rounded, and
1716462600.5 becomes a spelling that a date field refuses. It also cannot remove a key. So a document is read as
bytes and written back whole, on condition that nobody has written it meanwhile.
"""

from collections.abc import Callable, Sequence
from itertools import batched, islice
from typing import Any, NamedTuple

import msgspec

from quadlens.errors import EngineError
from quadlens.indexer import bulk
from quadlens.indexer.attach.host import Host
from quadlens.indexer.patience import attempts
from quadlens.plugin.generation import MAX_RESULT_WINDOW
from quadlens.plugin.paths import path
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json

BATCH = 250
_ROUNDS = 10
_OUR_KEYS = fields.mapping("")["properties"].keys()


class Address(NamedTuple):
    """Where a document is."""

    id: str
    routing: str | None

    @classmethod
    def of(cls, hit: Json) -> Address:
        """Return the address of a search hit."""
        return cls(hit["_id"], hit.get("_routing"))


class Document(msgspec.Struct, rename=lambda name: f"_{name}"):
    """A search hit whose top-level values are left unparsed."""

    id: str
    seq_no: int
    primary_term: int
    source: dict[str, msgspec.Raw]
    routing: str | None = None

    @property
    def address(self) -> Address:
        """Where it is."""
        return Address(self.id, self.routing)

    @property
    def ours(self) -> Any:
        """The `quadlens` object, which is empty if there is none."""
        return msgspec.json.decode(self.source.get(fields.ROOT, b"null")) or {}

    def parsed(self, field: str) -> Json:
        """Return the part of the source that can hold a dotted field."""
        return {key: msgspec.json.decode(raw) for key, raw in self.source.items() if f"{field}.".startswith(f"{key}.")}


class _Hits(msgspec.Struct):
    hits: list[Document]


class _Reply(msgspec.Struct):
    hits: _Hits
    timed_out: bool
    shards: dict[str, Any] = msgspec.field(name="_shards")


Revise = Callable[[list[Document]], list[Json]]


def rewrite(host: Host, addresses: Sequence[Address], revise: Revise) -> dict[Address, str]:
    """Give each document the object that `revise` returns for it, or none for `{}`. Return why any were left.

    A document that someone else writes first is read and revised again. One that they delete stays deleted.
    """
    refused: dict[Address, str] = {}
    for _ in islice(attempts(), _ROUNDS):
        documents = []
        for document in _read(host, addresses, refused):
            if isinstance(ours := document.ours, dict) and fields.without_fit(ours).keys() <= _OUR_KEYS:
                documents.append(document)
            else:
                refused[document.address] = f"it has a field {fields.ROOT!r} of its own"
        changes = [(one, ours) for one, ours in zip(documents, revise(documents), strict=True) if ours != one.ours]
        items = [_item(document, ours) for document, ours in changes]
        addresses = []
        for place, error in bulk.send(host.engine, host.index, items, is_alias=False, pipeline="_none").items():
            address = changes[place][0].address
            if error.status == 409:
                addresses.append(address)
            elif error.status == 400:
                refused[address] = str(error)
            else:
                raise error
        if not addresses:
            break
        host.refresh()
    return refused | dict.fromkeys(addresses, "something else keeps writing it; the next run will try again")


def rewrite_matching(host: Host, query: Json, revise: Revise, advance: Callable[[int], object]) -> dict[Address, str]:
    """Rewrite every document of the index that matches, and make the result visible."""

    def work(addresses: Sequence[Address]) -> tuple[int, dict[Address, str]]:
        return len(addresses), rewrite(host, addresses, revise)

    refused: dict[Address, str] = {}
    host.refresh()
    for count, left in bulk.concurrently(work, batched(map(Address.of, host.scan(query, [], whole=True)), BATCH)):
        refused |= left
        advance(count)
    host.refresh()
    return refused


def describe(refused: dict[Address, str]) -> str:
    """Sum up the documents that could not be rewritten."""
    address, reason = next(iter(refused.items()))
    return f"Documents that could not be rewritten: {len(refused):,}, such as {address.id!r} ({reason})."


def _read(host: Host, addresses: Sequence[Address], refused: dict[Address, str]) -> list[Document]:
    if not addresses:
        return []
    body = {
        "query": {"ids": {"values": [address.id for address in addresses]}},
        "size": MAX_RESULT_WINDOW,  # An id can recur under other routings.
        "seq_no_primary_term": True,
        "_source": host.all_vectors or True,
    }
    # An OpenSearch search pipeline may edit hits on their way out.
    bypass = "_none" if "index.search.default_pipeline" in host.settings else None
    parameters = {"allow_partial_search_results": False, "search_pipeline": bypass}
    content = host.engine.request("POST", path(host.index, "_search"), body, params=parameters, raw=True)
    try:
        reply = msgspec.json.decode(content, type=_Reply)
    except msgspec.DecodeError, UnicodeDecodeError:  # Engines take comments in a source, and return them.
        if len(addresses) > 1:
            return [document for address in addresses for document in _read(host, [address], refused)]
        refused[addresses[0]] = "its _source is not standard JSON; write it again as that"
        return []
    if reply.timed_out or reply.shards["successful"] < reply.shards["total"]:
        raise EngineError(
            "The engine answered only in part. Check the cluster's health and run this again.", status=503
        )
    wanted = set(addresses)
    return [document for document in reply.hits.hits if document.address in wanted]


def _item(document: Document, ours: Json) -> bytes:
    theirs = {key: raw for key, raw in document.source.items() if key != fields.ROOT}
    source = msgspec.json.encode(theirs | {fields.ROOT: ours} if ours else theirs)
    header = {"_id": document.id, "if_seq_no": document.seq_no, "if_primary_term": document.primary_term}
    routing = {} if document.routing is None else {"routing": document.routing}
    # A line break cannot be inside a JSON string, and would end a bulk item.
    return bulk.action("index", header | routing) + source.replace(b"\n", b" ") + b"\n"
