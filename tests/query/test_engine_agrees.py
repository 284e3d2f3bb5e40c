"""What the engine computes from our fields, against plain NumPy."""

import base64
import struct
from collections import Counter

import numpy as np
import pytest

from quadlens.model import quadtree
from quadlens.plugin import scripts
from quadlens.plugin.generation import Generation
from quadlens.plugin.index import Index
from tests.samples import clustered, ids


def decode(codec, stored):
    """Read a stored code as docs/architecture.md describes it."""
    landmark, _, *code = struct.unpack(f"<Hf{len(stored) - 6}B", stored)
    parts, coarse = [], 0
    for pair, (first, second) in enumerate(zip(code[::2], code[1::2], strict=True)):
        if first < 254:
            parts += [codec.quantizer.fine[pair, 0, :, first], codec.quantizer.fine[pair, 1, :, second]]
        else:
            parts.append(codec.quantizer.coarse[pair, :, (first - 254) * 256 + second])
            coarse += 1
    return codec.landmarks[landmark] + np.concatenate(parts) @ codec.rotation, coarse


@pytest.mark.parametrize(("tolerance", "error"), [(1e-9, 0.002), (scripts._TOLERANCE, 0.2)])
def test_painless_adc_is_the_distance_to_the_decoded_vector(shop, engine, painless, monkeypatch, tolerance, error):
    monkeypatch.setattr(scripts, "_TOLERANCE", tolerance)
    generation = Generation.of(Index.open(engine, shop.collection.name))
    codec, query = generation.model.codec, shop.queries[0]
    probe = codec.probe(query / np.linalg.norm(query))
    cells = probe.order[:25]
    lookup = {"terms": {generation.cell_field: [generation.model.tags[cell] for cell in cells]}}
    script = scripts.adc(probe, cells, generation.manifest.generation)
    hits = generation.search({"size": 2000, "query": {"script_score": {"query": lookup, "script": script}}})["hits"][
        "hits"
    ]

    codes = [base64.b64decode(hit["_source"]["quadlens"][f"code_{generation.manifest.generation}"]) for hit in hits]
    decoded, coarse = zip(*(decode(codec, code) for code in codes), strict=True)
    nearest_landmark = ((codec.landmarks - probe.point) ** 2).sum(axis=1).min()
    expected = (((np.array(decoded) - probe.point) ** 2).sum(axis=1) - nearest_landmark) / codec.residual
    scores = np.array([hit["_score"] for hit in hits])
    assert len(hits) > 100
    assert sum(coarse) > 0
    np.testing.assert_allclose(np.where(scores > 1, 1 - scores, 1 / scores - 1), expected, atol=error)
    in_client = probe.estimate(np.array([list(code) for code in codes], np.uint8)) / codec.residual
    np.testing.assert_allclose(in_client, expected, atol=0.002)


@pytest.mark.parametrize("zoom", range(11))
def test_a_geotile_grid_counts_what_the_tags_do(shop, engine, zoom):
    aggregations = {
        "tiles": {"geotile_grid": {"field": "quadlens.point", "precision": zoom}},
        "tags": {"terms": {"field": "quadlens.tags", "include": f".{{{zoom + 1}}}", "size": 10_000}},
    }
    found = engine.request("POST", f"/{shop.collection.name}/_search", {"size": 0, "aggs": aggregations})[
        "aggregations"
    ]
    tiles = Counter({bucket["key"]: bucket["doc_count"] for bucket in found["tiles"]["buckets"]})
    tags = {
        "{}/{}/{}".format(*quadtree.tile(bucket["key"])): bucket["doc_count"] for bucket in found["tags"]["buckets"]
    }
    assert tiles == tags
    assert tiles.total() == len(shop.vectors)


@pytest.fixture(scope="module", params=[(1, 1, 0), (3, 1e-6, 0), (129, 1e9, 0), (20, 1, 500), (1500, 1, 0)], ids=str)
def odd(request, new_collection):
    dimension, scale, offset = request.param
    vectors = clustered(100, dimension)[0] * scale + offset
    collection = new_collection()
    collection.add_vectors(vectors, metric="l2")
    return collection, vectors.astype(np.float64)


def test_l2_ranks_and_scores_at_any_dimension_and_scale(odd, reopen):
    collection, vectors = odd
    result = reopen(collection).search(vector=vectors[7], k=5)
    distances = ((vectors - vectors[7]) ** 2).sum(axis=1)
    assert ids(result) == [str(row) for row in distances.argsort()[:5]]
    np.testing.assert_allclose([hit.score for hit in result.hits], 1 / (1 + np.sort(distances)[:5]), rtol=0.02)


def test_tight_clusters_far_apart_are_still_ranked(new_collection, reopen):
    random = np.random.default_rng(0)
    vectors = 100 * random.normal(size=(20, 48))[random.integers(20, size=3040)] + random.normal(size=(3040, 48))
    collection = new_collection()
    collection.add_vectors(vectors[40:], metric="l2")
    collection = reopen(collection)
    truth = [((vectors[40:] - query) ** 2).sum(axis=1).argsort()[:10].astype(str) for query in vectors[:40]]
    found = [np.isin(true, ids(collection.search(vector=query))) for true, query in zip(truth, vectors, strict=False)]
    assert np.mean(found) >= 0.97
