"""One frame of a picture file, read in two steps: its size first, and its pixels only if that is acceptable."""

from typing import NamedTuple, Protocol

from PIL import Image

from quadlens.errors import UnreadableImage
from quadlens.vision.hdr import Signal


class Tags(NamedTuple):
    """What a file says about its pixels. `profile` is an ICC profile, or how an HDR picture is coded."""

    orientation: object
    exif: Image.Exif
    profile: bytes | Signal | None


class Reader(Protocol):
    """An open picture. Call `seek`, then `tags`, then `pixels`."""

    format: str
    streams: bool  # whether it can shrink a picture without ever holding all of it
    is_partial: bool  # whether `pixels` has left out layers, channels or a sensor's data

    @property
    def frames(self) -> int:
        """The number of pages or frames."""

    def seek(self, frame: int, max_pixels: int) -> tuple[int, int]:
        """Go to a frame and return its stored width and height, refusing one past the limit."""

    def tags(self) -> Tags:
        """Return the frame's tags."""

    def pixels(self, shrink: int) -> tuple[Image.Image, float]:
        """Return the frame at 8 bits, about `shrink` times smaller at most where that is quicker, and the factor."""


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    """Refuse a picture with no pixels, or too many."""
    if width < 1 or height < 1:
        raise UnreadableImage("the picture has no pixels")
    if width * height > max_pixels:
        raise UnreadableImage(f"{width} x {height} is over the limit of {max_pixels:,} pixels; raise --max-pixels")
