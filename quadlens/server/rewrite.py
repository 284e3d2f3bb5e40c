"""Finding `similar_image` clauses in a query, and replacing each with the documents that it matches."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from quadlens.query.question import listed
from quadlens.schemas.arrays import Json
from quadlens.server.clause import NAME

# Where compound queries keep their parts. A bool's parts are resolved in this order, and each narrows the next.
_PARTS = {
    "bool": ("must_not", "filter", "must", "should"),
    "boosting": ("positive", "negative"),
    "constant_score": ("filter",),
    "dis_max": ("queries",),
    "function_score": ("query",),
    "script_score": ("query",),
}
PLACES = ", ".join(_PARTS)


class Context(NamedTuple):
    """What surrounds a clause."""

    filters: list[Json]  # What every hit must pass anyway, so that the clause spends no place on the others
    scoring: bool = True
    negated: bool = False

    def inside(self, part: str) -> Context:
        """Return the context of a compound query's part."""
        if part in ("must_not", "negative"):
            # Among a filter's few matches, the nearest hundred would be all of them.
            return Context([], scoring=False, negated=not self.negated)
        return self._replace(scoring=False) if part == "filter" else self


def clauses(query: Any) -> Iterator[Any]:
    """Yield what follows each `similar_image` in a query."""
    kind, options = _split(query)
    if kind == NAME:
        yield options
    elif isinstance(options, dict):
        for part in _PARTS.get(kind, ()):
            for child in listed(options.get(part)):
                yield from clauses(child)


def lone_clause(query: Json) -> tuple[Any, list[Json]] | None:
    """Return the clause and the filters of a query that has one clause, and that nothing else scores."""
    kind, options = _split(query)
    if kind == NAME:
        return options, []
    if kind != "bool" or not options.keys() <= {"must", "filter", "must_not"} or len(list(clauses(query))) != 1:
        return None
    must = listed(options.get("must"))
    if len(must) != 1 or _split(must[0])[0] != NAME:
        return None
    return must[0][NAME], _requirements(options)


def rewrite(query: Any, resolve: Callable[[Any, Context], Json], context: Context) -> Any:
    """Return a query with each clause replaced by what `resolve` makes of it."""
    if _is_plain(query):
        return query
    kind, options = _split(query)
    if kind == NAME:
        return resolve(options, context)
    options = dict(options)
    for part in _PARTS[kind]:
        if part in options:
            required = _requirements(options) if kind == "bool" else []
            inner = context._replace(filters=context.filters + required).inside(part)
            children = [rewrite(child, resolve, inner) for child in listed(options[part])]
            options[part] = children if isinstance(options[part], list) or not children else children[0]
    return {kind: options}


def _requirements(options: Json) -> list[Json]:
    """Return the conditions that a bool sets on every hit, but for those that still hold a clause."""
    required = [query for part in ("filter", "must") for query in listed(options.get(part)) if _is_plain(query)]
    if excluded := [query for query in listed(options.get("must_not")) if _is_plain(query)]:
        required.append({"bool": {"must_not": excluded}})
    should = listed(options.get("should"))
    if "minimum_should_match" in options and should and all(map(_is_plain, should)):
        # The filter keeps a minimum of none from becoming one.
        minimum = options["minimum_should_match"]
        required.append({"bool": {"filter": {"match_all": {}}, "should": should, "minimum_should_match": minimum}})
    return required


def _is_plain(query: Any) -> bool:
    return not any(True for _ in clauses(query))


def _split(query: Any) -> tuple[str, Any]:
    """Return a query's type and options. What is malformed has no type, and is left for the engine to refuse."""
    return next(iter(query.items())) if isinstance(query, dict) and len(query) == 1 else ("", None)
