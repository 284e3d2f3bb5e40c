"""Waiting out a busy or restarting engine."""

from collections.abc import Callable
from contextvars import ContextVar
from threading import Event
from typing import Any

import tenacity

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
# The engine reports a full disk as overload, but waiting does not empty it.
_FULL_DISK = "flood-stage watermark"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_RESTARTS = 20
# In a worker thread: set once nobody waits for its work, as after Ctrl-C
abandoned: ContextVar[Event] = ContextVar("abandoned")


def retrying(when: Callable[[BaseException], bool], attempts: int | None = None) -> tenacity.Retrying:
    """Return the policy: ever longer pauses, for `PATIENCE_SECONDS` or a number of attempts, then the last error."""
    over = abandoned.get(Event())
    limit = tenacity.stop_after_attempt(attempts) if attempts else tenacity.stop_after_delay(PATIENCE_SECONDS)
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(when),
        stop=limit | tenacity.stop_when_event_set(over),
        wait=tenacity.wait_exponential_jitter(multiplier=_FIRST_PAUSE, max=_LONGEST_PAUSE, jitter=_FIRST_PAUSE),
        sleep=tenacity.sleep_using_event(over),
        before_sleep=lambda state: announce(state.attempt_number, state.outcome and state.outcome.exception()),
        reraise=True,
    )


def announce(attempt: int, error: object) -> None:
    """Say why the run has stalled, once it is more than a hiccup."""
    if attempt == 4:
        log.warning("%s Trying again.", error)


def is_passing(error: BaseException) -> bool:
    """Whether the same request may well succeed later."""
    if isinstance(error, EngineError) and _FULL_DISK not in str(error):
        return error.status in PASSING_STATUSES or not error.kinds.isdisjoint(_PASSING_KINDS)
    return isinstance(error, Unreachable)


def is_conflict(error: BaseException) -> bool:
    """Whether another writer got to a document first."""
    return isinstance(error, EngineError) and error.status == 409


def from_the_top[T](work: Callable[[], T]) -> T:
    """Do work that scrolls through an index, and start over if the engine loses its place, as in a restart."""
    return retrying(_lost_its_place, _RESTARTS)(work)


def _lost_its_place(error: BaseException) -> bool:
    return isinstance(error, EngineError) and (
        "search_context_missing_exception" in error.kinds
        or (error.status == 503 and not error.kinds)
        or (error.status == 500 and "search_phase_execution_exception" in error.kinds)  # Its one node is gone.
    )


class PatientEngine(Engine):
    """An engine that repeats a request until it is answered. Every write that goes through it is safe to repeat."""

    def __init__(self, engine: Engine):
        vars(self).update(vars(engine))

    def request(self, *args: Any, **options: Any) -> Any:
        """Send a request, again after a timeout, a lost connection or a refusal for overload."""
        return retrying(is_passing)(super().request, *args, **options)
