"""The paths that only a very large collection takes, with their thresholds lowered."""

import json

import numpy as np

from quadlens import Collection
from quadlens.indexer import fitting
from quadlens.model.landmarks import MAX_LANDMARKS, landmark_count
from quadlens.model.layout import routing_depth
from quadlens.model.quadtree import DEPTH
from tests.clusters.taps import tapped
from tests.indexer.rig import assert_holds
from tests.samples import clustered


def test_a_billion_leaves_the_quadtree_a_level_below_its_cells():
    assert landmark_count(10**8) == landmark_count(10**9) == MAX_LANDMARKS
    assert routing_depth(MAX_LANDMARKS) == 9 < DEPTH


def test_a_refit_downloads_only_its_sample_to_fit(engine_url, new_collection, monkeypatch):
    vectors, sampled = clustered(240, 16)[0], []

    def note_sample(send, method, target, body):
        status, reply = send(method, target, body)
        if "scroll=" in target and b"docvalue_fields" in body:
            sampled.extend(int(hit["fields"]["quadlens.id"][0]) for hit in json.loads(reply)["hits"]["hits"])
        return status, reply

    collection = Collection(new_collection().name, tapped(engine_url, note_sample))
    collection.add_vectors(vectors)
    monkeypatch.setattr(fitting, "MAX_FITTED", 80)
    collection.refit()
    assert 40 < len(sampled) < 120  # The engine's draw is not seeded: these bounds are over 5 standard deviations out.
    assert 70 < np.mean(sampled) < 170
    assert collection.status()["fitted"] == len(vectors)
    assert_holds(collection, vectors)
