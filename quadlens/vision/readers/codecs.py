"""JPEG XL, JPEG 2000 and OpenEXR, which imagecodecs decodes to arrays."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL import Image

from quadlens.vision import exif, hdr, tones
from quadlens.vision.readers.base import Reader, Tags, check_pixels

_JXL_CONTAINER = b"\0\0\0\x0cJXL "


class _ArrayReader:
    """What the `Reader`s below share. `_info` is the codec's description of the first frame."""

    frames = 1
    streams = False
    is_partial = False
    _info: dict[str, Any]

    def __init__(self, file: BinaryIO):
        self._data = file.read()

    def seek(self, frame: int, max_pixels: int) -> tuple[int, int]:
        self._frame = frame
        height, width = self._info["shape"][self.frames > 1 :][:2]
        check_pixels(width, height, max_pixels)
        return width, height

    def tags(self) -> Tags:
        return Tags(None, Image.Exif(), self._info.get("iccprofile"))


class JpegXlReader(_ArrayReader):
    """The codec turns the picture upright, and the format says to ignore EXIF's orientation."""

    format = "JXL"

    def __init__(self, file: BinaryIO):
        super().__init__(file)
        self._info = imagecodecs.jpegxl_info(self._data)
        self.frames = self._info["frames"]

    def tags(self) -> Tags:
        """See `Reader`."""
        return super().tags()._replace(exif=exif.parsed(self._exif_block()))

    def pixels(self, shrink: int) -> tuple[Image.Image, float]:
        """See `Reader`."""
        samples = np.atleast_3d(imagecodecs.jpegxl_decode(self._data, index=self._frame))
        colours = 1 if self._info["colorspace"] == imagecodecs.JPEGXL.COLOR_SPACE.GRAY else 3
        extra = self._info["extrachannels"]
        alpha = [colours + extra.index(kind) for kind in extra if kind == imagecodecs.JPEGXL.CHANNEL.ALPHA][:1]
        samples, bits = samples[..., [*range(colours), *alpha]], self._info["bitspersample"]
        if hdr.signal_in(self._info["iccprofile"]):  # Its code values stand for amounts of light.
            return Image.fromarray(tones.nominal(samples, bits).squeeze()), 1
        return tones.from_samples(samples, bits), 1

    def _exif_block(self) -> bytes:
        at = 0
        with suppress(imagecodecs.BrotliError):
            while self._data.startswith(_JXL_CONTAINER) and (size := int.from_bytes(self._data[at : at + 4])) >= 8:
                kind, box = self._data[at + 4 : at + 8], memoryview(self._data)[at + 8 : at + size]
                if kind == b"brob" and bytes(box[:4]) == b"Exif":
                    kind, box = b"Exif", memoryview(imagecodecs.brotli_decode(box[4:], out=2**20))
                if kind == b"Exif":
                    return bytes(box[4 + int.from_bytes(box[:4]) :])
                at += size
        return b""


class Jpeg2000Reader(_ArrayReader):
    """Decodes only as many wavelet levels as the size needs."""

    format = "JPEG2000"

    def __init__(self, file: BinaryIO):
        super().__init__(file)
        self._info = imagecodecs.jpeg2k_info(self._data)

    def pixels(self, shrink: int) -> tuple[Image.Image, float]:
        """See `Reader`."""
        skipped = min(int(math.log2(shrink)), self._info["resolutions"] - 1)
        samples = np.atleast_3d(imagecodecs.jpeg2k_decode(self._data, skipres=skipped))
        if self._info["colorspace"] == imagecodecs.JPEG2K.CLRSPC.CMYK:
            return Image.fromarray(tones.nominal(samples[..., :4], self._info["bitspersample"]), "CMYK"), 2**skipped
        return tones.from_samples(samples, self._info["bitspersample"]), 2**skipped


class ExrReader(_ArrayReader):
    """Shows the first part's main colour layer, or else its first channel, such as a depth map."""

    format = "EXR"

    def __init__(self, file: BinaryIO):
        super().__init__(file)
        self._info = imagecodecs.exr_info(self._data)

    def pixels(self, shrink: int) -> tuple[Image.Image, float]:
        """See `Reader`."""
        samples, names = np.atleast_3d(imagecodecs.exr_decode(self._data)), list(self._info["channels"])
        if "".join(names) in ("BGR", "ABGR", "AY"):  # The codec reorders these, and leaves others as they are stored.
            names.reverse()
        layers = [name[:-1] for name in names if all(name[:-1] + colour in names for colour in "RGB")]
        self.is_partial = len(names) > 1 and not (layers and set(names) <= set("RGB"))
        if not layers:
            return tones.from_samples(samples[..., :1]), 1
        layer = min(layers, key=lambda layer: (bool(layer), "combined" not in layer.lower()))
        colours = [names.index(layer + colour) for colour in "RGB"]
        # Averaging light, before the tone curve, is both right and cheap.
        light = [Image.fromarray(np.nan_to_num(samples[..., each].astype(np.float32), posinf=0)) for each in colours]
        return hdr.from_light(np.dstack([np.asarray(plane.reduce(shrink)) for plane in light])), shrink


READERS: dict[str, Callable[[BinaryIO], Reader]] = {"JXL": JpegXlReader, "JPEG2000": Jpeg2000Reader, "EXR": ExrReader}
