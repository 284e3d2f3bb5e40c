"""Refitting in place, where there is no second index to swap in.

Documents first gain the new fit's cell and code beside the old. Then the manifest changes. The old fields go
once every client must have seen that, so each client finds every document under whichever model it holds.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from quadlens.errors import InputError
from quadlens.indexer import fitting, template
from quadlens.indexer.attach.attached import Attached
from quadlens.indexer.storage.documents import Document
from quadlens.indexer.storage.lease import Lease
from quadlens.indexer.storage.rewrite import Refused, describe, insist, rewrite_all
from quadlens.model.fitted import Model
from quadlens.plugin import generation, models
from quadlens.progress import log, progress
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json


def refit(target: Attached, shards: int | None = None) -> None:
    """Fit an attached index afresh from its stored vectors, while it stays in use."""
    if shards is not None:
        raise InputError(
            f"{target.given_name!r} is your own index, so quadlens leaves its shards alone. Leave out --shards."
        )
    target.check(target.index())
    with Lease(target.ledger) as lease:
        replace_fit(target, lease)


def replace_fit(target: Attached, lease: Lease) -> None:
    """Do a refit under a lease that is already held."""
    retire_other_fits(target, lease)
    old = target.generation()
    old.refresh()
    size, draft = old.count(old.searchable), replace(old.manifest, collection=target.name)
    with fitting.stored_sample(old, size) as rows:
        manifest, model = fitting.fit(target.engine, draft, rows, size, target.custom)
    new = manifest.generation

    def with_both(ours: Json, fit: Json) -> Json:
        return ours | {key: fit[key] for key in map(fields.leaf, (fields.cell(new), fields.code(new)))}

    lease.confirm()
    target.add_fields(new)
    lacking = {"bool": {"filter": old.searchable, "must_not": _has(new)}}
    for activity in ("Encoding", "Checking"):  # Again, for documents read before one pass and written back after it
        refused = encode_matching(target, activity, lacking, model, (old.manifest.generation, new), with_both)
    insist(refused, "The refit stopped, and the last fit still serves.")
    lease.confirm()
    target.publish(replace(manifest, attached={**(draft.attached or {}), "retiring": old.manifest.generation}))
    retire_other_fits(target, lease)


def retire_other_fits(target: Attached, lease: Lease) -> None:
    """Finish a refit, or clear up after one that was killed: leave documents the current fit's fields alone."""
    current = target.generation()
    manifest, attached = current.manifest, dict(current.manifest.attached or {})
    old = attached.pop("retiring", None)
    trusted = old or manifest.generation
    if old:
        wait_for_clients()
        lease.confirm()
    if others := [_has(one) for one in fields.mapped_generations(current.mappings) if one != manifest.generation]:
        outdated = {"bool": {"filter": _has(trusted), "should": others, "minimum_should_match": 1}}
        generations = trusted, manifest.generation
        if refused := encode_matching(
            target, "Tidying", outdated, current.model, generations, lambda ours, fit: fields.without_fit(ours) | fit
        ):
            log.warning("%s `quadlens attach` will try them again.", describe(refused))
    if old:
        lease.confirm()
        target.publish(replace(manifest, attached=attached))
        models.discard_others(target.engine, target.name, {manifest.model})
        template.renew(target.generation())


def encode_matching(
    target: Attached,
    activity: str,
    query: Json,
    model: Model,
    generations: tuple[str, str],
    combine: Callable[[Json, Json], Json],
) -> Refused:
    """Combine the `quadlens` object of each match that is still in the first generation with its fit in the second."""
    old, new = generations

    def revise(documents: list[Document]) -> list[bytes]:
        fits = zip(documents, fitting.refitted(documents, model, new, fields.leaf(fields.cell(old))), strict=True)
        return [one.with_ours(combine(one.ours, fit)) if fit else one.source for one, fit in fits]

    index = target.index()
    index.refresh()
    with progress(activity, index.count(query), "documents") as advance:
        return rewrite_all(target, target.addresses(query), revise, advance)


def wait_for_clients() -> None:
    """Wait until no client can return a result without having seen the manifest as it is now."""
    time.sleep(1.2 * generation.RECHECK_SECONDS)


def _has(fit: str) -> Json:
    return {"exists": {"field": fields.cell(fit)}}
