"""The inferred mappings on a real engine: it takes the rows, and queries mean what users expect."""

import uuid
from contextlib import contextmanager

import pytest

from quadlens.errors import InputError
from quadlens.indexer.metadata.cells import MAX_DEPTH, MAX_FIELDS
from quadlens.indexer.metadata.table import read_table

CATALOG = """\
id,brand,title,sku,price,added,sold,size.cm
a,Acme,Brown leather boot,00123,100,2024-01-25,true,40
b,New Balance,Red canvas sneaker,123,9,2024-02-01 10:30+0530,false,38
c,Acme,Leather bag,00124,20,2023-12-03T10:30:00.123456789Z,true,N/A
"""
LATER = [{"id": "d", "brand": 3, "title": 1984, "price": 9.5, "size": {"eu": 41}, "parts": [{"tags": ["x" * 40_000]}]}]


@contextmanager
def scratch_index(engine):
    index = f"/metadata-test-{uuid.uuid4().hex}"
    engine.request("PUT", index, {"mappings": {"dynamic": "strict"}})
    try:
        yield index
    finally:
        engine.request("DELETE", index)


def write(engine, index, source):
    [mapping] = engine.request("GET", f"{index}/_mapping").values()
    table = read_table(source, known=mapping["mappings"].get("properties", {}))
    engine.request("PUT", f"{index}/_mapping", {"properties": table.properties})
    for row in table.rows(0, len(table)):
        engine.request("POST", f"{index}/_doc", row)
    engine.request("POST", f"{index}/_refresh")


@pytest.fixture(scope="module")
def search(engine, tmp_path_factory):
    catalog = tmp_path_factory.mktemp("metadata") / "catalog.csv"
    catalog.write_text(CATALOG)
    with scratch_index(engine) as index:
        write(engine, index, catalog)
        write(engine, index, LATER)
        yield lambda **body: engine.request("POST", f"{index}/_search", body)


def ids(reply):
    return "".join(hit["_source"]["id"] for hit in reply["hits"]["hits"])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("brand:acme", "ac"),
        ({"term": {"brand": "Acme"}}, "ac"),
        ('brand:"new balance"', "b"),
        ("brand.text:balance", "b"),
        ("title:leather", "ac"),
        ("title:1984", "d"),
        ("sku:00123", "a"),
        ("price:[9.25 TO 20]", "cd"),
        ({"term": {"price": 9}}, "b"),
        ("added:[2024-01-01 TO 2024-02-01T05:00:00Z]", "ab"),
        ("sold:true", "ac"),
        ("size.cm:>39 OR size.eu:41", "ad"),
    ],
)
def test_filters(search, query, expected):
    query = {"query_string": {"query": query}} if isinstance(query, str) else query
    assert ids(search(query=query, sort="id")) == expected


def test_facets_sorting_and_bm25(search):
    buckets = search(aggs={"brands": {"terms": {"field": "brand.keyword"}}})["aggregations"]["brands"]["buckets"]
    assert {bucket["key"]: bucket["doc_count"] for bucket in buckets} == {"Acme": 2, "New Balance": 1, "3": 1}
    assert ids(search(sort="price")) == "bdca"
    assert ids(search(sort="title.keyword")) == "dacb"
    assert ids(search(query={"match": {"title": "leather"}})) == "ca"


def test_the_engine_takes_a_table_at_the_limits(engine):
    row = {".".join("a" * MAX_DEPTH): "deep"} | {f"n{i}": i for i in range(MAX_FIELDS - MAX_DEPTH - 2)}
    with scratch_index(engine) as index:
        write(engine, index, [row])
        assert engine.request("GET", f"{index}/_count")["count"] == 1
        with pytest.raises(InputError, match="more than 900 fields"):
            write(engine, index, [{"one_more": 1}])
