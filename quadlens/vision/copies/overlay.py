"""One picture laid over another, and what is left between them.

Saving a picture again leaves ripples all over it, larger where the contrast is. A real difference stands out from
those. Amounts are in levels of 255.
"""

from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

from quadlens.vision.copies.placement import Placement, fitted

_ALIGNMENT_STEPS = 8
_ALIGNMENT_SAMPLES = 60_000
_DAMPING = 10  # keeps a blank picture where it is
_LONGEST_STEP, _SETTLED_STEP, _MOST_OVERHANG = 4, 0.3, 1.0  # pixels
_BORDER = 2  # pixels at the edge, which every resampler treats in its own way

_BRIGHTNESS_BLUR, _COLOUR_BLUR = 1, 3  # JPEG keeps less of the colour
# A difference may be this much anywhere, and a share of the contrast nearby, and a multiple of the pair's usual ripple.
_ROUNDING, _CONTRAST_SHARE, _RIPPLES = 3, 0.22, 3.5
_LARGEST_RIPPLE = 2
_COLOUR_BLEED = 1 / 6  # of the contrast in brightness
_LEAST_CORRELATION, _LEAST_COVARIANCE = 0.25, 0.01
_GRAIN_BLUR = 0.6  # a sensor's noise is finer than a scene's texture or a JPEG's ripples
_FAINTEST_GRAIN, _EVEN_SHARE = 0.2, 0.4


class Overlay:
    """Two pictures lined up to a fraction of a pixel, at the resolution of the coarser or at about `pixels`."""

    def __init__(self, inner: Image.Image, outer: Image.Image, placement: Placement, pixels: int):
        inner = inner.rotate(90 * placement.turns, expand=True) if placement.turns else inner
        self._are_equally_large = inner.size == outer.size
        placement = replace(placement, box=placement.box.clip(0, 1))
        size = fitted(np.minimum(inner.size, placement.extent * outer.size), pixels)
        if outer.width > 4 * size[0]:  # It is resampled at each step.
            outer = outer.resize((3 * size[0], 3 * size[1]), Image.Resampling.BICUBIC)
        self._inner = _planes(inner.resize(size, Image.Resampling.LANCZOS))
        above = _blurred(self._inner[..., 0], _BRIGHTNESS_BLUR)
        for _ in range(_ALIGNMENT_STEPS):
            self._outer = _planes(outer.resize(size, Image.Resampling.LANCZOS, tuple(placement.box * (outer.size * 2))))
            self._brightness = above, _blurred(self._outer[..., 0], _BRIGHTNESS_BLUR)
            self._residual, self._shift = _registered(*self._brightness)
            pixel = np.tile(placement.extent / size, 2)
            box = (placement.box + self._shift.clip(-_LONGEST_STEP, _LONGEST_STEP) * pixel).clip(0, 1)
            step, placement = np.abs((box - placement.box) / pixel).max(), replace(placement, box=box)
            if step < _SETTLED_STEP or not placement.is_light_crop:
                break
        self.placement = placement

    def agrees(self) -> bool:
        """Say whether nothing stands out. A frame from a panning camera fails by hanging over the other's edge."""
        if not self.placement.is_light_crop or np.abs(self._shift).max() > _MOST_OVERHANG:
            return False
        if self._brightness_excess.max() > 1:
            return False
        above, below = (_blurred(each[..., 1:], _COLOUR_BLUR) for each in (self._inner, self._outer))
        contrast = _shared_contrast(above, below, _COLOUR_BLUR).max(axis=2) + _COLOUR_BLEED * self._contrast
        return bool(_excess(np.abs(above - below).max(axis=2), contrast).max() <= 1)

    def shares_detail(self) -> bool:
        """Say whether there is anything to agree on. Blank pages have nothing, and two exposures differ in grain."""
        above, below = (each - each.mean() for each in self._brightness)
        if np.mean(above * below) <= max(_LEAST_COVARIANCE, _LEAST_CORRELATION * above.std() * below.std()):
            return False
        return not (self._are_equally_large and self._grains_differ())

    def mismatch(self) -> float:
        """Return a mean of the differences over what is allowed, which weighs a small spot as well as a faint haze."""
        return float(np.mean(self._brightness_excess**4) ** (1 / 4))

    def _grains_differ(self) -> bool:
        is_smooth = self._contrast <= np.median(self._contrast)
        above, below = (_grain(each[..., 0])[is_smooth] for each in (self._inner, self._outer))
        shared = above @ below / len(above)
        own = np.array([above @ above, below @ below]) / len(above) - shared
        # Saving loses grain or adds some. Only two exposures each have as much that the other lacks.
        return bool(own.min() > max(_FAINTEST_GRAIN, _EVEN_SHARE * own.sum()))

    @cached_property
    def _contrast(self) -> np.ndarray:
        return _shared_contrast(*self._brightness, _BRIGHTNESS_BLUR)

    @cached_property
    def _brightness_excess(self) -> np.ndarray:
        return _excess(np.abs(self._residual), self._contrast)


def _registered(above: np.ndarray, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take a Lucas-Kanade step, with a term for unequal sharpness.

    Return the difference that is left, and by how many pixels the left, top, right and bottom of `below` should move.
    """
    mean, difference = (above + below) / 2, above - below
    dx, dy = cv2.Sobel(mean, -1, 1, 0, ksize=1, scale=0.5), cv2.Sobel(mean, -1, 0, 1, ksize=1, scale=0.5)
    y, x = np.ix_(*(np.linspace(0, 1, side, dtype=np.float32) for side in mean.shape))
    terms = [dx * (1 - x), dy * (1 - y), dx * x, dy * y, cv2.Laplacian(mean, -1)]
    some = (
        np.random.default_rng(0).integers(mean.size, size=_ALIGNMENT_SAMPLES) if mean.size > _ALIGNMENT_SAMPLES else ...
    )
    design = np.array([term.ravel()[some] for term in terms], np.float64)
    weights = np.linalg.solve(design @ design.T + _DAMPING * np.eye(len(terms)), design @ difference.ravel()[some])
    for weight, term in zip(weights.tolist(), terms, strict=True):
        difference -= weight * term
    return difference, weights[:4]


def _excess(difference: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Return each difference over what saving again would explain."""
    inside = tuple(slice(_BORDER, -_BORDER) if side > 4 * _BORDER else slice(None) for side in difference.shape)
    difference, contrast = difference[inside], contrast[inside]
    ripple = float(np.percentile((difference / (1 + contrast / 10))[::2, ::2], 99))  # as it is where all is smooth
    return np.asarray(difference / (_ROUNDING + _RIPPLES * min(ripple, _LARGEST_RIPPLE) + _CONTRAST_SHARE * contrast))


def _shared_contrast(above: np.ndarray, below: np.ndarray, blur: int) -> np.ndarray:
    """Return the range of values around each pixel. The lesser counts, so that an added mark does not excuse itself."""
    window = np.ones((2 * blur + 11,) * 2, np.uint8)
    return np.asarray(np.minimum(*(cv2.morphologyEx(each, cv2.MORPH_GRADIENT, window) for each in (above, below))))


def _planes(image: Image.Image) -> np.ndarray:
    return cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2YCrCb).astype(np.float32)


def _grain(plane: np.ndarray) -> np.ndarray:
    return np.asarray(plane - _blurred(plane, _GRAIN_BLUR))


def _blurred(planes: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(planes, (0, 0), sigma)
