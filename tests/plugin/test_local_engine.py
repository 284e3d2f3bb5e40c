import ipaddress
import json
import os
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import urllib3

from quadlens.errors import InputError, Unreachable
from quadlens.plugin.connection import connect
from quadlens.plugin.local import install, node, service

ENGINE_COMMAND = [sys.executable, "-c", "from quadlens.cli.engine import engine; engine()"]


def run(verb):
    return json.loads(subprocess.run([*ENGINE_COMMAND, verb, "--json"], check=True, stdout=subprocess.PIPE).stdout)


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
        sockets = psutil.Process(service.status().pid).net_connections()
        hosts = [s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == psutil.CONN_LISTEN]
        assert len(hosts) == 2  # HTTP, and the port on which nodes talk to each other
        assert all(ipaddress.ip_address(host).is_loopback for host in hosts)

    @pytest.mark.skipif(sys.platform == "darwin", reason="macOS has one loopback address")
    def test_its_address_is_not_the_one_a_page_would_guess(self):
        assert not urlsplit(service.status().url).hostname.startswith("127.0.0.")

    @pytest.mark.parametrize("origin", ["https://page.example", "null", "http://localhost:3000"])
    def test_a_request_from_a_web_page_is_not_carried_out(self, origin):
        url = f"{service.status().url}/page"
        urllib3.request("PUT", url)
        assert urllib3.request("POST", f"{url}/_close", headers={"Origin": origin}).status == 403
        assert urllib3.request("GET", f"{url}/_search", headers={"Origin": origin}).status == 403
        assert urllib3.request("GET", f"{url}/_search").status == 200

    def test_its_files_are_closed_to_other_accounts(self, home):
        for path in (home / "engine.json", home / "engine", home.parent.parent):
            assert not path.stat().st_mode & stat.S_IRWXO
        assert not (home / "engine/data").stat().st_mode & stat.S_IRWXG

    def test_finding_it_again_loads_no_installer(self):
        code = (
            "import sys; from quadlens.plugin.connection import connect; print(connect().url, 'rattler' in sys.modules)"
        )
        assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
            service.status().url,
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

        assert connect().url == before.url
        assert service.status().pid != before.pid
        assert engine.request("GET", "/kept/_search")["hits"]["hits"][0]["_source"] == {"colour": "teal"}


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
    program, someone_else = install.install(), os.geteuid() + 1
    monkeypatch.setattr(service, "install", lambda: program)
    monkeypatch.setattr(os, "geteuid", lambda: someone_else)
    with pytest.raises(Unreachable, match="belongs to another account"):
        service.start()


def test_a_failed_install_is_not_taken_for_a_finished_one(tmp_path, monkeypatch):
    async def offline(*_, **__):
        raise RuntimeError("no route to host")

    monkeypatch.setattr(install, "cache", lambda: tmp_path)
    monkeypatch.setattr("rattler.solve", offline)
    for _ in range(2):
        with pytest.raises(Unreachable, match=r"conda-forge: no route to host\. Check the network"):
            install.install()
