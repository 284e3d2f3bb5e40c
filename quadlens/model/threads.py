"""Keeping BLAS to its share of the cores."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from threadpoolctl import threadpool_limits

_limiting = Lock()


@contextmanager
def sharing_cores(workers: int) -> Iterator[None]:
    """Split the cores among workers. Left alone, BLAS gives all to each, and its threads spin while they wait."""
    if not _limiting.acquire(blocking=False):  # The limit is the process's, and only its setter can restore it.
        yield
        return
    try:
        with threadpool_limits(max(1, (os.cpu_count() or 1) // workers), "blas"):
            yield
    finally:
        _limiting.release()
