"""A collection's counts, size, model and health."""

from contextlib import suppress
from dataclasses import asdict

from quadlens.errors import EngineError
from quadlens.indexer.attach.field import count_unindexed
from quadlens.indexer.refit import Health
from quadlens.plugin.generation import Generation
from quadlens.plugin.paths import path
from quadlens.schemas.arrays import Json


def status(generation: Generation) -> Json:
    """Return the object that `status --json` prints."""
    manifest, health = generation.manifest, Health.of(generation)
    field = manifest.field
    return {
        "collection": generation.name,
        "index": generation.index,
        "generation": manifest.generation,
        "model": manifest.embedder["model"] if manifest.embedder else None,
        "fingerprint": manifest.fingerprint,
        "metric": manifest.metric,
        "dimension": manifest.dimension,
        "documents": generation.count(),
        **({"field": field, "unindexed": count_unindexed(generation, field)} if field else {}),
        "bytes": _size(generation),
        **asdict(health),
        "needs_refit": health.complaint,
    }


def _size(generation: Generation) -> int | None:
    """Return the bytes of the primary shards, where the cluster will say."""
    if not generation.engine.serverless:
        with suppress(EngineError):
            reply = generation.engine.request("GET", path(generation.index, "_stats", "store"))
            return int(reply["_all"]["primaries"]["store"]["size_in_bytes"])
    return None
