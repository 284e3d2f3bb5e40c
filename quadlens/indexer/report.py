"""What a run of the indexer did."""

from dataclasses import asdict, dataclass, field

from quadlens.schemas.arrays import Json

_KINDS_NAMED = 8


@dataclass(frozen=True)
class Skipped:
    """A file, or the id of a vector, that was not indexed."""

    path: str
    reason: str


@dataclass
class Report:
    """Counts of documents. `missing` ones have lost their file and were kept, since nothing is pruned unasked.

    `passed_over` counts the files that are not pictures, by extension. `left_out` counts the files and folders that
    were not looked at, by the pattern that they fit.
    """

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    removed: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    missing: int = 0
    rows_without_image: int = 0
    images_without_row: int = 0
    notes: list[str] = field(default_factory=list)
    passed_over: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)

    def omissions(self) -> list[str]:
        """Return a sentence on what was passed over, and one on what was left out, if anything was."""
        return [
            f"{heading}: {_tally(counts)}."
            for heading, counts in (("Passed over, as not pictures", self.passed_over), ("Left out", self.left_out))
            if counts
        ]

    def to_json(self) -> Json:
        """Return the object that `index --json` prints."""
        return asdict(self)


def _tally(counts: dict[str, int]) -> str:
    named = [f"{count:,} {kind or 'with no extension'}" for kind, count in counts.items()][:_KINDS_NAMED]
    others = sum(list(counts.values())[_KINDS_NAMED:])
    return ", ".join([*named, f"{others:,} others"] if others else named)
