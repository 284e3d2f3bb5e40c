"""An `opensearchpy.OpenSearch` as the way to a cluster, against servers that stand in for Amazon and for a proxy."""

import gzip
import hashlib
import json
import select
import socket
import ssl

import pytest
import trustme
from opensearchpy import OpenSearch, RequestsHttpConnection, Urllib3HttpConnection

from quadlens import Collection
from quadlens.errors import EngineError, Unreachable
from quadlens.plugin.connection import connect
from tests import samples
from tests.servers import serving


def signature(method, url, body):
    return hashlib.sha256(f"{method} {url} ".encode() + (body or b"")).hexdigest()


def sign_for_urllib3(method, url, body):
    return {"Authorization": signature(method, url, body)}


def sign_for_requests(request):
    request.headers["Authorization"] = signature(request.method, request.url, request.body)
    return request


SIGNERS = {Urllib3HttpConnection: sign_for_urllib3, RequestsHttpConnection: sign_for_requests}


@pytest.fixture(params=SIGNERS, ids=["urllib3", "requests"])
def kind(request, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # requests prefers these to a session's own
        monkeypatch.delenv(name, raising=False)
    return request.param


@pytest.fixture
def amazon(engine):
    """Passes a request to the engine if it is signed as it was sent."""

    def answer(request):
        url = f"http://{request.headers['host']}{request.path}"
        if request.headers["authorization"] != signature(request.command, url, request.body):
            return 403, b'{"Message": "User: anonymous is not authorized to perform: es:ESHttpGet"}'
        body = gzip.decompress(request.body) if request.headers["content-encoding"] else request.body
        headers = engine._ndjson_headers if "ndjson" in request.headers["content-type"] else engine._json_headers
        return engine._send(request.command, request.path, body or None, headers, 60)

    with serving(answer) as url:
        yield url


@pytest.mark.parametrize("compress", [False, True])
def test_every_request_is_signed(kind, amazon, new_collection, compress):
    client = OpenSearch(amazon, connection_class=kind, http_auth=SIGNERS[kind], http_compress=compress)
    collection, vectors = Collection(new_collection().name, client), samples.clustered(40)[0]
    collection.add_vectors(vectors)
    assert collection.search(vector=vectors[7], k=1).hits[0].id == "7"


def test_a_refusal_keeps_its_status_and_words(kind, amazon):
    with pytest.raises(EngineError, match="403: User: anonymous is not authorized") as caught:
        connect(OpenSearch(amazon, connection_class=kind)).request("GET", "/")
    assert caught.value.status == 403


def test_its_login_headers_and_prefix_are_kept(kind):
    def echo(request):
        return 200, json.dumps(
            [request.path, request.headers["authorization"], request.headers["x-team"], "雪"]
        ).encode()

    with serving(echo) as url:
        engine = connect(OpenSearch(f"{url}/os", connection_class=kind, http_auth=("a", "b"), headers={"x-team": "c"}))
        assert engine.request("GET", "/a%2Fb", params={"q": "d e"}) == ["/os/a%2Fb?q=d+e", "Basic YTpi", "c", "雪"]
        assert engine.url == f"{url}/os"


def test_its_trust_and_its_certificate_are_kept(kind, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    authority.issue_cert("me.example").private_key_and_cert_chain_pem.write_to_path(me := str(tmp_path / "me.pem"))
    with serving(lambda _: (200, b"{}"), tls) as url:
        assert connect(OpenSearch(url, connection_class=kind, ca_certs=ca, client_cert=me)).request("GET", "/") == {}
        with pytest.raises(Unreachable, match="not trusted"):
            connect(OpenSearch(url, connection_class=kind, client_cert=me)).request("GET", "/")


def test_its_proxy_is_kept(dead_url):
    with serving(lambda request: (200, json.dumps(request.path).encode())) as proxy:
        client = OpenSearch(dead_url, connection_class=RequestsHttpConnection)
        session = client.transport.get_connection().session
        session.trust_env, session.proxies = False, {"http": proxy}
        assert connect(client).request("GET", "/_search") == f"{dead_url}/_search"


def test_a_live_host_stands_in_for_a_dead_one(kind, dead_url):
    with serving(lambda _: (200, b"{}")) as url:
        engine = connect(OpenSearch([dead_url, url], connection_class=kind))
        assert [engine.request("GET", "/") for _ in range(3)] == [{}] * 3
    with pytest.raises(Unreachable, match="Connection refused"):
        connect(OpenSearch(dead_url, connection_class=kind)).request("GET", "/")


def test_a_request_that_times_out_is_not_sent_again(kind):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        urls = [f"http://127.0.0.1:{silent.getsockname()[1]}" for silent in (first, second)]
        with pytest.raises(Unreachable, match=r"did not answer in 0\.2 s"):
            connect(OpenSearch(urls, connection_class=kind)).request("GET", "/", timeout=0.2)
        assert len(select.select([first, second], [], [], 0)[0]) == 1
