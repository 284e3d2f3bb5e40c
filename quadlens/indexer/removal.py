"""Deleting documents, columns or a whole collection."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched

from quadlens.errors import InputError, NotFound
from quadlens.indexer import sources, store, template
from quadlens.indexer.owned import Owned
from quadlens.indexer.rebuild import tidy
from quadlens.indexer.records import MIXED
from quadlens.indexer.report import Report
from quadlens.indexer.scan import readable
from quadlens.indexer.storage.documents import NO_DOCUMENT, Address, Document
from quadlens.indexer.storage.lease import Lease
from quadlens.indexer.storage.ledger import delete_index
from quadlens.indexer.storage.rewrite import insist, rewrite_all
from quadlens.plugin import models
from quadlens.plugin.columns import blaming
from quadlens.plugin.generation import Generation, id_of, values_only
from quadlens.plugin.index import Index, with_keys
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import data_index

type Filters = str | Json | Sequence[str | Json] | None


def select(generation: Generation, ids: Sequence[str] | None, filter: Filters) -> dict[Address, str]:
    """Return the id of each document that quadlens wrote, that is named and that passes the filter."""
    filters = generation.columns.filters(filter)
    if ids is None and not filters:
        raise InputError("Say what to delete: ids or a filter. To delete the whole collection, drop it.")
    generation.refresh()
    if ids is None:
        return dict(_matching(generation, filters))
    selected: dict[Address, str] = {}
    for some in batched(map(readable, ids), generation.page_size):
        # A copy that the user made goes by its `_id`, whatever that looks like.
        named, wanted = with_keys([*some, *map(generation.manifest.key, some)]), set(some)
        found = {address: id for address, id in _matching(generation, [named]) if id in wanted}
        for id in wanted.difference(found.values()):
            raise NotFound(f"{generation.name!r} has no id {id!r} that quadlens wrote. Nothing was deleted.")
        passing = dict(_matching(generation, [named, *filters])) if filters else found
        selected |= {address: id for address, id in found.items() if address in passing}
    return selected


def delete(target: Owned, ids: Sequence[str] | None, filter: Filters) -> int:
    """Delete what `select` finds, and return how many documents."""
    selected, folders = target.read(lambda now: select(now, ids, filter)), target.read(_folders)
    removed = remove(target, selected)
    target.finish(Report(removed=removed))
    sources.forget_folders(target.ledger, folders - target.read(_folders))
    return removed


def remove(target: Owned, addresses: Iterable[Address]) -> int:
    """Delete the documents at these addresses that quadlens wrote, and return how many there were."""
    removed: set[Address] = set()

    def revise(documents: list[Document]) -> list[bytes]:
        removed.update(document.address for document in documents if document.ours)
        return [NO_DOCUMENT if document.ours else document.source for document in documents]

    insist(rewrite_all(target, addresses, revise), "Not everything was deleted.")
    return len(removed)


def drop_columns(target: Owned, names: Collection[str]) -> int:
    """Remove columns that tables brought from every document, and return from how many."""
    generation, changed = target.follower.current(), set[Address]()
    mapped = generation.columns
    for name in names:
        mapped.check_known(name, "drop")

    def revise(document: Document) -> bytes:
        held = document.ours.get("columns", [])
        if not (dropped := set(names).intersection(held)):
            return document.source
        changed.add(document.address)
        ours = document.ours | {"columns": [name for name in held if name not in dropped], "digest": MIXED}
        return document.edited({fields.ROOT: ours}, without=dropped)

    target.check(generation)
    target.has_removed = True
    generation.refresh()
    refused = target.read(lambda _: rewrite_all(target, target.addresses(fields.OURS), lambda some: map(revise, some)))
    insist(refused, "The columns remain in some documents.")
    return len(changed)


def drop(target: Owned) -> None:
    """Delete a collection's indices, or what a failed first run left of them, and its cached pictures."""
    target.has_removed = True
    store.forget_collection(target.name)
    if target.existing is None:
        try:
            Index.open(target.engine, target.ledger.index)
        except NotFound:
            raise NotFound(f"There is no collection {target.name!r} at {target.engine.url}.") from None
    with Lease(target.ledger):
        tidy(target.ledger)
        if generation := target.find():  # A first fit may have ended while the lease was waited for.
            if generation.index != data_index(target.name, generation.manifest.generation):
                raise InputError(f"quadlens did not create the index {generation.index}, so delete it yourself.")
            store.forget_collection(target.name, generation)
            delete_index(target.engine, generation.index)
        models.discard_others(target.engine, target.name, set())
        template.discard(target.ledger)
        delete_index(target.engine, target.ledger.index)


def _matching(generation: Generation, filters: list[Json]) -> Iterator[tuple[Address, str]]:
    with blaming(filters):
        for hits in generation.scan({"query": {"bool": {"filter": [fields.OURS, *filters]}}, **values_only()}):
            yield from ((Address.of(hit), id_of(hit)) for hit in hits)


def _folders(generation: Generation) -> set[str]:
    labels = {"terms": {"field": fields.FOLDER, "size": sources.MAX_FOLDERS}}
    reply = generation.search({"size": 0, "aggs": {"labels": labels}})
    return {bucket["key"] for bucket in reply["aggregations"]["labels"]["buckets"]}
