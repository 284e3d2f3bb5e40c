"""Reading the one index behind a name."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from typing import Self

from quadlens.errors import EngineError, InputError, NotFound, QuadlensError
from quadlens.plugin.connection import Engine
from quadlens.plugin.paths import path
from quadlens.schemas.arrays import Json

MAX_RESULT_WINDOW = 10_000
MAX_SHARDS = 1024
_SCROLL_PAGE = 4000
_SCROLL_PATIENCE = "10m"
_REFRESH_SECONDS = 600


class Superseded(QuadlensError):
    """The collection was refitted or replaced while it was being read."""


@dataclass(frozen=True)
class Index:
    """An index as it was defined at one moment. With `as_stored`, no search pipeline edits what is read."""

    engine: Engine
    name: str  # The index's own, or an alias
    index: str
    mappings: Json
    settings: Json  # By dotted name
    aliases: Json
    as_stored: bool = field(default=False, kw_only=True)

    @classmethod
    def open(cls, engine: Engine, name: str, *, as_stored: bool = False) -> Self:
        """Look up a name. Raises `NotFound` if nothing has it."""
        try:
            indices = engine.request("GET", path(name), params={"flat_settings": True})
        except EngineError as error:
            if "index_not_found_exception" not in error.kinds:
                raise
            indices = {}
        if not indices:
            raise NotFound(f"There is no collection {name!r} at {engine.url}. Create it with `quadlens index`.")
        if len(indices) > 1:
            raise InputError(f"{name!r} stands for {len(indices)} indices. Name one of them.")
        ((index, definition),) = indices.items()
        parts = (definition.get(part, {}) for part in ("mappings", "settings", "aliases"))
        return cls(engine, name, index, *parts, as_stored=as_stored)

    @cached_property
    def result_window(self) -> int:
        """The most hits that one request can return or rescore."""
        limits = (self.settings.get(f"index.max_{kind}_window", MAX_RESULT_WINDOW) for kind in ("result", "rescore"))
        return min(MAX_RESULT_WINDOW, *map(int, limits))

    @property
    def page_size(self) -> int:
        """The hits that a long read asks for at once."""
        return min(_SCROLL_PAGE, self.result_window)

    @property
    def has_search_pipeline(self) -> bool:
        """Whether OpenSearch may edit searches on their way in and hits on their way out."""
        return bool(self.settings.get("index.search.default_pipeline", "_none") != "_none")

    @property
    def is_blocked(self) -> bool:
        """Whether the index has a block of any kind."""
        return any(name.startswith("index.blocks.") and value == "true" for name, value in self.settings.items())

    def refresh(self) -> None:
        """Make every write so far visible to searches."""
        self.engine.request("POST", path(self.name, "_refresh"), timeout=_REFRESH_SECONDS)

    def verify(self) -> None:
        """Raise `Superseded` unless the name still stands for this index, with these mappings."""
        latest = Index.open(self.engine, self.name)
        if (latest.index, latest.mappings) != (self.index, self.mappings):
            raise Superseded(f"The collection {self.name!r} changed while it was being read. Try again.")

    def search(self, body: Json, **parameters: str) -> Json:
        """Run a search. Part of an answer is an error, never a short list."""
        parameters["allow_partial_search_results"] = "false"
        if self.as_stored and self.has_search_pipeline:
            parameters["search_pipeline"] = "_none"
        reply = whole(self.engine.request("POST", path(self.name, "_search"), body, params=parameters))
        if any(hit["_index"] != self.index for hit in reply["hits"]["hits"][:1]):
            raise Superseded(f"The collection {self.name!r} was replaced while it was being read. Try again.")
        return reply

    def count(self, query: Json | None = None) -> int:
        """Return how many documents match, or how many there are."""
        body = {"size": 0, "track_total_hits": True, "query": query or {"match_all": {}}}
        return int(self.search(body)["hits"]["total"]["value"])

    def scan(self, body: Json, **parameters: str) -> Iterator[list[Json]]:
        """Yield every hit of a search, a page at a time, as the index stood at the start."""
        return (hits for reply in self.scroll(body, **parameters) if (hits := reply["hits"]["hits"]))

    def scroll(self, body: Json, **parameters: str) -> Iterator[Json]:
        """Do the same, but yield the whole replies. The first has any aggregations."""
        size = min(body.get("size", self.page_size), self.page_size)
        reply = self.search({"sort": ["_doc"], **body, "size": size}, scroll=_SCROLL_PATIENCE, **parameters)
        try:
            left = reply["hits"]["total"]["value"]
            yield reply
            while left := left - len(reply["hits"]["hits"]):
                more = {"scroll": _SCROLL_PATIENCE, "scroll_id": reply["_scroll_id"]}
                if not (reply := whole(self.engine.request("POST", "/_search/scroll", more)))["hits"]["hits"]:
                    raise EngineError(
                        "The engine lost part of a long read, as when a node leaves. Try again.", status=503
                    )
                yield reply
        finally:
            with suppress(QuadlensError, KeyError):  # It expires by itself.
                self.engine.request("DELETE", "/_search/scroll", {"scroll_id": reply["_scroll_id"]})

    def fetch(self, keys: Sequence[str], source: Json | bool) -> dict[str, Json]:
        """Return the documents that exist among these `_id`s, with their `_source` filtered as given."""
        found: dict[str, Json] = {}
        for wanted in batched(keys, self.page_size):
            body = {"query": with_keys(wanted), "size": len(wanted), "_source": source}
            found |= {hit["_id"]: hit for hit in self.search(body)["hits"]["hits"]}
        return found


def with_keys(keys: Sequence[str]) -> Json:
    """Return the query for these `_id`s. Elasticsearch 9 would hold an `ids` query to the result window."""
    return {"terms": {"_id": keys}}


def whole(reply: Json) -> Json:
    """Return a search's reply, unless it is only a part of the answer."""
    shards = reply["_shards"]
    if reply["timed_out"] or shards["successful"] < shards["total"]:
        causes = "; ".join(str(failure["reason"].get("reason")) for failure in shards.get("failures", ())[:3])
        raise EngineError(
            f"The engine answered only in part ({causes or 'it timed out or lost a shard'}). "
            "Check the cluster's health and try again.",
            status=503,
            body=reply,
        )
    return reply
