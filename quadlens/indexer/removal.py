"""Deleting documents, or a whole collection."""

from collections.abc import Sequence

from quadlens.errors import InputError, NotFound
from quadlens.indexer import sources, template
from quadlens.indexer.lease import Lease
from quadlens.indexer.ledger import delete_index
from quadlens.indexer.rebuild import tidy
from quadlens.indexer.report import Report
from quadlens.indexer.scan import readable
from quadlens.indexer.target import Target
from quadlens.indexer.writer import Writer
from quadlens.plugin import models
from quadlens.plugin.columns import Columns, blaming
from quadlens.plugin.generation import MAX_RESULT_WINDOW, Generation, read_mappings
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import data_index


def select(
    generation: Generation, ids: Sequence[str] | None, filter: str | Json | Sequence[str | Json] | None
) -> list[str]:
    """Return the ids, among the documents that quadlens wrote, that are named and pass the filter."""
    filters = Columns(generation.mappings).filters(filter)
    if ids is None and not filters:
        raise InputError("Say what to delete: ids or a filter. To delete the whole collection, drop it.")
    generation.refresh()
    if ids is not None:
        ids = [readable(id) for id in ids]
        found = generation.fetch([generation.key(id) for id in ids], {"includes": [fields.ID]})
        for id in ids:
            if fields.ROOT not in found.get(generation.key(id), {}).get("_source", {}):
                raise NotFound(f"{generation.name!r} has no id {id!r} that quadlens wrote. Nothing was deleted.")
        if not filters:
            return list(dict.fromkeys(ids))
    query = {"bool": {"filter": [{"exists": {"field": fields.ID}}, *filters]}}
    with blaming(filters):
        pages = generation.scan({"query": query, **generation.values_only()})
        passing = [generation.id_of(hit) for hits in pages for hit in hits]
    return passing if ids is None else sorted(set(ids).intersection(passing))


def delete(target: Target, ids: Sequence[str]) -> int:
    """Delete documents that `select` found, and return how many."""
    report, folders = Report(), target.read(_folders)
    Writer(target.follower, report).remove(ids)
    target.finish(report)
    sources.forget_folders(target.ledger, folders - target.read(_folders))
    return report.removed


def drop(target: Target) -> None:
    """Delete a collection's indices, or what a failed first run left of them."""
    if target.existing is None:
        try:
            read_mappings(target.engine, target.ledger.index)
        except NotFound:
            raise NotFound(f"There is no collection {target.name!r} at {target.engine.url}.") from None
    with Lease(target.ledger):
        tidy(target.ledger)
        if target.existing is not None:
            generation = target.follower.reload()
            if generation.index != data_index(target.name, generation.manifest.generation):
                raise InputError(f"quadlens did not create the index {generation.index}, so delete it yourself.")
            delete_index(target.engine, generation.index)
        models.discard_others(target.engine, target.name, set())
        template.discard(target.ledger)
    delete_index(target.engine, target.ledger.index)


def _folders(generation: Generation) -> set[str]:
    labels = {"terms": {"field": fields.FOLDER, "size": MAX_RESULT_WINDOW}}
    reply = generation.search({"size": 0, "aggs": {"labels": labels}})
    return {bucket["key"] for bucket in reply["aggregations"]["labels"]["buckets"]}
