"""Whether two files are copies, decided from their bytes and pixels."""

import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from cachetools import LRUCache, cached
from PIL import Image

from quadlens.errors import UnreadableImage
from quadlens.query.duplicates.files import File
from quadlens.vision.copies import compare
from quadlens.vision.copies.placement import Sketch
from quadlens.vision.decode import decode

_SKETCHES_KEPT = 16_000  # 50 KB each
_PIXELS_KEPT = 150_000_000


class Judge:
    """Keeps recent pictures at hand, for any number of threads. Of files out of reach it has only the hashes."""

    def __init__(self, channels: tuple[int, ...] | None):
        self._channels = channels
        images: LRUCache[object, Image.Image] = LRUCache(_PIXELS_KEPT, lambda image: image.width * image.height)
        self._image = cached(images, lock=threading.Lock())(self._decoded)
        self._sketch = cached(LRUCache(_SKETCHES_KEPT), lock=threading.Lock())(self._sketched)

    def mismatch(self, first: File, second: File) -> float | None:
        """Return how far two files differ, or None unless deleting either would lose no picture."""
        amount = 0 if first.content == second.content else self._compared(first, second)
        return amount if amount is not None and first.is_as_indexed and second.is_as_indexed else None

    def _compared(self, first: File, second: File) -> float | None:
        if not (first.path and second.path):
            return None
        paths = first.path, second.path
        pair = [
            compare.Evidence(sketch, partial(self._image, path)) for path in paths if (sketch := self._sketch(path))
        ]
        try:
            return compare.mismatch(*pair) if len(pair) == 2 else None
        except UnreadableImage:  # It has gone since it was sketched.
            return None

    def _decoded(self, path: Path) -> Image.Image:
        picture = decode(path, size=compare.SIZE, channels=self._channels)
        # Two books can share a cover, and a raw or layered file is more than its preview.
        if picture.frames > 1 or picture.format in {"RAW", "PSD"}:
            raise UnreadableImage("only a part of it is seen")
        return picture.image

    def _sketched(self, path: Path) -> Sketch | None:
        with suppress(UnreadableImage):
            return Sketch.of(self._image(path))
        return None
