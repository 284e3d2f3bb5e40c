"""Everything that decides a picture's vector, as plain data that a collection can store."""

from dataclasses import dataclass
from pathlib import Path

from quadlens.errors import InputError

DEFAULT_MAX_PIXELS = 250_000_000  # above the 200-megapixel phone cameras

HUB_SHORTHANDS = {
    "siglip2": "google/siglip2-base-patch16-224",
    "dinov2": "facebook/dinov2-small",
    "resnet18": "timm/resnet18.a1_in1k",
}


@dataclass(frozen=True)
class Recipe:
    """A model, and how pictures are shown to it.

    `model` is a name or a folder. A folder becomes an absolute path, so that it means the same from anywhere.
    `symmetric` averages over the 8 turns and flips. `channels` picks up to three, counted from 0.
    `whole` squeezes all of a picture into a network's square, where its publisher would keep only the centre.
    """

    model: str = "siglip2"
    symmetric: bool = False
    channels: tuple[int, ...] | None = None
    whole: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", _normalized(str(self.model)))
        if self.channels is not None:
            channels = tuple(self.channels)
            if not 1 <= len(channels) <= 3 or not all(isinstance(each, int) and each >= 0 for each in channels):
                raise InputError(f"Cannot use channels {list(channels)}: choose one to three, counted from 0.")
            object.__setattr__(self, "channels", channels)


def _normalized(model: str) -> str:
    if model in HUB_SHORTHANDS or model == "classic":
        return model
    try:
        folder = Path(model).expanduser()
        if (folder / "config.json").is_file():
            return str(folder.resolve())
    except (OSError, RuntimeError):  # too long for a path, or an unknown ~user: not a folder
        pass
    return next((short for short, name in HUB_SHORTHANDS.items() if name == model), model)
