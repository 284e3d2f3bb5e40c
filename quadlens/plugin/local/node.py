"""Run one OpenSearch process: its address, its settings, its start and its end."""

import http.client
import json
import math
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from quadlens.errors import Unreachable
from quadlens.plugin.local.account import engine_account, make_node_folder
from quadlens.plugin.local.install import Program, java_environment

START_TIMEOUT = 300
LOGIN_TIMEOUT = 60
STOP_TIMEOUT = 60
_SETTINGS_FILE = "config/opensearch.yml"

SETTINGS = {
    "cluster.name": "quadlens",
    "node.name": "local",
    "discovery.type": "single-node",
    "transport.port": 0,
    "node.portsfile": True,
    # With CORS on, a request from a page of any other origin is refused. With it off, such a request is carried out
    # and only its reply is hidden. No page can have this origin.
    "http.cors.enabled": True,
    "http.cors.allow-origin": "none://",
    "action.destructive_requires_name": True,
    # The defaults are shares of the disk, and would lock a 1 TB disk that has 50 GB free.
    "cluster.routing.allocation.disk.watermark.low": "500mb",
    "cluster.routing.allocation.disk.watermark.high": "300mb",
    "cluster.routing.allocation.disk.watermark.flood_stage": "200mb",
    # On loopback, compressing a reply costs more than sending it.
    "http.compression": False,
}

# What `bin/opensearch` passes, less what suits only a server. That script starts four more JVMs, and needs bash.
JVM_OPTIONS = (
    "-Xms256m",
    "-Xss1m",
    "-XX:+UseG1GC",
    "-XX:G1PeriodicGCInterval=300000",  # an idle engine hands its memory back
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",
    "--add-modules=jdk.incubator.vector",
    "--enable-native-access=ALL-UNNAMED",
    "-Djava.awt.headless=true",
    "-Djava.locale.providers=SPI,CLDR",
    "-Dfile.encoding=UTF-8",
    "-Djna.nosys=true",
    "-Dio.netty.noUnsafe=true",
    "-Dio.netty.noKeySetOptimization=true",
    "-Dio.netty.recycler.maxCapacityPerThread=0",
    "-Dio.netty.allocator.numDirectArenas=0",
    "-Dlog4j.shutdownHookEnabled=false",
    "-Dlog4j2.disable.jmx=true",
    "-Dorg.apache.lucene.store.MMapDirectory.sharedArenaMaxPermits=1",
    "-Dopensearch.distribution.type=tar",
    "-Dopensearch.bundled_jdk=false",
)

LOGGING = """\
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = [%d{ISO8601}][%-5p][%c{1.}] %m%n
rootLogger.level = warn
rootLogger.appenderRef.console.ref = console
"""


class LoginNotLoaded(Unreachable):
    """The node runs, but its security plugin cannot write or read the index that holds the login."""


def free_address(preferred: tuple[str, int] | None = None) -> tuple[str, int]:
    """Return a loopback host and port that nothing listens on.

    The engine does not check the `Host` header, so a page that rebinds its own name to the engine's address reaches it.
    A random one of the 16 million loopback addresses is too hard to guess. macOS has only 127.0.0.1.
    """
    hidden = ".".join(["127", *(str(1 + secrets.randbelow(254)) for _ in range(3))])
    for candidate in filter(None, (preferred, (hidden, 0), ("127.0.0.1", 0))):
        with suppress(OSError), socket.create_server(candidate) as listener:
            return candidate[0], listener.getsockname()[1]
    raise Unreachable("The local engine cannot listen on a loopback address. Give the URL of a cluster.")


def launch(
    program: Program,
    folder: Path,
    address: tuple[str, int],
    *,
    heap: str,
    settings: Mapping[str, Any] | None = None,
    files: Mapping[str, str] | None = None,
) -> psutil.Process:
    """Start a node that keeps its files in `folder` and outlives this process.

    `settings` override ours, and `files` are written beside them.
    """
    make_node_folder(folder, writable=("config", "data", "logs", "tmp"))
    host, port = address
    paths = {"path.data": str(folder / "data"), "path.logs": str(folder / "logs")}
    chosen = {**SETTINGS, **paths, "network.host": host, "http.port": port, **(settings or {})}
    write_config(folder / _SETTINGS_FILE, json.dumps(chosen, indent=2, ensure_ascii=False))  # JSON is YAML
    for name, text in {"log4j2.properties": LOGGING, **(files or {})}.items():
        write_config(folder / "config" / name, text)

    has_agent = (program.home / "agent").exists()  # OpenSearch 3's sandbox; version 2 uses the security manager
    command: list[str | Path] = [
        program.java_home / "bin/java",
        *JVM_OPTIONS,
        f"-Xmx{heap}",
        "-javaagent:agent/opensearch-agent.jar" if has_agent else "-Djava.security.manager=allow",
        f"-Djava.io.tmpdir={folder / 'tmp'}",
        f"-XX:ErrorFile={folder / 'logs/crash.log'}",
        f"-Dopensearch.path.home={program.home}",
        # Not the security plugin's usual subfolder, which the engine's account could swap for a link.
        f"-Dsecurity.default_init.dir={folder / 'config'}",
        _marker(folder),
        *("-cp", program.home / "lib/*", "org.opensearch.bootstrap.OpenSearch"),
    ]
    _ports_file(folder).unlink(missing_ok=True)
    with log_file(folder).open("wb") as log:
        return psutil.Popen(
            command,
            cwd=program.home,
            env=java_environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),  # Windows has no sessions
            **engine_account(),
        )


def find(pid: int, folder: Path) -> psutil.Process | None:
    """Return the process if it is still this folder's node: after a reboot, its id may be anyone's."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if _marker(folder) in process.cmdline():
            return process
    return None


def was_launched_with(folder: Path, settings: Mapping[str, Any]) -> bool:
    """Whether the node's latest run has these settings."""
    try:
        return bool(settings.items() <= json.loads((folder / _SETTINGS_FILE).read_bytes()).items())
    except FileNotFoundError, ValueError:
        return False


def wait_until_ready(process: psutil.Process, folder: Path, address: tuple[str, int], authorization: str) -> None:
    """Return once the node answers and has reopened its indices."""
    deadline = time.monotonic() + START_TIMEOUT
    login_deadline = math.inf
    ask = partial(request, address, authorization, "GET", "/_cluster/health?wait_for_status=yellow&timeout=2s")
    while _is_alive(process):
        # Until the node holds its port, another account could listen there and be sent the login.
        status, health = ask() if _ports_file(folder).exists() else (None, None)
        # An index that is beyond repair stays red, and must not keep the user from the others or from deleting it.
        if health and (health["status"] != "red" or (_is_idle(health) and _is_idle(ask()[1]))):
            return
        if status in (401, 503):
            login_deadline = min(login_deadline, time.monotonic() + LOGIN_TIMEOUT)
            if time.monotonic() > login_deadline:
                terminate(process)
                raise LoginNotLoaded(f"The local engine cannot load its login. See {log_file(folder)}.")
        if time.monotonic() > deadline:
            terminate(process)
            raise Unreachable(f"The local engine did not start in {START_TIMEOUT} s. See {log_file(folder)}.")
        time.sleep(0.1)
    raise Unreachable(f"The local engine stopped while starting: {_last_complaint(folder)} See {log_file(folder)}.")


def request(address: tuple[str, int], authorization: str, method: str, path: str) -> tuple[int | None, Any]:
    """Return the status of the node's answer, if it gives one, and the body, if it is no refusal."""
    with suppress(OSError, http.client.HTTPException), closing(http.client.HTTPConnection(*address, 10)) as connection:
        connection.request(method, path, headers={"authorization": authorization})
        response = connection.getresponse()
        return response.status, json.load(response) if response.status in (200, 408) else None  # 408: not yet yellow
    return None, None


def terminate(process: psutil.Process) -> None:
    """Stop a node and wait until it is gone. Its acknowledged writes are on disk even if it has to be killed."""
    with suppress(psutil.NoSuchProcess):
        process.terminate()
        deadline = time.monotonic() + STOP_TIMEOUT
        # Not `wait`, which never returns in a container whose first process reaps no orphans.
        while _is_alive(process):
            if time.monotonic() > deadline:
                process.kill()
            time.sleep(0.05)
        with suppress(psutil.TimeoutExpired):
            process.wait(0)


def log_file(folder: Path) -> Path:
    """Return the file with the output of the node's latest run."""
    return folder / "engine.log"


def _ports_file(folder: Path) -> Path:
    """Return the file that the node writes once it listens."""
    return folder / "logs/http.ports"


def _marker(folder: Path) -> str:
    return f"-Dopensearch.path.conf={folder / 'config'}"


def write_config(path: Path, text: str) -> None:
    """Write a file for the engine to read, never following a link that its account may have left there."""
    path.unlink(missing_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
        if sys.platform != "win32":
            os.fchmod(file.fileno(), 0o644)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _is_idle(health: Any) -> bool:
    work = ("initializing_shards", "number_of_pending_tasks", "number_of_in_flight_fetch")
    return bool(health and health["unassigned_shards"] and not any(health[count] for count in work))


def _last_complaint(folder: Path) -> str:
    lines = log_file(folder).read_text(encoding="utf-8", errors="replace").splitlines()
    exceptions = [line for line in lines if "Exception" in line and not line.startswith("\t")]
    return f"{(exceptions or lines or ['it gave no reason'])[-1].strip()[:300].rstrip('.')}."
