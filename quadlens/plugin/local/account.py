"""OpenSearch refuses to run as root, so root runs it as `nobody`. Everyone else runs it as themselves."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def is_root() -> bool:
    """Whether this process runs as root."""
    return sys.platform != "win32" and os.geteuid() == 0


def engine_account() -> dict[str, Any]:
    """Return the `subprocess` options that run a program under the engine's account."""
    if not is_root():
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def engine_can_enter(folder: Path) -> bool:
    """Whether every folder on the way to this one lets the engine's account through."""
    return not is_root() or subprocess.run(["test", "-x", folder], check=False, **engine_account()).returncode == 0


def belongs_to_another(folder: Path) -> bool:
    """Whether another account made this folder, as when `sudo` keeps the user's home."""
    return sys.platform != "win32" and folder.exists() and folder.stat().st_uid != os.geteuid()


def make_node_folder(folder: Path, writable: tuple[str, ...]) -> None:
    """Make a folder that is closed to other accounts, with subfolders in which the engine can write.

    The folder itself stays ours, so that the engine cannot swap a subfolder for a link that root would then follow.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in writable:
        (folder / name).mkdir(mode=0o700, exist_ok=True)
    if account := engine_account():
        os.chown(folder, 0, account["group"])
        folder.chmod(0o750)
        for name in writable:
            os.chown(folder / name, account["user"], account["group"])
