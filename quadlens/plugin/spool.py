"""Vectors gathered in a temporary file, so that memory stays flat however many there are."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from quadlens.home import private_folder
from quadlens.schemas.arrays import Floats


@contextmanager
def spooled(blocks: Iterable[Floats], dimension: int) -> Iterator[Floats]:
    """Yield the blocks' rows as one matrix, mapped from disk."""
    with tempfile.TemporaryFile(dir=private_folder("scratch")) as file:  # /tmp is often in memory.
        for block in blocks:
            file.write(block.astype(np.float32).tobytes())
        file.flush()
        yield (np.memmap(file, np.float32, "r") if file.tell() else np.empty(0, np.float32)).reshape(-1, dimension)
