"""What a run of the indexer did."""

from dataclasses import asdict, dataclass, field

from quadlens.schemas.arrays import Json


@dataclass(frozen=True)
class Skipped:
    """A file, or the id of a vector, that was not indexed."""

    path: str
    reason: str


@dataclass
class Report:
    """Counts of documents. `missing` ones have lost their file and were kept, since nothing is pruned unasked."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    removed: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    missing: int = 0
    rows_without_image: int = 0
    images_without_row: int = 0
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> Json:
        """Return the object that `index --json` prints."""
        return asdict(self)
