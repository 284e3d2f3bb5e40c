"""Who borrows the gateway's credentials: its own account, and the holders of its token."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import urllib3
from opensearchpy import OpenSearch

from quadlens.errors import InputError
from quadlens.server import peers
from quadlens.server.app import create_app
from tests.plugin.accounts import account_group, curl_as, needs_second_account
from tests.server.calls import Doorman, call, found, ids, refusal

TOKEN = "a-token-of-24-characters"
PROXIED = {"x-forwarded-for": "192.0.2.1"}
LOOKUPS = [
    pytest.param(peers._ask_linux, marks=pytest.mark.skipif(sys.platform != "linux", reason="asks Linux")),
    peers._search_processes,
]


@pytest.fixture(scope="module")
def gateway(serve):
    return serve(token=TOKEN)


@pytest.fixture
def url(gateway, shop):
    return f"{gateway}/{shop.collection.name}/_search"


@needs_second_account
@pytest.mark.parametrize("account", ["nobody", "daemon"])
def test_another_account_needs_the_token(gateway, url, shop, account):
    name = shop.collection.name
    for address, *options in [
        (url,),
        (f"{gateway}/{name}/_msearch", "--data-binary", "{}\n{}\n"),
        (f"{gateway}/", "--header", "accept: application/json"),
        (f"{gateway}/_explorer/api/collections",),
        (f"{gateway}/_explorer/api/overview?index={name}",),
        (f"{gateway}/_explorer/api/model?index={name}",),
        (f"{gateway}/_explorer/api/tiles/0/0/0?index={name}",),
        (f"{gateway}/_explorer/api/search?index={name}", "--data", "{}"),
    ]:
        assert curl_as("root", address, *options)[0] == 200
        status, body = curl_as(account, address, *options)
        assert status == 401 and "token" in body and name not in body
        assert curl_as(account, address, *options, "--user", f"any:{TOKEN[:-1]}")[0] == 401
        assert curl_as(account, address, *options, "--user", f"any:{TOKEN}")[0] == 200
    assert curl_as(account, f"{gateway}/_health")[0] == 200


@pytest.mark.parametrize(
    "header", [f"Bearer {TOKEN}", f"ApiKey {TOKEN}", urllib3.make_headers(basic_auth=f"me:{TOKEN}")["authorization"]]
)
def test_the_token_in_each_form_that_clients_send(url, header):
    assert ids(found(url, {}, headers=PROXIED | {"authorization": header}))


@pytest.mark.parametrize("header", ["", "Bearer", "Basic", "Basic !", "Basic é", f"Bearer {TOKEN}x"])
def test_what_is_not_the_token(url, header):
    assert refusal(call(url, {}, headers=PROXIED | {"authorization": header}), 401)


@pytest.mark.parametrize("token", ["", "short", "long enough, with spaces", "é" * 20])
def test_a_poor_token_is_refused(engine, token):
    with pytest.raises(InputError, match="16 or more"):
        create_app(engine, token=token)


def test_the_owner_may_use_the_address_that_serve_prints(url):
    assert ids(found(url, {}, headers={"host": "0.0.0.0:9280"}))


def test_where_no_peer_can_be_identified_even_the_owner_needs_the_token(url, monkeypatch):
    def closed(*_):
        raise PermissionError

    monkeypatch.setattr(peers, "_ask_linux", closed)
    assert ids(found(url, {}))
    monkeypatch.setattr("psutil.Process.net_connections", closed)
    assert "token" in refusal(call(url, {}), 401)
    assert ids(found(url, {}, headers={"authorization": f"Bearer {TOKEN}"}))


@pytest.mark.parametrize("signs", [False, True], ids=["no login at all", "knows the gateway by its signature"])
def test_a_made_up_login_does_not_pass_where_the_cluster_would_not_check_it(running, serve, engine, shop, signs):
    doorman = Doorman(engine, "made-up", "signed")
    doorman.accepted |= set() if signs else {None}
    with running(doorman) as cluster:
        client = OpenSearch(cluster, http_auth=lambda *_: {"authorization": "ApiKey signed"}) if signs else cluster
        gateway = serve(client, token=TOKEN)
        url = f"{gateway}/{shop.collection.name}/_search"
        assert ids(found(url, {}))
        assert ids(found(url, {}, headers=PROXIED | {"authorization": f"Bearer {TOKEN}"}))
        assert "token" in refusal(call(url, {}, headers=PROXIED), 401)
        made_up = PROXIED | {"authorization": "ApiKey made-up"}
        assert "does not check logins" in refusal(call(url, {}, headers=made_up), 401)
        assert refusal(call(f"{gateway}/_explorer/api/collections", method="GET", headers=made_up), 401)


@pytest.mark.parametrize("fixed", ["", TOKEN])
def test_the_command_prints_its_token_unless_it_was_given(engine_url, shop, fixed):
    command = [sys.executable, "-m", "quadlens", "serve", "--port", "0", "--index", shop.collection.name, "--json"]
    environment = os.environ | {"QUADLENS_URL": engine_url, "QUADLENS_SERVE_TOKEN": fixed}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as server:
        try:
            ready = json.loads(server.stdout.readline())
            assert (ready["token"] is None) == bool(fixed)
            url = f"{ready['url']}/_search"
            assert call(url, {}, headers=PROXIED).status == 401
            assert ids(found(url, {}, headers=PROXIED | {"authorization": f"Bearer {fixed or ready['token']}"}))
        finally:
            server.terminate()


@contextmanager
def listening(host="127.0.0.1"):
    try:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with listener:
        listener.settimeout(60)
        yield listener, listener.getsockname()[:2]


@pytest.mark.parametrize("is_ours", LOOKUPS)
class TestPeers:
    @pytest.mark.parametrize(("host", "dialled"), [("127.0.0.1",) * 2, ("::1",) * 2, ("127.0.0.1", "::ffff:127.0.0.1")])
    def test_our_own_connection(self, is_ours, host, dialled):
        with listening("::1" if ":" in dialled else host), listening(host) as (listener, server):
            with socket.create_connection((dialled, server[1])):
                accepted, client = listener.accept()
                assert is_ours(client[:2], server)
            with accepted:  # Linux shows what is left of a closed socket as root's.
                assert not is_ours(client[:2], server)

    def test_our_listener_does_not_vouch_for_a_caller_on_its_port(self, is_ours):
        with listening() as (_, server), listening() as (_, client):
            assert not is_ours(client, server)

    @needs_second_account
    def test_another_accounts_connection(self, is_ours):
        with listening() as (listener, server):
            command = ["curl", "--silent", "--noproxy", "*", "http://{}:{}".format(*server)]
            with subprocess.Popen(command, user="daemon", group=account_group("daemon")):
                accepted, client = listener.accept()
                with accepted:
                    assert not is_ours(client, server)
