"""Make a JPEG's pixels, and not its end marker, decide whether it is whole.

libjpeg paints grey whatever is missing before a marker, and stalls where a whole picture has no marker after it.
"""

import re
from collections.abc import Iterator

from quadlens.errors import UnreadableImage

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # but for stuffing, fill, and those that carry no segment
_END_OF_IMAGE, _START_OF_SCAN = 0xD9, 0xDA
_HUFFMAN_SEQUENTIAL = {0xC0, 0xC1}
_PROGRESSIVE = {0xC2, 0xCA}
_FRAMES = {*_HUFFMAN_SEQUENTIAL, *_PROGRESSIVE, 0xC9}
_COEFFICIENTS = range(64)
_READ_AHEAD = bytes(8)  # the Huffman decoder fills its buffer before it looks at what it needs


def strictly_ended(data: bytes) -> bytes:
    """Return the picture with an ending after which decoding succeeds only if all of it is there."""
    frame, lacking, scans = 0, set[tuple[int, int]](), 0
    for marker, segment, end in _segments(data):
        if marker in _FRAMES:
            frame, lacking = marker, {(component, each) for component in segment[6::3] for each in _COEFFICIENTS}
        elif marker == _START_OF_SCAN and frame:
            scans += 1
            first, last, approximation = segment[-3:] if frame in _PROGRESSIVE else (0, 63, 0)
            if not approximation & 0x0F:  # the scan reaches the lowest bit
                lacking -= {(component, each) for component in segment[1:-3:2] for each in range(first, last + 1)}
            following = _MARKER.search(data, end)
            # With no marker after them, zeros are the unwritten part of an interrupted copy.
            scanned = memoryview(data)[: following.start()] if following else data.rstrip(b"\0")
            if not lacking:
                # A single scan is decoded row by row, so with no marker in its way the decoder notices a lack.
                is_streamed = scans == 1 and frame in _HUFFMAN_SEQUENTIAL
                return b"".join([scanned, _READ_AHEAD if is_streamed else bytes([0xFF, _END_OF_IMAGE])])
    if lacking:
        raise UnreadableImage("damaged JPEG: the file is truncated")
    return data


def _segments(data: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Yield each marker with its segment and where that ends."""
    end = 0
    while (found := _MARKER.search(data, end)) and (marker := found[0][1]) != _END_OF_IMAGE:
        start = found.end()
        end = start + int.from_bytes(data[start : start + 2])
        yield marker, data[start + 2 : end], end
