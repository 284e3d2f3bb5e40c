"""Find the model that a recipe names, or wrap the user's own."""

import re
import threading
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol

from PIL import Image

from quadlens.errors import InputError
from quadlens.vision.encoder import Backend, Embedded, Encoder, Job
from quadlens.vision.recipe import HUB_SHORTHANDS, Recipe

__all__ = ["Embedded", "Embedder", "Encoder", "Job", "load"]

ENTRY_POINT_GROUP = "quadlens.embedders"

_encoders: dict[Recipe, Encoder] = {}
_loading = threading.Lock()


class Embedder(Protocol):
    """Your own model. Give it `embed_texts(texts)` too if it can place descriptions among the pictures."""

    @property
    def name(self) -> str:
        """The name that collections store. To use it from the command line, give an entry point the same one."""

    @property
    def fingerprint(self) -> str:
        """Any text that changes whenever the vectors would, such as a version or a hash of the weights."""

    @property
    def size(self) -> int:
        """The shortest side that the model wants, in pixels. Pictures may arrive larger, or be smaller."""

    def embed_images(self, images: list[Image.Image]) -> Any:
        """Map upright 8-bit RGB images to an `(n, d)` array. Calls never overlap."""


def load(recipe: Recipe, custom: Embedder | None = None, *, trusted: bool = True) -> Encoder:
    """Return the encoder for a recipe, or for `custom` with the recipe's options. Networks are built on first use.

    No model brings code of its own. A recipe that is not `trusted`, as one read from a cluster, also cannot start
    a download from a publisher that the user never chose.
    """
    if custom is not None:
        return Encoder(recipe, _custom_backend(custom))
    with _loading:
        if recipe not in _encoders:
            _encoders[recipe] = Encoder(recipe, _named_backend(recipe.model, trusted, recipe.whole))
        return _encoders[recipe]


def _named_backend(model: str, trusted: bool, whole: bool) -> Backend:
    if model == "classic":
        from quadlens.vision import classic

        return classic.backend()
    if model not in HUB_SHORTHANDS:
        for entry in entry_points(group=ENTRY_POINT_GROUP, name=model):
            return _custom_backend(entry.load()())

    from quadlens.vision import pretrained

    name = HUB_SHORTHANDS.get(model, model)
    if Path(name).is_absolute() or re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", name, re.ASCII):
        may_download = trusted or model in HUB_SHORTHANDS or name.startswith("timm/")
        return pretrained.backend(name, may_download=may_download, whole=whole)
    names = [*HUB_SHORTHANDS, "classic", *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]
    raise InputError(
        f"Unknown model {model!r}. Use {', '.join(names)}, timm/NAME, torchvision/NAME, a Hugging Face OWNER/NAME or "
        f"a folder with a config.json. Pass an embedder of your own in Python, or install it in {ENTRY_POINT_GROUP}."
    )


def _custom_backend(embedder: Embedder) -> Backend:
    if missing := [name for name in ("name", "fingerprint", "size", "embed_images") if not hasattr(embedder, name)]:
        raise InputError(f"{type(embedder).__name__} cannot be an embedder: give it {', '.join(missing)}.")
    return Backend(
        identity=["custom", embedder.name, str(embedder.fingerprint), embedder.size],
        size=embedder.size,
        prepare=lambda image: image,
        forward=embedder.embed_images,
        forward_texts=getattr(embedder, "embed_texts", None),
    )
