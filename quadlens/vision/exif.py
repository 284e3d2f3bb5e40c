"""What a camera wrote about a picture: which way is up, when and where. Damaged tags count as absent."""

from contextlib import suppress
from datetime import datetime
from typing import BinaryIO

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

Box = tuple[int, int, int, int]

# EXIF orientation: (swap the axes, then mirror left-right, then mirror top-bottom) makes the picture upright.
_STEPS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Orientation:
    """The turn or flip between a picture as stored and as seen."""

    def __init__(self, tag: object):
        self._swap, self._mirror_x, self._mirror_y = _STEPS.get(tag if isinstance(tag, int) else 1, _STEPS[1])

    def upright_size(self, stored: tuple[int, int]) -> tuple[int, int]:
        """Return the width and height as seen."""
        return (stored[1], stored[0]) if self._swap else stored

    def upright(self, image: Image.Image) -> Image.Image:
        """Turn stored pixels the right way up."""
        if self._swap:
            image = image.transpose(Image.Transpose.TRANSPOSE)
        if self._mirror_x:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if self._mirror_y:
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        return image

    def stored_box(self, box: Box, width: int, height: int) -> Box:
        """Find where a box of the upright `width` by `height` picture lies in the stored one."""
        left, top, right, bottom = box
        if self._mirror_x:
            left, right = width - right, width - left
        if self._mirror_y:
            top, bottom = height - bottom, height - top
        return (top, left, bottom, right) if self._swap else (left, top, right, bottom)


def parsed(block: bytes) -> Image.Exif:
    """Return the tags in an EXIF block."""
    exif = Image.Exif()
    with suppress(Exception):
        exif.load(block)
    return exif


def of_tiff(file: BinaryIO) -> Image.Exif:
    """Return the tags of a file that is laid out as a TIFF. Pillow does not read a BigTIFF's."""
    exif = Image.Exif()
    with suppress(Exception):
        file.seek(0)
        exif.load_from_fp(file)
    return exif


def taken(exif: Image.Exif) -> str | None:
    """Return the capture time by the camera's clock, in ISO 8601 with no zone."""
    # Pillow parses lazily, and raises many kinds of error on a damaged block.
    for tag in (Base.DateTimeOriginal, Base.DateTimeDigitized):
        with suppress(Exception):
            written = exif.get_ifd(IFD.Exif).get(tag) or exif[tag]
            return datetime.strptime(written[:19], "%Y:%m:%d %H:%M:%S").isoformat()
    return None


def subsecond(exif: Image.Exif) -> float | None:
    """Return the fraction of a second that goes with the capture time, and tells the shots of a burst apart."""
    with suppress(Exception):
        return float("." + exif.get_ifd(IFD.Exif)[Base.SubsecTimeOriginal].strip("\0 "))
    return None


def location(exif: Image.Exif) -> tuple[float, float] | None:
    """Return latitude and longitude in degrees."""
    with suppress(Exception):
        gps = exif.get_ifd(IFD.GPSInfo)
        latitude = _degrees(gps[GPS.GPSLatitude]) * (-1 if gps.get(GPS.GPSLatitudeRef) == "S" else 1)
        longitude = _degrees(gps[GPS.GPSLongitude]) * (-1 if gps.get(GPS.GPSLongitudeRef) == "W" else 1)
        # Cameras with no fix write zeros, or 0/0, which is NaN and fails the comparison.
        if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude):
            return latitude, longitude
    return None


def _degrees(parts: tuple[float, float, float]) -> float:
    degrees, minutes, seconds = map(float, parts)
    return degrees + minutes / 60 + seconds / 3600
