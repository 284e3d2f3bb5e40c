"""TIFF files: photographs, scanned pages, maps, slides, and microscopy stacks with channels, slices and time points."""

import logging
import math
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from quadlens.errors import UnreadableImage
from quadlens.vision import exif, tones
from quadlens.vision.readers.base import Tags, check_pixels

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # we report a damaged file ourselves, once

_BYTES_PER_PIXEL = 6  # what the pixel limit allows for: three 16-bit channels
_SLIDE_EXTRAS = {"label", "macro", "map", "overview", "thumbnail"}
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_COLOUR_MODES = {
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.CIELAB: "LAB",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.SEPARATED: "CMYK",
}


class TiffReader:
    """A `Reader` whose frame is one page, or the pages that hold the channels of one slice, at each of its sizes."""

    format = "TIFF"
    streams = False
    is_partial = False

    def __init__(self, file: BinaryIO, channels: tuple[int, ...] | None):
        self._file, self._channels = file, channels
        file.seek(0)
        # An OME file can name other files to read; a picture here is its own bytes alone.
        self._tiff: Any = tifffile.TiffFile(file, _multifile=False)

    @property
    def is_camera_raw(self) -> bool:
        """Whether its first page is only a thumbnail, of a sensor's data."""
        first = self._tiff.pages.first
        return bool(first.is_dng or any(page.photometric in _SENSOR_DATA for page in (first, *(first.pages or ()))))

    @cached_property
    def _stacks(self) -> list[tuple[list[Any], np.ndarray]]:
        is_grey = self._tiff.pages.first.samplesperpixel == 1
        return _stacks(self._tiff, pages_are_channels=bool(self._channels) and is_grey)

    @cached_property
    def frames(self) -> int:
        """See `Reader`."""
        return sum(len(numbers) for _, numbers in self._stacks)

    def seek(self, frame: int, max_pixels: int) -> tuple[int, int]:
        """See `Reader`. A pyramid is refused only if even its smallest level is past the limit."""
        for levels, numbers in self._stacks:
            if frame < len(numbers):
                sizes = [[pages[int(number)] for number in numbers[frame]] for pages in levels]
                break
            frame -= len(numbers)
        self._full = sizes[0][0].keyframe
        _check(sizes[-1][0].keyframe, max_pixels)
        self._levels = []
        for pages in sizes:
            with suppress(UnreadableImage):
                _check(pages[0].keyframe, max_pixels)
                self._levels.append(pages)
        return self._full.imagewidth, self._full.imagelength

    def tags(self) -> Tags:
        """See `Reader`."""
        return Tags(self._full.tags.valueof("Orientation"), exif.of_tiff(self._file), self._full.iccprofile)

    def pixels(self, shrink: int) -> tuple[Image.Image, float]:
        """See `Reader`."""
        serving = [pages for pages in self._levels if pages[0].keyframe.imagewidth >= self._full.imagewidth // shrink]
        self._pages = serving[-1] if serving else self._levels[0]
        self._page = self._pages[0].keyframe
        return self._image(), self._full.imagewidth / self._page.imagewidth

    @property
    def _nodata(self) -> float | None:
        with suppress(TypeError, ValueError):
            return float(self._full.tags.valueof("GDAL_NODATA"))
        return None

    def _image(self) -> Image.Image:
        if len(self._pages) > 1:
            planes = [self._pages[index] for index in self._chosen(len(self._pages))]
            return tones.from_channels(np.dstack([self._shown(_samples(page)[..., :1]) for page in planes]))

        page, samples = self._page, _samples(self._pages[0])
        extra = page.extrasamples[0] if len(page.extrasamples) == 1 else None
        has_alpha = extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
        # Writers label any array of 3 or 4 planes RGB or RGBA. A choice of channels says that it is not.
        if self._channels and samples.shape[2] > 1 + has_alpha and max(self._channels) < samples.shape[2]:
            return tones.from_channels(self._shown(samples[..., self._chosen(samples.shape[2])]))
        if not has_alpha:
            return self._opaque(samples)
        image, opacity = self._opaque(samples[..., :-1]), samples[..., -1]
        opacity = tones.nominal(opacity, 8 * opacity.itemsize - (opacity.dtype.kind == "i"))
        if opacity.max() < 128:  # nothing is opaque, so this is a fourth measurement
            self.is_partial = True
            return image
        mode = "RGBa" if extra == EXTRASAMPLE.ASSOCALPHA else "RGBA"
        return Image.merge(mode, [*image.convert("RGB").split(), Image.fromarray(opacity)]).convert("RGBA")

    def _opaque(self, samples: np.ndarray) -> Image.Image:
        page = self._page
        if page.photometric == PHOTOMETRIC.PALETTE:
            palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
            return Image.fromarray(palette.astype(np.uint8)[samples[..., 0]])
        if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
            count = samples.shape[2]
            grey = self._shown(samples[..., self._chosen(count)] if count > 1 else samples, page.bitspersample)
            return tones.from_channels(~grey if page.photometric == PHOTOMETRIC.MINISWHITE else grey)
        if page.photometric not in _COLOUR_MODES:
            raise UnreadableImage(f"TIFF colour space {PHOTOMETRIC(page.photometric).name} is not supported")
        mode = _COLOUR_MODES[page.photometric]
        if mode == "YCbCr" and page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG):
            mode = "RGB"  # the JPEG decoder has converted it
        self.is_partial = samples.shape[2] > Image.getmodebands(mode)
        samples = samples[..., : Image.getmodebands(mode)]
        if mode == "LAB":  # two of its samples are signed, so they keep their nominal range
            colours = (samples >> (page.bitspersample - 8)).astype(np.uint8)
        else:
            colours = tones.to_8_bits(samples, colour=True, nodata=self._nodata)
        return Image.frombytes(mode, (page.imagewidth, page.imagelength), np.ascontiguousarray(colours).data)

    def _shown(self, samples: np.ndarray, bits: int = 8) -> np.ndarray:
        if bits < 8:
            return samples.astype(np.uint8) * np.uint8(255 // (2**bits - 1))
        return tones.to_8_bits(samples, colour=False, nodata=self._nodata)

    def _chosen(self, count: int) -> list[int]:
        chosen = list(self._channels or range(min(count, 3)))
        if max(chosen) >= count:
            raise UnreadableImage(f"there is no channel {max(chosen)}: the picture has channels 0 to {count - 1}")
        self.is_partial = len(chosen) < count
        return chosen


def _check(page: Any, max_pixels: int) -> None:
    check_pixels(page.imagewidth, page.imagelength, max_pixels)
    needed = max(page.nbytes, math.prod(page.chunks) * page.dtype.itemsize)
    if needed > _BYTES_PER_PIXEL * max(max_pixels, 2**20):
        raise UnreadableImage(f"a page of {needed:,} bytes is over the limit; raise --max-pixels")


def _may_be_pyramid(tiff: Any) -> bool:
    """Tell from the first two pages, since sorting a long stack's into series means reading them all."""
    pages = list(islice(tiff.pages, 2))
    is_slide = pages[0].is_ndpi or (pages[0].is_tiled and pages[-1].shape != pages[0].shape)
    return bool(is_slide or pages[0].subifds or any(page.is_reduced for page in pages))


def _pictures(tiff: Any) -> list[Any]:
    """Return the series that are pictures of their own, and not a thumbnail, a mask or a slide's label."""
    pictures = [
        series
        for series in tiff.series
        if not (series.keyframe.is_reduced or series.keyframe.is_mask or series.name.lower() in _SLIDE_EXTRAS)
    ]
    return pictures or list(tiff.series)


def _stacks(tiff: Any, *, pages_are_channels: bool) -> list[tuple[list[Any], np.ndarray]]:
    """Return each run of pages at its sizes, largest first, with a `(frames, channels)` table of their numbers."""
    if not (tiff.is_ome or tiff.is_imagej or tiff.is_lsm or tiff.is_shaped or _may_be_pyramid(tiff)):
        numbers = np.arange(len(tiff.pages))
        return [([tiff.pages], numbers[None, :] if pages_are_channels else numbers[:, None])]
    stacks = []
    for series in _pictures(tiff):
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
        # A level with fewer pages is reduced in depth too, and lacks some of the frames.
        stacks.append(([level for level in series.levels if len(level) == len(series)], table))
    return stacks


def _samples(page: Any) -> np.ndarray:
    """Read a page as `(h, w, samples)`."""
    ends = (offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(ends) > page.parent.filehandle.size:  # some codecs would fill in the missing part
        raise UnreadableImage("damaged TIFF: the file is truncated")
    planes, _depth, height, width, _interleaved = shape = page.keyframe.shaped
    samples: np.ndarray = page.asarray(maxworkers=1).reshape(shape)[:, 0]
    return np.moveaxis(samples, 0, -1).reshape(height, width, -1) if planes > 1 else samples[0]
