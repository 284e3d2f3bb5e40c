"""One fitter at a time, by a lease in the cluster."""

import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from typing import Self

import psutil

from quadlens.errors import QuadlensError
from quadlens.indexer.storage.ledger import Ledger
from quadlens.progress import log
from quadlens.schemas.arrays import Json

EXPIRY_SECONDS = 60.0
_BEAT_SECONDS = 5.0
_POLL_SECONDS = 0.25
_RECORD = "lease"


class Lease:
    """Held for a `with` block, after waiting for any other holder to finish or fall silent.

    Silence is timed on the waiter's own clock, so machines need not agree on the time.
    """

    def __init__(self, ledger: Ledger):
        self._ledger = ledger
        self._token = secrets.token_hex(8)
        self._released = threading.Event()

    def __enter__(self) -> Self:
        mine = {"token": self._token, "host": socket.gethostname(), "pid": os.getpid(), "beats": 0}
        watched: Json = {}
        since = time.monotonic()

        def claim(held: Json) -> Json:
            silent = held == watched and time.monotonic() - since > EXPIRY_SECONDS
            return mine if not held or silent or _has_exited(held) else held

        while (held := self._ledger.change(_RECORD, claim))["token"] != self._token:
            if not watched:
                log.info("Waiting for process %s on %s, which is fitting this collection", held["pid"], held["host"])
            if held != watched:
                watched, since = held, time.monotonic()
            time.sleep(_POLL_SECONDS)
        threading.Thread(target=self._keep_alive, name="quadlens-lease", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        with suppress(QuadlensError):  # It expires by itself.
            self._ledger.change(_RECORD, lambda held: {} if held.get("token") == self._token else held)

    def confirm(self) -> None:
        """Renew the lease, or raise if it has passed to another. Call it before any step that others can see."""
        beat = secrets.token_hex(4)  # Not a count, so that a renewal whose answer was lost is seen to have been made

        def renew(held: Json) -> Json:
            if held.get("token") != self._token:
                raise QuadlensError("Another process took over fitting while this one was stalled. Run it again.")
            return held | {"beats": beat}

        self._ledger.change(_RECORD, renew)

    def _keep_alive(self) -> None:
        with suppress(QuadlensError):  # The holder finds out when it next confirms.
            while not self._released.wait(_BEAT_SECONDS):
                self.confirm()


def _has_exited(holder: Json) -> bool:
    if holder["host"] != socket.gethostname():
        return False
    try:
        return bool(psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False
