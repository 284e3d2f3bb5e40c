"""From whatever a file holds to 8-bit sRGB: deep samples, channels, colour profiles and transparency."""

import io
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from quadlens.vision import hdr

_OUTLIER_PERCENT = 0.05
_NEAR_WHITE, _NEAR_BLACK = 225, 40


def to_8_bits(samples: np.ndarray, *, colour: bool, nodata: float | None = None) -> np.ndarray:
    """Scale `(h, w, c)` samples of any number type to uint8.

    The channels of a `colour` picture share one scale, which keeps its hues. Others are separate measurements,
    such as stains, and each gets its own. Samples that equal `nodata` were never measured, and are shown black.
    """
    if samples.dtype == np.uint8:
        return samples
    if not colour and samples.shape[2] > 1:
        planes = np.dsplit(samples, samples.shape[2])
        return np.dstack([to_8_bits(plane, colour=False, nodata=nodata) for plane in planes])
    low, high = _range_in_use(samples, nodata)
    full = float(np.iinfo(samples.dtype).max) if samples.dtype.kind in "iu" else 1.0
    if colour and low >= 0 and full / 4 < high <= full:
        low, high = 0, full  # a photograph, whose exposure is meant

    scaled = np.empty(samples.shape, np.uint8)
    rows = max(1, 2**20 // samples.shape[1])  # in bands, so that no full-size float copy is made
    for top in range(0, len(samples), rows):
        band = (_measured(samples[top : top + rows], nodata) - low) / ((high - low) or 1)
        scaled[top : top + rows] = np.nan_to_num(band.clip(0, 1)) * 255 + 0.5
    return scaled


def nominal(samples: np.ndarray, bits: int) -> np.ndarray:
    """Scale samples to uint8 from all that their `bits` can hold, or from 0..1 if they are floats."""
    full = 2**bits - 1 if samples.dtype.kind in "iu" else 1
    return np.asarray(np.nan_to_num(samples * np.float32(255 / full) + 0.5).clip(0, 255), np.uint8)


def from_samples(samples: np.ndarray, bits: int = 8) -> Image.Image:
    """Show `(h, w, c)` samples that are grey or RGB, perhaps with alpha after them. Of more, show the first three."""
    colours = 1 if samples.shape[2] < 3 else 3
    values = samples[..., :colours]
    if colours == 3 and values.dtype == np.uint16 and 8 < bits < 16:
        values = values << (16 - bits)  # so that a photograph is known as one
    image = from_channels(nominal(values, bits) if bits < 8 else to_8_bits(values, colour=colours == 3))
    # Where nothing is opaque, the last is a measurement, such as infrared.
    if samples.shape[2] == colours + 1 and (alpha := nominal(samples[..., -1], bits)).max() > 127:
        image.putalpha(Image.fromarray(alpha))
    return image


def _measured(samples: np.ndarray, nodata: float | None) -> np.ndarray:
    values = samples.astype(np.float64)
    if nodata is not None:  # It is written as text, often with fewer digits than a float32 has.
        values[np.isclose(values, nodata, rtol=1e-5 if samples.dtype.kind == "f" else 0, atol=0)] = np.nan
    return values


def _range_in_use(samples: np.ndarray, nodata: float | None) -> tuple[float, float]:
    """Return the lowest and highest value, leaving out NaN and the few far outliers that hot pixels make."""
    step = max(1, int(np.sqrt(samples.size / 2**21)))
    values = _measured(samples[::step, ::step], nodata).ravel()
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


def to_srgb(image: Image.Image, profile: bytes | hdr.Signal | None) -> Image.Image:
    """Convert an L, LA, RGB, RGBA or CMYK image to opaque RGB, through its profile if it has a usable one."""
    alpha = None
    if image.mode in ("LA", "RGBA"):
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    if signal := profile if isinstance(profile, hdr.Signal) else hdr.signal_in(profile):
        image = hdr.tone_mapped(image.convert("RGB"), signal)
    elif profile and (transform := _srgb_transform(profile, image.mode)):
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
