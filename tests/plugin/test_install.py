"""Downloads, against a channel and a repository that the test serves."""

import hashlib
import io
import json
import re
import tarfile
import zipfile

import pytest
import rattler

from quadlens.errors import Unreachable
from quadlens.plugin.local import install, packages, security
from tests.servers import serving

MODULE = "libexec/opensearch/modules/reindex/reindex.jar"


def package(content):
    files = {
        "info/index.json": json.dumps({"name": "opensearch", "version": "3.5.0", "build": "0", "build_number": 0}),
        "info/files": MODULE,
        MODULE: content,
    }
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Pin one package, and return the list whose last reply the channel gives for it."""
    genuine = package("genuine")
    replies = [(200, genuine)]
    monkeypatch.setattr(install, "cache", lambda: tmp_path / "cache")
    monkeypatch.setattr(packages, "PINS", tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(lambda _: replies[-1]) as url:
        line = f"{url}/channel/noarch/opensearch-3.5.0-0.tar.bz2#{hashlib.sha256(genuine).hexdigest()}"
        (tmp_path / "3.5.0-linux-64.txt").write_text(f"@EXPLICIT\n{line}\n")
        yield replies


@pytest.mark.parametrize("platform", ["linux-64", "osx-arm64"])
@pytest.mark.parametrize(
    ("reply", "reason"), [((200, package("swapped")), "hash mismatch"), ((404, b""), "404")], ids=["swapped", "absent"]
)
def test_only_the_pinned_package_is_installed(served, monkeypatch, platform, reply, reason):
    asked = []

    async def solve(_, specs, **__):
        asked.extend(specs)
        return []

    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(packages, "_platform", lambda: platform)
    served.append(reply)
    for _ in range(2):  # A failed install is not taken for a finished one.
        with pytest.raises(Unreachable, match=rf"conda-forge: .*{reason}.*Check the network"):
            install.install()
    served.pop()
    assert (install.install().home / "modules/reindex/reindex.jar").read_text() == "genuine"
    assert set(asked) == (set() if platform == "linux-64" else {"openjdk 25.*"})


def plugin(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("plugin-descriptor.properties", f"version={security.VERSION}\nopensearch.version=3.4.0\n")
        archive.writestr("plugin.jar", content)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("reply", "reason"), [((200, plugin("swapped")), "hash mismatch"), ((404, b""), "404")], ids=["swapped", "absent"]
)
def test_only_the_pinned_security_plugin_is_installed(served, monkeypatch, reply, reason):
    monkeypatch.setattr(packages, "_platform", lambda: "linux-64")
    program, genuine = install.install(), plugin("genuine")
    replies = [(200, genuine), reply]
    monkeypatch.setattr(security, "SHA256", hashlib.sha256(genuine).hexdigest())
    with serving(lambda _: replies[-1]) as url:
        monkeypatch.setattr(security, "URL", f"{url}/plugin.zip")
        for _ in range(2):
            with pytest.raises(Unreachable, match=rf"Maven Central: .*{reason}.*Check the network"):
                security.with_plugin(program)
        replies.pop()
        installed = security.with_plugin(program).home / "plugins/opensearch-security"
    assert (installed / "plugin.jar").read_text() == "genuine"
    assert f"opensearch.version={install.VERSION}\n" in (installed / "plugin-descriptor.properties").read_text()
    assert not any((program.home / "plugins").iterdir())


@pytest.mark.parametrize("pins", sorted(packages.PINS.iterdir()), ids=lambda pins: pins.stem)
def test_every_pin_is_a_hash_of_a_conda_forge_package(pins):
    records = {record.name.normalized: record for record in packages._read(pins)}
    assert pins.stem.startswith(f"{records['opensearch'].version}-") and "openjdk" in records
    for record in records.values():
        assert re.match(r"https://conda\.anaconda\.org/conda-forge/", record.url) and len(record.sha256) == 32
