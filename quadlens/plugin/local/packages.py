"""Download conda-forge's OpenSearch and JDK. A package whose SHA-256 is not the expected one is refused.

`pins/VERSION-PLATFORM.txt` lists every package with its hash, as `conda list --explicit --sha256` prints them.
"""

import asyncio
import logging
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler

from quadlens.errors import Unreachable
from quadlens.progress import log

PINS = Path(__file__).with_name("pins")
# OpenSearch 2 needs Java's security manager, which is gone from JDK 24.
JDK_FOR_MAJOR = {"2": "21", "3": "25"}


def download(version: str, prefix: Path) -> None:
    """Install this version of OpenSearch, and a JDK for it, in `prefix`."""

    async def install(unpacked: str) -> None:
        shown = log.isEnabledFor(logging.INFO)
        await rattler.install(await _records(version), prefix, cache_dir=Path(unpacked), show_progress=shown)

    try:
        # A thread of its own, because a notebook's thread already runs an event loop.
        with tempfile.TemporaryDirectory(dir=prefix.parent) as unpacked, ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, install(unpacked)).result()
    except Exception as error:  # rattler's errors share no base class
        raise Unreachable(
            f"Cannot install the local engine from conda-forge: {' '.join(str(error).split())}. "
            "Check the network and the free disk space, or give the URL of a cluster."
        ) from error


async def _records(version: str) -> list[rattler.RepoDataRecord]:
    if (pins := PINS / f"{version}-{_platform()}.txt").exists():
        return _read(pins)
    # OpenSearch is the same package everywhere. This platform's JDK is checked against the channel's own hashes.
    engine = [record for record in _read(PINS / f"{version}-linux-64.txt") if record.name.normalized == "opensearch"]
    jdk = f"openjdk {JDK_FOR_MAJOR[version[0]]}.*"
    return engine + await rattler.solve(["conda-forge"], [jdk], virtual_packages=rattler.VirtualPackage.detect())


def _platform() -> str:
    return str(rattler.Subdir.current())


def _read(pins: Path) -> list[rattler.RepoDataRecord]:
    return [_record(line) for line in pins.read_text(encoding="ascii").splitlines() if line.startswith("http")]


def _record(line: str) -> rattler.RepoDataRecord:
    url, sha256 = line.split("#")
    channel, subdir, file = url.rsplit("/", 2)
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256))
    return rattler.RepoDataRecord(package, file, url, channel)
