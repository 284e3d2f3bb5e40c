"""Taking image search off an index again."""

from quadlens.errors import NotFound
from quadlens.indexer import store, template
from quadlens.indexer.attach.attached import Attached
from quadlens.indexer.attach.refit import wait_for_clients
from quadlens.indexer.storage.lease import Lease
from quadlens.indexer.storage.ledger import delete_index
from quadlens.indexer.storage.rewrite import insist, rewrite_all
from quadlens.plugin.paths import path
from quadlens.progress import progress
from quadlens.schemas import fields


def detach(target: Attached) -> int:
    """Remove the manifest, our fields and the models, and return from how many documents. It can be repeated."""
    index, models = target.index(), path(target.ledger.index, "_mapping")
    has_models = target.engine.request("GET", models, params={"ignore_unavailable": True})
    if not has_models and not fields.mapped_generations(index.mappings):
        raise NotFound(f"quadlens is not attached to {target.given_name!r}, so there is nothing to undo.")
    target.check(index)
    target.has_removed = True
    with Lease(target.ledger):
        template.discard(target.ledger)
        index.refresh()
        is_searchable = target.manifest() is not None
        store.forget_collection(target.name, target.generation() if is_searchable else None)
        target.publish(None)  # First, so that searches fail plainly and never find less and less
        if is_searchable:
            wait_for_clients()
        index.refresh()
        count = index.count(fields.OURS)
        with progress("Removing", count, "documents") as advance:
            ours = target.addresses(fields.OURS)
            refused = rewrite_all(target, ours, lambda some: [one.with_ours({}) for one in some], advance)
        delete_index(target.engine, target.ledger.index)
    insist(refused, "Search is off, but some of our fields remain. Run this again.")
    return count
