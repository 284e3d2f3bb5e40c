"""The errors that quadlens raises on purpose. Each message names the cause and the way out."""

from typing import Any


class QuadlensError(Exception):
    """The base of every error below."""


class InputError(QuadlensError, ValueError):
    """A file, vector, query or option cannot be used as given."""


class UnreadableImage(InputError):
    """A file is not a picture that can be decoded within the limits."""


class NotFound(QuadlensError, LookupError):
    """A collection or an id does not exist."""


class Unreachable(QuadlensError, ConnectionError):
    """The engine did not answer, or the local one could not start."""


class EngineError(QuadlensError):
    """The engine refused a request, or answered only part of it.

    `kinds` holds every error type in the reply's chain of causes, and `body` the reply itself.
    """

    def __init__(self, message: str, *, status: int = 500, kinds: frozenset[str] = frozenset(), body: Any = None):
        super().__init__(message)
        self.status = status
        self.kinds = kinds
        self.body = body
