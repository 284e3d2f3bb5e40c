"""The stored vector: a 16-bit copy that does not depend on the fit.

A vector is little-endian int16s: an exponent, then one level a dimension, worth `level * 2**exponent`.
A power of two keeps small integers exact, and makes storing a stored vector change nothing.
"""

import os
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from quadlens.errors import InputError
from quadlens.schemas.arrays import Bytes, Floats, Metric

# Queries reach the scripts as text, a character a level, and only U+0020 to U+D7FF travel safely.
MAX_LEVEL = 27_000
MAX_DIMENSION = 65_536
MAX_VALUE = 1e15
_FAR_FROM_ZERO = 16


def check(vectors: NDArray[Any], metric: Metric, *, first_row: int | None = None) -> None:
    """Refuse `(n, d)` vectors that have no distance to others. Rows are named from `first_row`, if given."""
    peaks = np.abs(vectors, dtype=np.float64).max(axis=1)
    if all(0 < peak <= MAX_VALUE for peak in peaks.tolist()):
        return
    for faulty, fault in (
        (~np.isfinite(peaks), "holds NaN or infinity. Remove it or fill in its values"),
        (peaks > MAX_VALUE, f"holds a value above {MAX_VALUE:g}. Scale the vectors down"),
        ((peaks == 0) & (metric == "cosine"), "is all zeros, so it has no cosine. Remove it, or use the l2 metric"),
    ):
        if faulty.any():
            subject = "The vector" if first_row is None else f"Row {first_row + faulty.argmax()} of the vectors"
            raise InputError(f"{subject} {fault}.")


def check_metric(metric: Metric) -> None:
    """Refuse an unknown metric."""
    if metric not in get_args(Metric):
        raise InputError(f"There is no metric {metric!r}. Choose cosine or l2.")


def open_matrix(file: str | os.PathLike[str]) -> NDArray[Any]:
    """Map a `.npy` file into memory. One that holds Python objects is refused, never unpickled."""
    try:
        return np.asarray(np.lib.format.open_memmap(Path(file).expanduser(), mode="r"))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read vectors from {file}: {reason}. Save an array with numpy.save.") from None


def numbers(values: object, name: str) -> NDArray[Any]:
    """Return `values` as an array of real numbers, without copying one that already is."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers with rows of one length: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not values of type {array.dtype}.")
    return array


def choose_origin(sample: NDArray[Any], metric: Metric) -> str | None:
    """Return, in Base64, the point to measure vectors from if they are so far from zero that 16 bits blur them."""
    centre = np.median(sample, axis=0).astype("<f4")
    spread = np.abs(sample - centre).max()
    return to_base64(centre[None])[0] if metric == "l2" and np.abs(centre).max() > _FAR_FROM_ZERO * spread > 0 else None


def origin_of(origin: str | None) -> NDArray[np.float64]:
    """Return the point that `choose_origin` chose, or zero."""
    return from_base64([origin]).view("<f4")[0].astype(np.float64) if origin else np.zeros(1)


def comparable(vectors: NDArray[Any], metric: Metric, origin: str | None = None) -> Floats:
    """Return `(n, d)` float32 vectors whose Euclidean distances rank as the metric does."""
    if metric == "l2":
        return np.asarray(vectors if origin is None else vectors - origin_of(origin), np.float32)
    wide = np.asarray(vectors, np.float64)
    return np.asarray(wide / (np.sqrt(np.vecdot(wide, wide))[:, None] + 1e-300), np.float32)


def quantize(vectors: Floats) -> NDArray[np.int16]:
    """Map `(n, d)` vectors to their `(n, 1 + d)` stored form."""
    exponents, levels = _levels(vectors)
    return np.concatenate([exponents, levels], axis=1).astype("<i2")


def rounded(vectors: Floats) -> Floats:
    """Return `(n, d)` float32 vectors as they would be once stored."""
    exponents, levels = _levels(vectors)
    return np.asarray(np.ldexp(levels, exponents))


def _levels(vectors: Floats) -> tuple[NDArray[np.intc], Floats]:
    _, exponents = np.frexp(np.abs(vectors).max(axis=1, keepdims=True) / (MAX_LEVEL + 0.5))
    return exponents, np.rint(np.ldexp(vectors, -exponents))


def restore(stored: NDArray[np.int16]) -> Floats:
    """Map `(n, 1 + d)` stored vectors back to `(n, d)` float32."""
    return np.asarray(np.ldexp(stored[:, 1:].astype(np.float32), stored[:, :1]))


def to_base64(rows: NDArray[Any]) -> list[str]:
    """Return each row's bytes as the value of a `binary` field."""
    return [b2a_base64(row, newline=False).decode() for row in np.ascontiguousarray(rows)]


def from_base64(values: Iterable[str]) -> Bytes:
    """Return one or more values of a `binary` field as rows of bytes."""
    # OpenSearch leaves the padding off doc values; surplus padding is ignored.
    rows = [a2b_base64(value + "==") for value in values]
    return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)


def read(values: Iterable[str]) -> Floats:
    """Return the `(n, d)` vectors in one or more values of the stored vector's field."""
    return restore(from_base64(values).view("<i2"))
