"""Install OpenSearch and its JDK from conda-forge, once for all of an account's homes."""

import logging
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from quadlens.errors import Unreachable
from quadlens.plugin.local.account import is_root
from quadlens.progress import log

VERSION = "3.5.0"
# OpenSearch 2 needs Java's security manager, which is gone from JDK 24.
JDK_FOR_MAJOR = {"2": "21", "3": "25"}
# Every module slows the start, and some of these can open connections of their own.
UNUSED_MODULES = (
    "ingest-geoip",
    "ingest-user-agent",
    "repository-url",
    "systemd",
    "test-delayed-aggs",
    "transport-grpc",
)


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
    prefix = cache() / f"opensearch-{version}"
    java_home = prefix / ("Library/lib/jvm" if sys.platform == "win32" else "lib/jvm")
    program = Program(prefix / "libexec/opensearch", java_home)
    finished = prefix / "installed"
    if finished.exists():
        return program

    from filelock import FileLock

    cache().mkdir(parents=True, exist_ok=True)
    with FileLock(cache() / "install.lock"):
        if not finished.exists():
            log.info("Installing the local engine, OpenSearch %s, in %s (a 350 MB download, once)", version, prefix)
            shutil.rmtree(prefix, ignore_errors=True)
            _download([f"opensearch =={version}", f"openjdk {JDK_FOR_MAJOR[version[0]]}.*"], prefix)
            (program.home / "plugins").mkdir(exist_ok=True)
            _set_unused_modules_aside(program.home)
            if is_root():
                _let_everyone_read(prefix)
            finished.touch()
    return program


def _download(specs: list[str], prefix: Path) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    import rattler

    async def solve_and_install(packages: str) -> None:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, cache_dir=Path(packages), show_progress=log.isEnabledFor(logging.INFO))

    try:
        # A thread of its own, because a notebook's thread already runs an event loop.
        with tempfile.TemporaryDirectory(dir=prefix.parent) as packages, ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, solve_and_install(packages)).result()
    except Exception as error:  # rattler's errors share no base class
        raise Unreachable(
            f"Cannot install the local engine from conda-forge: {str(error).strip().splitlines()[0]}. "
            "Check the network and the free disk space, or give the URL of a cluster."
        ) from error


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
