"""The `similar_image` clause: reading it, and scoring its matches as an engine's clause must."""

import base64
from dataclasses import dataclass
from typing import Any, Self

from quadlens.errors import InputError
from quadlens.plugin.index import with_keys
from quadlens.query.question import MAX_DEPTH, SIMILAR_SET, Question, listed
from quadlens.query.results import Match
from quadlens.schemas.arrays import Json
from quadlens.server.verbatim import with_numbers

NAME = "similar_image"

_EXAMPLES = ("id", "image", "describe", "vector")
_NUMBER = (int, float)
# The JSON types of each option, the types of the items where it may be a list, and all that in words
_OPTIONS: dict[str, tuple[tuple[type, ...], tuple[type, ...], str]] = {
    "id": ((str, int, list), (str, int), "an id, or a list of ids"),
    "image": ((str, list), (str,), "a picture in Base64, or a list of them"),
    "describe": ((str, list), (str,), "a description, or a list of them"),
    "vector": ((list,), _NUMBER, "a list of numbers"),
    "unlike": ((str, int, list), (str, int), "an id, or a list of ids"),
    "crop": ((list,), (int,), "[left, top, right, bottom] in pixels"),
    "k": ((int,), (), "a whole number"),
    "min_score": (_NUMBER, (), "a number"),
    "effort": (_NUMBER, (), "a number"),
    "strategy": ((str,), (), "a strategy's name"),
    "boost": (_NUMBER, (), "a number"),
    "_name": ((str,), (), "text"),
}
# Engines refuse negative scores, so similarities below this are squeezed, in order, between it and zero.
_LOWEST_UNCHANGED = 0.001
_MAX_BOOST = 1e30


@dataclass(frozen=True)
class Clause:
    """Matches the `k` documents that look most like an example."""

    question: Question
    k: int | None
    boost: float
    name: str | None

    @classmethod
    def parse(cls, given: Any) -> Self:
        """Check the object that follows `similar_image`."""
        if not isinstance(given, dict):
            raise InputError(f'[{NAME}] takes an object, such as {{"id": "cats/tom.jpg"}}.')
        given = with_numbers(given)
        for option, value in given.items():
            _check_option(option, value)
        if sum(example in given for example in _EXAMPLES) != 1:
            raise InputError(f"[{NAME}] takes exactly one of {', '.join(_EXAMPLES)}. Combine several in a [bool].")
        boost = given.get("boost", 1.0)
        if not 0 <= boost <= _MAX_BOOST:
            raise InputError(f"[{NAME}] has the [boost] {boost}. Give a number from 0 to {_MAX_BOOST}.")
        same_name = ("describe", "vector", "unlike", "crop", "k", "min_score", "effort", "strategy")
        question = Question(
            like=given.get("id"),
            image=[_picture(text) for text in listed(given.get("image"))],
            **{option: given[option] for option in same_name if option in given},
        )
        return cls(question, given.get("k"), boost, given.get("_name"))

    def size(self, wanted: int) -> int:
        """Return how many documents the clause matches, in a search that wants this many."""
        if self.k is not None:
            return self.k
        if wanted > MAX_DEPTH:
            raise InputError(f"[{NAME}] matches at most {MAX_DEPTH} documents. Lower [from] and [size], or set [k].")
        return max(wanted, SIMILAR_SET) if self.question.min_score is None else MAX_DEPTH

    def score(self, match: Match) -> float:
        """Return a match's `_score`."""
        floor = _LOWEST_UNCHANGED
        return self.boost * (match.score if match.score >= floor else floor * (1 + match.score) / (1 + floor))

    def resolved(self, matches: list[Match], *, scoring: bool) -> Json:
        """Return ordinary Query DSL that matches these documents, with their scores if they count."""
        named = {} if self.name is None else {"_name": self.name}
        if not scoring or not matches:
            return {"terms": with_keys([match.key for match in matches])["terms"] | named}
        each = [{"ids": {"values": [match.key], "boost": self.score(match)}} for match in matches]
        return {"bool": {"should": each, **named}}


def _check_option(option: str, value: Any) -> None:
    if option not in _OPTIONS:
        raise InputError(f"[{NAME}] does not support [{option}]. It takes {', '.join(_OPTIONS)}.")
    types, item_types, expected = _OPTIONS[option]
    bad_list = isinstance(value, list) and not (value and all(type(item) in item_types for item in value))
    if type(value) not in types or bad_list:
        raise InputError(f"In [{NAME}], [{option}] must be {expected}.")


def _picture(text: str) -> bytes:
    """Return bytes, never text, which a search would take for a path."""
    encoded = text.partition(",")[2] if text.startswith("data:") else text
    try:
        return base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise InputError(
            f"In [{NAME}], [image] must be the picture's own bytes in Base64. The gateway opens no path or URL."
        ) from None
