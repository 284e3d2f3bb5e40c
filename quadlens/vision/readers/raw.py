"""Camera raw files: the camera's own preview where it is large enough, and otherwise the sensor's data, developed."""

import io
from contextlib import suppress
from typing import BinaryIO

import rawpy
from PIL import Image
from PIL.ExifTags import Base

from quadlens.errors import UnreadableImage
from quadlens.vision import exif
from quadlens.vision.readers.base import Tags, check_pixels
from quadlens.vision.readers.pillow import PillowReader

# LibRaw's flip has a bit each for mirroring left-right, mirroring top-bottom and swapping the axes.
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)
_SHAPE_TOLERANCE = 0.03  # cameras trim a few rows of the sensor
_HEADROOM_SPARED = 1.4


class RawReader:
    """A `Reader` whose size is the sensor's, whichever way the pixels are had."""

    format = "RAW"
    frames = 1
    streams = False
    is_partial = True

    def __init__(self, file: BinaryIO):
        self._exif = exif.of_tiff(file)
        file.seek(0)
        try:
            self._raw = rawpy.imread(file)
        except rawpy.LibRawFileUnsupportedError:
            raise UnreadableImage("a raw file that is damaged, or from a camera that LibRaw does not know") from None
        self._preview: PillowReader | None = None

    def seek(self, frame: int, max_pixels: int) -> tuple[int, int]:
        """See `Reader`."""
        sizes = self._raw.sizes
        self._size, self._flip = (sizes.width, sizes.height), sizes.flip
        check_pixels(*self._size, max_pixels)
        with suppress(rawpy.LibRawError, OSError, SyntaxError, UnreadableImage):
            data = self._raw.extract_thumb().data
            if isinstance(data, bytes):
                preview = PillowReader.open(io.BytesIO(data), "JPEG")
            else:
                preview = PillowReader(Image.fromarray(data), self.format)
            self._preview_size = preview.seek(0, max_pixels)
            self._preview = preview
        return self._size

    def tags(self) -> Tags:
        """See `Reader`."""
        tags = self._exif or (self._preview.tags().exif if self._preview else self._exif)
        if not exif.taken(tags) and (moment := self._raw.other.timestamp) and moment.year > 1970:
            tags[Base.DateTimeOriginal] = moment.strftime("%Y:%m:%d %H:%M:%S")
        return Tags(_ORIENTATIONS[self._flip & 7], tags, None)

    def pixels(self, shrink: int) -> tuple[Image.Image, float]:
        """See `Reader`."""
        width, height = self._size
        if self._preview:
            across, down = width / self._preview_size[0], height / self._preview_size[1]
            # One of another shape has black bars, or is cropped.
            if abs(across / down - 1) < _SHAPE_TOLERANCE and across <= shrink * _HEADROOM_SPARED:
                with suppress(OSError):
                    return self._scaled(self._preview.pixels(max(1, int(shrink / across)))[0])
        developed = self._raw.postprocess(half_size=shrink > 1, use_camera_wb=True, user_flip=0)
        return self._scaled(Image.fromarray(developed.squeeze()))

    def _scaled(self, image: Image.Image) -> tuple[Image.Image, float]:
        """Give an image the sensor's very shape, so that one factor serves both of its sides."""
        factor = self._size[0] / image.width
        return image.resize((image.width, max(1, round(self._size[1] / factor)))), factor
