"""The one local engine of a `QUADLENS_HOME`: started on first use, found again by later commands."""

import json
import os
import re
import shutil
import tempfile
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import psutil

from quadlens.errors import InputError, Unreachable
from quadlens.home import home
from quadlens.plugin import address
from quadlens.plugin.local import account, node
from quadlens.plugin.local.install import install
from quadlens.plugin.local.login import INDEX_PREFIX, USER, Login, password_file
from quadlens.plugin.local.security import with_plugin
from quadlens.progress import log

# Root's engine runs under another id, which cannot enter /root.
SYSTEM_DATA = Path("/var/lib/quadlens")


@dataclass(frozen=True)
class Status:
    """What is known of the local engine. `url`, which holds the login, and `pid` are None unless it runs."""

    running: bool
    url: str | None = field(repr=False)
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

    def url(self, login: Login | None) -> str:
        credentials = f"{USER}:{login.password}@" if login else ""
        return f"http://{credentials}{self.host}:{self.port}"

    def process(self) -> psutil.Process | None:
        return node.find(self.pid, _folder())


def status() -> Status:
    """Say whether the engine is up, without starting it or writing anything."""
    if run := _running():
        return Status(True, run.url(_login_in_force()), run.pid, str(_folder()))
    return Status(False, None, None, str(_folder()))


def start() -> str:
    """Return the engine's URL with its login, after installing and starting it if it is not up."""
    if (run := _running()) and (login := _login_in_force()):
        if not shutil.disk_usage(_folder()).free:  # The engine would keep every request waiting, and give no reason.
            raise Unreachable(f"The disk that holds the local engine's folder {_folder()} is full. Free some space.")
        return run.url(login)
    try:
        home().mkdir(parents=True, exist_ok=True)
        with _lock():
            # Another command may have started it meanwhile, or have been interrupted while it waited.
            run = _latest_run()
            process = run.process() if run else None
            if not (run and process and (login := _login_in_force())):
                run, process, login = _launch(run)
            node.wait_until_ready(process, _folder(), run.address, login.header)
            _drop_former_logins(run, login)
            _save(replace(run, ready=True))
            return run.url(login)
    except node.LoginNotLoaded as error:
        raise Unreachable(
            f"{error} Check the free disk space in {_folder()}. "
            f"If there is room, delete {password_file()} to have a new login made; the collections are kept."
        ) from None
    except Unreachable:
        raise
    except OSError as error:
        raise Unreachable(f"Cannot start the local engine: {error}. QUADLENS_HOME chooses its folder.") from error


def stop() -> bool:
    """Stop the engine, keeping its data. Return whether it was running."""
    if _latest_run() is None:
        return False
    with _lock():
        return _terminate(_latest_run())


def listens_at(host: str, port: int) -> bool:
    """Whether this is the local engine's address."""
    run = _latest_run()
    return run is not None and run.address == (host, port)


def authorization() -> str | None:
    """Return the engine's login as a header, or None while it is stopped: anyone may then listen at its address."""
    run = _latest_run()
    return address.parse_urls(start())[1] if run and run.process() else None


def _running() -> _Run | None:
    run = _latest_run()
    return run if run and run.ready and run.process() else None


def _login_in_force() -> Login | None:
    """Return the home's login, unless the latest run asks for another, or for none as those of quadlens 0.1 do."""
    login = Login.saved()
    return login if login and node.was_launched_with(_folder(), login.settings) else None


def _launch(previous: _Run | None) -> tuple[_Run, psutil.Process, Login]:
    heap = _heap()
    program = with_plugin(install())
    _place_folder()
    if _terminate(previous):
        log.info("Restarting the local engine with a new login; its collections are kept")
    else:
        log.info("Starting the local engine; it stays up until `quadlens engine stop`")
    # The same address and login as before keep long-lived clients working across a restart.
    listen_at = node.free_address(previous.address if previous else None)
    # Those clients may have sent the password to whoever took that address.
    login = (previous and previous.address == listen_at and Login.saved()) or Login.renewed()
    process = node.launch(program, _folder(), listen_at, heap=heap, settings=login.settings, files=login.files())
    run = _Run(*listen_at, pid=process.pid, ready=False)
    _save(run)
    return run, process, login


def _drop_former_logins(run: _Run, login: Login) -> None:
    """Delete the indices of earlier passwords. They let no one in, so one that stays can wait for the next start."""
    _, indices = node.request(run.address, login.header, "GET", f"/{INDEX_PREFIX}*/_alias")
    for index in indices or ():
        if index != login.index:
            node.request(run.address, login.header, "DELETE", f"/{index}")


def _terminate(run: _Run | None) -> bool:
    if not (run and (process := run.process())):
        return False
    _save(replace(run, ready=False))
    node.terminate(process)
    return True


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
    account.write_private(home() / "engine.json", json.dumps(asdict(run)))
