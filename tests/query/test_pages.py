from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from tests.samples import clustered, cosines, ids, recall

PATHS = [
    {},
    {"filter": "price:<400"},
    {"text": "leather"},
    {"strategy": "distance"},
    {"strategy": "exact"},
    {"collapse": "product"},
]


@pytest.mark.parametrize("options", PATHS, ids=str)
def test_pages_of_any_size_neither_repeat_nor_skip(sharded_shop, reopen, options):
    collection, question = reopen(sharded_shop.collection), {"vector": sharded_shop.queries[0], "fields": [], **options}
    edges = [0, 7, 25, 110, 640, 1000]
    pages = [collection.search(**question, offset=start, k=stop - start) for start, stop in pairwise(edges)]
    paged = [id for page in pages for id in ids(page)]
    assert len(paged) == len(set(paged)) == 1000
    assert set(paged) == set(ids(collection.search(**question, k=1000)))
    for page in pages:
        assert [hit.score for hit in page.hits] == sorted((hit.score for hit in page.hits), reverse=True)


@pytest.mark.parametrize("k", [1, 50, 1000])
def test_any_k_keeps_its_recall(store, k):
    found = [recall(store.collection.search(vector=q, k=k, fields=[]), store.nearest(q, k)) for q in store.queries[:8]]
    assert np.mean(found) >= 0.97


@pytest.mark.parametrize("options", [*PATHS, {"sort": "price"}, {"vector": None, "text": "wool b77"}], ids=str)
def test_min_score_holds_on_every_path_and_drops_nothing_above_it(store, options):
    question = {"vector": store.queries[1], "k": 60, "within": 60, **options}
    everything = store.collection.search(**question).hits
    scores = sorted({hit.score for hit in everything})
    least = scores[len(scores) // 2]
    passing = store.collection.search(**question, min_score=least)
    assert min(hit.score for hit in passing.hits) == least
    assert set(ids(passing)) >= {hit.id for hit in everything if hit.score >= least}


@pytest.fixture(scope="module")
def with_copies(new_collection):
    vectors = clustered(3000)[0]
    vectors[2000:] = vectors[2000]
    collection = new_collection()
    collection.add_vectors(vectors)
    return collection, vectors


def test_a_thousand_copies_are_all_found(with_copies, reopen):
    collection, vectors = with_copies
    assert set(ids(reopen(collection).search(vector=vectors[2000], k=1000))) == set(map(str, range(2000, 3000)))
    assert [len(group) for group in collection.duplicates()] == [1000]


def test_a_thousand_copies_spoil_no_query_near_them(with_copies, reopen):
    collection, vectors = reopen(with_copies[0]), with_copies[1]
    queries = clustered(2000, seed=3)[0]
    good = []
    for query in queries[np.argsort(-cosines(queries, vectors[2000]))[:60]]:
        true = cosines(vectors, query)
        good += [true[int(id)] >= np.sort(true)[-10] - 1e-6 for id in ids(collection.search(vector=query))]
    assert np.mean(good) >= 0.97


def test_facets_count_the_similar_set_on_every_page(store):
    question = {"vector": store.queries[0], "facet": ["kind", "price"], "within": 50, "effort": 8}
    result = store.collection.search(**question)
    similar = [store.rows[int(id)] for id in store.nearest(store.queries[0], 50)]
    assert (result.scope.kind, result.scope.size) == ("similar", 50)
    for name, buckets in result.facets.items():
        assert {bucket.value: bucket.count for bucket in buckets} == Counter(row[name] for row in similar)
    assert store.collection.search(**question, offset=70).facets == result.facets


def test_facets_of_a_text_query_count_all_its_matches(store):
    result = store.collection.search(text="leather", filter="price:<500", facet="kind")
    matching = [row["kind"] for row in store.rows if "leather" in row["title"] and row["price"] < 500]
    assert (result.scope.kind, result.scope.size) == ("matches", len(matching))
    assert {bucket.value: bucket.count for bucket in result.facets["kind"]} == Counter(matching)


@pytest.mark.parametrize(("sort", "sign"), [("price", 1), ("price:desc", -1), ("-price", -1)])
def test_a_sort_orders_the_similar_set_and_breaks_ties_by_similarity(store, sort, sign):
    result = store.collection.search(vector=store.queries[0], sort=sort, offset=5, k=60, effort=8)
    expected = sorted(store.nearest(store.queries[0], 100), key=lambda id: sign * store.rows[int(id)]["price"])
    assert ids(result) == expected[5:65]
    assert result.scope.size == 100


@pytest.fixture(scope="module")
def paths(shop, engine):
    body = {"size": len(shop.rows), "_source": ["quadlens.tags"]}
    hits = engine.request("POST", f"/{shop.collection.name}/_search", body)["hits"]["hits"]
    return {hit["_id"]: hit["_source"]["quadlens"]["tags"][-1] for hit in hits}


@pytest.mark.parametrize("depth", [None, 2])
def test_looks_are_the_tags_of_the_matches_with_a_sample_each(store, paths, depth):
    looks = store.collection.search(text="wool", looks=True, look_depth=depth).looks
    woollen = [str(row["row"]) for row in store.rows if "wool" in row["title"]]
    length = 1 + depth if depth else len(looks[0].tag)
    assert {look.tag: look.count for look in looks} == Counter(paths[id][:length] for id in woollen)
    assert 4 <= len(looks) <= 16
    assert all(look.sample.id in woollen and paths[look.sample.id].startswith(look.tag) for look in looks)


def first_of_each(ranked, group_of, limit, k):
    taken = Counter()
    return [id for id in ranked if taken.update([group_of(id)]) or taken[group_of(id)] <= limit][:k]


def test_per_look_takes_the_best_few_of_each_visual_group(store, paths):
    result = store.collection.search(vector=store.queries[0], per_look=2, look_depth=3, k=20, effort=4)
    assert ids(result) == first_of_each(store.nearest(store.queries[0], 6000), lambda id: paths[id][:4], 2, 20)


@pytest.mark.parametrize("field", ["product", "kind"])
def test_collapse_keeps_the_best_of_each_value_however_large_the_groups(store, field):
    result = store.collection.search(vector=store.queries[0], collapse=field, k=15, effort=4)
    assert ids(result) == first_of_each(
        store.nearest(store.queries[0], 6000), lambda id: store.rows[int(id)][field], 1, 15
    )


@pytest.fixture(scope="module")
def labelled(new_collection):
    """Row i has the labels i and i + 1, and lies further from row 0 than the rows before it."""
    angles, collection = np.arange(40) / 20, new_collection()
    rows = [{"labels": [f"l{row:02}", f"l{row + 1:02}"]} for row in range(40)]
    collection.add_vectors(np.column_stack([np.cos(angles), np.sin(angles)]), metadata=rows)
    return collection


def test_no_two_hits_share_a_value_of_a_collapsed_list(labelled):
    assert ids(labelled.search(vector=[1, 0], collapse="labels", k=40)) == [str(row) for row in range(0, 40, 2)]


def test_excluded_entries_are_not_counted(labelled):
    result = labelled.search(filter="labels:l01", exclude="0", facet="labels")
    assert (ids(result), result.scope.size) == (["1"], 1)
    assert {bucket.value for bucket in result.facets["labels"]} == {"l01", "l02"}


def test_arrays_serve_as_lists(labelled):
    assert ids(labelled.search(like=np.array([0, 1]), exclude=np.arange(2, 38))) == ["38", "39"]
    assert ids(labelled.search(filter={"terms": {"labels": np.array(["l00"])}}, explain=True)) == ["0"]


def test_evaluate_takes_one_strategy_and_one_effort(labelled):
    (only,) = labelled.evaluate(queries=2, strategies="landmark", efforts=2)
    assert (only.strategy, only.effort) == ("landmark", 2)
