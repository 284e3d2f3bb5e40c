"""One search's conversation with the engine."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import orjson
from cachetools import TTLCache

from quadlens.plugin.connection import encode
from quadlens.plugin.generation import Generation
from quadlens.plugin.index import with_keys
from quadlens.query.cache.cache import Cache
from quadlens.query.results import Explanation, Hit, Match, similarity
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json

_COUNT_SECONDS = 60
_RATE_SECONDS = 2
DEFAULT_SOURCE = {"excludes": [*fields.INTERNAL, fields.THUMBNAIL]}


class Reader:
    """A generation, and what its searches learn and share."""

    def __init__(self, generation: Generation, cache: Cache, *, scripts: bool = True):
        self.generation = generation
        self.columns = generation.columns
        self.cache = cache
        self.scripts = scripts  # False once the cluster has refused one
        self._counts: TTLCache[bytes, int] = TTLCache(1024, _COUNT_SECONDS)
        self._pass_rates: TTLCache[bytes, float] = TTLCache(1024, _RATE_SECONDS)
        self._lock = threading.Lock()

    def recent_count(self, filters: Sequence[Json]) -> int:
        """Return how many searchable documents pass. It may be a minute old, so it only guides a plan."""
        key = orjson.dumps(filters, default=str)
        with self._lock:
            count = self._counts.get(key)
        if count is None:
            # Only an attached index has many documents that are not searchable, and leaving them out takes time.
            query = self.generation.passing(filters) if self.generation.manifest.field else restrict(filters)
            count = self.generation.count(query)
            with self._lock:
                self._counts[key] = count
        return count

    def pass_rate(self, kind: bytes) -> float | None:
        """Return the share of a query's nearest documents that filters of this kind have lately passed."""
        with self._lock:
            return self._pass_rates.get(kind)

    def note_pass_rate(self, kind: bytes, rate: float) -> None:
        """Remember that share for a moment."""
        with self._lock:
            self._pass_rates[kind] = rate

    def hits(self, matches: Sequence[Match]) -> list[Hit]:
        """Return matches as users see them."""
        generation = self.generation
        hashed = [match.key for match in matches if match.id is None and fields.is_hashed(match.key)]
        named = generation.fetch(hashed, {"includes": [fields.ID]}) if hashed else {}
        ids = {key: fields.id_of(key, hit["_source"].get(fields.ROOT, {}).get("id", "")) for key, hit in named.items()}
        hits = []
        for match in matches:
            id = match.id or ids.get(match.key, match.key)
            fused = match.distance is not None and match.text_score is not None
            looks = similarity(match.distance or 0, generation.manifest.metric) if fused else None
            hits.append(Hit(id, match.score, match.document.get("_source", {}), looks, match.text_score))
        return hits


@dataclass
class Session:
    """What each request of one search asks to get back, and the record kept for `explain`."""

    reader: Reader
    source: Json | bool
    values: list[str] = field(default_factory=list)  # Doc values to fetch with each hit
    explanation: Explanation | None = None
    preference: str = ""
    began: float = field(default_factory=time.monotonic)  # The cache must hold whatever was visible by then.
    shards: Json = field(default_factory=dict)  # As the latest reply counted them
    most_matches: int = 0  # The most documents that any ranking so far has matched

    def search(self, body: Json) -> Json:
        """Send a request."""
        reply = with_default_source(self._send, body)
        self.shards = reply["_shards"]
        self.most_matches = max(self.most_matches, reply["hits"].get("total", {}).get("value", 0))
        return reply

    def cached_source(self, text: bytes) -> Any:
        """Return a source from the cache as `search` would give it."""
        return orjson.loads(text)

    def note(self, scorer: str, candidates: int, tags: Iterable[str] = ()) -> None:
        """Record a round of ranking for `explain`."""
        if told := self.explanation:
            told.scored_by, told.candidates = scorer, told.candidates + candidates
            told.cells = list(dict.fromkeys([*told.cells, *tags]))

    def _send(self, body: Json) -> Json:
        if self.explanation:
            self.explanation.requests.append(orjson.loads(encode(body)))
        return self._asked_for(body).search(body, **({"preference": self.preference} if self.preference else {}))

    def _asked_for(self, body: Json) -> Generation:
        return self.reader.generation

    def returning(self) -> Json:
        """Return the part of a request that says what a hit holds."""
        wanted = list(dict.fromkeys(self.values))
        return {"_source": self.source, "docvalue_fields": wanted} if wanted else {"_source": self.source}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Add the time that a block takes to a stage's total."""
        start = time.perf_counter()
        yield
        if self.explanation:
            times = self.explanation.milliseconds
            times[name] = round(times.get(name, 0) + 1000 * (time.perf_counter() - start), 3)


def restrict(filters: Sequence[Json], excluded: Sequence[str] = ()) -> Json:
    """Return the query for documents that pass every filter and have no excluded `_id`."""
    return {"bool": {"filter": filters, "must_not": [with_keys(excluded)]} if excluded else {"filter": filters}}


def source_filter(wanted: Sequence[str] | None) -> Json | bool:
    """Return the `_source` filter for a search's `fields`. None means all but the bulky and internal ones."""
    if wanted is None:
        return DEFAULT_SOURCE
    return {"includes": list(wanted), "excludes": fields.INTERNAL} if wanted else False


def with_default_source(send: Callable[[Json], Json], body: Json) -> Json:
    """Send a search, and if it has the default source filter, apply that here.

    The engine takes longer to build a filter than to send ten whole documents, and rounds the numbers that pass it.
    """
    if body.get("_source") != DEFAULT_SOURCE:
        return send(body)
    reply = send(body | {"_source": True})
    for hit in reply.get("hits", {}).get("hits", ()):
        if ours := hit.get("_source", {}).get(fields.ROOT):
            hit["_source"][fields.ROOT] = fields.shown(ours)
    return reply
