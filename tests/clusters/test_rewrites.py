"""The engine's own ways of rewriting documents keep our fields."""

import numpy as np
import pytest

from quadlens import Collection, EngineError
from tests.indexer.rig import documents
from tests.samples import clustered, cosines, ids

VECTORS, QUERY = clustered(120, 16)[0], clustered(1, 16, seed=1)[0][0]
TRUTH = [str(row) for row in np.argsort(-cosines(VECTORS, QUERY))[:10]]


@pytest.fixture(scope="module")
def collection(new_collection):
    collection = new_collection()
    collection.add_vectors(VECTORS, metadata=[{"row": row} for row in range(len(VECTORS))])
    return collection


@pytest.fixture(scope="module")
def ours(collection):
    return our_fields(collection)


def our_fields(collection):
    return {id: source["quadlens"] for id, source in documents(collection).items()}


def by_query(engine, path, body):
    try:
        return engine.request("POST", path, body, params={"refresh": True})
    except EngineError as error:
        if "no handler found" not in str(error) and error.status != 405:
            raise
        pytest.skip("this engine was built without the reindex module")


def assert_intact(collection, ours):
    assert our_fields(collection) == ours
    assert ids(collection.search(vector=QUERY)) == TRUTH  # Read from doc values, not from _source


def test_update(engine, collection, ours):
    for id in TRUTH:
        engine.request("POST", f"/{collection.name}/_update/{id}", {"doc": {"row": -1}}, params={"refresh": True})
    assert_intact(collection, ours)
    assert {hit.source["row"] for hit in collection.search(vector=QUERY).hits} == {-1}


def test_update_by_query(engine, painless, collection, ours):
    reply = by_query(engine, f"/{collection.name}/_update_by_query", {"script": "ctx._source.row += 1000"})
    assert reply["updated"] == len(VECTORS)
    assert_intact(collection, ours)


def test_reindex_into_an_index_with_the_same_mappings(engine, collection, ours):
    (definition,) = engine.request("GET", f"/{collection.name}/_mapping").values()
    copy = f"quadlens.{collection.name}.copy"
    engine.request("PUT", f"/{copy}", definition)
    by_query(engine, "/_reindex", {"source": {"index": collection.name}, "dest": {"index": copy}})
    assert_intact(Collection(copy, engine), ours)
