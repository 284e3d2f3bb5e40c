"""Bulk requests: bounded in size, concurrent, and repeated item by item under overload."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

import orjson

from quadlens.errors import EngineError
from quadlens.indexer.storage.patience import abandoned, is_passing, retrying
from quadlens.model.threads import sharing_cores
from quadlens.plugin.connection import Engine, engine_error
from quadlens.plugin.paths import path
from quadlens.schemas.arrays import Json

_REQUEST_BYTES = 4 << 20
_THREADS = 3


def action(verb: str, header: Json, source: Json | bytes = b"") -> bytes:
    """Return one bulk item."""
    text = source if isinstance(source, bytes) else orjson.dumps(source)
    # A line break cannot be inside a JSON string, and would end the item.
    return orjson.dumps({verb: header}) + b"\n" + (text and text.replace(b"\n", b" ") + b"\n")


def send(engine: Engine, target: str, items: Sequence[bytes], *, is_alias: bool = True) -> dict[int, EngineError]:
    """Send the items and return the refusals, by position.

    Writing only to an alias ensures that an index deleted meanwhile is not made anew by the write.
    """
    parameters = {"require_alias": is_alias, "filter_path": "errors,items.*.status,items.*.error"}
    refusals: dict[int, EngineError] = {}

    def attempt(pending: list[int]) -> None:
        body = b"".join(items[position] for position in pending)
        reply = engine.request("POST", path(target, "_bulk"), body, params=parameters)
        failed = {
            position: engine_error(outcome["status"], outcome)
            for position, item in (zip(pending, reply["items"], strict=True) if reply["errors"] else ())
            for outcome in item.values()
            if "error" in outcome
        }
        refusals.update((position, error) for position, error in failed.items() if not is_passing(error))
        pending[:] = [position for position in failed if position not in refusals]
        if pending:
            raise failed[pending[0]]

    for positions in _requests(items):
        retrying(is_passing)(attempt, positions)
    return refusals


def send_all(engine: Engine, target: str, items: Iterable[bytes], *, is_alias: bool = True) -> None:
    """Send the items, and raise the first refusal."""
    for refusal in send(engine, target, list(items), is_alias=is_alias).values():
        raise refusal


def concurrently[T, R](work: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
    """Yield each batch's result in order, working on a few at once and reading no further ahead."""
    running: deque[Future[R]] = deque()
    over = Event()
    pool = ThreadPoolExecutor(_THREADS, "quadlens-write", initializer=abandoned.set, initargs=(over,))
    try:
        with sharing_cores(_THREADS):
            for batch in batches:
                running.append(pool.submit(work, batch))
                while running and (len(running) > _THREADS or running[0].done()):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
    finally:
        over.set()
        pool.shutdown(cancel_futures=True)


def _requests(items: Sequence[bytes]) -> Iterator[list[int]]:
    start = size = 0
    for position, item in enumerate(items, 1):
        size += len(item)
        if size >= _REQUEST_BYTES or position == len(items):
            yield list(range(start, position))
            start, size = position, 0
