"""The ASDPQ paper's features (Lu, Li and Liu, 2025): SIFT 128 + hue 180 + GIST 960. There is nothing to download.

The paper z-scores each part. Statistics taken from a collection would move every vector as it grew, so here each
part is z-scored over its own components, and a vector depends on its picture alone.
"""

from functools import cache

import cv2
import numpy as np
from PIL import Image
from scipy import fft

from quadlens.vision.encoder import Backend

_SIDE = 192
_HUES = 180
_LEAST_CHROMA = 12  # of 255; the hue of a greyer pixel is compression noise

_GIST_SIDE, _GIST_MARGIN, _GIST_GRID = 64, 8, 4
_GIST_ORIENTATIONS = (8, 8, 4)  # for each scale, from fine to coarse


def backend() -> Backend:
    """Return the features as a model. All the work is in `prepare`, so it spreads over the decoding threads."""
    return Backend(identity=["classic", 1], size=_SIDE, prepare=features, forward=np.stack)


def features(image: Image.Image) -> np.ndarray:
    """Map an RGB image to 1,268 float32 numbers."""
    image = image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    return np.concatenate([_z_scored(part(image)) for part in (mean_sift, hue_histogram, gist)], dtype=np.float32)


def mean_sift(image: Image.Image) -> np.ndarray:
    """Return the mean of the keypoints' 128-d descriptors, or zeros if there are none."""
    keypoints, descriptors = cv2.SIFT.create().detectAndCompute(np.asarray(image.convert("L")), None)
    return np.asarray(descriptors).mean(axis=0) if keypoints else np.zeros(128, np.float32)


def hue_histogram(image: Image.Image) -> np.ndarray:
    """Return the square roots of the shares of 180 hues. Grey counts as hue 0."""
    pixels = np.asarray(image)
    red, green, blue = cv2.split(pixels)
    chroma = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    hues = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)[..., 0] * (chroma >= _LEAST_CHROMA)
    shares = np.bincount(hues.ravel().astype(np.intp), minlength=_HUES) / hues.size
    # Recompression moves a flat colour to the next bin, so neighbouring bins share their counts.
    return np.asarray(np.sqrt((np.roll(shares, -1) + 2 * shares + np.roll(shares, 1)) / 4))


def gist(image: Image.Image) -> np.ndarray:
    """Return the 960-d GIST (Oliva and Torralba, 2001): Gabor energy by 3 colours, 20 filters and 4 x 4 regions."""
    pixels = np.asarray(image.convert("RGB").resize((_GIST_SIDE, _GIST_SIDE), Image.Resampling.BICUBIC), np.float32)
    margin = (_GIST_MARGIN, _GIST_MARGIN)  # the Fourier transform wraps around
    planes = np.log1p(np.pad(pixels.transpose(2, 0, 1), ((0, 0), margin, margin), mode="symmetric"))

    # Take away the lighting, then even out the local contrast.
    low_pass, gabors = _gist_filters()
    detail = planes - fft.ifft2(fft.fft2(planes) * low_pass).real
    detail /= 0.2 + np.sqrt(np.abs(fft.ifft2(fft.fft2(detail.mean(axis=0) ** 2) * low_pass)))

    inside = slice(_GIST_MARGIN, -_GIST_MARGIN)
    energy = np.abs(fft.ifft2(fft.fft2(detail)[:, None] * gabors)[..., inside, inside])
    region = _GIST_SIDE // _GIST_GRID
    return np.asarray(energy.reshape(-1, _GIST_GRID, region, _GIST_GRID, region).mean(axis=(2, 4)).ravel())


@cache
def _gist_filters() -> tuple[np.ndarray, np.ndarray]:
    """Return the transfer functions of the low-pass filter and of the 20 Gabor filters."""
    frequencies = fft.fftfreq(_GIST_SIDE + 2 * _GIST_MARGIN)  # cycles a pixel
    plane = frequencies[None, :] + 1j * frequencies[:, None]
    low_pass = 0.5 ** ((np.abs(plane) * _GIST_SIDE / 4) ** 2)  # half gain at 4 cycles a picture
    gabors = []
    for scale, count in enumerate(_GIST_ORIENTATIONS):
        off_peak = np.abs(plane) / (0.3 / 1.85**scale) - 1
        for orientation in range(count):
            off_axis = np.angle(plane * np.exp(1j * np.pi * orientation / count))
            gabors.append(np.exp(-3.5 * off_peak**2 - 2 * np.pi * (count / 8 * off_axis) ** 2))
    return low_pass.astype(np.float32), np.array(gabors, np.float32)


def _z_scored(part: np.ndarray) -> np.ndarray:
    # The small term keeps a blank picture's rounding errors from being magnified into a signal.
    return np.asarray((part - part.mean()) / (part.std() + 1e-4))
