"""The one local engine of a `QUADLENS_HOME`: started on first use, found again by later commands."""

import json
import os
import re
import tempfile
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil

from quadlens.errors import InputError, Unreachable
from quadlens.home import home
from quadlens.plugin.local import account, node
from quadlens.plugin.local.install import install
from quadlens.progress import log

# Root's engine runs as `nobody`, who cannot enter /root.
SYSTEM_DATA = Path("/var/lib/quadlens")


@dataclass(frozen=True)
class Status:
    """What is known of the local engine. `url` and `pid` are None unless it is running."""

    running: bool
    url: str | None
    pid: int | None
    folder: str


@dataclass(frozen=True)
class _Run:
    """The latest run, as kept in `engine.json`."""

    host: str
    port: int
    pid: int
    ready: bool

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    def process(self) -> psutil.Process | None:
        return node.find(self.pid, _folder())


def status() -> Status:
    """Say whether the engine is up, without starting it or writing anything."""
    run = _latest_run()
    if run and run.ready and run.process():
        return Status(True, run.url, run.pid, str(_folder()))
    return Status(False, None, None, str(_folder()))


def start() -> str:
    """Return the engine's URL, after installing and starting it if it is not up."""
    if url := status().url:
        return url
    try:
        home().mkdir(parents=True, exist_ok=True)
        with _lock():
            # Another command may have started it meanwhile, or have been interrupted while it waited.
            run = _latest_run()
            process = run.process() if run else None
            if not (run and process):
                run, process = _launch(run)
            node.wait_until_ready(process, _folder(), run.address)
            _save(replace(run, ready=True))
            return run.url
    except Unreachable:
        raise
    except OSError as error:
        raise Unreachable(f"Cannot start the local engine: {error}. QUADLENS_HOME chooses its folder.") from error


def stop() -> bool:
    """Stop the engine, keeping its data. Return whether it was running."""
    if _latest_run() is None:
        return False
    with _lock():
        run = _latest_run()
        if not (run and (process := run.process())):
            return False
        _save(replace(run, ready=False))
        node.terminate(process)
        return True


def listens_at(host: str, port: int) -> bool:
    """Whether this is the local engine's address."""
    run = _latest_run()
    return run is not None and run.address == (host, port)


def _launch(previous: _Run | None) -> tuple[_Run, psutil.Process]:
    heap = _heap()
    program = install()
    _place_folder()
    log.info("Starting the local engine; it stays up until `quadlens engine stop`")
    # The same address as before keeps long-lived clients working across a restart.
    address = node.free_address(previous.address if previous else None)
    process = node.launch(program, _folder(), address, heap=heap)
    run = _Run(*address, pid=process.pid, ready=False)
    _save(run)
    return run, process


def _heap() -> str:
    """Return the most heap that the engine may grow to. Searches live off the page cache, so more gains little."""
    if chosen := os.environ.get("QUADLENS_ENGINE_HEAP"):
        if not re.fullmatch(r"[1-9]\d*[mg]", chosen, re.IGNORECASE):
            raise InputError(f"QUADLENS_ENGINE_HEAP is {chosen!r}. Give a size such as 512m or 4g.")
        return chosen
    return f"{min(max(psutil.virtual_memory().total // 8 // 2**20, 512), 4096)}m"


def _place_folder() -> None:
    """Check the engine's folder and, if its account cannot enter the home, link it to a place that it can."""
    link = home() / "engine"
    if link.is_symlink() and not link.exists():
        raise Unreachable(f"The local engine's folder {link.readlink()} is gone. Restore it, or delete {link}.")
    if account.belongs_to_another(link):
        raise Unreachable(f"{link} belongs to another account. Run as that one, or set QUADLENS_HOME.")
    if not link.exists() and not account.engine_can_enter(home()):
        SYSTEM_DATA.mkdir(parents=True, exist_ok=True)
        SYSTEM_DATA.chmod(0o755)
        link.symlink_to(tempfile.mkdtemp(prefix="engine-", dir=SYSTEM_DATA))
        log.warning("The engine cannot run as root or enter %s, so it keeps its data in %s", home(), _folder())


def _folder() -> Path:
    return (home() / "engine").resolve()


def _lock() -> AbstractContextManager[object]:
    from filelock import FileLock  # slow to import, and not needed to find a running engine

    return FileLock(home() / "engine.lock", mode=0o600)


def _latest_run() -> _Run | None:
    try:
        return _Run(**json.loads((home() / "engine.json").read_bytes()))
    except OSError, TypeError, ValueError:
        return None


def _save(run: _Run) -> None:
    with tempfile.NamedTemporaryFile("w", dir=home(), delete=False) as file:
        json.dump(asdict(run), file)
    Path(file.name).replace(home() / "engine.json")
