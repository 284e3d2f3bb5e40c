"""What a search returns."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from quadlens.schemas.arrays import Floats, Json, Metric


@dataclass(frozen=True, slots=True)
class Hit:
    """One document. Higher scores are better.

    `score` is the cosine similarity, or 1 / (1 + squared distance) for L2, or BM25 for text alone. When text
    and looks are fused it lies in 0..1, and `similarity` and `text_score` hold the two parts.
    """

    id: str
    score: float
    source: Json
    similarity: float | None = None
    text_score: float | None = None


@dataclass(frozen=True)
class Bucket:
    """One value of a facet."""

    value: Any
    count: int


@dataclass(frozen=True)
class Look:
    """A visual group: a quadtree node, its number of matches, and one of them."""

    tag: str
    count: int
    sample: Hit


@dataclass(frozen=True)
class Scope:
    """The set that facets and looks counted and a sort ordered: the most `similar` documents, or all `matches`."""

    kind: str
    size: int


@dataclass
class Explanation:
    """What a search did."""

    scored_by: str = "engine"
    requests: list[Json] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)
    candidates: int = 0
    milliseconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """The hits, best first, and whatever else was asked for."""

    hits: list[Hit]
    facets: dict[str, list[Bucket]] | None = None
    looks: list[Look] | None = None
    scope: Scope | None = None
    explain: Explanation | None = None

    def to_json(self) -> Json:
        """Return the object that `search --json` prints, without the parts that were not asked for."""
        return asdict(self, dict_factory=lambda pairs: {key: value for key, value in pairs if value is not None})


class Match(NamedTuple):
    """A document on its way to being a hit."""

    document: Json  # As the engine returned it
    score: float
    distance: float | None = None  # Squared, to the query
    text_score: float | None = None
    id: str | None = None  # If it is known without asking

    @property
    def key(self) -> str:
        """The document's `_id`."""
        return str(self.document["_id"])

    def values(self, name: str) -> list[Any]:
        """Return the doc values of a field that the request asked for."""
        return list(self.document.get("fields", {}).get(name, ()))


def similarity[T: (float, Floats)](distance: T, metric: Metric) -> T:
    """Return the public score for a squared distance between comparable vectors, or for an array of them."""
    return abs(2 - distance / 2) - 1 if metric == "cosine" else 1 / (1 + distance)  # Rounding must not pass -1.
