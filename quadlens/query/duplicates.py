"""Groups of copies: exact ones, and resized or recompressed ones."""

import base64
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from quadlens.errors import InputError, UnreadableImage
from quadlens.model.exact import Rows
from quadlens.model.landmarks import squared_norms
from quadlens.model.pairs import near_pairs
from quadlens.plugin.columns import blaming
from quadlens.plugin.generation import Generation
from quadlens.plugin.spool import spooled
from quadlens.progress import progress
from quadlens.query.preload import Preloads
from quadlens.query.question import Filters
from quadlens.query.results import Hit, similarity
from quadlens.query.session import Reader
from quadlens.schemas import fields
from quadlens.schemas.arrays import Floats, Ints, Json
from quadlens.vision.stored import recipe_of

if TYPE_CHECKING:
    from quadlens.vision.keypoints import Keypoints

# Default cosine similarities of a copy. Embeddings rate two apples as near as a picture and its rough copy,
# so where pixels can have the last word the net is cast wide.
UNSEEN_SCORE = 0.98
CHECKED_SCORE = 0.88
# Thumbnails of copies, shrunk to this many pixels a side, differ nowhere by more than this many of 255 levels.
_MINIATURE_SIDE = 10
_MINIATURE_TOLERANCE = 14
# Your own vectors are copies within this share of the collection's variance.
VECTOR_SHARE = 0.002
_PAIRS_AT_ONCE = 20_000


def find_duplicates(
    reader: Reader,
    preloads: Preloads,
    min_score: float | None,
    filter: Filters,
    source: Json | bool,
    folders: Mapping[str, Path] | None,
) -> list[list[Hit]]:
    """Return the groups, largest first. A hit's score is its similarity to the first of its group.

    With `folders`, which says where the files are, each pair is confirmed by keypoints.
    """
    generation, filters = reader.generation, reader.columns.filters(filter)
    manifest = generation.manifest
    by_thumbnails = bool(manifest.embedder and manifest.thumbnails) and min_score is None and folders is None
    limit = _limit(generation, min_score, checked=by_thumbnails or folders is not None)
    is_copy = _verifier(generation, folders) if folders is not None else None
    ids: list[str] = []

    def blocks() -> Iterator[Floats]:
        with progress("Reading", reader.recent_count(filters), "vectors") as advance:
            snapshot = preloads.current(generation, filters)
            for names, vectors in snapshot.named_vectors() if snapshot else generation.named_vectors(filters):
                ids.extend(names)
                advance(len(names))
                yield vectors

    linked = DisjointSet()
    with blaming(filters), spooled(blocks(), manifest.dimension) as matrix:
        generation.verify()
        candidates = near_pairs(Rows(matrix, "l2"), generation.model.codec, limit) if ids else iter(())
        for pairs in _looking_the_same(generation, ids, candidates) if by_thumbnails else candidates:
            for first, second in pairs.tolist():
                linked.add(first)
                linked.add(second)
                if not linked.connected(first, second) and (
                    not is_copy or np.array_equal(matrix[first], matrix[second]) or is_copy(ids[first], ids[second])
                ):
                    linked.merge(first, second)
        groups = [sorted(rows, key=ids.__getitem__) for rows in linked.subsets() if len(rows) > 1]
        groups.sort(key=lambda rows: (-len(rows), ids[rows[0]]))
        distances = [squared_norms(matrix[rows] - matrix[rows[0]]).tolist() for rows in groups]

    sources = generation.sources([ids[row] for rows in groups for row in rows], source)
    return [
        [
            Hit(ids[row], similarity(far, manifest.metric), sources.get(ids[row], {}))
            for row, far in zip(*group, strict=True)
        ]
        for group in zip(groups, distances, strict=True)
    ]


def _limit(generation: Generation, min_score: float | None, *, checked: bool) -> float:
    """Return the squared distance within which two vectors are copies."""
    if min_score is None:
        if generation.manifest.embedder is None:
            return VECTOR_SHARE * generation.model.codec.scale**2
        min_score = CHECKED_SCORE if checked else UNSEEN_SCORE
    if not 0 < min_score <= 1:
        raise InputError(f"min_score is {min_score}. Give a number above 0 and up to 1, which finds exact copies only.")
    return 2 * (1 - min_score) if generation.manifest.metric == "cosine" else 1 / min_score - 1


def _looking_the_same(generation: Generation, ids: list[str], candidates: Iterator[Ints]) -> Iterator[Ints]:
    """Keep the pairs whose thumbnails agree, fetching each thumbnail at most once."""
    from quadlens.vision.decode import miniature

    miniatures = np.zeros((len(ids), 3 * _MINIATURE_SIDE**2), np.uint8)  # Pages that stay zero take no memory.
    known = np.zeros(len(ids), bool)
    for pairs in candidates:
        for some in np.array_split(pairs, len(pairs) // _PAIRS_AT_ONCE + 1):
            rows = {ids[row]: row for row in np.unique(some[~known[some]])}
            for id, source in generation.sources(rows, {"includes": [fields.THUMBNAIL]}).items():
                miniatures[rows[id]] = miniature(_thumbnail(source[fields.ROOT]), _MINIATURE_SIDE).ravel()
            known[some] = True
            differences = np.abs(miniatures[some[:, 0]].astype(np.int16) - miniatures[some[:, 1]])
            yield some[differences.max(axis=1) <= _MINIATURE_TOLERANCE]


def _thumbnail(ours: Json) -> bytes:
    return base64.b64decode(ours["thumbnail"].partition(",")[2])


def _verifier(generation: Generation, folders: Mapping[str, Path]) -> Callable[[str, str], bool]:
    channels = recipe_of(generation.manifest).channels
    from quadlens.vision import keypoints
    from quadlens.vision.decode import decode

    @lru_cache(maxsize=2000)
    def features(id: str) -> Keypoints:
        ours = generation.sources([id], {"includes": [fields.ROOT]})[id][fields.ROOT]
        try:
            if ours.get("folder") not in folders:
                raise UnreadableImage("its file is not known")
            file = folders[ours["folder"]] / ours["path"]
            picture = decode(file, size=keypoints.SIZE, frame=ours.get("frame", 0), channels=channels)
        except UnreadableImage as error:
            if "thumbnail" not in ours:
                raise InputError(f"Cannot verify {id!r}: {error}. Run this where the files are.") from None
            picture = decode(_thumbnail(ours), size=keypoints.SIZE)
        return keypoints.features(picture.image)

    return lambda first, second: keypoints.same_scene(features(first), features(second))
