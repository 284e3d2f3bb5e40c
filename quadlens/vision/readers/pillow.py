"""The formats that Pillow decodes, and images already in memory."""

import importlib
import io
from typing import BinaryIO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from quadlens.vision import hdr, tones
from quadlens.vision.readers import jpeg
from quadlens.vision.readers.base import Tags, check_pixels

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
    "PNM": ("PIL.PpmImagePlugin", "PpmImageFile"),
    "TGA": ("PIL.TgaImagePlugin", "TgaImageFile"),
}
_PNG_DEPTH_OFFSET = 24
_PNG_HEADER_BYTES = 2**16


class PillowReader:
    """A `Reader` that leaves an image from memory as it is."""

    is_partial = False

    def __init__(self, image: Image.Image, format: str, file: BinaryIO | None = None):
        self._image, self._file = image, file
        self.format = format
        self.frames: int = getattr(image, "n_frames", 1) if file else 1
        self.streams = bool(file) and format == "JPEG" and not image.info.get("progressive")
        self._primary = image.tell() if file else 0  # a HEIC file names its main picture, which need not be first

    @classmethod
    def open(cls, file: BinaryIO, format: str) -> "PillowReader":
        """Read the header of a file in a known format."""
        if format == "JPEG":
            file = io.BytesIO(jpeg.strictly_ended(file.read()))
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

    def tags(self) -> Tags:
        """See `Reader`."""
        if self.format == "PNG":
            self._image.load()  # EXIF may follow the pixels, and damage to those must not pass as damage to tags
        try:
            exif = self._image.getexif()
            orientation = exif.get(Base.Orientation)
        except Exception:  # damaged tags do not spoil the pixels
            exif, orientation = Image.Exif(), None
        return Tags(orientation, exif, self._hdr_signal() or self._image.info.get("icc_profile"))

    def pixels(self, shrink: int) -> tuple[Image.Image, float]:
        """See `Reader`."""
        image, factor = self._image, 1
        if self._file and self.format == "JPEG":
            width, height = image.size
            if drafted := image.draft(None, (max(1, width // shrink), max(1, height // shrink))):
                factor = round(width / drafted[1][2])
        image.load()
        if image.mode == "F" or image.mode.startswith("I"):
            return tones.from_samples(np.asarray(image)[..., None]), 1
        if self._file and self.format == "PNG" and image.mode in ("RGB", "RGBA"):
            self._file.seek(_PNG_DEPTH_OFFSET)
            if self._file.read(1) == b"\x10" and self.frames == 1 and not self._hdr_signal():
                return _deep_colour_png(self._file), 1
        return image, factor

    def _hdr_signal(self) -> hdr.Signal | None:
        if codes := self._image.info.get("nclx_profile"):
            return hdr.signal(codes["color_primaries"], codes["transfer_characteristics"])
        if self._file and self.format == "AVIF":
            import imagecodecs

            self._file.seek(0)
            codes = imagecodecs.avif_info(self._file.read())
            return hdr.signal(codes["primaries"], codes["transfer"])
        if self._file and self.format == "PNG":
            self._file.seek(0)
            return hdr.signal_in(self._file.read(_PNG_HEADER_BYTES).partition(b"IDAT")[0])
        return None


def _deep_colour_png(file: BinaryIO) -> Image.Image:
    """Read all 16 bits. Pillow keeps the top 8, which leaves a 12-bit camera's picture nearly black."""
    import imagecodecs

    file.seek(0)
    return tones.from_samples(np.asarray(imagecodecs.png_decode(file.read())), 16)
