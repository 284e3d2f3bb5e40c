"""The collections that a server offers, each opened with its caller's credentials."""

import threading
from collections.abc import Iterator
from contextlib import suppress

from cachetools import LRUCache
from starlette.requests import Request

from quadlens.collection import Collection
from quadlens.errors import EngineError, InputError, NotFound
from quadlens.plugin.connection import Engine
from quadlens.plugin.index import Index
from quadlens.plugin.models import find_manifest
from quadlens.plugin.paths import path
from quadlens.schemas import fields
from quadlens.server.callers import OWNER, Caller, identify
from quadlens.server.embedding import WarmEmbeddings
from quadlens.server.replies import Refusal

_OPEN_COLLECTIONS = 256
_TOKEN_ADVICE = "Send the token that `quadlens serve` printed, as a bearer token or as the password of any user name."


class _Served(Collection):
    """A collection that shares the server's models."""

    def __init__(self, name: str, engine: Engine, embeddings: WarmEmbeddings):
        super().__init__(name, engine)
        self._embeddings = embeddings


class Gateway:
    """What every route shares. Its methods block, so call them on a worker thread.

    A request of None stands for the server itself.
    """

    def __init__(self, engine: Engine, embeddings: WarmEmbeddings, only: str | None = None, token: str | None = None):
        self.embeddings = embeddings
        self.only = only
        self._engine = engine
        self._token = token
        self._open: LRUCache[tuple[Caller, str], Collection] = LRUCache(_OPEN_COLLECTIONS)
        self._lock = threading.Lock()

    def engine(self, request: Request | None) -> Engine:
        """Return the cluster as this caller may use it."""
        caller = self._caller(request)
        return self._engine if caller.borrows else self._engine.with_authorization(caller.authorization)

    def collection(self, request: Request | None, name: str) -> Collection:
        """Return a served collection. Any other name gets the same refusal, whether or not it is an index."""
        key = self._admitted(request), name
        with self._lock:
            known = self._open.get(key)
        if self.only in (None, name):
            with suppress(InputError, NotFound):
                collection = known or self._opened(request, name)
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
        self._admitted(request)
        candidates = {self.only} if self.only else set(_names_in(self.engine(request)))
        names = []
        for name in sorted(candidates):
            try:
                names.append(self.collection(request, name).name)
            except Refusal as refusal:
                if refusal.status != 404:  # A collection has an index before it has its name.
                    raise
        return names

    def _caller(self, request: Request | None) -> Caller:
        if request is None:
            return OWNER
        if not hasattr(request.state, "caller"):
            request.state.caller = identify(request, self._token)
        caller: Caller = request.state.caller
        return caller

    def _admitted(self, request: Request | None) -> Caller:
        caller = self._caller(request)
        if not (caller.borrows or caller.authorization):
            reason = (
                f"Only the account that runs this gateway needs no login. {_TOKEN_ADVICE} Or log in to the cluster."
            )
            raise Refusal(401, "security_exception", reason)
        return caller

    def _opened(self, request: Request | None, name: str) -> Collection:
        collection = _Served(name, self.engine(request), self.embeddings)
        if not (self._caller(request).borrows or self._asks_for_login(name)):
            raise Refusal(401, "security_exception", f"The cluster does not check logins here. {_TOKEN_ADVICE}")
        return collection

    def _asks_for_login(self, name: str) -> bool:
        """Whether the cluster refuses a search that has no `Authorization` header.

        If not, any made-up login would do: the cluster has none, or knows the server by a certificate or a signature.
        """
        try:
            self._engine.with_authorization(None).request("POST", path(name, "_search"), {"size": 0})
        except EngineError as error:
            if error.status >= 429:  # It could not say.
                raise
            return error.status in (401, 403)
        return False


def _names_in(engine: Engine) -> Iterator[str]:
    """Yield the names under which the indices that have quadlens's fields are served."""
    ours = {"filter_path": f"*.mappings.properties.{fields.ROOT}.properties.vector.type"}
    for index in engine.request("GET", "/_mapping", params=ours):
        with suppress(NotFound):  # A refit has just removed it.
            if manifest := find_manifest(Index.open(engine, index)):
                yield from manifest.aliases or [manifest.collection]
