"""What lies in a folder and is not the user's picture: bins, previews and caches, and whatever they exclude."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

_LITTER_FILES = ["._*", ".trashed-*", ".pending-*", "*.thm", "*.part", "*.crdownload", ".syncthing.*.tmp"]
_LITTER_FOLDERS = [
    *(".*", "__MACOSX", "$RECYCLE.BIN", "RECYCLER", "System Volume Information"),
    *("@eaDir", "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot"),  # Synology and QNAP
    *("*.lrdata", "CaptureOne/Cache", "*.cocatalog/Cache", "iPod Photo Cache"),
    *(
        f"*.{library}/{derived}"
        for library in ("photoslibrary", "photolibrary", "migratedphotolibrary", "aplibrary")  # Apple's, new to old
        for derived in ("resources", "private", "scopes/*/resources", "Previews", "Thumbnails")
    ),
]


class Exclusions:
    """Globs, in any letter case. As in .gitignore, the user's match a name at any depth unless they hold a slash."""

    def __init__(self, folder: Path, exclude: Sequence[str]):
        self._top = folder.name  # The folder may itself be a library.
        self._litter_files = _Globs({pattern: pattern for pattern in _LITTER_FILES})
        self._litter_folders = _Globs({pattern: f"**/{pattern}" for pattern in _LITTER_FOLDERS})
        self._own_folders = _Globs({pattern: _from_top(pattern) for pattern in exclude})
        self._own_files = _Globs({pattern: _from_top(pattern) for pattern in exclude if not pattern.endswith("/")})

    def pattern_for(self, path: str, *, is_folder: bool) -> str | None:
        """Return the pattern that leaves out a path, which starts from the folder, or None."""
        if is_folder:
            return self._litter_folders.first(f"{self._top}/{path}") or self._own_folders.first(path)
        return self._litter_files.first(path.rpartition("/")[2]) or self._own_files.first(path)


class _Globs:
    """Named globs as one expression, since it is tried on every file."""

    def __init__(self, globs: dict[str, str]):
        self._names = list(globs)
        each = (glob.translate(one, recursive=True, include_hidden=True, seps="/") for one in globs.values())
        self._expression = re.compile("|".join(f"({one})" for one in each), re.IGNORECASE)

    def first(self, path: str) -> str | None:
        found = self._expression.match(path)
        return self._names[found.lastindex - 1] if found and found.lastindex else None


def _from_top(pattern: str) -> str:
    pattern = pattern.rstrip("/")
    return pattern.removeprefix("./").removeprefix("/") if "/" in pattern else f"**/{pattern}"
