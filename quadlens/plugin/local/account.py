"""OpenSearch refuses to run as root, so root runs it under an id of its own. Others run it as themselves."""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from quadlens.errors import Unreachable

# Neither distributions nor systemd hand these out, and containers map them. `nobody` is shared with other programs.
_SPARE_IDS = range(65520, 65532)


def is_root() -> bool:
    """Whether this process runs as root."""
    return sys.platform != "win32" and os.geteuid() == 0


def engine_account() -> dict[str, Any]:
    """Return the `subprocess` options that run a program under the engine's account."""
    if not is_root():
        return {}
    return {"user": _spare_id(), "group": _spare_id(), "extra_groups": []}


@cache
def _spare_id() -> int:
    import grp
    import pwd

    taken = {user.pw_uid for user in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
    for id in _SPARE_IDS:
        if id not in taken:
            return id
    raise Unreachable("The local engine cannot run as root, and found no unused user id. Run as an ordinary user.")


def engine_can_enter(folder: Path) -> bool:
    """Whether every folder on the way to this one lets the engine's account through."""
    return not is_root() or subprocess.run(["test", "-x", folder], check=False, **engine_account()).returncode == 0


def belongs_to_another(folder: Path) -> bool:
    """Whether another account made this folder, as when `sudo` keeps the user's home."""
    return sys.platform != "win32" and folder.exists() and folder.stat().st_uid != os.geteuid()


def write_private(path: Path, text: str) -> None:
    """Replace a file at once by one that no other account can read."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(text)
    Path(file.name).replace(path)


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
            _hand_over((folder / name).resolve(), account["user"], account["group"])


def _hand_over(top: Path, user: int, group: int) -> None:
    """Give the engine what the folder's owner has in it, following no link. The folder goes last, to mark the end."""
    former = top.stat().st_uid
    if former == user:
        return
    for _, folders, files, parent in os.fwalk(top):
        for name in folders + files:
            if os.lstat(name, dir_fd=parent).st_uid == former:
                os.chown(name, user, group, dir_fd=parent, follow_symlinks=False)
    os.chown(top, user, group)
