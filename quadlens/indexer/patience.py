"""Waiting out a busy or restarting engine."""

import random
import time
from collections.abc import Iterator
from typing import Any

from quadlens.errors import EngineError, Unreachable
from quadlens.plugin.connection import Engine
from quadlens.progress import log

PATIENCE_SECONDS = 300
PASSING_STATUSES = frozenset({429, 502, 503, 504})
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0


def attempts() -> Iterator[bool]:
    """Yield at once, then after ever longer pauses. The value says whether this is the last attempt."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    pause = _FIRST_PAUSE
    while time.monotonic() < deadline:
        yield False
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, _LONGEST_PAUSE)
    yield True


class PatientEngine(Engine):
    """An engine that repeats a request until it is answered. Every write that goes through it is safe to repeat."""

    def __init__(self, engine: Engine):
        vars(self).update(vars(engine))

    def request(self, *args: Any, **options: Any) -> Any:
        """Send a request, again after a timeout, a lost connection or a refusal for overload."""
        for number, last in enumerate(attempts()):
            try:
                return super().request(*args, **options)
            except (Unreachable, EngineError) as error:
                if last or (isinstance(error, EngineError) and error.status not in PASSING_STATUSES):
                    raise
                if number == 3:
                    log.warning("%s Trying again for up to %d s.", error, PATIENCE_SECONDS)
        raise AssertionError("The last attempt returns or raises")
