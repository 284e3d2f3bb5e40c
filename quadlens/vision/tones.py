"""From whatever a file holds to 8-bit sRGB: deep samples, channels, colour profiles and transparency."""

import io
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_OUTLIER_PERCENT = 0.05
_NEAR_WHITE, _NEAR_BLACK = 225, 40


def to_8_bits(samples: np.ndarray, *, colour: bool) -> np.ndarray:
    """Scale `(h, w, c)` samples of any number type to uint8.

    The channels of a `colour` picture share one scale, which keeps its hues. Others are separate measurements,
    such as stains, and each gets its own.
    """
    if samples.dtype == np.uint8:
        return samples
    if not colour and samples.shape[2] > 1:
        return np.dstack([to_8_bits(samples[..., [index]], colour=False) for index in range(samples.shape[2])])
    low, high = _range_in_use(samples)
    full = float(np.iinfo(samples.dtype).max) if samples.dtype.kind in "iu" else 1.0
    if colour and low >= 0 and full / 4 < high <= full:
        low, high = 0, full  # a photograph, whose exposure is meant

    scaled = np.empty(samples.shape, np.uint8)
    rows = max(1, 2**20 // samples.shape[1])  # in bands, so that no full-size float copy is made
    for top in range(0, len(samples), rows):
        band = (samples[top : top + rows].astype(np.float64) - low) / ((high - low) or 1)
        scaled[top : top + rows] = np.nan_to_num(band.clip(0, 1)) * 255 + 0.5
    return scaled


def _range_in_use(samples: np.ndarray) -> tuple[float, float]:
    """Return the lowest and highest value, leaving out NaN and the few far outliers that hot pixels make."""
    step = max(1, int(np.sqrt(samples.size / 2**21)))
    values = samples[::step, ::step].astype(np.float64).ravel()
    values = values[np.isfinite(values)]
    if not values.size:
        return 0, 1
    low, high = np.percentile(values, [_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT])
    if spread := high - low:
        values = values[(values >= low - spread) & (values <= high + spread)]
    return float(values.min()), float(values.max())


def from_channels(channels: np.ndarray) -> Image.Image:
    """Show `(h, w, c)` uint8 channels: one as grey, two as red and green, three as red, green and blue."""
    if channels.shape[2] == 1:
        return Image.fromarray(channels[..., 0])
    if channels.shape[2] == 2:
        channels = np.dstack([channels, np.zeros_like(channels[..., 0])])
    return Image.fromarray(channels)


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert an L, LA, RGB, RGBA or CMYK image to opaque RGB, through its ICC profile if it has a usable one."""
    alpha = None
    if image.mode in ("LA", "RGBA"):
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    if profile and (transform := _srgb_transform(profile, image.mode)):
        image = transform.apply(image)
    image = image.convert("RGB")
    # Some programs write an alpha of all zeros and mean nothing by it.
    if alpha is None or alpha.getextrema() in ((255, 255), (0, 0)):
        return image
    return Image.composite(image, Image.new("RGB", image.size, _backdrop(image, alpha)), alpha)


@lru_cache(maxsize=16)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    with suppress(OSError, ImageCms.PyCMSError):  # damaged, or for another mode: viewers ignore it too
        # LittleCMS keeps the last pixel in the transform unless told not to, and threads share this one.
        flags = ImageCms.Flags.NOCACHE
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    return None


def _backdrop(art: Image.Image, alpha: Image.Image) -> str:
    """Choose white, unless the art would vanish on it: then black, or grey if it would vanish on both."""
    brightness, opacity = np.asarray(art.convert("L")), np.asarray(alpha)
    clear = np.pad(opacity < 128, 1)
    beside_clear = clear[:-2, 1:-1] | clear[2:, 1:-1] | clear[1:-1, :-2] | clear[1:-1, 2:]
    rim = opacity * beside_clear

    def share(pixels: np.ndarray, weights: np.ndarray) -> float:
        return float(weights[pixels].sum() / max(weights.sum(), 1))

    # A white shape with a dark outline shows on white, and so does a dark one with a pale fringe.
    light = brightness > _NEAR_WHITE
    if min(share(light, opacity), share(light, rim)) < 0.4:
        return "white"
    return "black" if share(brightness < _NEAR_BLACK, opacity) < 0.1 else "gray"
