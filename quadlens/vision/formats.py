"""The picture formats that quadlens opens, known by their leading bytes."""

import re
from pathlib import Path

HEAD_BYTES = 64

RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc", ".mef", ".mos", ".mrw"}
    | {".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"}
)
IMAGE_SUFFIXES = RAW_SUFFIXES | (
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".svs", ".ndpi"}
    | {".avif", ".heic", ".heif", ".hif", ".jxl", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".psd", ".psb", ".exr"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".tga"}
)

# The first that fits names the format.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",  # text can begin "BM" too, so check the header's length
    # Other makers' raw files begin as any TIFF does.
    "RAW": rb"II\*\0....(?:CR\x02|IIII)|....ftypcrx |IIR[OS]\x08\0|MMOR\0\0|IIU\0|FUJIFILMCCD-RAW|II.{4}HEAPCCDR"
    rb"|\0MRM|FOVb",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": rb"....ftyp(?:....)*?avi[fs]",  # the major brand, or a compatible one
    "HEIC": rb"....ftyp(?:hei[cxms]|hev[cxms]|mif1|msf1)",
    "JXL": rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n",
    "JPEG2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  \r\n\x87\n",
    "PSD": rb"8BPS\0[\x01\x02]",
    "EXR": rb"v/1\x01",
    "PNM": rb"P[1-6fF]\s+(?:#|\d+\s+\d)",
    # It has no signature: this is a plausible kind of palette, of picture, and depth.
    "TGA": rb".(?:\0[\x02\x03\x0a\x0b].{5}|\x01[\x01\x09].{4}[\x0f\x10\x18\x20]).{8}[\x01\x08\x10\x18\x20][\0-\x3f]",
}
_NEEDS_ITS_SUFFIX = "TGA"


def format_of(head: bytes) -> str | None:
    """Name the format of a file that begins with `head`, or None if it is not one of ours."""
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL)), None)


def looks_like_image(path: Path) -> bool:
    """Say whether a file begins as a picture does, whatever its name."""
    try:
        if not path.is_file():  # opening a named pipe would wait for ever
            return False
        with path.open("rb") as file:
            return format_of(file.read(HEAD_BYTES)) not in (None, _NEEDS_ITS_SUFFIX)
    except OSError:
        return False
