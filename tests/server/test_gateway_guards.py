"""Whom the gateway answers, with whose credentials, and within what limits."""

import base64
import gzip
import io
import json
import socket
from urllib.parse import urlencode

import pytest
from PIL import Image

from quadlens.plugin.connection import connect
from quadlens.server import limits
from quadlens.server.app import create_app
from tests import samples
from tests.server.calls import Doorman, call, found, ids, refusal, similar

RED = {"query": similar(describe="red")}
TOKEN = "a-token-of-24-characters"


@pytest.fixture(scope="module")
def gateway(serve):
    return serve(hosts=["Search.example"], token=TOKEN)


@pytest.fixture
def url(gateway, gallery):
    return f"{gateway}/{gallery.name}/_search"


@pytest.fixture(scope="module")
def other_index(engine, gallery):
    name = f"quadlens.{gallery.name}-plain"
    engine.request("PUT", f"/{name}/_doc/1", {"secrets": ["food"]}, params={"refresh": True})
    yield name
    engine.request("DELETE", f"/{name}")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"host": "search.example", "origin": "https://search.example"}, 200),
        ({"host": "other.example"}, 403),
        ({"host": "127.0.0.1.other.example"}, 403),
        ({"host": "other.example", "origin": "http://other.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_host_and_origin(gateway, url, headers, status):
    headers = headers | {"authorization": f"Bearer {TOKEN}"}  # Under another name, the owner looks like a proxy.
    assert call(url, RED, headers=headers).status == status
    assert call(f"{gateway}/", method="GET", headers=headers).status == status


def test_only_collections_are_served(gateway, serve, gallery, shop, other_index):
    for name in (other_index, "absent", "_all", "*", f"{gallery.name},{other_index}", f"quadlens.{gallery.name}.model"):
        assert f"no such index [{name}]" in refusal(call(f"{gateway}/{name}/_search", {}), 404)
    assert "[index]" in refusal(call(f"{gateway}/_search", {}))
    names = found(f"{gateway}/", None, method="GET", headers={"accept": "application/json"})["collections"]
    assert {gallery.name, shop.collection.name} <= set(names) and other_index not in names

    only = serve(index=gallery.name)
    assert ids(found(f"{only}/_search", RED))
    assert refusal(call(f"{only}/{shop.collection.name}/_search", {}), 404)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("DELETE", "", 404), ("PUT", "/_doc/1", 404), ("POST", "/_delete_by_query", 404), ("DELETE", "/_search", 405)],
)
def test_it_only_reads(gateway, gallery, method, path, status):
    assert "only reads" in refusal(call(f"{gateway}/{gallery.name}{path}", {}, method), status)


def test_no_filter_of_the_explorer_reads_another_index(gateway, gallery, other_index):
    lookup = {"terms": {"category": {"index": other_index, "id": "1", "path": "secrets"}}}
    query = urlencode({"index": gallery.name, "filter": json.dumps(lookup)})
    for path, body, method in [("search", {}, "POST"), ("tiles/0/0/0", None, "GET")]:
        assert "[terms] lookup" in refusal(call(f"{gateway}/_explorer/api/{path}?{query}", body, method))


def test_no_search_reads_another_index(url, other_index):
    lookup = {"terms": {"category": {"index": other_index, "id": "1", "path": "secrets"}}}
    wrapper = {"wrapper": {"query": base64.b64encode(b'{"match_all": {}}').decode()}}
    runtime = {"x": {"type": "lookup", "target_index": other_index, "input_field": "a", "target_field": "b"}}
    for body, named in [
        ({"query": lookup}, "[terms] lookup"),
        ({"query": {"bool": {"must": RED["query"], "filter": [lookup]}}}, "[terms] lookup"),
        ({"aggs": {"a": {"filter": lookup}}}, "[terms] lookup"),
        ({"query": {"more_like_this": {"like": ["a", {"_index": other_index, "_id": "1"}]}}}, "[more_like_this]"),
        ({"query": {"geo_shape": {"quadlens.point": {"indexed_shape": {"id": "1"}}}}}, "[indexed_shape]"),
        ({"query": {"percolate": {"field": "a", "index": other_index, "id": "1"}}}, "[percolate]"),
        ({"query": wrapper}, "[wrapper]"),
        ({"aggs": {"a": {"filters": {"filters": {"match": wrapper}}}}}, "[wrapper]"),
        ({"suggest": {"a": {"phrase": {"collate": {"query": {"source": "{}"}}}}}}, "[collate]"),
        ({"runtime_mappings": runtime}, "[lookup]"),
        ({"pit": {"id": "1"}}, "[pit]"),
        ({"search_pipeline": {}}, "[search_pipeline]"),
    ]:
        assert named in refusal(call(url, body))
    for parameter in ("source", "index", "search_pipeline"):
        assert f"[{parameter}]" in refusal(call(f"{url}?{parameter}={other_index}"))


def test_fields_may_be_named_like_refused_forms(url):
    harmless = [{"match": {"wrapper": {"query": "foil"}}}, {"term": {"type": "lookup"}}, {"term": {"similar_image": 1}}]
    assert len(ids(found(url, {"query": {"bool": {"must": RED["query"], "should": harmless}}}))) == 10


def test_a_path_is_never_opened(url):
    assert "no path" in refusal(call(url, {"query": similar(image=str(samples.PICTURES / "mammals/tiger.webp"))}))
    assert "not a JPEG" in refusal(call(url, {"query": similar(image="/valid/as/Base64")}))


@pytest.fixture
def guarded(running, engine, gallery):
    """Return a cluster that takes two keys, and a gateway with one. A header makes a caller look remote."""
    doorman = Doorman(engine, "servers", "callers")
    with running(doorman) as cluster:
        app = create_app(connect(cluster, api_key="servers"), embedder=samples.Palette())

        async def disguising(scope, receive, send):
            remote = (b"test-remote", b"yes") in scope.get("headers", ())
            await app({**scope, "client": ("192.0.2.1", 1)} if remote else scope, receive, send)

        with running(disguising) as gateway:
            yield doorman, gateway, f"{gateway}/{gallery.name}/_search"


@pytest.mark.parametrize(
    ("headers", "sent", "status"),
    [
        ({}, "ApiKey servers", 200),
        ({"authorization": "ApiKey callers"}, "ApiKey callers", 200),
        ({"authorization": "ApiKey wrong"}, "ApiKey wrong", 401),
        ({"test-remote": "yes"}, None, 401),
        ({"test-remote": "yes", "x-forwarded-for": "127.0.0.1"}, None, 401),
        ({"test-remote": "yes", "authorization": "ApiKey callers"}, "ApiKey callers", 200),
        ({"x-forwarded-for": "192.0.2.1"}, None, 401),
        ({"host": "192.0.2.1"}, None, 401),
    ],
)
def test_each_caller_uses_their_own_credentials(guarded, headers, sent, status):
    doorman, gateway, url = guarded
    found(url, RED)  # What this leaves in caches is not for the next caller.
    doorman.requests.clear()
    reply = call(url, RED, headers=headers)
    assert reply.status == status and ("www-authenticate" in reply.headers) == (status == 401)
    assert call(url.replace("_search", "_msearch"), "{}\n{}\n", headers=headers).status == status
    assert call(f"{gateway}/_health", method="GET", headers=headers).status == 200
    # Before a caller's own login counts, the gateway checks that the cluster turns away a search with none.
    checked = {None} if "authorization" in headers else set()
    assert {request.headers.get("authorization") for request in doorman.requests} == {sent} | checked


def test_no_other_header_reaches_the_engine(guarded):
    doorman, gateway, url = guarded
    private = {"origin": gateway, "cookie": "a=b", "es-security-runas-user": "admin"}
    found(url, RED, headers=private)
    assert doorman.requests and not any(name in request.headers for request in doorman.requests for name in private)


def test_health_fails_with_the_engine_and_keeps_its_address(gateway, serve):
    assert found(f"{gateway}/_health", None, method="GET") == {"status": "ok"}
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        port = str(silent.getsockname()[1])
        orphan = serve(f"http://127.0.0.1:{port}")
        assert port not in refusal(call(f"{orphan}/_health", method="GET"), 503)
        assert port not in refusal(call(f"{orphan}/images/_search", RED), 503)


def test_limits_of_size(url):
    too_long = str(limits.MAX_BODY_BYTES + 1)
    assert "MiB" in refusal(call(url, b"", headers={"content-length": too_long, "connection": "close"}), 413)
    assert "MiB" in refusal(call(url, iter([b" " * (limits.MAX_BODY_BYTES + 1)])), 413)
    swollen = gzip.compress(b" " * (limits.MAX_BODY_BYTES + 1), 1)
    assert "MiB" in refusal(call(url, swollen, headers={"content-encoding": "gzip"}), 413)
    assert "values" in refusal(call(url, {"query": similar(vector=[0] * limits.MAX_VALUES)}), 413)
    assert "characters" in refusal(call(url, {"query": similar(describe="red " * limits.MAX_DESCRIPTION)}))


def test_the_limit_of_pixels(url):
    huge = io.BytesIO()
    Image.new("1", (12_000, 12_000)).save(huge, "PNG", compress_level=1)
    assert "pixels" in refusal(call(url, {"query": similar(image=base64.b64encode(huge.getvalue()).decode())}))


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b'{"a":' * 101 + b"1" + b"}" * 101, "nested"),
        (b"[" * 50_000, "not valid JSON"),
        (b"{'query': 1}", "not valid JSON"),
        (b'{"a": "\xff"}', "not valid JSON"),
        (b"[]", "JSON object"),
    ],
    ids=["deep", "deeper", "quotes", "encoding", "array"],
)
def test_bad_json(url, body, named):
    assert named in refusal(call(url, body))


def test_bodies_as_tools_send_them(url):
    text, expected = b'{"query": {"similar_image": {"describe": "red"}}}', ids(found(url, RED))
    assert ids(found(url, b"\xef\xbb\xbf" + text)) == expected
    assert ids(found(url, gzip.compress(text), headers={"content-encoding": "gzip"})) == expected
    assert ids(found(url, text, method="GET")) == expected
