"""The hash by which content is known, as `quadlens.content` holds it."""

import hashlib
from pathlib import Path


def digest(data: bytes) -> str:
    """Return the hash of some bytes."""
    return hashlib.sha256(data).hexdigest()[:32]


def file_digest(path: Path | str) -> str:
    """Return `digest` of a file's bytes, in bounded memory."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
