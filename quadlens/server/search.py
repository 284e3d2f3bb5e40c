"""One `_search`, answered in the engine's shape."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from quadlens.collection import Collection
from quadlens.errors import EngineError, InputError
from quadlens.plugin.generation import Generation
from quadlens.plugin.index import with_keys
from quadlens.plugin.paths import path
from quadlens.query.examples import Embeddings, query_vector
from quadlens.query.paging import ranking
from quadlens.query.question import MAX_DEPTH
from quadlens.query.results import Match
from quadlens.query.routing import Router
from quadlens.query.session import Reader, Session, restrict, source_filter, with_default_source
from quadlens.schemas.arrays import Json
from quadlens.server import verbatim
from quadlens.server.clause import NAME, Clause
from quadlens.server.limits import MAX_CLAUSES
from quadlens.server.rewrite import PLACES, Context, clauses, lone_clause, rewrite
from quadlens.server.screening import screen

# A search with no more than these is answered from the ranking's own hits.
_PLAIN = {"query", "from", "size", "_source", "track_total_hits"}
# With any of these, the page is not a slice of the ranking.
_REORDERING = {"collapse", "min_score", "post_filter", "rescore", "search_after", "sort", "terminate_after"}
_CHOOSING_SOURCE = {"_source", "_source_excludes", "_source_includes", "script_fields", "stored_fields"}
_INCOMPATIBLE = {
    "q": "It would replace the query: put a [query_string] beside the clause in a [bool].",
    "runtime_mappings": "Add the fields to the index's mapping.",
}


def answer(collection: Collection, embeddings: Embeddings, body: Json, parameters: Mapping[str, Any]) -> Json:
    """Return the reply to a search. One with no `similar_image` goes to the engine as it is."""
    started = time.perf_counter()
    current = collection.read(lambda reader: reader)
    screen(body, parameters, current.generation)
    count = len(list(clauses(body.get("query"))))
    if count > MAX_CLAUSES:
        raise InputError(f"The query holds {count} [{NAME}] clauses. Use at most {MAX_CLAUSES}; one can list many ids.")
    try:
        if not count:
            return _forward(current, parameters, verbatim.unread_reply, body)
        reply = collection.read(lambda reader: _Search(reader, embeddings, body, parameters).run())
    except EngineError as error:
        if error.status == 400 and f"unknown query [{NAME}]" in str(error.body):
            raise InputError(f"[{NAME}] can only be the [query], or a part of it inside {PLACES}.") from None
        raise
    if "took" in reply:
        reply["took"] = round(1000 * (time.perf_counter() - started))
    return reply


class _Verbatim(Session):
    """A session whose sources keep the spelling of their numbers."""

    def cached_source(self, text: bytes) -> Any:
        return msgspec.Raw(text)

    def _asked_for(self, body: Json) -> Generation:
        generation = self.reader.generation
        if not body.get("_source"):
            return generation
        return replace(generation, engine=generation.engine.parsing_with(verbatim.ranked_reply))


class _Ranking:
    """A clause's matches, best first. Ids with exact scores are all that the engine needs to do the rest."""

    def __init__(self, session: _Verbatim, embeddings: Embeddings, clause: Clause, context: Context):
        self._session, self._filters = session, context.filters
        generation, question = session.reader.generation, clause.question
        query, examples = query_vector(session, question, embeddings)
        # An example is no result. Whoever shuts out its like means the example too.
        self._left_out = [] if context.negated else examples
        router = Router(session, query, question.strategy, question.effort)
        self._matches: Iterator[Match] = ranking(
            router, self._filters, self._left_out, [], question.min_score, generation
        )

    def take(self, count: int) -> list[Match]:
        return list(islice(self._matches, count))

    def length(self, limit: int) -> int:
        """Return how many documents could be ranked, up to a limit. Most searches have already scanned that many."""
        session = self._session
        if session.most_matches < limit:
            selection = restrict([session.reader.generation.searchable, *self._filters], self._left_out)
            session.search({"size": 0, "track_total_hits": limit, "query": selection})
        return min(session.most_matches, limit)


class _Search:
    """A search that holds a clause, asked of one generation."""

    def __init__(self, reader: Reader, embeddings: Embeddings, body: Json, parameters: Mapping[str, Any]):
        self._reader, self._embeddings = reader, embeddings
        self._options = body.keys() | (parameters.keys() - {"from", "size"})
        for name in _INCOMPATIBLE.keys() & self._options:
            raise InputError(f"[{name}] cannot be used with [{NAME}]. {_INCOMPATIBLE[name]}")
        self._parameters = dict(parameters)
        self._from = _whole("from", self._parameters.pop("from", body.get("from", 0)))
        self._size = _whole("size", self._parameters.pop("size", body.get("size", 10)))
        self._body = {**body, "from": self._from, "size": self._size}
        if _CHOOSING_SOURCE.isdisjoint(self._options):
            self._body["_source"] = source_filter(None)

    def run(self) -> Json:
        lone = lone_clause(self._body["query"])
        if lone is None or not _REORDERING.isdisjoint(self._options):
            return self._send({"query": rewrite(self._body["query"], self._resolve, Context([]))})
        clause, context = Clause.parse(lone[0]), Context(lone[1])
        k = clause.size(self._from + self._size)
        plain = self._options <= _PLAIN and not self._parameters and clause.name is None
        return self._from_ranking(clause, context, k) if plain else self._completed(clause, context, k)

    def _from_ranking(self, clause: Clause, context: Context, k: int) -> Json:
        """Answer with the hits that ranking returns, and rank no further than the page."""
        session = _Verbatim(self._reader, self._body["_source"])
        ranked = _Ranking(session, self._embeddings, clause, context)
        # Only ranking to the end shows how many reach a least score.
        wanted = min(self._from + self._size, k) if clause.question.min_score is None else k
        matches = ranked.take(wanted)
        total = ranked.length(k) if len(matches) == wanted < k else len(matches)
        hits = [{**match.document, "_score": clause.score(match)} for match in self._page(matches)]
        found = {"total": {"value": total, "relation": "eq"}, "max_score": self._best(clause, matches), "hits": hits}
        if self._body.get("track_total_hits") is False:
            del found["total"]
        return {"took": 0, "timed_out": False, "_shards": session.shards, "hits": found}

    def _completed(self, clause: Clause, context: Context, k: int) -> Json:
        """Return the same page as `_from_ranking`, with whatever else the engine is asked for.

        Left to sort all `k`, the engine would move up a match that the first band missed, and paging
        would then repeat a hit when only some pages ask for aggregations.
        """
        matches = _Ranking(_Verbatim(self._reader, False), self._embeddings, clause, context).take(k)
        query = rewrite(self._body["query"], lambda *_: clause.resolved(matches, scoring=True), context)
        page = with_keys([match.key for match in self._page(matches)])
        reply = self._send({"query": query, "post_filter": page, "from": 0})
        found = reply.get("hits", {})  # A filter_path may have dropped any part.
        if isinstance(total := found.get("total"), dict):
            total |= {key: value for key, value in (("value", len(matches)), ("relation", "eq")) if key in total}
        elif total is not None and total >= 0:
            found["total"] = len(matches)
        if "max_score" in found:
            found["max_score"] = self._best(clause, matches)
        return reply

    def _resolve(self, given: Any, context: Context) -> Json:
        clause = Clause.parse(given)
        # The same set for every page, as other clauses' scores would shuffle a growing one.
        k = clause.size(min(self._size, MAX_DEPTH))
        matches = _Ranking(_Verbatim(self._reader, False), self._embeddings, clause, context).take(k)
        if context.negated and clause.k is None and clause.question.min_score is not None and len(matches) == k:
            raise InputError(f"[{NAME}] can shut out fewer than {k} documents. Raise its [min_score], or set [k].")
        return clause.resolved(matches, scoring=context.scoring)

    def _page(self, matches: list[Match]) -> list[Match]:
        return sorted(matches[self._from : self._from + self._size], key=lambda match: -match.score)

    def _best(self, clause: Clause, matches: list[Match]) -> float | None:
        return max(map(clause.score, matches[: self._from + self._size]), default=None) if self._size else None

    def _send(self, changes: Json) -> Json:
        # Replicas break ties differently, so every page asks the same ones.
        defaults = {"preference": NAME, "allow_partial_search_results": False}
        send = partial(_forward, self._reader, {**defaults, **self._parameters}, verbatim.completed_reply)
        return with_default_source(send, self._body | changes)


def _forward(reader: Reader, parameters: Mapping[str, Any], parse: Callable[[bytes], Json], body: Json) -> Json:
    engine = reader.generation.engine.parsing_with(parse)
    reply: Json = engine.request("POST", path(reader.generation.name, "_search"), body, params=parameters)
    return reply


def _whole(name: str, value: Any) -> int:
    text = str(value)
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InputError(f"[{name}] must be a whole number, 0 or more.")
    return int(text)
