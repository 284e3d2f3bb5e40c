"""Confirm that two pictures are copies: line them up by SIFT keypoints, then check that they agree all over.

Keypoints alone are not enough. Two road signs share their frame and most of their keypoints, and SIFT is blind
to colour.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

SIZE = 320  # pictures are compared with their longer side at this length; decode them at least as large

_MOST_KEYPOINTS = 400
_LOWE_RATIO = 0.8
_LEAST_MATCHES = 10
_LEAST_OVERLAP = 0.5
_MINIATURE_SCALE = 1 / 4


@dataclass(frozen=True)
class Keypoints:
    """`(n, 2)` positions in the `miniature`, a YCbCr copy 80 pixels long, and their `(n, 128)` uint8 descriptors."""

    points: np.ndarray
    descriptors: np.ndarray
    miniature: np.ndarray
    coarseness: float  # miniature pixels for each of the picture's own


def features(image: Image.Image) -> Keypoints:
    """Find an RGB image's keypoints. The result takes about 70 KB at most."""

    def resized(longer_side: float) -> Image.Image:
        width, height = (max(1, round(side * longer_side / max(image.size))) for side in image.size)
        return image.resize((width, height), Image.Resampling.BICUBIC)

    grey, miniature = resized(SIZE).convert("L"), resized(SIZE * _MINIATURE_SCALE)
    found, descriptors = cv2.SIFT.create(_MOST_KEYPOINTS).detectAndCompute(np.asarray(grey), None)
    # Positions count from the centre of the first pixel, and scaling is about its corner.
    points = (np.reshape([each.pt for each in found], (-1, 2)) + 0.5) * np.divide(miniature.size, grey.size) - 0.5
    descriptors = descriptors.astype(np.uint8) if found else np.zeros((0, 128), np.uint8)
    return Keypoints(
        points.astype(np.float32),
        descriptors,
        np.asarray(miniature.convert("YCbCr")),
        max(miniature.size) / max(image.size),
    )


def same_scene(a: Keypoints, b: Keypoints) -> bool:
    """Say whether one picture is the other, resized, recompressed, turned or lightly cropped."""
    # A sky, a gradient or a tiny copy has too few keypoints to line up by, so first try the two as they lie.
    (height, width), (other_height, other_width) = a.miniature.shape[:2], b.miniature.shape[:2]
    if abs(height - other_height) <= 1 and abs(width - other_width) <= 1:
        x, y = other_width / width, other_height / height
        if _agree(a, b, np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2]])):
            return True
    placement = _placement(a, b)
    return placement is not None and _agree(a, b, placement)


def _placement(a: Keypoints, b: Keypoints) -> np.ndarray | None:
    """Return the 2 x 3 shift, turn and scale that carries a's keypoints onto b's, if enough of them agree on one."""
    if min(len(a.points), len(b.points)) < _LEAST_MATCHES:
        return None
    nearest = cv2.BFMatcher(cv2.NORM_L2).knnMatch(a.descriptors, b.descriptors, k=2)
    pairs = [
        (best.queryIdx, best.trainIdx) for best, second in nearest if best.distance < _LOWE_RATIO * second.distance
    ]
    if len(pairs) < _LEAST_MATCHES:
        return None
    in_a, in_b = np.transpose(pairs)
    placement, inliers = cv2.estimateAffinePartial2D(a.points[in_a], b.points[in_b], ransacReprojThreshold=0.5)
    return placement if placement is not None and inliers.sum() >= _LEAST_MATCHES else None


def _agree(first: Keypoints, second: Keypoints, placement: np.ndarray) -> bool:
    """Say whether the first, placed on the second, covers most of it and matches it in every small patch."""
    a, b = first.miniature, second.miniature
    size = b.shape[1], b.shape[0]
    covered = cv2.warpAffine(np.full(a.shape[:2], 255, np.uint8), placement, size) > 200
    area_of_a = a.shape[0] * a.shape[1] * abs(np.linalg.det(placement[:, :2]))
    if covered.sum() < _LEAST_OVERLAP * max(covered.size, area_of_a):
        return False
    placed = cv2.warpAffine(a, placement, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    difference = (placed.astype(np.float32) - b) * covered[..., None]
    # Blurring before taking the size cancels what resampling and compression add: ripples about zero.
    # A small copy has lost more detail, and JPEG keeps colour at half the resolution of brightness.
    blur = max(1.25, 1.5 * first.coarseness, 1.5 * second.coarseness)
    brightness = cv2.GaussianBlur(difference[..., 0], (0, 0), blur)
    error = np.abs(np.dstack([brightness, cv2.GaussianBlur(difference[..., 1:], (0, 0), 2 * blur)]))
    # Faint pictures must agree more closely, or any two night skies would be the same.
    contrast = b[covered].std(axis=0).max()
    return bool(error.max() <= min(8 + contrast / 3, 24) and error[covered].mean() <= min(2 + contrast / 16, 6))
