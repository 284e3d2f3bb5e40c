import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quadlens.model import nodes, quadtree
from quadlens.model.layout import assign_tiles

coordinate = st.floats(0, 1, exclude_max=True)
seeded = settings(derandomize=True, database=None, deadline=None)


def test_digits_run_clockwise_from_the_north_east():
    corners = np.array([[0.9, 0.1], [0.9, 0.9], [0.1, 0.9], [0.1, 0.1]])
    assert [path[:2] for path in quadtree.paths(corners)] == ["00", "01", "02", "03"]


@seeded
@given(coordinate, coordinate)
def test_each_of_the_11_tags_is_the_web_map_tile_of_the_geo_point(x, y):
    tags = quadtree.prefixes(quadtree.paths(np.array([[x, y]]))[0])
    longitude, latitude = quadtree.geo_points(np.array([[x, y]]))[0]
    east, south = longitude / 360 + 0.5, 0.5 - math.asinh(math.tan(math.radians(latitude))) / (2 * math.pi)
    assert [quadtree.tile(tag) for tag in tags] == [(z, int(east * 2**z), int(south * 2**z)) for z in range(11)]


@pytest.mark.parametrize(("count", "side", "spread"), [(1, 2, 1), (80, 16, 1), (3000, 128, 1), (900, 64, 0.001)])
def test_every_landmark_gets_a_tile_of_its_own(count, side, spread):
    points = np.random.default_rng(0).random((count, 2)) * side * spread
    tiles = assign_tiles(points, side)
    assert len(np.unique(tiles, axis=0)) == count
    assert 0 <= tiles.min() <= tiles.max() < side
    if spread == 1:
        assert np.linalg.norm(tiles + 0.5 - points, axis=1).mean() < 0.6


@pytest.fixture(scope="module")
def scatter():
    random = np.random.default_rng(0)
    points = np.vstack([random.normal(0.3, 0.03, (6000, 2)), random.random((2000, 2))]).clip(0, 0.999)
    paths = quadtree.paths(points)
    return points, paths, Counter(tag for path in paths for tag in quadtree.prefixes(path))


@pytest.mark.parametrize("choose", [nodes.window, nodes.distance])
@pytest.mark.parametrize("point", [(0.3, 0.3), (0.8, 0.7), (0.001, 0.999)])
def test_the_papers_nodes_hold_about_n_images_and_the_nearest_on_the_map(scatter, choose, point):
    points, paths, counts = scatter
    tags = choose(nodes.Tree(lambda asked: {tag: counts[tag] for tag in asked}), point, 300)
    inside = np.array([path.startswith(tuple(tags)) for path in paths])
    assert inside.sum() == sum(counts[tag] for tag in tags), "no node lies inside another"
    # The window starts from the global density, so in a dense place it takes all that its first square holds.
    first_square = (abs(points - point) <= math.sqrt(300 / len(points)) / 2).all(axis=1) & (choose is nodes.window)
    assert inside[first_square].all()
    assert 300 <= inside.sum() <= first_square.sum() + 1200
    assert inside[np.linalg.norm(points - point, axis=1).argsort()[:30]].all()


@pytest.mark.parametrize("choose", [nodes.window, nodes.distance])
def test_the_papers_methods_take_everything_when_there_is_too_little(scatter, choose):
    _, _, counts = scatter
    tags = choose(nodes.Tree(lambda asked: {tag: counts[tag] for tag in asked}), (0.5, 0.5), 10_000)
    assert sum(counts[tag] for tag in tags) == 8000
    assert choose(nodes.Tree(lambda asked: {}), (0.5, 0.5), 10) == []
