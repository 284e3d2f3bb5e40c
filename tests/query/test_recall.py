"""Default searches reach a recall of 0.97 for every kind of query, in the engine and in the cache."""

import numpy as np
import pytest

from quadlens import Collection
from tests.samples import ids


def groups(count, dimension, seed, number, rank=12):
    """Return vectors in many groups, each flat in a few directions of its own."""
    random = np.random.default_rng(seed)
    centres, axes = random.normal(size=(number, dimension)), random.normal(size=(number, rank, dimension))
    group = random.integers(number, size=count)
    spread = np.einsum("nr,nrd->nd", random.normal(size=(count, rank)), axes[group]) / np.sqrt(rank)
    return (centres[group] + 0.7 * spread).astype(np.float32)


def assert_recall(collection, vectors, queries, metric="l2"):
    wide = vectors.astype(np.float64)
    wide /= np.linalg.norm(wide, axis=1, keepdims=True) if metric == "cosine" else 1
    truth = [((wide - query) ** 2).sum(axis=1).argsort()[:10].astype(str) for query in queries]
    cold, warm = (Collection(collection.name, collection.engine, cache=False) for _ in range(2))
    warm.preload()
    for way, results in {
        "engine": [cold.search(vector=query, fields=[]) for query in queries],
        "cache": [warm.search(vector=query) for query in queries],
        "batch": warm.search_many(queries),
    }.items():
        assert np.mean([np.isin(true, ids(one)) for true, one in zip(truth, results, strict=True)]) >= 0.97, way


@pytest.mark.parametrize(("dimension", "metric"), [(95, "l2"), (768, "cosine")])
def test_queries_like_and_unlike_the_collection(new_collection, dimension, metric):
    vectors, strangers = groups(5030, dimension, 11, 100), groups(30, dimension, 12, 30)
    (collection := new_collection()).add_vectors(vectors[30:], metric=metric)
    assert "quadlens.code_" in str(collection.request(vector=vectors[0]))
    for share in (0, 0.7, 1):
        assert_recall(collection, vectors[30:], (1 - share) * vectors[:30] + share * strangers, metric)


def test_subjects_that_came_after_the_fit(new_collection):
    old, new = groups(5030, 96, 13, 100), groups(2030, 96, 14, 1, rank=20)
    new = 2 * (new - new.mean(axis=0))
    (collection := new_collection()).add_vectors(old[30:], metric="l2")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("quadlens.indexer.refit.MAX_DRIFT", 1)
        collection.add_vectors(new[30:])
    assert collection.status()["fitted"] == 5000
    for queries in (old[:30], new[:30]):
        assert_recall(collection, np.vstack([old[30:], new[30:]]), queries)


@pytest.mark.parametrize("is_attached", [False, True])
def test_vectors_with_a_large_common_offset(new_collection, engine, is_attached):
    vectors, collection = groups(430, 24, 15, 10) + np.float32(30_000), new_collection()
    if is_attached:
        collection = Collection(f"quadlens.{collection.name}.theirs", engine)
        lines = (f'{{"index":{{"_id":"{row}"}}}}\n{{"v":{one.tolist()}}}\n' for row, one in enumerate(vectors[30:]))
        engine.request("POST", f"/{collection.name}/_bulk", "".join(lines).encode())
        collection.attach(vector_field="v", metric="l2")
        assert collection.attach().unchanged == 400
    else:
        collection.add_vectors(vectors[30:330], metric="l2")
        collection.add_vectors(vectors[330:])
        collection.refit()
    assert_recall(collection, vectors[30:], vectors[:30])
    assert collection.evaluate(queries=5, strategies="landmark", efforts=1)[0].recall == 1
    assert collection.search_many(vectors[30:31], k=1)[0].hits[0].score == pytest.approx(1, abs=1e-4)
