import numpy as np
import pytest

from tests.samples import ids, recall

FILTERS = {
    "half": ("price:<500", lambda row: row["price"] < 500),
    "a tenth": ({"range": {"price": {"lt": 100}}}, lambda row: row["price"] < 100),
    "a hundredth": ('{"range": {"price": {"lt": 10}}}', lambda row: row["price"] < 10),
    "three": ("product:p7", lambda row: row["product"] == "p7"),
    "bags": ("kind:bag", lambda row: row["kind"] == "Bag"),
    "no sneakers": ("NOT kind:sneaker", lambda row: row["kind"] != "Sneaker"),
    "bags and a few others": ("kind:bag OR price:<20", lambda row: row["kind"] == "Bag" or row["price"] < 20),
    "two at once": (["leather", {"term": {"kind": "Coat"}}], lambda row: "leather coat" in row["title"]),
}


@pytest.mark.parametrize("shards", ["shop", "sharded_shop"])
@pytest.mark.parametrize("name", FILTERS)
def test_any_filter_is_answered_in_full_the_first_time(request, reopen, shards, name):
    shop, (filter, where) = request.getfixturevalue(shards), FILTERS[name]
    recalls = []
    for query in shop.queries[np.array(shop.query_kinds) == "Sneaker"][:15]:
        result = reopen(shop.collection).search(vector=query, filter=filter)
        truth = shop.nearest(query, where=where)
        assert len(result.hits) == len(truth)
        assert all(where(hit.source) for hit in result.hits)
        recalls.append(recall(result, truth))
    assert np.mean(recalls) >= 0.95


def test_a_filter_that_nothing_passes_gives_no_hits(store):
    assert store.collection.search(like="1", filter="price:>5000").hits == []


def test_a_filter_alone_lists_its_matches(store):
    assert ids(store.collection.search(filter="product:p7", sort="row:desc")) == ["23", "22", "21"]
