from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from quadlens.model import quadtree
from quadlens.model.exact import Rows, exact_neighbours
from quadlens.model.fitted import Model
from quadlens.model.training import fit
from quadlens.query.rank import Plan
from quadlens.schemas import vectors
from tests.samples import clustered


@pytest.fixture(scope="module")
def rows():
    return Rows(clustered(3000, 24)[0], "cosine")


@pytest.fixture(scope="module")
def model(rows):
    return fit(rows)


def test_a_vector_is_encoded_alike_alone_and_in_a_batch(model, rows):
    together = model.encode(rows[:200])
    alone = [model.encode(rows[row : row + 1]) for row in range(200)]
    same_tags = np.array(quadtree.paths(together.points)) == [quadtree.paths(one.points)[0] for one in alone]
    same_codes = (together.codes[:, 6:] == np.vstack([one.codes[:, 6:] for one in alone])).all(axis=1)
    assert same_tags.sum() >= 199, "only a near-tie may differ"
    assert same_codes.sum() >= 199


def test_a_vector_lies_in_the_cell_of_its_nearest_landmark(model, rows):
    landmarks = model.codec.landmarks * model.codec.scale + model.codec.mean
    nearest = cdist(rows[:500], landmarks, "cosine").argmin(axis=1)
    paths = quadtree.paths(model.encode(rows[:500]).points)
    assert [path[: model.depth + 1] for path in paths] == [model.tags[landmark] for landmark in nearest]
    assert len(set(model.tags)) == len(model.tags)


def test_the_map_keeps_neighbouring_landmarks_together(model):
    neighbours = cdist(model.codec.landmarks, model.codec.landmarks).argsort(axis=1)[:, 1:4]
    on_map = cdist(model.tiles, model.tiles)
    assert np.take_along_axis(on_map, neighbours, axis=1).mean() < on_map.mean() / 4


def test_a_saved_model_encodes_and_routes_as_before(model, rows):
    loaded = Model.from_bytes(model.to_bytes(), "cosine")
    np.testing.assert_array_equal(loaded.encode(rows[:50]).codes, model.encode(rows[:50]).codes)
    np.testing.assert_array_equal(probed(loaded, rows[:50]), probed(model, rows[:50]))


def probed(model, queries):
    return Plan(model, model.codec.probes(queries), SimpleNamespace(matches=1, total=1), 10, 1).probed


def test_a_batch_is_routed_as_its_queries_are_one_by_one(model, rows):
    alone = np.vstack([probed(model, rows[row : row + 1]) for row in range(20)])
    np.testing.assert_array_equal(probed(model, rows[:20]), alone)
    assert 0 < alone.mean() < 0.3


def test_exact_neighbours_agree_with_scipy_far_from_the_origin():
    points = clustered(20_000, 8)[0] + 1000
    found, distances = exact_neighbours(points[:20], Rows(points, "l2"), 5)
    truth = cdist(points[:20], points, "sqeuclidean")
    np.testing.assert_array_equal(found, truth.argsort(axis=1)[:, :5])
    np.testing.assert_allclose(distances, np.sort(truth)[:, :5], atol=1e-3)


@settings(derandomize=True, database=None, deadline=None)
@given(arrays(np.float32, (3, 7), elements=st.floats(-(2.0**49), 2.0**49, width=32)))
def test_a_stored_vector_is_close_at_any_scale_and_stable(values):
    stored = vectors.quantize(values)
    restored = vectors.read(value.rstrip("=") for value in vectors.to_base64(stored))
    assert abs(stored[:, 1:]).max() <= vectors.MAX_LEVEL
    assert (abs(restored - values) <= abs(values).max(axis=1, keepdims=True) / 27_000).all()
    np.testing.assert_array_equal(vectors.restore(vectors.quantize(restored)), restored)
