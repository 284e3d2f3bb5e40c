"""The user's fields, as the mapping describes them, and filters over them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import orjson

from quadlens.errors import EngineError, InputError
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json

_TEXT_TYPES = {"text", "match_only_text"}
_UNGROUPABLE_TYPES = {*_TEXT_TYPES, "binary", "geo_point", "geo_shape", "dense_vector", "knn_vector", "nested"}
# Any name under a field of these types is left to the engine.
_OPEN_TYPES = {"flattened", "flat_object", "nested", "rank_features", "sparse_vector", "search_as_you_type"}
_LISTED_NAMES = 12
_COMPARISONS = {"term", "terms", "range", "match", "match_phrase", "prefix", "wildcard"}
_CLAUSE_OPTIONS = {"boost", "value_type"}
# Lucene's tokens, taken whole since phrases, ranges and patterns may hold colons. The group is a field's name.
_PHRASE = r'"(?:\\.|[^"\\])*+"?'
_TERM = r'(?![-+])(?:\\.|[^ \t\r\n\u3000\\!():^\[\]"{}~/])++'
_LUCENE_TOKEN = re.compile(
    rf"{_PHRASE}|[\[{{](?:{_PHRASE}|[^\]}}])*+|/(?:\\.|[^/\\])*+/?|(?<!:)({_TERM})\s*:|{_TERM}",
    re.DOTALL,
)
_QUERY_FAULTS = {"query_shard_exception", "parsing_exception", "x_content_parse_exception", "parse_exception"}


class Columns:
    """Every mapped field by its full name, subfields included."""

    def __init__(self, mappings: Json):
        self._mapped = dict(_flatten(mappings.get("properties", {}))) | mappings.get("runtime", {})

    @cached_property
    def text(self) -> list[str]:
        """The fields that BM25 searches by default."""
        return [
            name for name, field in self._mapped.items() if field["type"] in _TEXT_TYPES and field.get("index", True)
        ]

    @cached_property
    def groupable(self) -> list[str]:
        """The user's fields that can be counted and sorted."""
        own = (name for name in self._mapped if not name.startswith(f"{fields.ROOT}."))
        return [name for name in own if name.rpartition(".")[0] not in self._mapped and self._exact(name)]

    @property
    def names(self) -> list[str]:
        """Every field."""
        return list(self._mapped)

    def kind(self, name: str) -> str:
        """Return a field's mapping type."""
        return str(self._mapped[name]["type"])

    def for_text(self, name: str) -> str:
        """Return the analysed form of a field, keeping any `^boost`."""
        field, caret, boost = name.partition("^")
        if field not in self._mapped:
            raise InputError(f"There is no field {field!r} to search. {_choices(self.text)}")
        return (f"{field}.text" if f"{field}.text" in self._mapped else field) + caret + boost

    def for_grouping(self, name: str, purpose: str) -> str:
        """Return the form of a field that holds whole values, as spelled."""
        if name not in self._mapped:
            raise InputError(f"There is no field {name!r} to {purpose}. {_choices(self.groupable)}")
        if exact := self._exact(name):
            return exact
        raise InputError(f"The field {name!r} holds no whole values to {purpose}. {_choices(self.groupable)}")

    def filters(self, given: str | Json | Sequence[str | Json] | None) -> list[Json]:
        """Return filters in Lucene syntax, JSON text or Query DSL as Query DSL."""
        if given is None:
            return []
        return [self._filter(one) for one in ([given] if isinstance(given, str | Mapping) else given)]

    def _filter(self, given: str | Json) -> Json:
        if isinstance(given, str):
            if not given.strip():
                raise InputError("A filter is blank. Write one such as brand:acme, or leave it out.")
            if not given.lstrip().startswith("{"):
                self._check_filtered(_lucene_fields(given))
                words_in = self.text or [fields.ID]
                return {
                    "query_string": {"query": given, "fields": words_in, "default_operator": "AND", "lenient": False}
                }
            try:
                given = orjson.loads(given)
            except orjson.JSONDecodeError as error:
                raise InputError(f"The filter starts like JSON but is not valid: {error}.") from None
        if isinstance(given, Mapping) and given.keys() == {"query"}:
            given = given["query"]
        if not isinstance(given, Mapping) or len(given) != 1:
            raise InputError(
                f'A filter is Lucene syntax or one Query DSL clause, such as {{"term": ...}}, not {given!r}.'
            )
        clause = dict(given)
        self._check_filtered(_compared_fields(clause))
        return clause

    def check_known(self, name: str, purpose: str) -> None:
        """Refuse a misspelled field, which the engine would take to match nothing."""
        if name not in self._mapped and name[:1] != "_" and not any(self._holds(known, name) for known in self._mapped):
            raise InputError(f"There is no field {name!r} to {purpose}. {_choices(self.groupable)}")

    def _check_filtered(self, names: Iterable[str]) -> None:
        for name in names:
            self.check_known(name, "filter on")

    def _holds(self, known: str, name: str) -> bool:
        """Whether a name is a pattern for a mapped field, the object around it, or a key inside an open one."""
        is_key = name.startswith(f"{known}.") and self.kind(known) in _OPEN_TYPES
        return is_key or known.startswith(f"{name}.") or fnmatchcase(known, name)

    def _exact(self, name: str) -> str | None:
        for candidate in (f"{name}.keyword", name, f"{name}.raw"):
            field = self._mapped.get(candidate)
            if field and field["type"] not in _UNGROUPABLE_TYPES and field.get("doc_values", True):
                return candidate
        return None


@contextmanager
def blaming(filters: Sequence[Json]) -> Iterator[None]:
    """Report a query that the engine cannot parse as a fault in the user's filters, if there are any."""
    try:
        yield
    except EngineError as error:
        if filters and error.status == 400 and error.kinds & _QUERY_FAULTS:
            raise InputError(
                f"The filter is not valid. {error}\n"
                "Write Lucene syntax, such as brand:acme AND price:[10 TO 20], or Query DSL as JSON. "
                r"Put a backslash before a / or : in a value, as in quadlens.path:birds\/*."
            ) from None
        raise


def _lucene_fields(query: str) -> list[str]:
    """Return the fields that a query names. One with an escape in its name is left to the engine."""
    return [name for name in _LUCENE_TOKEN.findall(query) if name and "\\" not in name]


def _compared_fields(clause: Any) -> Iterator[str]:
    """Yield the fields that the commonest clauses compare with a value, through any `bool`."""
    for one in clause if isinstance(clause, list) else [clause]:
        for kind, body in one.items() if isinstance(one, dict) else ():
            if kind == "bool" and isinstance(body, dict):
                yield from (name for part in body.values() for name in _compared_fields(part))
            elif kind in _COMPARISONS and isinstance(body, dict):
                yield from body.keys() - _CLAUSE_OPTIONS


def _flatten(properties: Json, prefix: str = "") -> Iterator[tuple[str, Json]]:
    for name, field in properties.items():
        if field.get("type", "object") != "object":
            yield prefix + name, field
        if field.get("type") != "nested":
            yield from _flatten(field.get("properties") or field.get("fields", {}), f"{prefix}{name}.")


def _choices(names: list[str]) -> str:
    if not names:
        return "The collection has no such fields; add them with --metadata."
    return f"Choose from {', '.join(names[:_LISTED_NAMES])}{', ...' if len(names) > _LISTED_NAMES else '.'}"
