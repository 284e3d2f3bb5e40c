"""Ranking by looks: choosing the strategy, and for the default one the back end."""

from collections.abc import Sequence

from quadlens.errors import InputError
from quadlens.model import nodes
from quadlens.query.cached import CachedSearch
from quadlens.query.question import Strategy
from quadlens.query.rank import Plan, rank
from quadlens.query.results import Match
from quadlens.query.scoring import EngineBackend, Scorer
from quadlens.query.session import Session, restrict
from quadlens.schemas import fields
from quadlens.schemas.arrays import Floats, Json


class Router:
    """Ranks one query, with one strategy and effort."""

    def __init__(self, session: Session, query: Floats, strategy: Strategy, effort: float):
        self._session = session
        self._generation = session.reader.generation
        self._model = self._generation.model
        self._strategy = strategy
        self._effort = effort
        if strategy in {"window", "distance"} and self._generation.manifest.retiring:
            raise InputError(
                f"A refit is rewriting the tags that the {strategy} strategy goes by. "
                "Use the default strategy until it ends. If it was killed, `quadlens attach` finishes it."
            )
        self.scorer = Scorer(session, query)

    def band(self, size: int, depth: int, filters: Sequence[Json], excluded: Sequence[str]) -> list[Match]:
        """Return the nearest `size` documents, reaching as far as the nearest `depth` need.

        Fewer come back only when no more match.
        """
        if self._strategy == "landmark":
            return self._by_landmarks(size, depth, filters, excluded)
        selection = restrict([self._generation.searchable, *filters], excluded)
        if self._strategy != "exact":
            selection = restrict([selection, {"terms": {fields.TAGS: self._paper_nodes(selection, depth)}}])
        return self.scorer.nearest(selection, size).matches

    def first_request(self, size: int, filters: Sequence[Json], excluded: Sequence[str]) -> Json:
        """Return the request with which the landmark strategy would start, for others to send."""
        backend = EngineBackend(self._session, self.scorer, filters, excluded)
        plan = Plan(self._model, self.scorer.probes, backend, size, self._effort)
        selection, shortlist = backend.selection(plan.probed, plan.candidates)
        return self.scorer.request(selection, size, shortlist)

    def _by_landmarks(self, size: int, depth: int, filters: Sequence[Json], excluded: Sequence[str]) -> list[Match]:
        session = self._session
        if (cached := CachedSearch(session, self.scorer, self._effort, size, filters, excluded).run(depth)) is not None:
            return cached
        in_engine = EngineBackend(session, self.scorer, filters, excluded)
        found = rank(self._model, self.scorer.probes, in_engine, size, depth, self._effort)
        return [match for match in found.items[0] if match is not None]

    def _paper_nodes(self, selection: Json, depth: int) -> list[str]:
        def count(tags: list[str]) -> dict[str, int]:
            counted = {"terms": {"field": fields.TAGS, "include": tags, "size": len(tags)}}
            query = restrict([selection, {"terms": {fields.TAGS: tags}}])
            reply = self._session.search({"size": 0, "query": query, "aggs": {"nodes": counted}})
            return {bucket["key"]: bucket["doc_count"] for bucket in reply["aggregations"]["nodes"]["buckets"]}

        choose = nodes.window if self._strategy == "window" else nodes.distance
        x, y = self._model.project(self.scorer.query[None])[0]
        share = self._effort * float(self._model.shares(self.scorer.probes, depth)[0])
        tags = choose(nodes.Tree(count), (x, y), max(round(share * self._session.reader.recent_count([])), depth))
        self._session.note("engine", 0, tags)
        return tags
