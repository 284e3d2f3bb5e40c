"""Surviving `fork`, as in a web server's workers. The child has its parent's sockets and locks, but not its threads."""

import os
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

# Hold it while a background thread imports. A child would otherwise wait for ever for the half-imported module.
importing = threading.Lock()
_resets: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


def after_fork[T](owner: T, reset: Callable[[T], None]) -> None:
    """Have every child process call `reset(owner)` first, for as long as the owner lives."""
    _resets[owner] = reset


def _in_child() -> None:
    importing.release()
    for owner, reset in list(_resets.items()):
        reset(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=importing.acquire, after_in_parent=importing.release, after_in_child=_in_child)
