"""Numbers pass through the gateway as they were written, in both directions."""

import json

import pytest

from tests import samples
from tests.server.calls import call, refusal
from tests.servers import serving

NUMBERS = ["19.90", "0.12345678901234567890123", "123456789012345678901234567890", "-0", "1E+2", "1e999", "9" * 19]
LISTED = f"[{','.join(NUMBERS)}]"
CLAUSE = '{"similar_image":{"id":"1","boost":1.50,"strategy":"exact"}}'
CODES = {"2": "123456789012345678901234567890", "3": "123456789012345678901234567891"}
FILTER = ",".join(f'{{"term":{{"code":{number}}}}}' for number in (*CODES.values(), *NUMBERS[:2]))
FILTERED = f'{{"bool":{{"must":{CLAUSE},"filter":{{"bool":{{"should":[{FILTER}]}}}}}}}}'
SEARCHES = {
    "no clause": f'{{"query":{{"bool":{{"should":[{FILTER}]}}}}}}',
    "ranked": f'{{"query":{FILTERED}}}',
    "ranked, whole source": f'{{"query":{FILTERED},"_source":true}}',
    "completed": f'{{"query":{FILTERED},"aggs":{{"best":{{"top_hits":{{}}}}}}}}',
    "rewritten": f'{{"query":{FILTERED},"sort":["_doc"]}}',
}


def spelled(text):
    return json.loads(text, parse_float=str, parse_int=str)


@pytest.fixture(scope="module")
def name(new_collection, engine):
    """A collection in which documents 2 and 3 hold the numbers, and each has a long one as its keyword."""
    collection = new_collection()
    collection.add_vectors(samples.clustered(40)[0])
    mapping = {"code": {"type": "keyword"}, "kept": {"type": "object", "enabled": False}}
    engine.request("PUT", f"/{collection.name}/_mapping", {"properties": mapping})
    for id, code in CODES.items():
        ours = json.dumps(engine.request("GET", f"/{collection.name}/_source/{id}")["quadlens"])
        lines = f'{{"index":{{"_id":"{id}"}}}}\n{{"quadlens":{ours},"code":{code},"kept":{{"numbers":{LISTED}}}}}\n'
        assert not engine.request("POST", f"/{collection.name}/_bulk?refresh", lines.encode())["errors"]
    return collection.name


@pytest.fixture(scope="module")
def gateway(serve, engine):
    """A gateway's URL, and the bodies that reach the engine."""
    bodies = []

    def forward(request):
        bodies.append(request.body.decode())
        return engine._send(request.command, request.path, request.body or None, engine._json_headers, 60)

    with serving(forward) as cluster:
        yield serve(cluster), bodies


@pytest.mark.parametrize("pretty", ["", "?pretty"])
@pytest.mark.parametrize("route", ["_search", "_msearch"])
@pytest.mark.parametrize("kind", SEARCHES)
def test_both_directions(gateway, name, kind, route, pretty):
    url, bodies = gateway
    bodies.clear()
    reply = call(f"{url}/{name}/{route}{pretty}", SEARCHES[kind] if route == "_search" else f"{{}}\n{SEARCHES[kind]}\n")
    assert reply.status == 200 and (b'\n  "took": ' in reply.data) == bool(pretty)
    answer = spelled(reply.data) if route == "_search" else spelled(reply.data)["responses"][0]

    filtered = [body for body in bodies if '"code"' in body]
    assert filtered and all(FILTER in body for body in filtered)
    hits = answer["hits"]["hits"]
    assert {hit["_id"]: hit["_source"]["code"] for hit in hits} == CODES
    assert all(
        ("vector" in hit["_source"]["quadlens"]) == (kind in ("no clause", "ranked, whole source")) for hit in hits
    )
    hits += answer["aggregations"]["best"]["hits"]["hits"] if kind == "completed" else []
    assert all(hit["_source"]["kept"]["numbers"] == NUMBERS for hit in hits)


def test_every_spelling_reaches_the_engine(gateway, name):
    url, bodies = gateway
    body = f'{{"query":{{"terms":{{"code":{LISTED}}}}}}}'
    call(f"{url}/{name}/_search", body)
    assert bodies[-1] == body


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ('{"query":{"similar_image":{"id":"1","effort":1e999}}}', "too large"),
        ('{"query":{"similar_image":{"id":"1","k":1.0}}}', "whole number"),
        ('{"query":{"similar_image":{"id":"1"}},"size":1.5}', "whole number"),
        ('{"min_score":NaN}', "not valid JSON"),
        ('{"\\udc00":1}', "not valid JSON"),
    ],
)
def test_what_the_gateway_reads_itself_is_still_checked(gateway, name, body, named):
    assert named in refusal(call(f"{gateway[0]}/{name}/_search", body))
