"""Refitting in place, where there is no second index to swap in.

Documents first gain the new fit's cell and code beside the old. Then the manifest changes. The old fields go
once every client must have seen that, so each client finds every document under whichever model it holds.
"""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from quadlens.errors import InputError, QuadlensError
from quadlens.indexer import fitting, template
from quadlens.indexer.attach.host import Host
from quadlens.indexer.attach.rewrite import Document, describe, rewrite_matching
from quadlens.indexer.documents import fit_fields
from quadlens.indexer.lease import Lease
from quadlens.model.fitted import Model
from quadlens.plugin import generation, models
from quadlens.progress import log, progress
from quadlens.schemas import fields, vectors
from quadlens.schemas.arrays import Json

if TYPE_CHECKING:
    from quadlens.vision.embedders import Embedder


def refit(host: Host, custom: Embedder | None, shards: int | None = None) -> None:
    """Fit an attached index afresh from its stored vectors, while it stays in use."""
    if shards is not None:
        raise InputError(f"{host.name!r} is your own index, so quadlens leaves its shards alone. Leave out --shards.")
    host.check()
    with Lease(host.ledger) as lease:
        replace_fit(host, lease, custom)


def replace_fit(host: Host, lease: Lease, custom: Embedder | None) -> None:
    """Do a refit under a lease that is already held."""
    retire_other_fits(host, lease)
    host.refresh()
    old = host.generation()
    size, draft = old.count(old.searchable), replace(old.manifest, collection=host.index)
    with fitting.stored_sample(old, size) as rows:
        manifest, model = fitting.fit(host.engine, draft, rows, size, custom)
    new = manifest.generation
    added = fields.leaf(fields.cell(new)), fields.leaf(fields.code(new))

    def with_both(documents: list[Document]) -> list[Json]:
        fits = _fits(documents, model, new, old.manifest.generation)
        return [ours | {key: fit[key] for key in added} if fit else ours for ours, fit in fits]

    lease.confirm()
    host.add_fields(new)
    lacking = {"bool": {"filter": old.searchable, "must_not": _has(fields.cell(new))}}
    with progress("Encoding", size, "documents") as advance:
        rewrite_matching(host, lacking, with_both, advance)
    # Again, for documents that were read before that pass and written back after it
    if refused := rewrite_matching(host, lacking, with_both, int):
        raise QuadlensError(f"The refit stopped, and the last fit still serves. {describe(refused)}")
    lease.confirm()
    host.publish(replace(manifest, attached={**(draft.attached or {}), "retiring": old.manifest.generation}))
    retire_other_fits(host, lease)


def retire_other_fits(host: Host, lease: Lease) -> None:
    """Finish a refit, or clear up after one that was killed: leave documents the current fit's fields alone."""
    current = host.generation()
    manifest, attached = current.manifest, dict(current.manifest.attached or {})
    old = attached.pop("retiring", None)
    trusted = old or manifest.generation

    def with_current_alone(documents: list[Document]) -> list[Json]:
        fits = _fits(documents, current.model, manifest.generation, trusted)
        return [fields.without_fit(ours) | fit if fit else ours for ours, fit in fits]

    if old:
        wait_for_clients()
        lease.confirm()
    mapped = (f"{fields.ROOT}.{key}" for key in current.mappings["properties"][fields.ROOT]["properties"])
    others = [_has(name) for name in mapped if name.startswith(fields.cell("")) and name != current.cell_field]
    outdated = {"bool": {"filter": _has(fields.cell(trusted)), "should": others, "minimum_should_match": 1}}
    if others:
        with progress("Tidying", current.count(outdated), "documents") as advance:
            if refused := rewrite_matching(host, outdated, with_current_alone, advance):
                log.warning("%s `quadlens attach` will try them again.", describe(refused))
    if old:
        lease.confirm()
        host.publish(replace(manifest, attached=attached))
        models.discard_others(host.engine, host.index, {manifest.model})
        template.renew(host.generation())


def wait_for_clients() -> None:
    """Wait until no client can return a result without having seen the manifest as it is now."""
    time.sleep(1.2 * generation.RECHECK_SECONDS)


def _fits(documents: list[Document], model: Model, new: str, old: str) -> list[tuple[Json, Json | None]]:
    """Return each document's `quadlens` object, and its fields under the new fit if it is still in the old."""
    objects = [document.ours for document in documents]
    needed = {"vector", fields.leaf(fields.cell(old))}
    stored = [ours["vector"] for ours in objects if needed <= ours.keys()]
    fits = iter(fit_fields(model, new, vectors.read(stored)) if stored else ())
    return [(ours, next(fits) if needed <= ours.keys() else None) for ours in objects]


def _has(field: str) -> Json:
    return {"exists": {"field": field}}
