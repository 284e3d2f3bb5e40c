"""Whether one picture is a copy of another: resized, recompressed, converted, turned or lightly cropped.

The two are compared from coarse to fine, down to the pixels of the smaller. Most pairs are told apart cheaply, and
one changed digit still shows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from quadlens.vision.copies.overlay import Overlay
from quadlens.vision.copies.placement import AS_THEY_LIE, Placement, Sketch, guesses

SIZE = 1024  # the shorter side to decode at, which leaves up to 2,867 pixels unreduced

_COARSE_PIXELS = (64**2, 192**2, 576**2)
_FINEST_PIXELS = 12_000_000


@dataclass(frozen=True)
class Evidence:
    """A picture's sketch, and a way to get its RGB pixels for the few pairs that need them."""

    sketch: Sketch
    pixels: Callable[[], Image.Image]
    taken: str | None = None
    subsecond: float | None = None


def mismatch(first: Evidence, second: Evidence) -> float | None:
    """Return how far two copies differ, from 0 to 1, or None unless one shows nearly all of the other and no more."""
    if _are_two_shots(first, second):
        return None
    smaller, larger = sorted((first, second), key=lambda each: math.prod(each.sketch.size))
    amount = _mismatch(smaller, larger)
    return _palette_mismatch(first, second) if amount is None else amount


def _are_two_shots(first: Evidence, second: Evidence) -> bool:
    """A camera's JPEG smooths away the grain that would tell two shots of a still scene apart, but its clock knows."""
    clocks = (first.taken, second.taken), (first.subsecond, second.subsecond)
    return any(None not in readings and readings[0] != readings[1] for readings in clocks)


def _mismatch(smaller: Evidence, larger: Evidence) -> float | None:
    for inner, outer in ((smaller, larger), (larger, smaller)):
        for guess in guesses(inner.sketch, outer.sketch):
            if placement := _refined(inner, outer, guess):
                return _finest_mismatch(inner.pixels(), outer.pixels(), placement)
    return None


def _palette_mismatch(first: Evidence, second: Evidence) -> float | None:
    """A GIF has no room for a photo's rare colours, so hold the photo to the same palette and look again."""
    full, paletted = sorted((first, second), key=lambda each: each.sketch.palette is not None)
    palette = paletted.sketch.palette
    if palette is None or full.sketch.palette is not None or full.sketch.size != paletted.sketch.size:
        return None
    if not Overlay(full.sketch.miniature, paletted.sketch.miniature, AS_THEY_LIE, _COARSE_PIXELS[0]).agrees():
        return None  # Any palette of reds would turn a green shoe red.
    _, nearest = KDTree(palette).query(np.asarray(full.pixels()))  # Pillow's own lookup is only approximate.
    return _finest_mismatch(Image.fromarray(palette[nearest]), paletted.pixels(), AS_THEY_LIE)


def _finest_mismatch(inner: Image.Image, outer: Image.Image, placement: Placement) -> float | None:
    overlay = Overlay(inner, outer, placement, _FINEST_PIXELS)
    return overlay.mismatch() if overlay.agrees() and overlay.shares_detail() else None


def _refined(inner: Evidence, outer: Evidence, placement: Placement) -> Placement | None:
    """Improve a guess at each coarse level, or give it up at the first where the pictures disagree."""
    for level, pixels in enumerate(_COARSE_PIXELS):
        if not placement.is_light_crop:
            return None
        above, below = (each.pixels() if level else each.sketch.miniature for each in (inner, outer))
        overlay = Overlay(above, below, placement, pixels)
        if not overlay.agrees():
            return None
        placement = overlay.placement
    return placement
