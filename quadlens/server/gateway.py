"""The collections that a server offers, each opened with its caller's credentials."""

import threading
from contextlib import suppress

from cachetools import LRUCache
from starlette.requests import Request

from quadlens.collection import Collection
from quadlens.errors import InputError, NotFound
from quadlens.plugin.connection import Engine
from quadlens.schemas import fields
from quadlens.server.embedding import WarmEmbeddings
from quadlens.server.guard import is_local
from quadlens.server.replies import Refusal

_OPEN_COLLECTIONS = 256


class _Served(Collection):
    """A collection that shares the server's models."""

    def __init__(self, name: str, engine: Engine, embeddings: WarmEmbeddings):
        super().__init__(name, engine)
        self._embeddings = embeddings


class Gateway:
    """What every route shares. Its methods block, so call them on a worker thread.

    A request of None stands for the server itself.
    """

    def __init__(self, engine: Engine, embeddings: WarmEmbeddings, only: str | None = None):
        self.embeddings = embeddings
        self.only = only
        self._engine = engine
        self._open: LRUCache[tuple[bool, str | None, str], Collection] = LRUCache(_OPEN_COLLECTIONS)
        self._lock = threading.Lock()

    def engine(self, request: Request | None) -> Engine:
        """Return the cluster as this caller may use it."""
        borrows, authorization = _credentials(request)
        return self._engine if borrows else self._engine.with_authorization(authorization)

    def collection(self, request: Request | None, name: str) -> Collection:
        """Return a served collection. Any other name gets the same refusal, whether or not it is an index."""
        key = (*_credentials(request), name)
        with self._lock:
            known = self._open.get(key)
        if self.only in (None, name):
            with suppress(InputError, NotFound):
                collection = known or _Served(name, self.engine(request), self.embeddings)
                aliases = collection.read(lambda reader: reader.generation.manifest.aliases)
                # Any other name for the index would show what those aliases hide.
                if not aliases or name in aliases or name == self.only:
                    if not known:
                        with self._lock:
                            self._open[key] = collection
                    return collection
        raise Refusal(404, "index_not_found_exception", f"no such index [{name}]: name one served quadlens collection")

    def names(self, request: Request | None) -> list[str]:
        """Return the collections that this caller can search."""
        if self.only:
            candidates = {self.only}
        else:
            ours = f"*.mappings._meta.{fields.ROOT}"
            wanted = {"filter_path": f"{ours}.collection,{ours}.attached.aliases"}
            indices = self.engine(request).request("GET", "/_mapping", params=wanted)
            stored = (index["mappings"]["_meta"][fields.ROOT] for index in indices.values())
            candidates = {
                name for one in stored for name in one.get("attached", {}).get("aliases") or [one["collection"]]
            }
        names = []
        for name in sorted(candidates):
            with suppress(Refusal):  # A collection has an index before it has its name.
                names.append(self.collection(request, name).name)
        return names


def _credentials(request: Request | None) -> tuple[bool, str | None]:
    """Return whether the caller borrows the server's credentials, and the `Authorization` header that it sent."""
    if request is None:
        return True, None
    authorization = request.headers.get("authorization")
    return authorization is None and is_local(request), authorization
