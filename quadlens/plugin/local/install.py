"""Install OpenSearch and its JDK from conda-forge, once for all of an account's homes."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from quadlens.plugin.local.account import is_root
from quadlens.progress import log

VERSION = "3.5.0"
# Every module slows the start, and some of these can open connections of their own.
UNUSED_MODULES = (
    "ingest-geoip",
    "ingest-user-agent",
    "repository-url",
    "systemd",
    "test-delayed-aggs",
    "transport-grpc",
)
_HOME = "libexec/opensearch"
_JAVA_HOME = "Library/lib/jvm" if sys.platform == "win32" else "lib/jvm"


@dataclass(frozen=True)
class Program:
    """An installed OpenSearch: `home` holds its `lib`, `modules` and `plugins`."""

    home: Path
    java_home: Path


def cache() -> Path:
    """Return the folder for installed programs. Root's lies where the engine's own account can read it."""
    return platformdirs.site_cache_path("quadlens") if is_root() else platformdirs.user_cache_path("quadlens")


def install(version: str = VERSION) -> Program:
    """Return OpenSearch of this version, downloading it if this is its first use."""

    def download(prefix: Path) -> None:
        from quadlens.plugin.local import packages  # slow to import

        log.info("Installing the local engine, OpenSearch %s, in %s (a 340 MB download, once)", version, prefix)
        packages.download(version, prefix)
        (prefix / _HOME / "plugins").mkdir(exist_ok=True)
        _set_unused_modules_aside(prefix / _HOME)

    prefix = built_once(f"opensearch-{version}", download)
    return Program(prefix / _HOME, prefix / _JAVA_HOME)


def built_once(name: str, build: Callable[[Path], None]) -> Path:
    """Return a folder of the cache, which `build` makes unless an earlier call has finished it."""
    folder = cache() / name
    finished = folder / "installed"
    if finished.exists():
        return folder

    from filelock import FileLock

    cache().mkdir(parents=True, exist_ok=True)
    with FileLock(cache() / "install.lock"):
        if not finished.exists():
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            if is_root():
                _let_everyone_read(folder)
            finished.touch()
    return folder


def java_environment() -> dict[str, str]:
    """Return none of the user's secrets or Java options, and a locale in which any path can be spelled."""
    return {"LC_ALL": "C.UTF-8", **{name: value for name, value in os.environ.items() if name == "SYSTEMROOT"}}


def _set_unused_modules_aside(home: Path) -> None:
    (home / "unused-modules").mkdir()
    for module in list((home / "modules").iterdir()):
        if module.name in UNUSED_MODULES:
            module.rename(home / "unused-modules" / module.name)


def _let_everyone_read(prefix: Path) -> None:
    """Undo a strict umask, which would hide the program from the account that runs it."""
    for path in (prefix.parent, prefix, *prefix.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if os.access(path, os.X_OK) else 0o644)
