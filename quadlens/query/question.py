"""A search's options, checked before anything is sent."""

import math
import operator
import os
from collections.abc import KeysView, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from numpy.typing import ArrayLike

from quadlens.errors import InputError
from quadlens.model.quadtree import DEPTH
from quadlens.schemas.arrays import Json

if TYPE_CHECKING:
    from PIL.Image import Image

Strategy = Literal["landmark", "window", "distance", "exact"]
type Filters = str | Json | Sequence[str | Json] | None
type Picture = str | os.PathLike[str] | bytes | Image
# One example, several, or several with weights
type Examples[T] = T | Sequence[T | tuple[T, float]] | Mapping[T, float] | None

MAX_DEPTH = 1000
MAX_EXAMPLES = 100
MAX_EFFORT = 1000
SIMILAR_SET = 100
_SEVERAL = (list, tuple, set, frozenset, range, KeysView, ValuesView)


@dataclass(frozen=True, kw_only=True)
class Question:
    """The keywords of `Collection.search`. docs/searching.md describes each."""

    image: Examples[Picture] = None
    like: Examples[str] = None
    unlike: Examples[str] = None
    exclude: str | Sequence[str] | None = None
    describe: Examples[str] = None
    vector: ArrayLike | None = None
    crop: tuple[int, int, int, int] | None = None
    text: str | None = None
    text_fields: str | Sequence[str] | None = None
    text_weight: float = 0.5
    filter: Filters = None
    k: int = 10
    offset: int = 0
    min_score: float | None = None
    collapse: str | None = None
    per_look: int | None = None
    facet: str | Sequence[str] | None = None
    looks: bool = False
    look_depth: int | None = None
    sort: str | None = None
    within: int | None = None
    fields: str | Sequence[str] | None = None
    strategy: Strategy = "landmark"
    effort: float = 1.0
    explain: bool = False

    def __post_init__(self) -> None:
        check_whole("k", self.k, 1, MAX_DEPTH)
        check_whole("offset", self.offset, 0, MAX_DEPTH - 1)
        if self.offset + self.k > MAX_DEPTH:
            raise InputError(f"offset + k is {self.offset + self.k}, and results end at {MAX_DEPTH}. Add a filter.")
        for name, value, highest in (
            ("per_look", self.per_look, MAX_DEPTH),
            ("within", self.within, MAX_DEPTH),
            ("look_depth", self.look_depth, DEPTH),
        ):
            if value is not None:
                check_whole(name, value, 1, highest)
        if not 0 <= self.text_weight <= 1:
            raise InputError(f"text_weight is {self.text_weight}. Give a number from 0 (looks only) to 1 (text only).")
        if not 0 < self.effort <= MAX_EFFORT:
            raise InputError(f"effort is {self.effort}. Give a number above 0 and up to {MAX_EFFORT}; 1 is normal.")
        if self.min_score is not None and math.isnan(self.min_score):
            raise InputError("min_score is NaN. Give a number.")
        if self.strategy not in get_args(Strategy):
            raise InputError(f"There is no strategy {self.strategy!r}. Choose from {', '.join(get_args(Strategy))}.")
        if self.text is not None and not self.text.strip():
            raise InputError("The text to search for is blank. Give some words, or leave it out.")
        if self.crop is not None and len(weighted(self.image)) != 1:
            raise InputError("crop cuts one picture, so it needs exactly one image.")
        if self.unlike is not None and not self.is_visual and weighted(self.unlike):
            raise InputError("unlike needs something to look for as well: add image, like, describe or vector.")
        if not (self.is_visual or self.text or self.filter or self.facet or self.looks or self.sort):
            raise InputError("There is nothing to search by. Give an image, an id (like), a description or text.")

    @property
    def is_visual(self) -> bool:
        """Whether the search ranks by looks."""
        return self.vector is not None or any(weighted(given) for given in (self.image, self.like, self.describe))

    @property
    def similar_set(self) -> int:
        """How many of the most similar documents facets, looks and a sort cover."""
        if self.within is not None:
            return self.within
        return MAX_DEPTH if self.min_score is not None else max(SIMILAR_SET, self.k)


def check_whole(name: str, value: Any, lowest: int, highest: int) -> None:
    """Refuse anything but a whole number in a range."""
    if not hasattr(value, "__index__") or not lowest <= operator.index(value) <= highest:
        raise InputError(f"{name} is {value!r}. Give a whole number from {lowest} to {highest}.")


def listed(given: Any) -> list[Any]:
    """Return an option that takes none, one or several values as a list."""
    if given is None:
        return []
    # An array of more dimensions is pixels, not a list.
    several = isinstance(given, _SEVERAL) or getattr(given, "ndim", None) == 1
    return list(given) if several else [given]


def weighted(given: Any) -> list[tuple[Any, float]]:
    """Return `Examples` as pairs of an example and its weight."""
    if given is None:
        return []
    items = given.items() if isinstance(given, Mapping) else listed(given)
    pairs = [item if isinstance(item, tuple) else (item, 1.0) for item in items]
    if len(pairs) > MAX_EXAMPLES:
        raise InputError(f"There are {len(pairs)} examples of one kind. Give at most {MAX_EXAMPLES}.")
    for _, weight in pairs:
        if not 0 < weight < math.inf:
            raise InputError(f"An example has the weight {weight}. Weights are above 0; use unlike to steer away.")
    return pairs
