"""Every way of searching, on an index of the user's with routing, awkward ids and a document that has no picture."""

import json
import secrets
from urllib.parse import quote, urlencode

import pytest

from quadlens import Collection
from quadlens.plugin import generation
from quadlens.plugin.kibana.objects import saved_objects
from tests.samples import Palette, clustered, ids, paint
from tests.server import calls

PICTURED = [f'sku "{number}"' for number in range(8)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return tmp_path_factory.mktemp("photos")


@pytest.fixture(scope="module", params=["first fit", "refitted"])
def products(request, engine, photos):
    name = f"test-attached-{secrets.token_hex(4)}"
    engine.request("PUT", f"/{name}", {"settings": {"number_of_shards": 2}})
    documents = {"bare": {"title": "polish", "brand": "c"}}
    for number, id in enumerate(PICTURED):
        paint(photos / f"{number}.png", number)
        documents[id] = {"title": f"shoe {number}", "brand": "ab"[number % 2], "photo": f"{number}.png"}
    for id, source in documents.items():
        engine.request("PUT", f"/{name}/_doc/{quote(id)}", source, params={"routing": source["brand"]})
    collection = Collection(name, engine, embedder=Palette())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(generation, "RECHECK_SECONDS", 0.05)
        collection.attach(image_field="photo", root=photos)
        if request.param == "refitted":
            collection.refit()
        yield collection
        collection.detach()
    engine.request("DELETE", f"/{name}")


@pytest.fixture(scope="module")
def site(serve):
    return serve()


def exact(products):
    return ids(products.search(like=PICTURED[0], strategy="exact"))


def test_the_gateway(site, products):
    query = {"query": calls.similar(id=PICTURED[0])}
    assert calls.ids(calls.found(f"{site}/{products.name}/_search", query)) == exact(products)
    counted = calls.found(
        f"{site}/{products.name}/_search", query | {"aggs": {"a": {"terms": {"field": "brand.keyword"}}}}
    )
    assert [(one["key"], one["doc_count"]) for one in counted["aggregations"]["a"]["buckets"]] == [("b", 4), ("a", 3)]


def test_the_explorer(site, products):
    def ask(path, **query):
        url = f"{site}/_explorer/api/{path}?{urlencode({'index': products.name, **query})}"
        return calls.found(url, {}) if path == "search" else calls.found(url, None, method="GET")

    assert products.name in ask("collections")["names"]
    assert ask("overview")["count"] == len(PICTURED)
    assert sorted(hit["id"] for hit in ask("search")["hits"]) == PICTURED
    hits = ask("search", like=PICTURED[0])["hits"]
    assert [hit["id"] for hit in hits] == exact(products)
    assert all(hit["place"] and hit["thumbnail"] for hit in hits)
    cells = ask("tiles/0/0/0")["cells"]
    assert sorted(picture["id"] for cell in cells for picture in cell["pictures"]) == PICTURED


@pytest.mark.usefixtures("mustache")
def test_the_template(engine, products):
    (example,) = products.read(lambda reader: reader.generation.sources(PICTURED[:1], True)).values()
    body = {"id": products.store_template(), "params": {"like": example["quadlens"]}}
    assert calls.ids(engine.request("POST", f"/{products.name}/_search/template", body)) == exact(products)


def test_a_batch(products):
    ((names, vectors),) = products.read(lambda reader: list(reader.generation.named_vectors([])))
    results = products.search_many(vectors, k=1)
    assert [ids(result) for result in results] == [[id] for id in names]
    assert sorted(result.hits[0].source["photo"] for result in results) == [f"{number}.png" for number in range(8)]


def test_kibanas_table(products):
    _, table, *_ = products.read(lambda reader: saved_objects(reader.generation, "http://localhost:9280"))
    assert {"quadlens.thumbnail", "quadlens.id"} < set(table["attributes"]["columns"])
    query = json.loads(table["attributes"]["kibanaSavedObjectMeta"]["searchSourceJSON"])["query"]["query"]
    assert products.read(lambda reader: reader.generation.count({"query_string": {"query": query}})) == len(PICTURED)


@pytest.fixture
def tenants(engine, monkeypatch):
    """The name of an index of 30 rows, which are dealt out among the aliases NAME-a, NAME-b and NAME-c."""
    monkeypatch.setattr(generation, "RECHECK_SECONDS", 0)
    name = f"test-attached-{secrets.token_hex(4)}"
    aliases = {f"{name}-{tenant}": {"filter": {"term": {"tenant": tenant}}} for tenant in "abc"}
    mappings = {"properties": {"tenant": {"type": "keyword"}}}
    engine.request("PUT", f"/{name}", {"mappings": mappings, "aliases": aliases | {f"{name}-all": {}}})
    for row, vector in enumerate(clustered(30, 8)[0]):
        engine.request("PUT", f"/{name}/_doc/{row}", {"v": vector.tolist(), "tenant": "abc"[row % 3]})
    yield name
    engine.request("DELETE", f"/{name},quadlens.{name}.model?ignore_unavailable=true")


def listed(site, prefix):
    names = calls.found(f"{site}/_explorer/api/collections", None, method="GET")["names"]
    return [name for name in names if name.startswith(prefix)]


def tenants_at(site, name):
    return {hit["_source"]["tenant"] for hit in calls.found(f"{site}/{name}/_search", {"size": 30})["hits"]["hits"]}


def test_what_a_filtered_alias_hides_is_not_served(engine, site, serve, tenants):
    a, b = (Collection(f"{tenants}-{tenant}", engine) for tenant in "ab")
    a.attach(vector_field="v")
    assert listed(site, tenants) == [a.name]
    for hidden in (tenants, f"{tenants}-all", b.name):
        calls.refusal(calls.call(f"{site}/{hidden}/_search", {}), 404)
        calls.refusal(calls.call(f"{site}/_explorer/api/search?index={hidden}&text=b", {}), 404)

    b.attach()
    Collection(tenants, engine).refit()
    assert listed(site, tenants) == [a.name, b.name]
    assert (tenants_at(site, a.name), tenants_at(site, b.name)) == ({"a"}, {"b"})
    assert {hit.source["tenant"] for hit in a.search(like="0", k=30).hits} == {"a"}
    assert tenants_at(serve(index=tenants), tenants) == set("abc")

    Collection(f"{tenants}-all", engine).attach()
    a.attach()
    assert listed(site, tenants) == [tenants]
    assert tenants_at(site, tenants) == set("abc")


def test_what_ignores_an_aliass_filter_is_refused(engine, site, tenants):
    Collection(f"{tenants}-a", engine).attach(vector_field="v")
    url, terms = f"{site}/{tenants}-a/_search", {"field": "tenant"}
    for form, body in [
        ("suggest", {"suggest": {"s": {"text": "b", "term": terms}}}),
        ("min_doc_count", {"aggs": {"t": {"terms": terms | {"min_doc_count": 0}}}}),
        ("min_doc_count", {"aggs": {"t": {"terms": terms | {"min_doc_count": "0"}}}}),
        ("significant_terms", {"aggs": {"g": {"global": {}, "aggs": {"t": {"significant_terms": terms}}}}}),
    ]:
        for query in ({"match_all": {}}, calls.similar(id="0")):
            assert f"[{form}]" in calls.refusal(calls.call(url, body | {"query": query}))
    join = {"has_child": {"type": "note", "query": {"match_all": {}}}}
    beside = {"query": {"bool": {"must": calls.similar(id="0"), "filter": join}}}
    explored = f"{site}/_explorer/api/search?" + urlencode({"index": f"{tenants}-a", "filter": json.dumps(join)})
    for reply in (calls.call(url, beside), calls.call(explored, {})):
        assert "does not support [has_child]" in calls.refusal(reply)
    counted = calls.found(url, {"aggs": {"g": {"global": {}, "aggs": {"t": {"terms": terms | {"min_doc_count": 1}}}}}})
    assert [bucket["key"] for bucket in counted["aggregations"]["g"]["t"]["buckets"]] == ["a"]


def test_a_rerun_records_the_alias_in_an_older_manifest(engine, site, tenants):
    a = Collection(f"{tenants}-a", engine)
    a.attach(vector_field="v")
    meta = engine.request("GET", f"/{tenants}/_mapping")[tenants]["mappings"]["_meta"]
    meta["quadlens"]["attached"] = {"field": "v"}
    engine.request("PUT", f"/{tenants}/_mapping", {"_meta": meta})
    assert listed(site, tenants) == [tenants]
    a.attach()
    assert listed(site, tenants) == [a.name]
    calls.refusal(calls.call(f"{site}/{tenants}/_search", {}), 404)
