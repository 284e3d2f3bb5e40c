"""JSON in which a caller's numbers keep their digits. As floats, 19.90 would lose one and a long id many.

What the gateway need not read stays text: `orjson.Fragment` on its way to the engine, `msgspec.Raw` on its way back.
"""

import json
from collections.abc import Callable
from typing import Any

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
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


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


def _reading(**parsers: Callable[[Any], Any]) -> Callable[[Any], Json]:
    """Return a parser for an object, which parses these members and leaves the others as text."""

    def parse(text: Any) -> Json:
        members: Json = _members(text)
        for name, parser in parsers.items():
            if name in members:
                members[name] = parser(members[name])
        return members

    return parse


def _search_reply(*hit_members: str) -> Callable[[bytes], Json]:
    hit = _reading(_source=_reading(**{fields.ROOT: decode}), **dict.fromkeys(hit_members, decode))
    hits = _reading(total=decode, hits=lambda text: [*map(hit, _items(text))])
    return _reading(timed_out=decode, _shards=decode, hits=hits)


unread_reply = _reading()
# The gateway corrects the total, and takes quadlens's internal fields out of each source.
completed_reply = _search_reply()
ranked_reply = _search_reply("_index", "_id", "_score", "fields")
