"""When a collection needs a new fit, and giving it one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from quadlens.errors import InputError
from quadlens.indexer import fitting, template
from quadlens.indexer.rebuild import SUSPENDED, rebuild, tidy
from quadlens.indexer.storage.lease import Lease
from quadlens.indexer.storage.patience import from_the_top
from quadlens.indexer.storage.target import Target
from quadlens.model.training import SMALL
from quadlens.plugin.generation import Generation
from quadlens.progress import log

# Refitting at each doubling costs at most twice the work of indexing, in all.
MAX_GROWTH = 2.0
MAX_DRIFT = 0.03
_MIN_VECTORS = 64


@dataclass(frozen=True)
class Health:
    """How well a fit still suits its collection."""

    vectors: int
    fitted: int  # Vectors at the fit
    cells: int
    empty_cells: int
    largest_cell: int
    imbalance: float  # The size of a typical vector's cell over the mean size; 1 is even
    drift: float  # The share of vectors that crowd into cells beyond twice those cells' share at the fit

    @classmethod
    def of(cls, generation: Generation) -> Self:
        """Compare the live count of each cell with the fit's."""
        model, live = generation.model, generation.cell_counts()
        counts = np.array([live.get(tag, 0) for tag in model.tags], np.float64)
        total = max(counts.sum(), 1)
        # The fit's counts come from a sample, so each cell is allowed half a mean cell of slack.
        allowed = total * (2 * model.counts / model.size + 0.5 / len(counts))
        return cls(
            vectors=int(counts.sum()),
            fitted=model.size,
            cells=len(counts),
            empty_cells=int((counts == 0).sum()),
            largest_cell=int(counts.max()),
            imbalance=round(float(len(counts) * (counts**2).sum() / total**2), 2),
            drift=round(float(np.maximum(counts - allowed, 0).sum() / total), 4),
        )

    @property
    def has_shrunk(self) -> bool:
        """Whether half of what was fitted is gone."""
        return self.fitted > SMALL and 0 < self.vectors <= self.fitted / MAX_GROWTH

    @property
    def complaint(self) -> str | None:
        """Why the collection should be refitted, if it should."""
        if self.vectors >= max(MAX_GROWTH * self.fitted, _MIN_VECTORS):
            return f"it has grown from {self.fitted:,} to {self.vectors:,}"
        if self.has_shrunk:
            return f"it has shrunk from {self.fitted:,} to {self.vectors:,}"
        if self.vectors > SMALL and self.drift > MAX_DRIFT:
            return f"{self.drift:.0%} of it crowds into a few cells"
        return None


def refit(target: Target, *, only_if_needed: bool = False, shards: int | None = None) -> None:
    """Fit a collection that quadlens owns afresh from its stored vectors, while it stays in use."""
    fitting.check_shard_count(shards)
    from_the_top(lambda: _refit(target, only_if_needed, shards))


def _refit(target: Target, only_if_needed: bool, shards: int | None) -> None:
    with Lease(target.ledger) as lease:
        tidy(target.ledger)
        old = Generation.of(target.index())
        old.refresh()
        if only_if_needed:
            if not (complaint := Health.of(old).complaint):  # The last holder of the lease has seen to it.
                return
            log.info("Refitting %s, since %s", target.name, complaint)
        if old.is_blocked:
            raise InputError(f"The index {old.index} has a block (index.blocks.*). Lift it, then refit.")
        target.check(old, SUSPENDED)
        size = old.count(old.searchable)
        with fitting.stored_sample(old, size) as vectors:
            manifest, model = fitting.fit(old.engine, old.manifest, vectors, size, target.custom)
        rebuild(target, old, manifest, model, lease, shards)
        template.renew(Generation.of(target.index()))
