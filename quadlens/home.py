"""Where quadlens keeps its own files on this machine."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """Return `QUADLENS_HOME`, or the platform's user data folder. It may not exist yet."""
    return Path(os.environ.get("QUADLENS_HOME") or platformdirs.user_data_dir("quadlens")).expanduser().absolute()


def private_folder(name: str) -> Path:
    """Return a folder under the home that only this account can read, making it if needed."""
    folder = home() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
