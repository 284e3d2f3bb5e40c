"""What the page is looking at, as its URL spells it."""

from dataclasses import dataclass
from typing import Self

from starlette.datastructures import QueryParams

from quadlens.errors import InputError
from quadlens.query.session import Reader
from quadlens.schemas.arrays import Json
from quadlens.server.screening import screen

MAX_FACETS = 6
_CHOICE = "f."


@dataclass(frozen=True, kw_only=True)
class View:
    """A collection, a question and its filters."""

    index: str
    like: list[str]
    unlike: list[str]
    describe: str | None
    text: str | None
    filter: str | None
    choices: list[tuple[str, str]]  # Facet values that a document must have, by field
    facet: list[str]  # Fields to count
    label: str | None  # The field that stands in for a missing thumbnail
    offset: int

    @classmethod
    def parse(cls, query: QueryParams) -> Self:
        """Read a URL's query parameters."""
        offset = query.get("offset", "0")
        if not (offset.isdecimal() and len(offset) < 10):
            raise InputError(f"offset is {offset!r}. Give a whole number.")
        if not query.get("index"):
            raise InputError("Name a collection with index=NAME.")
        if len(query.getlist("facet")) > MAX_FACETS:
            raise InputError(f"Ask for at most {MAX_FACETS} facets.")
        return cls(
            index=query["index"],
            like=query.getlist("like"),
            unlike=query.getlist("unlike"),
            describe=query.get("describe", "").strip() or None,
            text=query.get("text", "").strip() or None,
            filter=query.get("filter", "").strip() or None,
            choices=[(key.removeprefix(_CHOICE), v) for key, v in query.multi_items() if key.startswith(_CHOICE)],
            facet=query.getlist("facet"),
            label=query.get("label"),
            offset=int(offset),
        )

    def filters(self, reader: Reader) -> list[Json]:
        """Return the filters that the results and the map share, as Query DSL."""
        columns = reader.columns
        chosen = [{"term": {columns.for_grouping(name, "narrow by"): value}} for name, value in self.choices]
        typed = columns.filters(self.filter)
        screen({"query": typed}, {}, reader.generation)
        return [*typed, *chosen]
