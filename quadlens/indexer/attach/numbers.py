"""A field of the user's own vectors."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from quadlens.errors import InputError
from quadlens.indexer.attach.field import Entry
from quadlens.indexer.store import Embedding
from quadlens.schemas import vectors
from quadlens.schemas.arrays import Floats, Metric
from quadlens.schemas.content import digest
from quadlens.schemas.manifest import Manifest


class Numbers:
    """Reads arrays of numbers. Without a manifest, the first that it sees decide the dimension and the origin."""

    def __init__(self, metric: Metric, manifest: Manifest | None = None):
        vectors.check_metric(metric)
        self._metric = metric
        self._dimension = manifest.dimension if manifest else None
        self._origin = manifest.origin if manifest else None

    def mark(self, value: Any) -> str:
        """Return a hash of a vector as it would be stored, which is blind to how the engine spells it."""
        vector = self._parse(value)
        return "" if isinstance(vector, str) else digest(vectors.quantize(vector[None]).tobytes())

    def draft(self, index: str, dimension: int) -> Manifest:
        """Return the manifest for a first fit."""
        return Manifest(index, "", "", self._metric, dimension, thumbnails=False, origin=self._origin)

    def read(self, entries: Sequence[Entry]) -> list[Embedding | str | None]:
        """Return each entry's vector, or why it has none, or None if its document is up to date."""
        parsed = [None if entry.settled else self._parse(entry.value) for entry in entries]
        lengths = Counter(len(one) for one in parsed if one is not None and not isinstance(one, str))
        if self._dimension is None and lengths:
            self._dimension = lengths.most_common(1)[0][0]
            usual = [one for one in parsed if isinstance(one, np.ndarray) and len(one) == self._dimension]
            self._origin = vectors.choose_origin(np.array(usual), self._metric)
            return self.read(entries)
        return [one if one is None or isinstance(one, str) else self._embedding(one) for one in parsed]

    def _embedding(self, vector: Floats) -> Embedding | str:
        if len(vector) != self._dimension:
            return f"its vector has dimension {len(vector)}, and the others have {self._dimension}"
        return Embedding(vector, {})

    def _parse(self, value: Any) -> Floats | str:
        try:
            array = vectors.numbers(value, "The vector")
            if array.ndim != 1 or len(array) > vectors.MAX_DIMENSION:
                return f"its value is not an array of up to {vectors.MAX_DIMENSION:,} numbers"
            vectors.check(array[None], self._metric)
        except InputError as error:
            return str(error)
        return vectors.comparable(
            array[None], self._metric, self._origin if len(array) == self._dimension else None
        ).ravel()
