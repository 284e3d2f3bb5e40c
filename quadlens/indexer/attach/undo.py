"""Taking image search off an index again."""

from quadlens.errors import NotFound, QuadlensError
from quadlens.indexer import template
from quadlens.indexer.attach.host import Host
from quadlens.indexer.attach.refit import wait_for_clients
from quadlens.indexer.attach.rewrite import describe, rewrite_matching
from quadlens.indexer.lease import Lease
from quadlens.indexer.ledger import delete_index
from quadlens.plugin import models
from quadlens.plugin.paths import path
from quadlens.progress import progress
from quadlens.schemas import fields

_OURS = {"exists": {"field": fields.ID}}


def detach(host: Host) -> int:
    """Remove the manifest, our fields and the models, and return from how many documents. It can be repeated."""
    has_models = host.engine.request("GET", path(host.ledger.index, "_mapping"), params={"ignore_unavailable": True})
    if not has_models and fields.ROOT not in host.mappings().get("properties", {}):
        raise NotFound(f"quadlens is not attached to {host.name!r}, so there is nothing to undo.")
    host.check()
    with Lease(host.ledger):
        template.discard(host.ledger)
        # The manifest goes first, so that searches fail plainly and never find less and less.
        if host.manifest():
            host.publish(None)
            wait_for_clients()
        host.refresh()
        count = host.view(whole=True).count(_OURS)
        with progress("Removing", count, "documents") as advance:
            refused = rewrite_matching(host, _OURS, lambda documents: [{} for _ in documents], advance)
        models.discard_others(host.engine, host.index, set())
    delete_index(host.engine, host.ledger.index)
    if refused:
        raise QuadlensError(f"Search is off, but some of our fields remain. {describe(refused)} Run this again.")
    return count
