"""Fitting a model to a collection's vectors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from quadlens.model.calibration import DEPTHS, Reach
from quadlens.model.codec import Codec
from quadlens.model.exact import Rows, exact_neighbours
from quadlens.model.fitted import Model, cell_weights
from quadlens.model.landmarks import landmark_count
from quadlens.model.layout import lay_out
from quadlens.model.threads import sharing_cores
from quadlens.schemas.arrays import Floats
from quadlens.schemas.vectors import comparable

# A collection this small is scanned and rescored whole.
SMALL = 500
_SAMPLE_PER_LANDMARK = 32
_MIN_SAMPLE = 16_384
_MAX_SAMPLE_BYTES = 1 << 28
_MIN_SAMPLE_PER_LANDMARK = 8
_NEAR_QUERIES = 600
_FAR_QUERIES = 120
_SEED = 0


def fit(vectors: Rows, *, size: int | None = None, descriptions: Floats | None = None) -> Model:
    """Fit to all of a collection's vectors, or to a random sample of a collection of `size`.

    `descriptions` are embedded prompts, which calibrate the search for queries far from every vector.
    """
    size = size or len(vectors)
    random = np.random.default_rng(_SEED)
    landmarks = landmark_count(size)
    affordable = max(_MAX_SAMPLE_BYTES // (4 * vectors.matrix.shape[1]), _MIN_SAMPLE_PER_LANDMARK * landmarks)
    wanted = min(max(_SAMPLE_PER_LANDMARK * landmarks, _MIN_SAMPLE), affordable)
    held_out = min(_NEAR_QUERIES, len(vectors) // 5) if size > SMALL else 0
    chosen = random.choice(len(vectors), min(len(vectors), wanted + held_out), replace=False)

    sample, copies = _distinct(vectors, chosen[held_out:])
    codec, cells = Codec.fit(sample, vectors.metric, min(landmarks, len(sample)), random)
    counts = np.bincount(cells, copies, len(codec.landmarks))
    counts = counts * size / counts.sum()
    if not held_out:
        whole = Reach(np.ones(len(DEPTHS)), 2 * SMALL)
        return Model(codec, lay_out(codec.landmarks, _SEED), counts, whole, whole, horizon=np.inf)

    near, _ = _distinct(vectors, chosen[:held_out])
    far = _analogies(near, vectors, random) if descriptions is None else descriptions
    with sharing_cores(2), ThreadPoolExecutor(1) as pool:  # A seeded UMAP uses one core.
        calibration = pool.submit(_calibrate, codec, cell_weights(counts), near, far, vectors)
        return Model(codec, lay_out(codec.landmarks, _SEED), counts, *calibration.result())


def _calibrate(codec: Codec, weights: Floats, near: Floats, far: Floats, vectors: Rows) -> tuple[Reach, Reach, float]:
    """Return the reach of near queries, that of far ones, and the horizon between them."""
    truth, _ = exact_neighbours(np.vstack([near, far]), vectors, DEPTHS[-1] + 1)
    near_reach = Reach.measure(codec, weights, near, truth[: len(near), 1:], vectors)  # Each finds itself first.
    far_reach = Reach.measure(codec, weights, far, truth[len(near) :], vectors)
    far_reach = Reach(np.maximum(far_reach.shares, near_reach.shares), max(far_reach.window, near_reach.window))
    horizon = float(np.quantile(codec.nearest(near)[1][:, 0], 0.995))
    return near_reach, far_reach, horizon


def _distinct(vectors: Rows, rows: np.typing.NDArray[np.intp]) -> tuple[Floats, Floats]:
    """Return the distinct vectors of some rows, and their counts. Copies would waste landmarks and flatter recall."""
    sample = np.empty((len(rows), vectors.matrix.shape[1]), np.float32)
    copies = np.zeros(len(rows))
    places: dict[int, int] = {}
    for block in np.array_split(rows, len(rows) // 4096 + 1):
        for vector in vectors[block]:
            place = places.setdefault(hash(vector.tobytes()), len(places))
            sample[place] = vector
            copies[place] += 1
    return sample[: len(places)], copies[: len(places)]


def _analogies(examples: Floats, vectors: Rows, random: np.random.Generator) -> Floats:
    """Return queries that lie off the data, as "like these two, unlike that one" does."""
    first, second, third = examples[random.integers(len(examples), size=(3, _FAR_QUERIES))]
    return comparable(first + second - third, vectors.metric)
