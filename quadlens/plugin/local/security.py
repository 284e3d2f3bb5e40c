"""Install OpenSearch's security plugin, which conda-forge's OpenSearch lacks, from Maven Central."""

import hashlib
import io
import os
import shutil
from dataclasses import replace
from pathlib import Path

from quadlens.errors import Unreachable
from quadlens.plugin.local import install
from quadlens.plugin.local.install import Program
from quadlens.progress import log

# The nearest release to the engine's that could be downloaded and tested.
VERSION = "3.4.0.0"
URL = (
    "https://repo.maven.apache.org/maven2/org/opensearch/plugin/"
    f"opensearch-security/{VERSION}/opensearch-security-{VERSION}.zip"
)
SHA256 = "fc164c084979f7f793d295b6bca56bf8bee76dafb762adef9f14fa872e0a7596"
_DOWNLOAD_TIMEOUT = 60


def with_plugin(program: Program) -> Program:
    """Return a copy of the program that has the plugin. The original may be in use, so it stays as it is."""

    def assemble(folder: Path) -> None:
        import zipfile

        log.info("Installing the local engine's security plugin in %s (a 49 MB download, once)", folder)
        archive = _download()
        shutil.copytree(program.home, folder, copy_function=_link_or_copy)
        plugin = folder / "plugins/opensearch-security"
        with zipfile.ZipFile(io.BytesIO(archive)) as files:
            files.extractall(plugin)
        _declare_compatible(plugin / "plugin-descriptor.properties")

    return replace(program, home=install.built_once(f"opensearch-{install.VERSION}-security-{VERSION}", assemble))


def _download() -> bytes:
    from http.client import HTTPException
    from urllib.request import urlopen  # slow to import

    failure = "Cannot install the local engine's security plugin from Maven Central"
    way_out = "Check the network, or give the URL of a cluster."
    try:
        with urlopen(URL, timeout=_DOWNLOAD_TIMEOUT) as reply:
            archive: bytes = reply.read()
    except (OSError, HTTPException) as error:
        raise Unreachable(f"{failure}: {error}. {way_out}") from error
    if (found := hashlib.sha256(archive).hexdigest()) != SHA256:
        raise Unreachable(f"{failure}: hash mismatch, the SHA-256 of {URL} is {found} and not {SHA256}. {way_out}")
    return archive


def _declare_compatible(descriptor: Path) -> None:
    """OpenSearch loads only a plugin that names its own version."""
    built_for = VERSION.rpartition(".")[0]
    text = descriptor.read_text(encoding="utf-8")
    text = text.replace(f"opensearch.version={built_for}", f"opensearch.version={install.VERSION}")
    descriptor.write_text(text, encoding="utf-8")


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Not every file system has hard links.
        shutil.copy2(source, target)
