import ipaddress
import json
import os
import shutil
import socket
import ssl
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
import urllib3

from quadlens.errors import EngineError, InputError, Unreachable
from quadlens.plugin.connection import connect
from quadlens.plugin.local import account, certificate, install, node, service
from quadlens.plugin.local.login import INDEX_PREFIX, Login
from tests.engines import scratch_folder
from tests.plugin.accounts import curl_as, needs_second_account, run_as
from tests.servers import serving

ENGINE_COMMAND = [sys.executable, "-c", "from quadlens.cli.engine import engine; engine()"]
HTTP = urllib3.PoolManager(retries=False, timeout=60)


def run(verb):
    return json.loads(subprocess.run([*ENGINE_COMMAND, verb, "--json"], check=True, stdout=subprocess.PIPE).stdout)


def without_login(url):
    return f"http://{url.rpartition('@')[2]}"


def listening():
    sockets = psutil.Process(service.status().pid).net_connections()
    return [(s.laddr.ip.removeprefix("::ffff:"), s.laddr.port) for s in sockets if s.status == psutil.CONN_LISTEN]


def node_port():
    (address,) = (address for address in listening() if not service.listens_at(*address))
    return address


def is_heard_on_the_node_port(*certificate_and_key):
    """Whether the node reads what is sent, which it shows by saying that this is not its HTTP port."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate_and_key:
        context.load_cert_chain(*certificate_and_key)
    with (
        suppress(ssl.SSLError, ConnectionError),
        socket.create_connection(node_port(), timeout=60) as plain,
        context.wrap_socket(plain) as secured,
    ):
        secured.sendall(b"GET / HTTP/1.1\r\n\r\n")
        return b"not an HTTP port" in secured.recv(100)
    return False


def login_indices():
    return list(connect().request("GET", f"/{INDEX_PREFIX}*/_alias"))


def remove_engine():
    service.stop()
    shutil.rmtree(service.status().folder, ignore_errors=True)  # root's lies outside a private home


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("QUADLENS_HOME", str(tmp_path / "home"))
    yield tmp_path / "home"
    remove_engine()


class TestRunningEngine:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def home(cls, tmp_path_factory):
        private = tmp_path_factory.mktemp("private")
        private.chmod(0o700)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("QUADLENS_HOME", str(private / "Application Support" / "café"))
            yield private / "Application Support" / "café"
            remove_engine()

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def race(cls, home):
        """What three commands print when all of them find the engine stopped."""
        commands = [subprocess.Popen([*ENGINE_COMMAND, "start", "--json"], stdout=subprocess.PIPE) for _ in range(3)]
        return [json.loads(command.communicate()[0]) for command in commands]

    def test_racing_commands_start_one_engine_that_outlives_them(self, race):
        state = run("status")
        assert state["running"]
        assert race == [state] * 3
        assert [process.pid for process in psutil.process_iter() if node.find(process.pid, Path(state["folder"]))] == [
            state["pid"]
        ]

    def test_it_listens_on_loopback_only(self):
        hosts = [host for host, _ in listening()]
        assert len(hosts) == 2  # HTTP, and the port on which nodes talk to each other
        assert all(ipaddress.ip_address(host).is_loopback for host in hosts)

    def test_its_node_port_takes_its_own_certificate_only(self, home, tmp_path):
        another_homes = tmp_path / "node.pem"
        another_homes.write_text("".join(certificate.self_signed()))
        assert is_heard_on_the_node_port(home / "engine/config/node.pem", home / "engine/config/node.key")
        assert not is_heard_on_the_node_port(another_homes)
        assert not is_heard_on_the_node_port()
        with socket.create_connection(node_port(), timeout=60) as plain, suppress(ConnectionError):
            plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert b"not an HTTP port" not in plain.recv(100)

    def test_its_owner_is_refused_nothing_that_spans_all_indices(self):
        engine = connect()
        engine.request("PUT", "/_index_template/wide", {"index_patterns": ["wide-*"], "template": {}})
        engine.request("PUT", "/_search/pipeline/wide", {"response_processors": []})
        engine.request("PUT", "/_scripts/wide", {"script": {"lang": "painless", "source": "1"}})
        engine.request("PUT", "/wide-1", {"aliases": {"former": {}}})
        actions = [{"remove": {"index": "*", "alias": "former"}}, {"add": {"index": "wide-*", "alias": "wide"}}]
        engine.request("POST", "/_aliases", {"actions": actions})
        rows = b'{"index":{"_index":"wide","_id":"1"}}\n{"n":1}\n'
        assert not engine.request("POST", "/_bulk", rows, params={"require_alias": True})["errors"]
        for path in ("/*i*/_refresh", "/_refresh", "/_flush"):
            assert not engine.request("POST", path)["_shards"]["failed"]
        for path in ("/_mapping", "/_stats", "/_cat/indices", "/_aliases", "/_settings"):
            assert "wide-1" in str(engine.request("GET", path))
        engine.request("PUT", "/_all/_settings", {"index.max_result_window": 10_000})

        assert engine.request("POST", "/_mget", {"docs": [{"_index": "wide", "_id": "1"}]})["docs"][0]["found"]
        query = {"query": {"script_score": {"query": {"term": {"n": 1}}, "script": {"id": "wide"}}}}
        (reply,) = engine.request("POST", "/_msearch", f'{{"index":"*"}}\n{json.dumps(query)}\n'.encode())["responses"]
        assert reply["hits"]["total"]["value"] == 1
        first = engine.request("POST", "/_search", query, params={"scroll": "1m", "search_pipeline": "wide"})
        assert len(first["hits"]["hits"]) == 1
        assert not engine.request("POST", "/_search/scroll", {"scroll_id": first["_scroll_id"]})["hits"]["hits"]
        assert engine.request("DELETE", "/_search/scroll", {"scroll_id": first["_scroll_id"]})["succeeded"]

    def test_it_keeps_no_audit_log(self):
        assert not connect().request("GET", "/*audit*/_alias")

    @pytest.mark.skipif(sys.platform == "darwin", reason="macOS has one loopback address")
    def test_its_address_is_not_the_one_a_page_would_guess(self):
        assert not urlsplit(service.status().url).hostname.startswith("127.0.0.")

    @pytest.mark.parametrize("origin", ["https://page.example", "null", "http://localhost:3000"])
    def test_a_request_from_a_web_page_is_not_carried_out(self, origin):
        url = f"{without_login(service.status().url)}/page"
        login = urllib3.make_headers(basic_auth=urllib3.util.parse_url(service.status().url).auth)
        HTTP.request("PUT", url, headers=login)
        assert HTTP.request("POST", f"{url}/_close", headers=login | {"Origin": origin}).status == 403
        assert HTTP.request("GET", f"{url}/_search", headers=login | {"Origin": origin}).status == 403
        assert HTTP.request("GET", f"{url}/_search", headers=login).status == 200

    @pytest.mark.parametrize("login", [None, "quadlens:", "quadlens:guess", "admin:admin"])
    def test_it_carries_out_nothing_without_its_login(self, login):
        url, headers = without_login(service.status().url), urllib3.make_headers(basic_auth=login)
        for method, path in [("GET", "/"), ("GET", "/_cat/indices"), ("GET", "/_search"), ("PUT", "/uninvited")]:
            reply = HTTP.request(method, url + path, headers=headers)
            assert (reply.status, reply.data) == (401, b"Unauthorized")
        assert connect().request_if_exists("GET", "/uninvited") is None

    def test_the_password_is_shown_only_where_it_is_asked_for(self, home):
        state = service.status()
        password = urlsplit(state.url).password
        with pytest.raises(EngineError) as caught:
            connect(state.url, basic_auth=("quadlens", "guess")).request("GET", "/")
        process, engine = psutil.Process(state.pid), connect()
        shown = [
            *(subprocess.check_output([*ENGINE_COMMAND, verb]) for verb in ("start", "status")),
            *(state, engine, caught.value, process.cmdline(), engine.request("GET", "/_nodes")),
            *(
                file.read_bytes()
                for file in (home / "engine").rglob("*")
                if file.is_file() and "data" not in file.parts
            ),
        ]
        assert len(password) >= 32 and password not in repr(shown)
        assert without_login(state.url).encode() in shown[1]

    def test_its_login_goes_to_no_other_host(self, monkeypatch):
        for name in ("API_KEY", "USERNAME", "PASSWORD"):
            monkeypatch.delenv(f"QUADLENS_{name}", raising=False)
        seen = []
        with serving(lambda request: seen.append(request.headers["authorization"]) or (200, b"{}")) as other:
            engine = connect([without_login(service.status().url), other])
            for _ in range(2):
                with suppress(EngineError):
                    engine.request("GET", "/")
        assert seen == [None]

    def test_its_files_are_closed_to_other_accounts(self, home):
        for path in (home / "engine.json", home / "engine", home.parent.parent):
            assert not path.stat().st_mode & stat.S_IRWXO
        assert stat.S_IMODE((home / "engine.password").stat().st_mode) == 0o600
        assert not (home / "engine/data").stat().st_mode & stat.S_IRWXG

    def test_finding_it_again_loads_no_installer(self):
        code = (
            "import sys; from quadlens.plugin.connection import connect; print(connect().url, 'rattler' in sys.modules)"
        )
        assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
            without_login(service.status().url),
            "False",
        ]

    def test_data_and_address_survive_a_restart(self):
        engine = connect()
        engine.request("PUT", "/kept/_doc/1", {"colour": "teal"})
        before = service.status()

        stopped = run("stop")
        assert (stopped["running"], stopped["url"]) == (False, None)
        with pytest.raises(Unreachable):
            engine.request("GET", "/")

        assert connect(without_login(before.url))._headers.get("authorization") is None  # Anyone may listen there now.

        assert connect().url == without_login(before.url) and service.status().url == before.url
        assert service.status().pid != before.pid
        assert engine.request("GET", "/kept/_search")["hits"]["hits"][0]["_source"] == {"colour": "teal"}


class TestUpgradedHome:
    """A home that every account can enter, whose engine was started without a login and is still running."""

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def home(cls):
        with scratch_folder() as folder, pytest.MonkeyPatch.context() as patch:
            patch.setenv("QUADLENS_HOME", str(folder))
            yield folder
            remove_engine()

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def upgrade(cls, home):
        """The URL as its owner saved it, and the first connection to it."""
        address = node.free_address()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(account, "_spare_id", lambda: 65534)  # Root's ran as `nobody`.
            process = node.launch(install.install(), home / "engine", address, heap="512m")
        service._save(service._Run(*address, process.pid, ready=True))
        node.wait_until_ready(process, home / "engine", address, authorization="")
        saved = service.status().url
        assert HTTP.request("PUT", f"{saved}/kept/_doc/1", json={"colour": "teal"}).status == 201
        return saved, connect(saved)

    def test_the_saved_url_works_for_the_owner_alone(self, upgrade):
        saved, engine = upgrade
        assert engine.request("GET", "/kept/_source/1") == {"colour": "teal"}
        assert engine.request("PUT", "/kept/_doc/2", {})["result"] == "created"
        assert HTTP.request("GET", f"{saved}/kept/_source/1").status == 401
        assert without_login(service.status().url) == saved

    @needs_second_account
    @pytest.mark.parametrize("stranger", ["nobody", "daemon"])
    def test_another_account_gets_in_by_neither_port_nor_file(self, home, upgrade, stranger):
        assert curl_as("root", f"{service.status().url}/kept/_source/1") == (200, '{"colour":"teal"}')
        assert curl_as(stranger, f"{upgrade[0]}/kept/_source/1")[0] == 401
        assert run_as(stranger, "ls", home).returncode == 0
        assert b"denied" in run_as(stranger, "cat", home / "engine.password").stderr
        assert b"denied" in run_as(stranger, "ls", home / "engine/data").stderr
        assert b"denied" in run_as(stranger, "cat", home / "engine/config/node.key").stderr
        assert curl_as(stranger, "https://{}:{}".format(*node_port()), "--insecure", "--http0.9") == (0, "")

    def test_deleting_the_password_replaces_it(self, home, upgrade):
        (home / "engine.password").unlink()
        assert connect().request("GET", "/kept/_source/1") == {"colour": "teal"}
        with pytest.raises(EngineError, match="401"):
            upgrade[1].request("GET", "/")
        assert login_indices() == [Login.saved().index]

    def test_a_damaged_login_index_is_named_with_the_way_out(self, home, monkeypatch):
        (settings,) = connect().request("GET", f"/{Login.saved().index}/_settings").values()
        service.stop()
        shutil.rmtree(home / "engine/data/nodes/0/indices" / settings["settings"]["index"]["uuid"] / "0")
        with monkeypatch.context() as patch:
            patch.setattr(node, "LOGIN_TIMEOUT", 5)
            with pytest.raises(Unreachable, match=r"cannot load its login.*free disk space.*delete .*engine\.password"):
                service.start()
        (home / "engine.password").unlink()

        # The start that makes the new login is killed once it has made the index, and before it has filled it.
        indices = home / "engine/data/nodes/0/indices"
        before = set(indices.iterdir())
        _, process, _ = service._launch(service._latest_run())
        while set(indices.iterdir()) <= before:
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
        process.wait()

        assert connect().request("GET", "/kept/_source/1") == {"colour": "teal"}
        assert login_indices() == [Login.saved().index]

    def test_a_disk_with_no_byte_left_is_named_at_once(self, monkeypatch):
        service.start()
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        with pytest.raises(Unreachable, match="is full"):
            connect()

    def test_on_a_full_disk_the_owner_can_still_read_and_delete(self):
        engine = connect()
        engine.request("PUT", "/spare")
        marks = ("low", "high", "flood_stage")
        full = {f"cluster.routing.allocation.disk.watermark.{mark}": "1000pb" for mark in marks}
        engine.request("PUT", "/_cluster/settings", {"persistent": full | {"cluster.info.update.interval": "10s"}})
        deadline = time.monotonic() + 60
        while Login.saved().index not in engine.request("GET", "/_cluster/state/blocks")["blocks"].get("indices", {}):
            assert time.monotonic() < deadline
            time.sleep(0.2)
        service.stop()
        assert connect().request("GET", "/kept/_source/1") == {"colour": "teal"}
        assert engine.request("DELETE", "/spare")["acknowledged"]


def test_whoever_takes_the_address_is_sent_no_password_that_works(home, monkeypatch):
    home.mkdir()
    former, seen = Login.renewed(), []
    with serving(lambda request: seen.append(request.path) or (503, b"")) as url:
        address = ("127.0.0.1", urlsplit(url).port)
        service._save(service._Run(*address, pid=0, ready=False))
        monkeypatch.setenv("QUADLENS_ENGINE_HEAP", "1m")  # The engine need not come up.
        with pytest.raises(Unreachable):
            service.start()
        assert Login.saved() != former

        starting = psutil.Popen([sys.executable, "-c", "import time; time.sleep(1)"])
        with pytest.raises(Unreachable):
            node.wait_until_ready(starting, home / "engine", address, former.header)
        starting.wait()
    assert not seen


def test_status_and_stop_leave_no_trace(home):
    assert not service.status().running
    assert service.stop() is False
    assert not home.exists()


def test_a_process_that_inherited_the_engines_id_is_left_alone(home):
    home.mkdir()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        service._save(service._Run("127.0.0.1", 1, stranger.pid, ready=True))
        assert not service.status().running
        assert service.stop() is False
        stranger.communicate(b"\n")
    assert stranger.returncode == 0


def test_a_taken_port_is_given_up():
    address = node.free_address()
    assert node.free_address(address) == address
    with socket.create_server(address):
        assert node.free_address(address) != address


def test_a_failed_start_gives_the_engines_reason(home, monkeypatch):
    monkeypatch.setenv("QUADLENS_ENGINE_HEAP", "1m")
    with pytest.raises(Unreachable, match=r"stopped while starting: .*heap size.*engine\.log"):
        service.start()
    assert not service.status().running


def test_a_heap_that_is_no_size_is_refused(home, monkeypatch):
    monkeypatch.setenv("QUADLENS_ENGINE_HEAP", "plenty")
    with pytest.raises(InputError, match="such as 512m"):
        service.start()


def test_a_home_that_is_a_file_is_named(home):
    home.touch()
    with pytest.raises(Unreachable, match="QUADLENS_HOME"):
        service.start()


def test_lost_data_is_not_replaced_by_an_empty_engine(home, tmp_path):
    home.mkdir()
    (home / "engine").symlink_to(tmp_path / "unplugged")
    with pytest.raises(Unreachable, match="unplugged is gone"):
        service.start()


def test_another_accounts_engine_is_not_taken_over(home, monkeypatch):
    (home / "engine").mkdir(parents=True)
    someone_else = os.geteuid() + 1
    monkeypatch.setattr(service, "install", lambda: None)
    monkeypatch.setattr(service, "with_plugin", lambda _: None)
    monkeypatch.setattr(os, "geteuid", lambda: someone_else)
    with pytest.raises(Unreachable, match="belongs to another account"):
        service.start()
