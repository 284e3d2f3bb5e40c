"""Where one picture may lie in another, guessed from small sketches of the two."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

_LEAST_COVER = 0.7  # of the area
_MINIATURE_SIDE = 64
_FULL_PALETTE = 240  # of 256 colours
_KEYPOINT_PIXELS = 160_000
_MOST_KEYPOINTS = 300
_FAINTEST_KEYPOINT = 0.004  # a tenth of SIFT's usual contrast, so that skies and dark scenes have some
_LOWE_RATIO = 0.8
_LEAST_MATCHES = 6
_REPROJECTION_PIXELS = 2


@dataclass(frozen=True)
class Sketch:
    """About 50 KB of a picture: a square miniature, and SIFT keypoints at `(n, 2)` shares of its width and height."""

    size: tuple[int, int]
    miniature: Image.Image
    points: np.ndarray
    descriptors: np.ndarray
    palette: np.ndarray | None  # if the picture is in colour, and has used up a palette

    @classmethod
    def of(cls, image: Image.Image) -> "Sketch":
        """Sketch an RGB image."""
        grey = np.asarray(image.convert("L").resize(fitted(image.size, _KEYPOINT_PIXELS), Image.Resampling.BICUBIC))
        sift = cv2.SIFT.create(_MOST_KEYPOINTS, contrastThreshold=_FAINTEST_KEYPOINT)
        found, descriptors = sift.detectAndCompute(grey, None)
        # Positions count from the centre of the first pixel.
        points = (np.reshape([each.pt for each in found], (-1, 2)) + 0.5) / grey.shape[::-1]
        miniature = image.resize((_MINIATURE_SIDE, _MINIATURE_SIDE), Image.Resampling.BICUBIC)
        descriptors = descriptors.astype(np.uint8) if found else np.empty((0, 128), np.uint8)
        return cls(image.size, miniature, points, descriptors, _full_palette(image))


@dataclass(frozen=True)
class Placement:
    """After `turns` quarter turns to the left, a picture covers `box` of another: its four edges, from 0 to 1."""

    turns: int
    box: np.ndarray

    @property
    def extent(self) -> np.ndarray:
        """The shares of the other's width and height that are covered."""
        return np.asarray(np.diff(self.box.clip(0, 1).reshape(2, 2), axis=0)[0].clip(0))

    @property
    def is_light_crop(self) -> bool:
        """Whether enough is covered for the two to be one picture."""
        return bool(self.extent.prod() >= _LEAST_COVER)


AS_THEY_LIE = Placement(0, np.array([0.0, 0, 1, 1]))


def fitted(size: tuple[int, int] | np.ndarray, pixels: float) -> tuple[int, int]:
    """Shrink a size to about this many pixels, unless it has fewer."""
    scale = min(1, np.sqrt(pixels / (size[0] * size[1])))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def guesses(inner: Sketch, outer: Sketch) -> Iterator[Placement]:
    """Yield the likely placements of `inner` in `outer`, the cheapest first."""
    yield AS_THEY_LIE
    if min(len(inner.points), len(outer.points)) < _LEAST_MATCHES:
        return
    nearest = cv2.BFMatcher().knnMatch(inner.descriptors.astype("f4"), outer.descriptors.astype("f4"), k=2)
    pairs = [(best.queryIdx, best.trainIdx) for best, next in nearest if best.distance < _LOWE_RATIO * next.distance]
    if len(pairs) < _LEAST_MATCHES:
        return
    in_inner, in_outer = np.transpose(pairs)
    inner_size, outer_size = (fitted(each.size, _KEYPOINT_PIXELS) for each in (inner, outer))
    motion, inliers = cv2.estimateAffinePartial2D(
        inner.points[in_inner] * inner_size,
        outer.points[in_outer] * outer_size,
        ransacReprojThreshold=_REPROJECTION_PIXELS,
    )
    if motion is not None and inliers.sum() >= _LEAST_MATCHES:
        corners = np.array([[0, 0, 1], [*inner_size, 1]]) @ motion.T / outer_size
        turns = round(np.arctan2(motion[0, 1], motion[0, 0]) / (np.pi / 2)) % 4
        yield Placement(turns, np.sort(corners, axis=0).ravel())


def _full_palette(image: Image.Image) -> np.ndarray | None:
    colours = np.array([colour for _, colour in image.getcolors(256) or ()], np.uint8)
    return colours if len(colours) >= _FULL_PALETTE and np.ptp(colours, axis=1).any() else None
