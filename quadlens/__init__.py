"""Image similarity search for a stock Elasticsearch or OpenSearch cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from quadlens.errors import EngineError, InputError, NotFound, QuadlensError, Unreachable, UnreadableImage

if TYPE_CHECKING:
    from quadlens.collection import Collection
    from quadlens.plugin.connection import connect
    from quadlens.query.results import Hit, Result

__all__ = [
    "Collection",
    "EngineError",
    "Hit",
    "InputError",
    "NotFound",
    "QuadlensError",
    "Result",
    "Unreachable",
    "UnreadableImage",
    "connect",
]

# Imported on first use, so that `quadlens --help` does not wait for NumPy.
_MODULES = {
    "Collection": "collection",
    "connect": "plugin.connection",
    "Hit": "query.results",
    "Result": "query.results",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'quadlens' has no attribute {name!r}")
    return getattr(import_module(f"quadlens.{_MODULES[name]}"), name)
