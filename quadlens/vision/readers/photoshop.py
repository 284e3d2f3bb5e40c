"""Photoshop documents, as the composite that is saved beside their layers."""

import logging
from typing import BinaryIO

from PIL import Image
from psd_tools import PSDImage
from psd_tools.constants import Resource

from quadlens.errors import UnreadableImage
from quadlens.vision import exif
from quadlens.vision.readers.base import Tags, check_pixels

logging.getLogger("psd_tools").addHandler(logging.NullHandler())  # it remarks on every resource that it does not know


class PhotoshopReader:
    """A `Reader` for PSD and PSB. Pillow's has no 16 bits, and takes a saved selection for transparency."""

    format = "PSD"
    frames = 1
    streams = False
    is_partial = True

    def __init__(self, file: BinaryIO):
        self._document = PSDImage.open(file)

    def seek(self, frame: int, max_pixels: int) -> tuple[int, int]:
        """See `Reader`."""
        check_pixels(*self._document.size, max_pixels)
        return self._document.size

    def tags(self) -> Tags:
        """See `Reader`."""
        resource = self._document.image_resources.get_data
        return Tags(None, exif.parsed(resource(Resource.EXIF_DATA_1) or b""), resource(Resource.ICC_PROFILE))

    def pixels(self, shrink: int) -> tuple[Image.Image, float]:
        """See `Reader`."""
        if (image := self._document.topil(apply_icc=False)) is None:
            raise UnreadableImage('it holds layers but no composite; save it with "Maximize Compatibility"')
        return image, 1
