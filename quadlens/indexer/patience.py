"""Waiting out a busy or restarting engine."""

import random
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from threading import Event
from typing import Any

from quadlens.errors import EngineError, Unreachable
from quadlens.plugin.connection import Engine
from quadlens.progress import log

PATIENCE_SECONDS = 300
PASSING_STATUSES = frozenset({429, 502, 503, 504})
# A node has just left, or a snapshot keeps an index from being deleted.
_PASSING_KINDS = {
    *("node_closed_exception", "node_disconnected_exception", "node_not_connected_exception"),
    "snapshot_in_progress_exception",
}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
# In a worker thread: set once nobody waits for its work, as after Ctrl-C
abandoned: ContextVar[Event] = ContextVar("abandoned")


def is_passing(error: Exception) -> bool:
    """Whether the same request may well succeed later."""
    if isinstance(error, EngineError):
        return error.status in PASSING_STATUSES or not error.kinds.isdisjoint(_PASSING_KINDS)
    return isinstance(error, Unreachable)


def attempts() -> Iterator[bool]:
    """Yield at once, then after ever longer pauses. The value says whether this is the last attempt."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    pause = _FIRST_PAUSE
    while time.monotonic() < deadline:
        yield False
        if abandoned.get(Event()).wait(pause * random.uniform(0.5, 1)):
            break
        pause = min(2 * pause, _LONGEST_PAUSE)
    yield True


def announce(attempt: int, error: Exception) -> None:
    """Say why the run has stalled, once it is more than a hiccup."""
    if attempt == 3:
        log.warning("%s Trying again for up to %d s.", error, PATIENCE_SECONDS)


def from_the_top[T](work: Callable[[], T]) -> T:
    """Do work that scrolls through an index, and start over if the engine loses its place, as in a restart."""
    for last in attempts():
        try:
            return work()
        except EngineError as error:
            lost_its_place = (
                "search_context_missing_exception" in error.kinds
                or (error.status == 503 and not error.kinds)
                or (error.status == 500 and "search_phase_execution_exception" in error.kinds)  # Its one node is gone.
            )
            if last or not lost_its_place:
                raise
    raise AssertionError("The last attempt returns or raises")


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
                if last or not is_passing(error):
                    raise
                announce(number, error)
        raise AssertionError("The last attempt returns or raises")
