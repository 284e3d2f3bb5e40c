"""Progress on standard error, shown when the `quadlens` logger is at INFO, as in the CLI."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("quadlens")


@contextmanager
def progress(description: str, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar with the rate and the time left."""
    from tqdm import tqdm

    # A log file gets a line now and then, not ten a second.
    interval = 0.1 if sys.stderr.isatty() else 30
    hidden = not log.isEnabledFor(logging.INFO) or total == 0
    pace: dict[str, Any] = {"mininterval": interval, "maxinterval": 2 * interval, "delay": 0.5}
    with tqdm(desc=description, total=total, unit=f" {unit}", disable=hidden, **pace) as bar:
        yield bar.update
