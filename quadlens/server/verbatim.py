"""JSON in which a caller's numbers keep their digits. As floats, 19.90 would lose one and a long id many.

What the gateway need not read stays text: `orjson.Fragment` on its way to the engine, `msgspec.Raw` on its way back.
"""

import json
from collections.abc import Callable
from typing import Any, TypedDict

import msgspec
import orjson
from msgspec.json import decode

from quadlens.errors import InputError
from quadlens.schemas import fields
from quadlens.schemas.arrays import Json

_DIGITS_IN_64_BITS = 18


def _integer(text: str) -> int | orjson.Fragment:
    return int(text) if len(text) <= _DIGITS_IN_64_BITS and text != "-0" else orjson.Fragment(text)


_spelled = json.JSONDecoder(parse_float=orjson.Fragment, parse_int=_integer).decode
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_each_members = msgspec.json.Decoder(list[dict[str, msgspec.Raw]]).decode


def parse_request(text: str) -> Any:
    """Parse JSON, leaving as text each number but the short whole ones."""
    decode(text, type=msgspec.Raw)  # `json` alone would take NaN and half a surrogate pair.
    return _spelled(text)


def with_numbers(part: Any) -> Any:
    """Return a part of a request that the gateway itself reads, with ordinary numbers."""
    try:
        return orjson.loads(orjson.dumps(part))
    except orjson.JSONDecodeError:
        raise InputError("The request holds a number that is too large to compute with. Use a smaller one.") from None


def unread_reply(text: bytes) -> Json:
    """Return a reply's members, as text."""
    return _members(text)


def completed_reply(text: bytes) -> Json:
    """Parse what the gateway corrects: the total, and quadlens's part of each source. Any of it may be filtered out."""
    reply = unread_reply(text)
    found = _open(reply, "hits", _members) or {}
    _open(found, "total", decode)
    for hit in _open(found, "hits", _each_members) or ():
        _open_source(hit)
    return reply


class _Found(TypedDict):
    total: Any
    hits: list[dict[str, msgspec.Raw]]


class _Ranked(TypedDict):
    timed_out: bool
    _shards: Any
    hits: _Found


_ranked: Callable[[bytes], Any] = msgspec.json.Decoder(_Ranked).decode


def ranked_reply(text: bytes) -> Json:
    """Parse what ranking reads. The shape is known, so one pass reaches the hits."""
    reply: Json = _ranked(text)
    for hit in reply["hits"]["hits"]:
        for name in ("_index", "_id", "_score", "fields"):
            _open(hit, name, decode)
        _open_source(hit)
    return reply


def _open_source(hit: Json) -> None:
    _open(_open(hit, "_source", _members) or {}, fields.ROOT, decode)


def _open(members: Json, name: str, parse: Callable[[Any], Any]) -> Any:
    """Parse one member in place and return it, if it is there."""
    if name in members:
        members[name] = parse(members[name])
    return members.get(name)
