"""Groups of copies, each led by the one to keep."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from quadlens.errors import InputError
from quadlens.model.landmarks import squared_norms
from quadlens.plugin.generation import Generation
from quadlens.progress import log, progress
from quadlens.query.duplicates.candidates import Candidates, candidates
from quadlens.query.duplicates.files import File, read_files, spare_bytes
from quadlens.query.duplicates.grouping import Mismatch, gather
from quadlens.query.question import Filters
from quadlens.query.results import Hit, similarity
from quadlens.query.session import Reader
from quadlens.schemas.arrays import Json

# Embeddings rate two apples as near as a picture and its rough copy. Pixels have the last word, so the net is wide.
CANDIDATE_SCORE = 0.85
# Your own vectors are copies within this share of the collection's variance.
VECTOR_SHARE = 0.002
_MOST_THREADS = 4  # A comparison can hold several hundred megabytes.

type Kind = Literal["identical", "visual", "similar"]


class Group(list[Hit]):
    """Hits that are each a copy of the first, which is the one to keep, and are scored against it.

    `kind` says what they share: their bytes (`identical`), their picture (`visual`), or only near vectors (`similar`).
    `spare_bytes` is what all but the first take on disk, or None unless every file is at hand.
    """

    def __init__(self, hits: Iterable[Hit], kind: Kind, spare_bytes: int | None):
        super().__init__(hits)
        self.kind = kind
        self.spare_bytes = spare_bytes


def find_duplicates(
    reader: Reader,
    folders: Mapping[str, Path],
    root: Path | None,
    *,
    min_score: float | None,
    verify: bool,
    filter: Filters,
    source: Json | bool,
) -> list[Group]:
    """Return the groups, largest first. Pictures are compared unless `min_score` is given without `verify`."""
    generation, manifest = reader.generation, reader.generation.manifest
    if root and not manifest.field:
        raise InputError(f"--root goes with an attached index. {manifest.collection!r} knows where its folders are.")
    has_pictures, limit = manifest.embedder is not None, _limit(generation, min_score)
    if verify and not has_pictures:
        raise InputError(f"{manifest.collection!r} holds your own vectors, so there are no pictures to verify.")
    compares = has_pictures and (verify or min_score is None)

    with candidates(reader, reader.columns.filters(filter), limit) as found:
        ids, vectors = found.ids, found.vectors
        files = _files(generation, found, folders, root) if has_pictures else {}

        def distance(first: int, second: int) -> float | None:
            difference = vectors[first] - vectors[second]
            return squared if (squared := float(difference @ difference)) <= limit else None

        if compares:
            groups = _copies(found, files, distance)
        else:
            groups = gather(list(files) if has_pictures else _most_linked_first(found), found.graph, distance)
        groups.sort(key=lambda rows: (-len(rows), ids[rows[0]]))
        distances = [squared_norms(vectors[rows] - vectors[rows[0]]).tolist() for rows in groups]

    sources = generation.sources([ids[row] for rows in groups for row in rows], source)

    def described(rows: list[int], distances: list[float]) -> Group:
        scores = (similarity(distance, manifest.metric) for distance in distances)
        hits = (Hit(ids[row], score, sources.get(ids[row], {})) for row, score in zip(rows, scores, strict=True))
        if not has_pictures:
            return Group(hits, "similar" if any(distances) else "identical", None)
        members = [files[row] for row in rows]
        is_identical = all(file.content == members[0].content and file.is_as_indexed for file in members)
        return Group(hits, "identical" if is_identical else "visual" if compares else "similar", spare_bytes(*members))

    return list(map(described, groups, distances, strict=True))


def _limit(generation: Generation, min_score: float | None) -> float:
    """Return the squared distance within which two vectors may be copies."""
    if min_score is None:
        if generation.manifest.embedder is None:
            return VECTOR_SHARE * generation.model.codec.scale**2
        min_score = CANDIDATE_SCORE
    if not 0 < min_score <= 1:
        raise InputError(f"min_score is {min_score}. Give a number above 0 and up to 1, which finds exact copies only.")
    return 2 * (1 - min_score) if generation.manifest.metric == "cosine" else 1 / min_score - 1


def _most_linked_first(found: Candidates) -> list[int]:
    """No vector is better than another, so let the middle of a cluster lead it."""
    rows = found.graph.linked_rows().tolist()
    return sorted(rows, key=lambda row: (-len(found.graph.around(row)), found.ids[row]))


def _files(
    generation: Generation, found: Candidates, folders: Mapping[str, Path], root: Path | None
) -> dict[int, File]:
    rows = {found.ids[row]: row for row in found.graph.linked_rows().tolist()}
    return {rows[id]: file for id, file in read_files(generation, list(rows), folders, root).items()}


def _copies(found: Candidates, files: dict[int, File], distance: Mismatch) -> list[list[int]]:
    """Compare the files, a cluster of neighbours to a thread, so that each is decoded about once."""
    from quadlens.query.duplicates.judge import Judge  # It loads OpenCV, which vectors do without.

    judge = Judge()
    whole = [row for row, file in files.items() if not file.frame]  # A file is judged once, by its first page.
    if unreachable := sum(files[row].path is None for row in whole):
        log.warning(
            f"Pictures whose files are out of reach, so that only identical copies of them are found: {unreachable:,}. "
            "Run this where the files are, with --root for an attached index, or trust the model with --min-score 0.98."
        )

    def mismatch(first: int, second: int) -> float | None:
        return None if distance(first, second) is None else judge.mismatch(files[first], files[second])

    pool = ThreadPoolExecutor(min(_MOST_THREADS, os.process_cpu_count() or 1), "quadlens-compare")
    try:
        with progress("Comparing", len(whole), "pictures") as advance:
            clusters = found.graph.clusters(whole)
            gathered = pool.map(lambda rows: gather(rows, found.graph, mismatch, advance), clusters)
            return [group for groups in gathered for group in groups]
    finally:
        pool.shutdown(cancel_futures=True)
