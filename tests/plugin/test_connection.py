import base64
import logging
import os
import select
import socket
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

import numpy as np
import pytest
from elasticsearch import Elasticsearch
from hypothesis import given, settings
from hypothesis import strategies as st
from opensearchpy import OpenSearch

from quadlens.errors import EngineError, InputError, Unreachable
from quadlens.plugin import address
from quadlens.plugin.connection import connect, engine_error
from quadlens.plugin.local import service
from tests.servers import serving

SECRET = "hunter2-secret"


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


@pytest.fixture
def no_credentials(monkeypatch):
    for name in ("API_KEY", "USERNAME", "PASSWORD", "CA_CERTS"):
        monkeypatch.delenv(f"QUADLENS_{name}", raising=False)


@pytest.fixture
def index(engine):
    path = f"/test-{uuid.uuid4().hex}"
    engine.request("PUT", path, {"mappings": {"properties": {"n": {"type": "long"}}}})
    yield path
    engine.request("DELETE", path)


@pytest.fixture
def echo(no_credentials):
    """A server that shows what a real engine would not: the path and credentials that it was sent."""
    with serving(
        lambda request: (200, f'["{request.path}", "{request.headers["authorization"] or ""}"]'.encode())
    ) as url:
        yield url


class TestRequests:
    def test_arrays_and_text_come_back_as_sent(self, engine, index):
        matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
        path = f"{index}/_doc/{quote('a b/é?.jpg', safe='')}"
        engine.request("PUT", path, {"row": matrix[1], "column": matrix[:, 1], "n": np.int64(7), "text": "雪\n"})
        reply = engine.request("GET", path)
        assert reply["_id"] == "a b/é?.jpg"
        assert reply["_source"] == {"row": [3, 4, 5], "column": [1, 4], "n": 7, "text": "雪\n"}

    def test_bytes_are_ndjson_and_a_failed_item_is_described(self, engine, index):
        lines = b'{"index":{}}\n{"n":1}\n{"index":{}}\n{"n":"seven"}\n'
        reply = engine.request("POST", f"{index}/_bulk", lines, params={"refresh": True, "routing": None})
        assert engine.request("GET", f"{index}/_count")["count"] == 1
        item = reply["items"][1]["index"]
        error = engine_error(item["status"], item)
        assert error.status == 400
        assert "field [n]" in str(error)
        assert 'For input string: "seven"' in str(error)

    def test_a_failed_search_names_the_cause_and_not_the_shards(self, engine, index):
        with pytest.raises(EngineError, match="seven") as caught:
            engine.request("POST", f"{index}/_search", {"query": {"term": {"n": "seven"}}})
        assert "all shards failed" not in str(caught.value)
        assert {"search_phase_execution_exception", "query_shard_exception"} < caught.value.kinds

    def test_a_failed_script_names_the_cause(self, engine, index, painless):
        engine.request("POST", f"{index}/_doc", {"n": 1}, params={"refresh": True})
        query = {"script_score": {"query": {"match_all": {}}, "script": {"source": "doc['absent'].value"}}}
        with pytest.raises(EngineError, match=r"No field found for \[absent\]"):
            engine.request("POST", f"{index}/_search", {"query": query})

    @pytest.mark.parametrize("method", ["GET", "HEAD"])
    def test_a_missing_document_is_a_404(self, engine, index, method):
        with pytest.raises(EngineError, match="not found") as caught:
            engine.request(method, f"{index}/_doc/absent")
        assert (caught.value.status, caught.value.kinds) == (404, set())

    def test_a_missing_index_is_told_from_a_missing_document(self, engine):
        with pytest.raises(EngineError, match="no such index") as caught:
            engine.request("GET", "/test-absent/_doc/1")
        assert caught.value.kinds == {"index_not_found_exception"}

    def test_threads_get_their_own_replies(self, engine, index):
        with ThreadPoolExecutor(24) as threads:
            ids = threads.map(lambda n: engine.request("PUT", f"{index}/_doc/{n}", {"n": n})["_id"], range(96))
            assert list(ids) == [str(n) for n in range(96)]

    def test_an_ordinary_cluster_is_not_serverless(self, engine):
        assert engine.serverless is False

    @pytest.mark.parametrize(("status", "serverless"), [(200, True), (403, False)])
    def test_serverless_is_known_by_its_build_flavor_if_we_may_ask(self, status, serverless):
        with serving(lambda _: (status, b'{"version": {"build_flavor": "serverless"}}')) as url:
            assert connect(url).serverless is serverless

    @pytest.mark.parametrize("body", [{"when": object()}, {"text": "\ud800"}])
    def test_a_body_that_is_not_json_is_refused(self, dead_url, body):
        with pytest.raises(InputError, match="cannot be written as JSON"):
            connect(dead_url).request("POST", "/", body)

    @pytest.mark.parametrize("status", [200, 302, 502])
    def test_a_web_page_is_not_taken_for_a_reply(self, status):
        with (
            serving(lambda _: (status, b"<html>Sign in</html>")) as url,
            pytest.raises(EngineError, match="not in JSON"),
        ):
            connect(url).request("GET", "/")

    @pytest.mark.parametrize(
        ("status", "body", "said"),
        [
            (403, b'{"Message": "User: anonymous is not authorized"}', "403: User: anonymous is not authorized$"),
            (403, b'{"message": "No match.\\n\\nx-amz-security-token:secret"}', r"403: No match\.$"),
            (429, b'{"error": "Too Many Requests", "message": "Quota spent"}', "429: Too Many Requests: Quota spent$"),
            (400, b'{"error": {"code": 400, "message": "Unknown tenant"}}', "400: Unknown tenant$"),
            (503, b'"Draining"', "503: Draining$"),
            (503, b"no healthy upstream\nsecret", r"503, not in JSON: no healthy upstream\. Check"),
            (401, b"Unauthorized", r"401, not in JSON: Unauthorized\. Set QUADLENS_API_KEY"),
            (413, b"<html><style>h1 {}</style>\n<h1>Too &quot;big&quot;</h1><hr>nginx", r'JSON: Too "big" nginx\. '),
            (502, b"\xff\x1b[2J" + b"x" * 9000, r"JSON: .\[2Jx{496}\. Check"),
        ],
        ids=lambda value: value if isinstance(value, int) else "",
    )
    def test_a_proxys_own_words_are_kept(self, status, body, said):
        with serving(lambda _: (status, body)) as url, pytest.raises(EngineError, match=said) as caught:
            connect(url).request("GET", "/")
        assert caught.value.status == status


class TestHosts:
    def test_a_dead_host_is_unreachable(self, dead_url):
        with pytest.raises(Unreachable, match=f"{dead_url}: Connection refused"):
            connect(dead_url).request("GET", "/")

    @pytest.mark.parametrize("join", [",".join, ", ".join, list])
    def test_a_live_host_stands_in_for_a_dead_one(self, engine, engine_url, dead_url, join):
        dead_url = dead_url.replace("http", urlsplit(engine_url).scheme)
        several = connect(join([dead_url, engine_url]))
        names = {several.request("GET", "/_cluster/health")["cluster_name"] for _ in range(4)}
        assert names == {engine.request("GET", "/_cluster/health")["cluster_name"]}

    def test_a_request_that_times_out_is_not_sent_again(self):
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            urls = [f"http://127.0.0.1:{silent.getsockname()[1]}" for silent in (first, second)]
            with pytest.raises(Unreachable, match=r"did not answer in 0\.05 s"):
                connect(urls).request("GET", "/", timeout=0.05)
            assert len(select.select([first, second], [], [], 0)[0]) == 1

    @pytest.mark.parametrize("prefix", ["/search/es", "/search/es/"])
    def test_a_path_prefix_goes_before_every_path(self, echo, prefix):
        path, _ = connect(echo + prefix).request("GET", "/a%2Fb/_count", params={"q": "a&b c", "fields": ["x", "y"]})
        assert path == "/search/es/a%2Fb/_count?q=a%26b+c&fields=x%2Cy"

    def test_the_environment_names_the_engine(self, echo, monkeypatch):
        monkeypatch.setenv("QUADLENS_URL", echo)
        engine = connect()
        assert engine.url == echo
        assert connect(engine) is engine

    def test_a_cloud_id_names_a_host_with_tls(self, monkeypatch):
        monkeypatch.setenv("QUADLENS_CLOUD_ID", "shop:" + base64.b64encode(b"cloud.example:9243$abc$def").decode())
        assert connect().url == "https://abc.cloud.example:9243"


class TestCredentials:
    @settings(derandomize=True, deadline=None, database=None)
    @given(password=st.text(min_size=1))
    def test_any_password_survives_a_url(self, password):
        nodes, header = address.parse_urls(f"https://ann:{quote(password, safe='')}@a.example,https://b.example:9200")
        assert header == basic("ann", password)
        assert [(node.host, node.port) for node in nodes] == [("a.example", 443), ("b.example", 9200)]

    def test_options_beat_the_url_which_beats_the_environment(self, echo, monkeypatch):
        monkeypatch.setenv("QUADLENS_API_KEY", "from-environment\n")
        url = echo.replace("//", "//ann:p@ss,word@")
        assert connect(echo).request("GET", "/")[1] == "ApiKey from-environment"
        assert connect(url).request("GET", "/")[1] == basic("ann", "p@ss,word")
        assert connect(url, api_key="option").request("GET", "/")[1] == "ApiKey option"

    def test_the_local_engine_is_not_sent_the_environments_credentials(self, echo, monkeypatch, tmp_path):
        monkeypatch.setenv("QUADLENS_API_KEY", SECRET)
        monkeypatch.setenv("QUADLENS_HOME", str(tmp_path))
        service._save(service._Run("127.0.0.1", urlsplit(echo).port, pid=0, ready=True))
        monkeypatch.setattr(service, "start", lambda: echo)
        assert connect().request("GET", "/")[1] == ""
        assert connect(echo).request("GET", "/")[1] == ""

    def test_a_callers_credentials_replace_the_engines_own(self, echo):
        url = echo.replace("//", "//ann:own@")
        for client in (url, Elasticsearch(url), Elasticsearch(echo, basic_auth=("ann", "own"))):
            engine = connect(client)
            assert engine.with_authorization("Bearer caller").request("GET", "/")[1] == "Bearer caller"
            assert engine.with_authorization(None).request("GET", "/")[1] == ""
            assert engine.request("GET", "/")[1] == basic("ann", "own")

    @pytest.mark.parametrize(
        ("client", "options", "message"),
        [
            (f"ann:{SECRET}@{{host}}", {}, "URL is not valid"),
            (f"ftp://ann:{SECRET}@{{host}}", {}, "URL is not valid"),
            (f"http://ann:{SECRET}/x@{{host}}", {}, "URL is not valid"),
            (f"http://ann:1#{SECRET}@{{host}}", {}, "URL is not valid"),
            (f"http://ann:{SECRET}", {}, "URL is not valid"),
            ("", {}, "URL is not valid"),
            (f"http://ann:{SECRET}@{{host}},http://bo:x@{{host}}", {}, "different credentials"),
            (f"https://ann:{SECRET}@{{host}},http://{{host}}", {}, "mix http"),
            ("http://{host}", {"api_key": f"{SECRET}\nmore"}, "line break"),
            ("http://{host}", {"api_key": SECRET, "basic_auth": ("ann", SECRET)}, "not both"),
            ("https://{host}", {"ca_certs": "absent.pem"}, "absent.pem: No such file"),
            ("https://{host}", {"ca_certs": __file__}, "no PEM certificate"),
            (None, {"cloud_id": SECRET}, "Cloud ID is not valid"),
        ],
    )
    def test_a_mistake_is_named_without_quoting_secrets(self, dead_url, client, options, message):
        with pytest.raises(InputError, match=message) as caught:
            connect(client and client.format(host=urlsplit(dead_url).netloc), **options)
        assert SECRET not in "".join(traceback.format_exception(caught.value))

    def test_secrets_stay_out_of_logs_errors_and_reprs(self, echo, dead_url, caplog):
        caplog.set_level(logging.DEBUG)
        live, dead = (connect(url.replace("//", f"//ann:{SECRET}@")) for url in (echo, dead_url))
        with pytest.raises(Unreachable) as caught:
            dead.request("GET", "/")
        shown = "".join([caplog.text, repr(live), live.url, *traceback.format_exception(caught.value)])
        assert dead_url in caplog.text
        assert SECRET not in shown
        assert basic("ann", SECRET) not in shown


@pytest.mark.usefixtures("no_credentials")
class TestSecuredElasticsearch:
    @pytest.fixture
    def key(self, secured):
        """An API key with no privilege at all."""
        body = {"name": "test", "role_descriptors": {"nothing": {"cluster": []}}}
        return secured.connect().request("POST", "/_security/api_key", body)

    @staticmethod
    def login(engine):
        reply = engine.request("GET", "/_security/_authenticate")
        return reply["username"], reply["authentication_type"]

    def test_basic_auth(self, secured, monkeypatch):
        user, password = secured.basic_auth
        monkeypatch.setenv("QUADLENS_CA_CERTS", str(secured.ca_certs))
        assert self.login(connect(secured.url.replace("//", f"//{user}:{password}@"))) == (user, "realm")
        monkeypatch.setenv("QUADLENS_USERNAME", user)
        monkeypatch.setenv("QUADLENS_PASSWORD", password)
        assert self.login(connect(secured.url)) == (user, "realm")

    def test_api_key_in_either_form(self, secured, key):
        for api_key in (key["encoded"], f"{key['id']}:{key['api_key']}"):
            assert self.login(connect(secured.url, api_key=api_key, ca_certs=secured.ca_certs))[1] == "api_key"

    def test_a_missing_privilege_is_named(self, secured, key):
        engine = connect(secured.url, api_key=key["encoded"], ca_certs=secured.ca_certs)
        with pytest.raises(EngineError, match=r"403.*unauthorized"):
            engine.request("GET", "/_cluster/health")

    def test_a_wrong_password_says_what_to_set(self, secured):
        with pytest.raises(EngineError, match=r"401.*QUADLENS_PASSWORD") as caught:
            connect(secured.url, basic_auth=("admin", SECRET), ca_certs=secured.ca_certs).request("GET", "/_search")
        assert SECRET not in f"{caught.value} {caught.value.body}"

    def test_an_unknown_certificate_is_refused(self, secured):
        with pytest.raises(Unreachable, match=r"not trusted.*QUADLENS_CA_CERTS"):
            connect(secured.url, basic_auth=secured.basic_auth).request("GET", "/")

    def test_plain_http_to_a_tls_port_points_at_the_scheme(self, secured):
        with pytest.raises(Unreachable, match="scheme"):
            connect(secured.url.replace("https", "http")).request("GET", "/")

    def test_cloud_id(self, secured):
        # A Cloud ID's host is `ID.DOMAIN`, which can also spell a loopback address.
        first, rest = urlsplit(secured.url).netloc.split(".", 1)
        cloud_id = "test:" + base64.b64encode(f"{rest}${first}$kibana".encode()).decode()
        engine = connect(cloud_id=cloud_id, basic_auth=secured.basic_auth, ca_certs=secured.ca_certs)
        assert engine.request("POST", "/_search", {"size": 0})["timed_out"] is False

    def test_the_users_client_lends_its_credentials_and_trust(self, secured, key):
        client = Elasticsearch(secured.url, basic_auth=secured.basic_auth, ca_certs=str(secured.ca_certs))
        assert self.login(connect(client)) == ("admin", "realm")
        assert self.login(connect(client.options(api_key=key["encoded"])))[1] == "api_key"

    def test_forwarding_no_credentials_is_anonymous(self, secured):
        in_url = Elasticsearch(
            secured.url.replace("//", "//{}:{}@".format(*secured.basic_auth)), ca_certs=secured.ca_certs
        )
        for engine in (secured.connect(), connect(in_url)):
            with pytest.raises(EngineError, match="401"):
                engine.with_authorization(None).request("GET", "/_search")


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("client", [str, Elasticsearch, OpenSearch])
def test_a_forked_process_has_connections_of_its_own(client):
    def port(request):
        request.protocol_version, request.close_connection = "HTTP/1.1", False
        return 200, b"%d" % request.client_address[1]

    with serving(port) as url:
        engine = connect(client(url))
        parents = engine.request("GET", "/")
        if (child := os.fork()) == 0:
            os._exit(engine.request("GET", "/") == parents)
        assert os.waitpid(child, 0)[1] == 0
        assert engine.request("GET", "/") == parents
