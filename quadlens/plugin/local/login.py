"""The local engine's login: a password that only the home's owner can read, and the plugin that asks for it.

conda-forge's OpenSearch has no security plugin. `OwnerOnly.java` stands in, compiled by the JDK that came with it.
"""

import hashlib
import os
import secrets
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from quadlens.errors import Unreachable
from quadlens.home import home
from quadlens.plugin import address
from quadlens.plugin.local import install
from quadlens.plugin.local.account import write_private
from quadlens.plugin.local.install import Program

USER = "quadlens"
_SOURCE = Path(__file__).with_name("OwnerOnly.java")
_DESCRIPTOR = f"""\
name=owner-only
description=One login for HTTP, and no node-to-node port
version=1
classname={_SOURCE.stem}
java.version=21
opensearch.version={install.VERSION}
"""


@dataclass(frozen=True)
class Login:
    """A home's password."""

    password: str = field(repr=False)

    @classmethod
    def saved(cls) -> Self | None:
        """Return the home's login, if it has one."""
        try:
            password = _file().read_text(encoding="ascii").strip()
        except FileNotFoundError, UnicodeError:
            return None
        return cls(password) if password.isalnum() else None

    @classmethod
    def renewed(cls) -> Self:
        """Give the home a new login."""
        login = cls(secrets.token_hex(24))
        write_private(_file(), login.password)
        return login

    @property
    def header(self) -> str:
        """The value of `Authorization`."""
        return address.basic(USER, self.password)

    @property
    def settings(self) -> dict[str, str]:
        """What makes a node ask for this login. Without the plugin, a node with these does not start."""
        return {"quadlens.login_sha256": hashlib.sha256(self.header.encode()).hexdigest(), "transport.type": "none"}


def with_plugin(program: Program) -> Program:
    """Return a copy of the program that has the plugin. The original may be in use, so it stays as it is."""
    revision = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]

    def assemble(folder: Path) -> None:
        shutil.copytree(program.home, folder, copy_function=_link_or_copy)
        _compile(program, folder / "plugins/owner-only")

    return replace(program, home=install.built_once(f"opensearch-{install.VERSION}-login-{revision}", assemble))


def _compile(program: Program, plugin: Path) -> None:
    plugin.mkdir()
    (plugin / "plugin-descriptor.properties").write_text(_DESCRIPTOR, encoding="ascii")
    tools = program.java_home / "bin"
    libraries = os.pathsep.join(map(str, (program.home / "lib").glob("*.jar")))
    with tempfile.TemporaryDirectory() as classes:
        commands: list[list[str | Path]] = [
            [tools / "javac", "-proc:none", "-cp", libraries, "-d", classes, _SOURCE],
            [tools / "jar", "cf", plugin / "owner-only.jar", "-C", classes, "."],
        ]
        for command in commands:
            done = subprocess.run(command, env=install.java_environment(), capture_output=True, text=True, check=False)
            if done.returncode:
                reason = (done.stderr or done.stdout).strip().partition("\n")[0]
                raise Unreachable(
                    f"Cannot build the local engine's login: {reason}. "
                    f"Check the free disk space, or delete {install.cache()} to have the engine installed again."
                )


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Not every file system has hard links.
        shutil.copy2(source, target)


def _file() -> Path:
    return home() / "engine.password"
