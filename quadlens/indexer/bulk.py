"""Bulk requests: bounded in size, concurrent, and repeated item by item under overload."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

import orjson

from quadlens.errors import EngineError
from quadlens.indexer.patience import abandoned, announce, attempts, is_passing
from quadlens.model.threads import sharing_cores
from quadlens.plugin.connection import Engine, engine_error
from quadlens.plugin.paths import path
from quadlens.schemas.arrays import Json

_REQUEST_BYTES = 4 << 20
_THREADS = 3


def action(verb: str, header: Json, source: Json | None = None) -> bytes:
    """Return one bulk item."""
    line = orjson.dumps({verb: header}, option=orjson.OPT_APPEND_NEWLINE)
    return line if source is None else line + orjson.dumps(source, option=orjson.OPT_APPEND_NEWLINE)


def unless_changed(document: Json) -> Json:
    """Return the header of a write that fails with 409 if the document has changed since it was read."""
    versions = {"if_seq_no": document["_seq_no"], "if_primary_term": document["_primary_term"]}
    return address(document) | versions


def address(document: Json) -> Json:
    """Return the header of a write to a document that was read."""
    return {"_id": document["_id"]} | ({"routing": document["_routing"]} if "_routing" in document else {})


def send(
    engine: Engine, target: str, items: Sequence[bytes], *, is_alias: bool = True, pipeline: str | None = None
) -> dict[int, EngineError]:
    """Send the items and return the refusals, by position.

    Writing only to an alias ensures that an index deleted meanwhile is not made anew by the write.
    """
    parameters = {"require_alias": is_alias, "pipeline": pipeline, "filter_path": "errors,items.*.status,items.*.error"}
    refusals: dict[int, EngineError] = {}
    for pending in _requests(items):
        for number, last in enumerate(attempts()):
            body = b"".join(items[position] for position in pending)
            reply = engine.request("POST", path(target, "_bulk"), body, params=parameters)
            outcomes = zip(pending, reply["items"], strict=True) if reply["errors"] else ()
            failed = {
                position: engine_error(outcome["status"], outcome)
                for position, item in outcomes
                for outcome in item.values()
                if "error" in outcome
            }
            pending = [position for position, error in failed.items() if is_passing(error)]
            refusals |= {position: error for position, error in failed.items() if not is_passing(error)}
            if not pending:
                break
            if last:
                raise failed[pending[0]]
            announce(number, failed[pending[0]])
    return refusals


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
