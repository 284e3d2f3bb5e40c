"""High dynamic range pictures, shown as an ordinary export of them would be (ITU-R BT.2100 and BT.2408)."""

import re
from typing import NamedTuple

import numpy as np
from PIL import Image

_PQ, _HLG = 16, 18  # ITU-T H.273's codes, like the keys below
_TO_SRGB_PRIMARIES = {
    9: np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], "f4"),  # BT.2020
    12: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]], "f4"),  # Display P3
}
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], "f4")
_WHITE_NITS = 203  # a sheet of paper
_HLG_PEAK_NITS, _HLG_GAMMA = 1000, 1.2
_KNEE = 0.6  # of white; darker tones are left as they are
_PEAK_PERCENTILE = 99.9
# The same two codes open an ICC profile's cicp tag and PNG's cICP chunk.
_CICP = re.compile(rb"(?:cicp\0\0\0\0|\0\0\0\x04cICP)(.)(.)", re.DOTALL)


class Signal(NamedTuple):
    """How an HDR picture's values stand for light."""

    primaries: int
    transfer: int


def signal(primaries: int, transfer: int) -> Signal | None:
    """Return the signal that two H.273 codes name, or None for an ordinary picture's."""
    return Signal(int(primaries), int(transfer)) if transfer in (_PQ, _HLG) else None


def signal_in(header: bytes | None) -> Signal | None:
    """Return the signal that an ICC profile or the start of a PNG names."""
    found = _CICP.search(header or b"")
    return signal(ord(found[1]), ord(found[2])) if found else None


def tone_mapped(image: Image.Image, signal: Signal) -> Image.Image:
    """Convert an RGB image of PQ or HLG code values to sRGB."""
    values, codes = np.asarray(image), np.linspace(0, 1, 256, dtype=np.float32)
    if signal.transfer == _PQ:
        root = codes ** (32 / 2523)
        nits = (10_000 * ((root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305))[values]
    else:
        scene = np.where(codes <= 0.5, codes**2 / 3, (np.exp((codes - 0.55991073) / 0.17883277) + 0.28466892) / 12)[
            values
        ]
        nits = _HLG_PEAK_NITS * scene * (scene @ _BT2020_LUMINANCE)[..., None] ** (_HLG_GAMMA - 1)
    return from_light(nits @ _TO_SRGB_PRIMARIES.get(signal.primaries, np.eye(3, dtype="f4")).T / _WHITE_NITS)


def from_light(light: np.ndarray) -> Image.Image:
    """Show `(h, w, 3)` linear light, in which white is 1, as sRGB. What is brighter is rolled off and keeps its hue."""
    light = light.clip(0)
    brightest = light.max(axis=2, keepdims=True).clip(_KNEE)
    # Reinhard's extended curve takes the picture's peak to white, and is a straight line if nothing is above white.
    peak = (max(1.0, float(np.percentile(brightest, _PEAK_PERCENTILE))) - _KNEE) / (1 - _KNEE)
    above = ((brightest - _KNEE) / (1 - _KNEE)).clip(max=peak)
    light = light * ((_KNEE + (1 - _KNEE) * above * (1 + above / peak**2) / (1 + above)) / brightest)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray((encoded * 255 + 0.5).astype(np.uint8))
