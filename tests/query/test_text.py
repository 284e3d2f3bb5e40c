import numpy as np
import pytest

from tests.samples import cosines, ids


def bm25(engine, shop, field, words):
    body = {"size": len(shop.rows), "_source": False, "query": {"match": {field: words}}}
    hits = engine.request("POST", f"/{shop.collection.name}/_search", body)["hits"]["hits"]
    scores = np.zeros(len(shop.rows))
    scores[[int(hit["_id"]) for hit in hits]] = [hit["_score"] for hit in hits]
    return scores


def test_text_alone_is_bm25(store, engine):
    hits = store.collection.search(text="b77 wool", text_fields="title").hits
    expected = bm25(engine, store, "title", "b77 wool")
    np.testing.assert_allclose([hit.score for hit in hits], np.sort(expected)[::-1][:10], rtol=1e-5)
    np.testing.assert_allclose([hit.score for hit in hits], expected[[int(hit.id) for hit in hits]], rtol=1e-5)


def test_text_searches_every_text_field_unless_some_are_chosen(store):
    assert sorted(ids(store.collection.search(text="p7"))) == ["21", "22", "23"]
    assert store.collection.search(text="p7", text_fields=["title"]).hits == []
    assert len(store.collection.search(text='wool" OR (price:*', k=3).hits) == 3, "words are never query syntax"


@pytest.mark.parametrize("weight", [0.2, 0.5, 0.8])
@pytest.mark.parametrize("words", ["leather", "b77", "wool b1234"])
def test_fusion_agrees_with_scoring_every_document_by_both(store, engine, words, weight):
    query = store.queries[5]
    looks, text = cosines(store.vectors, query), bm25(engine, store, "title", words)
    fused = (1 - weight) * ((looks - looks.mean()) / (looks.max() - looks.mean())).clip(0) + weight * text / text.max()
    hits = store.collection.search(vector=query, text=words, text_fields="title", text_weight=weight).hits
    rows = [int(hit.id) for hit in hits]
    np.testing.assert_allclose([hit.similarity for hit in hits], looks[rows], atol=1e-4)
    np.testing.assert_allclose([hit.text_score for hit in hits], text[rows], atol=1e-4)
    np.testing.assert_allclose([hit.score for hit in hits], fused[rows], atol=0.01)
    np.testing.assert_allclose([hit.score for hit in hits], np.sort(fused)[::-1][:10], atol=0.01)


def test_a_strong_text_match_far_from_the_probed_cells_surfaces(store):
    farthest = int(cosines(store.vectors, store.queries[0]).argmin())
    words = f"b{farthest % 1500} p{farthest // 3}"
    assert str(farthest) in ids(store.collection.search(vector=store.queries[0], text=words, text_weight=0.55))


def test_words_that_match_nothing_leave_the_order_of_looks(store):
    assert ids(store.collection.search(vector=store.queries[0], text="zebra")) == store.nearest(store.queries[0])
