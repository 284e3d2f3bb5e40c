"""A model's files, in a folder or on the Hugging Face hub. What is cached is found with no network."""

import hashlib
import json
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from quadlens.errors import InputError
from quadlens.home import private_folder

log = logging.getLogger("quadlens")

_SHA256 = re.compile(r"[0-9a-f]{64}")


class ModelFiles:
    """The files of one model, all from one revision. `name` is an absolute path or a hub repository."""

    def __init__(self, name: str, *, may_download: bool):
        self.name = name
        self._may_download = may_download
        self._local = Path(name).is_absolute()
        self._revision: str | None = None
        self.folder = self.require("config.json").parent
        self._revision = self.folder.name  # the hub's cache names a snapshot after its commit

    def find(self, filename: str) -> Path | None:
        """Return a file, downloading it if need be, or None if the model has none of that name."""
        if self._local:
            path = Path(self.name, filename)
            return path if path.is_file() else None

        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(self.name, filename, revision=self._revision)
        if cached is None:
            return self._download(filename)
        return Path(cached) if isinstance(cached, str) else None  # the cache also remembers what does not exist

    def require(self, filename: str) -> Path:
        """Return a file that the model must have."""
        if path := self.find(filename):
            return path
        raise InputError(f"Cannot use the model {self.name}: there is no {filename} there.")

    def settings(self, filename: str) -> dict[str, Any]:
        """Read a JSON file, without the notes on where and by which library version it was saved."""
        path = self.require(filename)
        try:
            items = json.loads(path.read_bytes()).items()
        except (ValueError, AttributeError) as error:
            raise InputError(f"Cannot use the model {self.name}: {filename} is not a JSON object.") from error
        return {key: value for key, value in items if key not in ("transformers_version", "_name_or_path")}

    def image_settings(self) -> dict[str, Any]:
        """Read how pictures are preprocessed. A processor saved with its tokenizer nests that in another file."""
        if not self.find("preprocessor_config.json") and self.find("processor_config.json"):
            return dict(self.settings("processor_config.json")["image_processor"])
        return self.settings("preprocessor_config.json")

    def weights(self) -> list[Path]:
        """Return the safetensors files. Other formats are pickles, which can run code."""
        if single := self.find("model.safetensors"):
            return [single]
        if self.find("model.safetensors.index.json"):
            shards = set(self.settings("model.safetensors.index.json")["weight_map"].values())
            if all(re.fullmatch(r"[\w.-]+\.safetensors", shard) for shard in shards):
                return [self.require(shard) for shard in sorted(shards)]
        raise InputError(
            f"Cannot use the model {self.name}: it has no model.safetensors, and pickled weights are never loaded. "
            "Save it as safetensors in a folder, and name that."
        )

    def _download(self, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        if not self._may_download:
            if self._revision:
                return None
            raise InputError(
                f"The collection names the model {self.name}, which is not on this machine. "
                f"If you trust it, fetch it with `hf download {self.name}`."
            )
        if filename.endswith(".safetensors"):
            log.info("Downloading %s, once", self.name)
        try:
            return Path(hf_hub_download(self.name, filename, revision=self._revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # the hub's own errors, and those of whichever HTTP library it uses
            reason = str(error).strip().partition("\n")[0][:160]
            raise InputError(
                f"Cannot download the model {self.name}. Check its name and the network, or name a folder "
                f"that holds it. ({reason})"
            ) from error


def digest(path: Path) -> str:
    """Return a file's SHA-256, reading it at most once in its life."""
    path = path.resolve()
    if path.parent.name == "blobs" and _SHA256.fullmatch(path.name):  # the hub's cache has done the work
        return path.name
    stat = path.stat()
    state = repr((path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    note = None
    with suppress(OSError):  # not noted yet, or the home is read-only
        note = private_folder("digests") / hashlib.sha256(state.encode()).hexdigest()
        if _SHA256.fullmatch(known := note.read_text()):
            return known
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if note:
        with suppress(OSError):
            note.write_text(found)
    return found
