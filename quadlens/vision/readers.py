"""One frame of a picture file, read in two steps: its size first, and its pixels only if that is acceptable."""

import importlib
from typing import BinaryIO, Protocol

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from quadlens.errors import UnreadableImage
from quadlens.vision import tones

# Opening by class keeps Pillow's other formats, such as EPS, out of reach. It also leaves the pixel limit to us,
# with no change to `Image.MAX_IMAGE_PIXELS`, which belongs to the whole process.
_PILLOW_CLASSES = {
    "JPEG": ("PIL.JpegImagePlugin", "JpegImageFile"),
    "PNG": ("PIL.PngImagePlugin", "PngImageFile"),
    "WEBP": ("PIL.WebPImagePlugin", "WebPImageFile"),
    "GIF": ("PIL.GifImagePlugin", "GifImageFile"),
    "BMP": ("PIL.BmpImagePlugin", "BmpImageFile"),
    "AVIF": ("PIL.AvifImagePlugin", "AvifImageFile"),
    "HEIC": ("pillow_heif.as_plugin", "HeifImageFile"),
}
_PNG_DEPTH_OFFSET = 24


class Reader(Protocol):
    """An open picture. Call `seek`, then `tags`, then `pixels`."""

    format: str
    frames: int
    streams: bool  # whether it can shrink a picture without ever holding all of it

    def seek(self, frame: int, max_pixels: int) -> tuple[int, int]:
        """Go to a frame and return its stored width and height, refusing one past the limit."""

    def tags(self) -> tuple[object, Image.Exif, bytes | None]:
        """Return the orientation, the EXIF block and the ICC profile."""

    def pixels(self, shrink: int) -> tuple[Image.Image, int]:
        """Return the frame at 8 bits, up to `shrink` times smaller where that is quicker, and the factor used."""


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    """Refuse a picture with no pixels, or too many."""
    if width < 1 or height < 1:
        raise UnreadableImage("the picture has no pixels")
    if width * height > max_pixels:
        raise UnreadableImage(f"{width} x {height} is over the limit of {max_pixels:,} pixels; raise --max-pixels")


class PillowReader:
    """Reads every format but TIFF, and images already in memory, which it leaves as they are."""

    def __init__(self, image: Image.Image, format: str, file: BinaryIO | None = None):
        self._image, self._file = image, file
        self.format = format
        self.frames: int = getattr(image, "n_frames", 1) if file else 1
        self.streams = bool(file) and format == "JPEG" and not image.info.get("progressive")
        self._primary = image.tell() if file else 0  # a HEIC file names its main picture, which need not be first

    @classmethod
    def open(cls, file: BinaryIO, format: str) -> "PillowReader":
        """Read the header of a file in a known format."""
        module, name = _PILLOW_CLASSES[format]
        return cls(getattr(importlib.import_module(module), name)(file), format, file)

    def seek(self, frame: int, max_pixels: int) -> tuple[int, int]:
        """See `Reader`."""
        if frame:
            if self.format != "HEIC":  # an animation is decoded up to the frame
                check_pixels(*self._image.size, max_pixels)
            self._image.seek((self._primary + frame) % self.frames)
        check_pixels(*self._image.size, max_pixels)
        return self._image.size

    def tags(self) -> tuple[object, Image.Exif, bytes | None]:
        """See `Reader`."""
        if self.format == "PNG":
            self._image.load()  # EXIF may follow the pixels, and damage to those must not pass as damage to tags
        try:
            exif = self._image.getexif()
            orientation = exif.get(Base.Orientation)
        except Exception:  # damaged tags do not spoil the pixels
            exif, orientation = Image.Exif(), None
        return orientation, exif, self._image.info.get("icc_profile")

    def pixels(self, shrink: int) -> tuple[Image.Image, int]:
        """See `Reader`."""
        image, factor = self._image, 1
        if self._file and self.format == "JPEG":
            width, height = image.size
            if drafted := image.draft(None, (max(1, width // shrink), max(1, height // shrink))):
                factor = round(width / drafted[1][2])
        image.load()
        if image.mode == "F" or image.mode.startswith("I"):
            return tones.from_channels(tones.to_8_bits(np.asarray(image)[..., None], colour=False)), 1
        if self._file and self.format == "PNG" and image.mode in ("RGB", "RGBA"):
            self._file.seek(_PNG_DEPTH_OFFSET)
            if self._file.read(1) == b"\x10" and self.frames == 1:
                return _deep_colour_png(self._file), 1
        return image, factor


def _deep_colour_png(file: BinaryIO) -> Image.Image:
    """Read all 16 bits. Pillow keeps the top 8, which leaves a 12-bit camera's picture nearly black."""
    import imagecodecs

    file.seek(0)
    samples = np.asarray(imagecodecs.png_decode(file.read()))
    colours = 1 if samples.shape[2] == 2 else 3
    image = tones.from_channels(tones.to_8_bits(samples[..., :colours], colour=colours == 3))
    if samples.shape[2] > colours:
        image.putalpha(Image.fromarray((samples[..., colours] >> 8).astype(np.uint8)))
    return image
