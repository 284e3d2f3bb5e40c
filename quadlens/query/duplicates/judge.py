"""Whether two files are copies, decided from their bytes and pixels."""

import math
import threading
from pathlib import Path

from cachetools import LRUCache, cached

from quadlens.errors import UnreadableImage
from quadlens.query.duplicates.files import File
from quadlens.vision.copies import compare
from quadlens.vision.copies.placement import Sketch
from quadlens.vision.decode import Picture, decode

_SKETCHES_KEPT = 16_000  # 50 KB each
_PIXELS_KEPT = 150_000_000


class Judge:
    """Keeps recent pictures at hand, for any number of threads. Of files out of reach it has only the hashes."""

    def __init__(self) -> None:
        pictures: LRUCache[object, Picture] = LRUCache(_PIXELS_KEPT, lambda picture: math.prod(picture.image.size))
        self._picture = cached(pictures, lock=threading.Lock())(self._decoded)
        self._evidence = cached(LRUCache(_SKETCHES_KEPT), lock=threading.Lock())(self._sketched)

    def mismatch(self, first: File, second: File) -> float | None:
        """Return how far two files differ, or None unless deleting either would lose no picture."""
        amount = 0 if first.content == second.content else self._compared(first, second)
        return amount if amount is not None and first.is_as_indexed and second.is_as_indexed else None

    def _compared(self, first: File, second: File) -> float | None:
        if not (first.path and second.path):
            return None
        one, other = self._evidence(first.path), self._evidence(second.path)
        try:
            return compare.mismatch(one, other) if one and other else None
        except UnreadableImage:  # It has gone since it was sketched.
            return None

    def _decoded(self, path: Path) -> Picture:
        picture = decode(path, size=compare.SIZE)
        # Two books can share a cover, and two stacks their first channels.
        if picture.frames > 1 or picture.is_partial:
            raise UnreadableImage("only a part of it is seen")
        return picture

    def _sketched(self, path: Path) -> compare.Evidence | None:
        try:
            picture = self._picture(path)
        except UnreadableImage:
            return None
        sketch = Sketch.of(picture.image)
        return compare.Evidence(sketch, lambda: self._picture(path).image, picture.taken, picture.subsecond)
