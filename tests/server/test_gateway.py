"""What `similar_image` means inside Query DSL, against brute force and the bare engine."""

import json
from collections import Counter

import numpy as np
import pytest

from quadlens.plugin.connection import connect
from tests import samples
from tests.server.calls import Doorman, call, encoded, found, ids, refusal, scores, similar

CHEAP = {"range": {"price": {"lt": 100}}}
LEATHER = {"match": {"title": "leather"}}
BY_KIND = {"kinds": {"terms": {"field": "kind.keyword"}}}


@pytest.fixture(scope="module")
def gateway(serve):
    return serve()


@pytest.fixture
def url(gateway, shop):
    return f"{gateway}/{shop.collection.name}/_search"


@pytest.fixture
def exact(shop):
    """Return a clause that ranks exactly by the first held-out query."""
    return lambda **options: similar(vector=shop.queries[0].tolist(), strategy="exact", **options)


def cosine_of(shop, hits):
    return samples.cosines(shop.vectors[[int(id) for id in hits]], shop.queries[0])


def overlap(some, others):
    """Stored vectors are rounded, so the last place of a ranking may go to a near tie."""
    return len(set(some) & set(others)) / len(others)


def test_a_bare_clause_answers_as_the_library_does_in_the_engines_shape(url, shop, engine):
    reply, expected = found(url, {"query": similar(id="7")}), shop.collection.search(like="7")
    assert ids(reply) == samples.ids(expected) and "7" not in ids(reply)
    assert scores(reply) == pytest.approx([hit.score for hit in expected.hits])
    assert [hit["_source"] for hit in reply["hits"]["hits"]] == [hit.source for hit in expected.hits]
    assert reply["hits"]["total"] == {"value": 100, "relation": "eq"}
    assert reply["hits"]["max_score"] == scores(reply)[0]

    native = engine.request("POST", f"/{shop.collection.name}/_search", {})
    assert reply.keys() == native.keys() and reply["_shards"] == native["_shards"]
    assert reply["hits"].keys() == native["hits"].keys()
    assert reply["hits"]["hits"][0].keys() == native["hits"]["hits"][0].keys()


def test_a_bare_clause_costs_one_search(running, serve, engine, shop, painless):
    doorman = Doorman(engine, "key")
    with running(doorman) as cluster:
        url = f"{serve(connect(cluster, api_key='key'))}/{shop.collection.name}/_search"
        found(url, {"query": similar(vector=shop.queries[0].tolist())})
        doorman.requests.clear()
        found(url, {"query": similar(vector=shop.queries[1].tolist())})
    assert sum(request.url.path.endswith("/_search") for request in doorman.requests) == 1


def test_pictures_and_descriptions(gateway, gallery):
    url, file = f"{gateway}/{gallery.name}/_search", samples.PICTURES / "mammals/tiger.webp"
    wrapped = "\n".join(encoded(file)[at : at + 76] for at in range(0, len(encoded(file)), 76))
    for image in (encoded(file), wrapped, f"data:image/webp;base64,{encoded(file)}"):
        assert ids(found(url, {"query": similar(image=image)}))[0] == "mammals/tiger.webp"
    cropped = found(url, {"query": similar(image=encoded(file), crop=[0, 0, 40, 40])})
    assert ids(cropped) == samples.ids(gallery.search(image=file, crop=(0, 0, 40, 40)))
    assert ids(found(url, {"query": similar(describe="red")})) == samples.ids(gallery.search(describe="red"))


def test_a_search_with_no_clause_is_the_engines_own(url, shop, engine):
    body = {"query": LEATHER, "aggs": BY_KIND, "sort": ["row"], "size": 3}
    native = engine.request("POST", f"/{shop.collection.name}/_search", body)
    assert found(url, body) | {"took": 0} == native | {"took": 0}
    assert ids(found(f"{url}?q=row:5", None, method="GET")) == ["5"]


@pytest.mark.parametrize(
    ("siblings", "passes"),
    [
        ({"filter": CHEAP}, lambda row: row["price"] < 100),
        ({"filter": [{"term": {"kind": "Coat"}}, CHEAP]}, lambda row: row["kind"] == "Coat" and row["price"] < 100),
        ({"must_not": [CHEAP, LEATHER]}, lambda row: row["price"] >= 100 and "leather" not in row["title"]),
        (
            {"should": [CHEAP, LEATHER], "minimum_should_match": 2},
            lambda row: row["price"] < 100 and "leather" in row["title"],
        ),
        ({"should": CHEAP, "minimum_should_match": 0}, lambda row: True),
    ],
)
@pytest.mark.parametrize("depth", [0, 2])
def test_the_rest_of_the_query_narrows_the_clause_first(url, shop, exact, siblings, passes, depth):
    query = exact(k=20)
    for _ in range(depth):
        query = {"bool": {"must": [{"dis_max": {"queries": [query]}}]}}
    reply = found(url, {"query": {"bool": {"must": query, **siblings}}, "size": 30})
    assert reply["hits"]["total"]["value"] == len(ids(reply)) == 20
    assert overlap(ids(reply), shop.nearest(shop.queries[0], 20, passes)) >= 0.95


def test_scores_add_to_bm25_and_highlighting_works(url, shop, engine, exact):
    body = {"query": {"bool": {"must": [exact(boost=3), LEATHER]}}, "highlight": {"fields": {"title": {}}}}
    reply = found(url, body)
    words = {"query": {"bool": {"must": LEATHER, "filter": {"ids": {"values": ids(reply)}}}}}
    native = engine.request("POST", f"/{shop.collection.name}/_search", words)
    bm25 = dict(zip(ids(native), scores(native), strict=True))
    assert scores(reply) == pytest.approx(3 * cosine_of(shop, ids(reply)) + [bm25[id] for id in ids(reply)], abs=0.02)
    assert len(ids(reply)) == 10 and reply["hits"]["total"]["value"] == 100
    assert all("<em>leather</em>" in hit["highlight"]["title"][0] for hit in reply["hits"]["hits"])


def test_should_filter_and_must_not(url, shop, exact):
    nearest = ids(found(url, {"query": exact(k=5)}))
    either = found(url, {"query": {"bool": {"should": [exact(k=5, _name="looks"), {"ids": {"values": ["0"]}}]}}})
    assert set(ids(either)) == {*nearest, "0"}
    assert {hit["_id"] for hit in either["hits"]["hits"] if hit.get("matched_queries") == ["looks"]} == set(nearest)

    filtered = found(url, {"query": {"bool": {"filter": exact(k=5)}}})
    assert set(ids(filtered)) == set(nearest) and set(scores(filtered)) == {0}

    others = found(url, {"query": {"bool": {"must": exact(k=10), "must_not": exact(k=5)}}})
    assert ids(others) == ids(found(url, {"query": exact(), "from": 5}))


def test_must_not_shuts_out_the_example_and_ignores_filters(url):
    rows = {"ids": {"values": ["7", "8", "9"]}}
    reply = found(url, {"query": {"bool": {"filter": rows, "must_not": similar(id="7", k=2)}}})
    assert set(ids(reply)) == {"8", "9"}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda clause: {"constant_score": {"filter": clause}},
        lambda clause: {"function_score": {"query": clause, "weight": 2}},
        lambda clause: {"boosting": {"positive": clause, "negative": CHEAP, "negative_boost": 0.5}},
    ],
)
def test_other_compound_queries(url, exact, wrap):
    assert set(ids(found(url, {"query": wrap(exact(k=8))}))) == set(ids(found(url, {"query": exact(k=8)})))


def test_aggregations_total_and_post_filter_cover_the_k_nearest(url, shop, exact):
    rows = [shop.rows[int(id)] for id in ids(found(url, {"query": exact(k=60), "size": 100}))]
    aggs = {"cheap": {"filter": {"range": {"price": {"lt": 500}}}}, **BY_KIND}
    cheap = sum(row["price"] < 500 for row in rows)
    for extra, total in (({}, 60), ({"size": 0}, 60), ({"post_filter": aggs["cheap"]["filter"]}, cheap)):
        reply = found(url, {"query": exact(k=60), "aggs": aggs, **extra})
        kinds = {bucket["key"]: bucket["doc_count"] for bucket in reply["aggregations"]["kinds"]["buckets"]}
        assert kinds == Counter(row["kind"] for row in rows)
        assert (reply["aggregations"]["cheap"]["doc_count"], reply["hits"]["total"]["value"]) == (cheap, total)


@pytest.mark.parametrize("extra", [{}, {"size": 0}, {"from": 50}, {"aggs": BY_KIND}, {"sort": "row"}])
def test_the_total_is_true_when_fewer_than_k_match(url, extra):
    query = {"bool": {"must": similar(id="7"), "filter": {"range": {"row": {"lt": 30}}}}}
    assert found(url, {"query": query, **extra})["hits"]["total"] == {"value": 29, "relation": "eq"}
    nothing = {"bool": {"must": similar(id="7"), "filter": {"term": {"kind": "Hat"}}}}
    assert found(url, {"query": nothing, **extra})["hits"]["total"]["value"] == 0


def test_min_score(url, shop, exact):
    ranked = np.sort(samples.cosines(shop.vectors, shop.queries[0]))[::-1]
    least = float(ranked[150])
    reply = found(url, {"query": exact(min_score=least)})
    assert reply["hits"]["total"]["value"] == pytest.approx(150, abs=5)
    assert found(url, {"query": exact(k=300), "min_score": least})["hits"]["total"] == reply["hits"]["total"]


def test_pages_neither_repeat_nor_skip_whichever_ask_for_aggregations(url, shop):
    for query in shop.queries[:2]:
        clause = similar(vector=query.tolist(), effort=0.05)  # So that later bands find what the first missed
        pages = [{"query": clause, "from": start, "size": 15} for start in range(0, 120, 15)]
        paged = [
            id for at, page in enumerate(pages) for id in ids(found(url, page | {"aggs": BY_KIND if at % 2 else {}}))
        ]
        plain = [id for page in pages for id in ids(found(url, page))]
        assert paged == plain and len(set(plain)) == 120
        assert set(plain) == set(ids(found(url, {"query": clause, "size": 120})))


def test_a_mixed_query_pages_through_one_set(url):
    query = {"bool": {"must": similar(id="7", k=40), "should": LEATHER}}
    paged = [id for start in range(0, 60, 15) for id in ids(found(f"{url}?from={start}&size=15", {"query": query}))]
    assert paged == ids(found(url, {"query": query, "size": 60})) and len(paged) == 40


def test_sort_search_after_and_collapse(url, shop, exact):
    nearest = ids(found(url, {"query": exact(k=25), "size": 25}))
    body, paged = {"query": exact(k=25), "sort": [{"price": "desc"}, "row"]}, []
    while hits := found(url, body)["hits"]["hits"]:
        paged += [hit["_id"] for hit in hits]
        body["search_after"] = hits[-1]["sort"]
    assert paged == sorted(nearest, key=lambda id: (-shop.rows[int(id)]["price"], int(id)))
    assert ids(found(f"{url}?sort=row:asc", {"query": exact(k=25)})) == sorted(nearest, key=int)[:10]
    collapsed = found(url, {"query": exact(k=25), "collapse": {"field": "kind.keyword"}})
    assert len(ids(collapsed)) == len({shop.rows[int(id)]["kind"] for id in nearest})


@pytest.mark.parametrize("extra", [{}, {"sort": "_score"}])
def test_opposites_keep_their_order_above_zero(url, shop, extra):
    rows = np.argsort(samples.cosines(shop.vectors, shop.queries[0]))[[3000, 1000, 100, 0]]
    wanted = [str(row) for row in rows]
    assert cosine_of(shop, wanted)[-2] < 0
    query = {"bool": {"must": similar(vector=shop.queries[0].tolist()), "filter": {"ids": {"values": wanted}}}}
    reply = found(url, {"query": query, **extra})
    assert ids(reply) == wanted and min(scores(reply)) >= 0


def test_the_largest_k_fits_in_a_query(url):
    reply = found(url, {"query": {"bool": {"must": similar(id="7", k=1000), "should": LEATHER}}, "size": 1})
    assert reply["hits"]["total"]["value"] == 1000


def test_choosing_what_comes_back(url):
    body = {"query": {"bool": {"must": similar(id="7"), "filter": CHEAP}}, "size": 1}
    (hit,) = found(url, body | {"_source": ["kind"]})["hits"]["hits"]
    assert hit["_source"].keys() == {"kind"} and "fields" not in hit
    assert "_source" not in found(url, body | {"_source": False})["hits"]["hits"][0]
    assert found(f"{url}?_source_includes=row", body)["hits"]["hits"][0]["_source"] == {"row": int(hit["_id"])}
    assert found(url, body | {"fields": ["row"]})["hits"]["hits"][0]["fields"] == {"row": [int(hit["_id"])]}
    assert found(f"{url}?filter_path=hits.hits._id", body) == {"hits": {"hits": [{"_id": hit["_id"]}]}}
    assert found(f"{url}?rest_total_hits_as_int=true", body)["hits"]["total"] == 100
    assert "total" not in found(url, body | {"track_total_hits": False})["hits"]
    assert call(f"{url}?pretty", body).data.startswith(b'{\n  "took"')


def test_each_search_of_an_msearch_fails_alone(gateway, shop, gallery):
    lines = [
        *({}, {"query": similar(id="7"), "size": 3}),
        *({"index": [gallery.name]}, {"query": similar(describe="red")}),
        *({}, {"query": similar(id="nobody")}),
        *({"index": "absent"}, {}),
        *({"routing": "a"}, {}),
        *({}, {"query": {"matsch": {}}}),
    ]
    text = "".join(f"{json.dumps(line)}\r\n" for line in lines)
    responses = found(f"{gateway}/{shop.collection.name}/_msearch", text)["responses"]
    assert [response["status"] for response in responses] == [200, 200, 404, 404, 400, 400]
    assert ids(responses[0]) == samples.ids(shop.collection.search(like="7", k=3))
    assert ids(responses[1]) == samples.ids(gallery.search(describe="red"))
    assert "[routing]" in responses[4]["error"]["reason"]
    assert responses[5]["error"]["type"] == "parsing_exception"
    assert "header line" in refusal(call(f"{gateway}/_msearch", "{}\n"))


@pytest.mark.parametrize(
    ("clause", "named"),
    [
        ("7", "takes an object"),
        ({}, "exactly one of"),
        ({"id": "7", "describe": "red"}, "exactly one of"),
        ({"id": None}, "[id]"),
        ({"id": []}, "[id]"),
        ({"url": "a.jpg"}, "[url]"),
        ({"image": "shoe.jpg"}, "opens no path or URL"),
        ({"describe": "red"}, "your own vectors"),
        ({"vector": [1, 2]}, "dimension 64"),
        ({"vector": ["1"]}, "[vector]"),
        ({"vector": [0] * 64}, "zero"),
        ({"id": "7", "k": True}, "[k]"),
        ({"id": "7", "k": 1001}, "k is 1001"),
        ({"id": "7", "boost": -1}, "[boost]"),
        ({"id": "7", "strategy": "best"}, "'best'"),
    ],
)
def test_bad_clauses_are_refused_by_name(url, clause, named):
    assert named in refusal(call(url, {"query": {"similar_image": clause}}))


@pytest.mark.parametrize(
    ("parameters", "body", "named"),
    [
        ("?scroll=1m", {}, "[scroll]"),
        ("?q=kind:Bag", {}, "[q]"),
        ("", {"runtime_mappings": {}}, "[runtime_mappings]"),
        ("", {"size": -1}, "[size]"),
        ("?from=x", {}, "[from]"),
        ("", {"from": 995}, "at most 1000"),
        ("", {"post_filter": similar(id="7")}, "[similar_image] can only be"),
        ("", {"query": LEATHER, "aggs": {"near": {"filter": similar(id="7")}}}, "[similar_image] can only be"),
        ("", {"query": {"bool": {"should": [similar(id="7")] * 17}}}, "at most 16"),
        ("", {"query": {"bool": {"must_not": similar(id="7", min_score=-1)}}}, "[min_score]"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(url, parameters, body, named):
    assert named in refusal(call(url + parameters, {"query": similar(id="7"), **body}))


@pytest.mark.parametrize(
    "query",
    [
        {"bool": None},
        {"bool": {"must": "x"}},
        {"bool": {"must": similar(id="7"), "filter": [3]}},
        {"bool": {"must": similar(id="7"), "filter": {"range": {"price": {"lt": "cheap"}}}}},
        {**similar(id="7"), **LEATHER},
    ],
)
def test_malformed_queries_are_the_callers_fault(url, query):
    assert refusal(call(url, {"query": query}))


def test_searches_follow_a_refit_and_a_drop(gateway, new_collection, engine):
    collection = new_collection()
    collection.add_vectors(samples.clustered(40)[0])
    url, body = f"{gateway}/{collection.name}/_search", {"query": similar(id=3)}
    before = ids(found(url, body))
    collection.refit()
    assert ids(found(url, body)) == before
    collection.drop()
    assert engine.url not in refusal(call(url, body), 404)
