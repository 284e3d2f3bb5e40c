"""The one decoder for indexing, queries and thumbnails: a file in, an upright 8-bit RGB picture out."""

import base64
import io
import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from quadlens.errors import InputError, UnreadableImage
from quadlens.vision import exif, tones
from quadlens.vision.exif import Box
from quadlens.vision.formats import HEAD_BYTES, RAW_SUFFIXES, format_of, looks_like_image
from quadlens.vision.readers.base import Reader
from quadlens.vision.readers.pillow import PillowReader
from quadlens.vision.recipe import DEFAULT_MAX_PIXELS

__all__ = ["Box", "Picture", "Source", "count_frames", "decode", "looks_like_image", "thumbnail"]

Source = Path | bytes | Image.Image

THUMBNAIL_SIDE = 112

# Shrinking by whole factors is quick but crude, so the last step is left to the model's own filter.
_HEADROOM = 1.4
# Larger pictures are decoded one at a time, so that memory does not grow with the number of threads.
_LARGE_PIXELS = 50_000_000
_one_large_picture = threading.Lock()


@dataclass(frozen=True)
class Picture:
    """A decoded picture. `image` may be reduced or cropped; `width` and `height` are of the upright whole.

    It `is_partial` if its frame has layers, channels or a sensor's data that `image` does not show.
    """

    image: Image.Image
    width: int
    height: int
    format: str
    frames: int
    is_partial: bool
    taken: str | None
    subsecond: float | None
    location: tuple[float, float] | None


def decode(
    source: Source,
    *,
    size: int,
    frame: int = 0,
    channels: tuple[int, ...] | None = None,
    crop: Box | None = None,
    max_pixels: int = DEFAULT_MAX_PIXELS,
) -> Picture:
    """Decode one frame, reduced as far as leaves its shorter side at least `size`.

    `crop` is (left, top, right, bottom) in the pixels of the upright, full-size picture.
    Any failure is an `UnreadableImage`.
    """
    with _opened(source, channels) as reader:
        if not 0 <= frame < reader.frames:
            raise UnreadableImage(f"there is no frame {frame}: the file has {reader.frames}, counted from 0")
        stored = reader.seek(frame, max_pixels)
        with _one_large_picture if math.prod(stored) > _LARGE_PIXELS and not reader.streams else nullcontext():
            tag, tags, profile = reader.tags()
            orientation = exif.Orientation(tag)
            width, height = orientation.upright_size(stored)
            left, top, right, bottom = orientation.stored_box(_checked(crop, width, height), width, height)
            shrink = max(1, int(min(right - left, bottom - top) / (size * _HEADROOM)))
            image, factor = reader.pixels(shrink)
            right, bottom = min(math.ceil(right / factor), image.width), min(math.ceil(bottom / factor), image.height)
            box = (min(int(left / factor), right - 1), min(int(top / factor), bottom - 1), right, bottom)
            image = _reduced(image, box, max(1, int(shrink / factor)))
        image = tones.to_srgb(image, profile)
        if channels and (isinstance(source, Image.Image) or reader.format != "TIFF") and max(channels) < 3:
            image = tones.from_channels(np.asarray(image)[..., list(channels)]).convert("RGB")
        image = orientation.upright(image)
        when_and_where = exif.taken(tags), exif.subsecond(tags), exif.location(tags)
        return Picture(image, width, height, reader.format, reader.frames, reader.is_partial, *when_and_where)


def count_frames(source: Source, *, channels: tuple[int, ...] | None = None) -> int:
    """Count a file's pages or frames without decoding them. Pages that hold one picture's channels count once."""
    with _opened(source, channels) as reader:
        return reader.frames


def thumbnail(image: Image.Image) -> str:
    """Return a `data:` URL of about 2 KB that shows an RGB image."""
    scale = min(1, THUMBNAIL_SIDE / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    encoded = io.BytesIO()
    image.resize(size, Image.Resampling.HAMMING).save(encoded, "WEBP", quality=60, method=1, icc_profile=b"", exif=b"")
    return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()


@contextmanager
def _opened(source: Source, channels: tuple[int, ...] | None) -> Iterator[Reader]:
    """Yield a reader, and turn whatever goes wrong while it is in use into `UnreadableImage`."""
    format = "picture"
    try:
        with ExitStack() as stack:
            if isinstance(source, Image.Image):
                yield PillowReader(source, source.format or "RAW")
                return
            file = stack.enter_context(_file(source))
            head = file.read(HEAD_BYTES)
            if not (known := format_of(head)):
                accepted = "not a JPEG, PNG or other picture that quadlens reads"
                raise UnreadableImage(accepted if head else "the file is empty")
            is_named_raw = isinstance(source, Path) and source.suffix.lower() in RAW_SUFFIXES
            format = "RAW" if known == "TIFF" and is_named_raw else known
            yield _reader(file, format, channels)
    except (InputError, ImportError):
        raise
    except MemoryError as error:
        raise UnreadableImage("not enough memory to decode it") from error
    except Exception as error:  # decoders raise every kind of error on damaged input
        raise UnreadableImage(_reason(error, format)) from error


def _reader(file: BinaryIO, format: str, channels: tuple[int, ...] | None) -> Reader:
    """Import only the library that a file needs, since a search by one JPEG should not wait for them all."""
    file.seek(0)
    match format:
        case "TIFF":
            from quadlens.vision.readers.tiff import TiffReader

            tiff = TiffReader(file, channels)
            return _reader(file, "RAW", channels) if tiff.is_camera_raw else tiff
        case "RAW":
            from quadlens.vision.readers.raw import RawReader

            return RawReader(file)
        case "PSD":
            from quadlens.vision.readers.photoshop import PhotoshopReader

            return PhotoshopReader(file)
        case "JXL" | "JPEG2000" | "EXR":
            from quadlens.vision.readers.codecs import READERS

            return READERS[format](file)
    return PillowReader.open(file, format)


def _file(source: Path | bytes) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if source.exists() and not source.is_file():  # opening a named pipe would wait for ever
        raise UnreadableImage("not a regular file")
    return source.open("rb")


def _reason(error: Exception, format: str) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"damaged {format}: {' '.join(str(error).split())[:120] or type(error).__name__}"


def _checked(crop: Box | None, width: int, height: int) -> Box:
    if crop is None:
        return 0, 0, width, height
    if len(crop) != 4 or not (0 <= crop[0] < crop[2] <= width and 0 <= crop[1] < crop[3] <= height):
        raise UnreadableImage(
            f"cannot crop to {tuple(crop)}: give left, top, right and bottom within the {width} x {height} picture"
        )
    return math.floor(crop[0]), math.floor(crop[1]), math.ceil(crop[2]), math.ceil(crop[3])


def _reduced(image: Image.Image, box: Box, factor: int) -> Image.Image:
    """Return a new image of `box`, `factor` times smaller, in a mode that `tones.to_srgb` takes."""
    grey = image.mode in ("1", "L", "LA", "La")
    mode = "CMYK" if image.mode == "CMYK" else ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")
    left, top, right, bottom = box
    # Less than half a block at the edge is dropped: as a whole pixel it would shift the rest.
    reduced = Image.new(mode, (round((right - left) / factor), round((bottom - top) / factor)))
    # In bands, because converting a palette or weighting by alpha copies all that it is given.
    rows = factor * max(1, 2**22 // (factor * (right - left)))
    for row in range(top, bottom, rows):
        band = image.crop((left, row, right, min(row + rows, bottom)))
        reduced.paste((band if band.mode == mode else band.convert(mode)).reduce(factor), (0, (row - top) // factor))
    return reduced
