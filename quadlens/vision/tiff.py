"""TIFF files: photographs, scanned pages, and microscopy stacks with channels, slices and time points."""

import logging
import math
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from quadlens.errors import UnreadableImage
from quadlens.vision import tones
from quadlens.vision.readers import check_pixels

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # we report a damaged file ourselves, once

_BYTES_PER_PIXEL = 6  # what the pixel limit allows for: three 16-bit channels
_COLOUR_MODES = {
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.CIELAB: "LAB",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.SEPARATED: "CMYK",
}


class TiffReader:
    """A `Reader` whose frame is one page, or the pages that hold the channels of one slice."""

    format = "TIFF"
    streams = False

    def __init__(self, file: BinaryIO, channels: tuple[int, ...] | None):
        self._file, self._channels = file, channels
        file.seek(0)
        # An OME file can name other files to read; a picture here is its own bytes alone.
        tiff: Any = tifffile.TiffFile(file, _multifile=False)
        self._stacks = _stacks(tiff, pages_are_channels=bool(channels) and tiff.pages.first.samplesperpixel == 1)
        self.frames = sum(len(numbers) for _, numbers in self._stacks)

    def seek(self, frame: int, max_pixels: int) -> tuple[int, int]:
        """See `Reader`."""
        for pages, numbers in self._stacks:
            if frame < len(numbers):
                self._pages = [pages[int(number)] for number in numbers[frame]]
                break
            frame -= len(numbers)
        self._page = page = self._pages[0].keyframe
        check_pixels(page.imagewidth, page.imagelength, max_pixels)
        needed = max(page.nbytes, math.prod(page.chunks) * page.dtype.itemsize)
        if needed > _BYTES_PER_PIXEL * max(max_pixels, 2**20):
            raise UnreadableImage(f"a page of {needed:,} bytes is over the limit; raise --max-pixels")
        return page.imagewidth, page.imagelength

    def tags(self) -> tuple[object, Image.Exif, bytes | None]:
        """See `Reader`."""
        exif = Image.Exif()
        with suppress(Exception):  # damaged tags, or a BigTIFF, whose EXIF Pillow does not read
            self._file.seek(0)
            exif.load_from_fp(self._file)
        return self._page.tags.valueof("Orientation"), exif, self._page.iccprofile

    def pixels(self, shrink: int) -> tuple[Image.Image, int]:
        """See `Reader`."""
        if len(self._pages) > 1:
            planes = [self._pages[index] for index in self._chosen(len(self._pages))]
            return tones.from_channels(np.dstack([_shown(_samples(page)[..., :1]) for page in planes])), 1

        page, samples = self._page, _samples(self._pages[0])
        extra = page.extrasamples[0] if len(page.extrasamples) == 1 else None
        has_alpha = extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
        # Writers label any array of 3 or 4 planes RGB or RGBA. A choice of channels says that it is not.
        if self._channels and samples.shape[2] > 1 + has_alpha and max(self._channels) < samples.shape[2]:
            return tones.from_channels(_shown(samples[..., list(self._channels)])), 1
        if not has_alpha:
            return self._opaque(samples), 1
        image, opacity = self._opaque(samples[..., :-1]), samples[..., -1]
        full = np.iinfo(opacity.dtype).max if opacity.dtype.kind in "iu" else 1
        if opacity.max() < full / 2:  # nothing is opaque, so this is a fourth measurement
            return image, 1
        alpha = Image.fromarray(np.nan_to_num(opacity * np.float32(255 / full) + 0.5).clip(0, 255).astype(np.uint8))
        mode = "RGBa" if extra == EXTRASAMPLE.ASSOCALPHA else "RGBA"
        return Image.merge(mode, [*image.convert("RGB").split(), alpha]).convert("RGBA"), 1

    def _opaque(self, samples: np.ndarray) -> Image.Image:
        page = self._page
        if page.photometric == PHOTOMETRIC.PALETTE:
            palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
            return Image.fromarray(palette.astype(np.uint8)[samples[..., 0]])
        if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
            count = samples.shape[2]
            grey = _shown(samples[..., self._chosen(count)] if count > 1 else samples, page.bitspersample)
            return tones.from_channels(~grey if page.photometric == PHOTOMETRIC.MINISWHITE else grey)
        if page.photometric not in _COLOUR_MODES:
            raise UnreadableImage(f"TIFF colour space {PHOTOMETRIC(page.photometric).name} is not supported")
        mode = _COLOUR_MODES[page.photometric]
        if mode == "YCbCr" and page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG):
            mode = "RGB"  # the JPEG decoder has converted it
        samples = samples[..., : Image.getmodebands(mode)]
        if mode == "LAB":  # two of its samples are signed, so they keep their nominal range
            colours = (samples >> (page.bitspersample - 8)).astype(np.uint8)
        else:
            colours = tones.to_8_bits(samples, colour=True)
        return Image.frombytes(mode, (page.imagewidth, page.imagelength), np.ascontiguousarray(colours).data)

    def _chosen(self, count: int) -> list[int]:
        chosen = list(self._channels or range(min(count, 3)))
        if max(chosen) >= count:
            raise UnreadableImage(f"there is no channel {max(chosen)}: the picture has channels 0 to {count - 1}")
        return chosen


def _stacks(tiff: Any, *, pages_are_channels: bool) -> list[tuple[Any, np.ndarray]]:
    """Return each run of pages with a `(frames, channels)` table of their numbers."""
    if not (tiff.is_ome or tiff.is_imagej or tiff.is_lsm or tiff.is_shaped):
        numbers = np.arange(len(tiff.pages))
        return [(tiff.pages, numbers[None, :] if pages_are_channels else numbers[:, None])]
    stacks = []
    for series in tiff.series:
        # The leading axes run across pages, and the rest lie within one.
        depth = next(n for n in range(series.ndim + 1) if math.prod(series.shape[n:]) <= series.keyframe.size)
        axes, shape = series.axes[:depth], series.shape[:depth]
        if math.prod(shape) > tiff.filehandle.size:
            raise UnreadableImage("damaged TIFF: it lists more pages than it can hold")
        numbers = np.arange(math.prod(shape)).reshape(shape)
        axis = axes.find("C")
        if axis < 0 and pages_are_channels:
            axis = axes.rfind("Q")  # an axis that its writer did not name
        table = numbers.reshape(-1, 1) if axis < 0 else np.moveaxis(numbers, axis, -1).reshape(-1, shape[axis])
        stacks.append((series, table))
    return stacks


def _samples(page: Any) -> np.ndarray:
    """Read a page as `(h, w, samples)`."""
    ends = (offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(ends) > page.parent.filehandle.size:  # some codecs would fill in the missing part
        raise UnreadableImage("damaged TIFF: the file is truncated")
    planes, _depth, height, width, _interleaved = shape = page.keyframe.shaped
    samples: np.ndarray = page.asarray(maxworkers=1).reshape(shape)[:, 0]
    return np.moveaxis(samples, 0, -1).reshape(height, width, -1) if planes > 1 else samples[0]


def _shown(samples: np.ndarray, bits: int = 8) -> np.ndarray:
    if bits < 8:
        return samples.astype(np.uint8) * np.uint8(255 // (2**bits - 1))
    return tones.to_8_bits(samples, colour=False)
