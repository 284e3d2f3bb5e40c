"""Published networks, from timm, torchvision and Hugging Face. Only their weights and settings are read, never code.

A backend's identity comes from its files alone. The slow imports wait until something is embedded.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from quadlens.errors import InputError
from quadlens.vision import huggingface
from quadlens.vision.encoder import Backend
from quadlens.vision.lazy import Build, on_first_use
from quadlens.vision.weights import ModelFiles, digest

if TYPE_CHECKING:
    import torch

    from quadlens.vision.device import Network

_SIGLIP2_VOCABULARY, _SIGLIP2_TOKENS = 256_000, 64


@dataclass(frozen=True)
class Preprocessing:
    """Resize the shorter side (or, to `squash`, both) to `resized`, keep the central `side`, and normalize."""

    side: int
    resized: int
    squash: bool
    resample: int
    mean: list[float]
    std: list[float]

    def seeing(self, *, whole: bool) -> "Preprocessing":
        """Return this preprocessing, or the same with nothing cropped."""
        return replace(self, resized=self.side, squash=True) if whole else self

    def pixels(self, image: Image.Image) -> np.ndarray:
        """Return `(side, side, 3)` uint8. Only the part that is kept is resized, so a long strip costs no more."""
        spans = []
        for length in image.size:
            resized = self.resized if self.squash else self.resized * length // min(image.size)
            start = round((resized - self.side) / 2)
            spans.append((max(0, start * length / resized), min(length, (start + self.side) * length / resized)))
        (left, right), (top, bottom) = spans
        return np.asarray(image.resize((self.side, self.side), self.resample, (left, top, right, bottom)))

    def backend(self, weights: Any, build: Build, forward_texts: Callable[[list[str]], Any] | None = None) -> Backend:
        """Put this in front of a network. Pixels cross to the device as bytes, and are normalized there."""

        def normalizing(device: "torch.device", precision: "torch.dtype") -> "Network":
            import torch

            network = build(device, precision)
            mean, std = torch.tensor([self.mean, self.std], device=device) * 255
            return lambda pixels: network(((pixels - mean) / std).permute(0, 3, 1, 2))

        return Backend([weights, asdict(self)], self.resized, self.pixels, on_first_use(normalizing), forward_texts)


def backend(name: str, *, may_download: bool, whole: bool) -> Backend:
    """Load `timm/NAME`, `torchvision/NAME`, a hub repository or an absolute folder."""
    owner, _, model = name.partition("/")
    if owner == "torchvision":
        return _torchvision(model, whole)
    if owner == "timm" and "." not in model:
        name = _default_timm_weights(model)
    files = ModelFiles(name, may_download=may_download)
    config = files.settings("config.json")
    try:
        if "pretrained_cfg" in config:
            return _timm(files, config, whole)
        is_siglip = config.get("model_type") == "siglip"  # both generations say so; their vocabularies differ
        if is_siglip and config["text_config"].get("vocab_size") == _SIGLIP2_VOCABULARY and len(files.weights()) == 1:
            return _siglip2(files, config)
        return huggingface.backend(files, config, whole=whole)
    except KeyError as error:
        raise InputError(f"Cannot use the model {name}: its settings lack {error}.") from error


def _siglip2(files: ModelFiles, config: dict[str, Any]) -> Backend:
    settings = files.image_settings()
    side = settings["size"]["height"]
    preprocessing = Preprocessing(side, side, True, settings["resample"], settings["image_mean"], settings["image_std"])
    path = files.require("model.safetensors")
    vocabulary = files.find("tokenizer.json")

    def vision(device: "torch.device", precision: "torch.dtype") -> "Network":
        from quadlens.vision.siglip import VisionTower

        return VisionTower(path, config.get("vision_config", {}), device, precision)

    def text(device: "torch.device", precision: "torch.dtype") -> "Network":
        from quadlens.vision.siglip import TextTower

        return TextTower(path, config["text_config"], device, precision)

    @cache
    def tokenizer() -> Any:
        from tokenizers import Tokenizer

        loaded = Tokenizer.from_file(str(vocabulary))
        loaded.enable_truncation(_SIGLIP2_TOKENS)
        loaded.enable_padding(length=_SIGLIP2_TOKENS, pad_id=loaded.token_to_id("<pad>"))
        return loaded

    # Converting the weights to 16 bits would take longer than a few texts do.
    run_text = on_first_use(text, full_precision=True)

    def forward_texts(texts: list[str]) -> np.ndarray:
        # The model was trained on lower case, padded to 64 tokens.
        return run_text([np.array(tokenizer().encode(text.lower()).ids) for text in texts])

    return preprocessing.backend(digest(path), vision, forward_texts if vocabulary else None)


def _default_timm_weights(architecture: str) -> str:
    import timm

    weights = timm.get_pretrained_cfg(architecture) if timm.is_model(architecture) else None
    if weights is None or not weights.hf_hub_id:
        raise InputError(f"timm has no pretrained {architecture!r}; `timm.list_pretrained()` lists those it has.")
    return str(weights.hf_hub_id)


def _timm(files: ModelFiles, config: dict[str, Any], whole: bool) -> Backend:
    architecture, arguments, settings = config["architecture"], config.get("model_args", {}), config["pretrained_cfg"]
    # An architecture takes sizes and the names of layers. Anything else, such as a path, has no business here.
    if not all(isinstance(each, int | float | list | None) or str(each).isidentifier() for each in arguments.values()):
        raise InputError(f"Cannot use the model {files.name}: its model_args hold more than numbers and plain names.")
    side = settings["input_size"][-1]
    if list(settings["input_size"]) != [3, side, side]:
        raise InputError(f"The model {files.name} does not take square RGB pictures; wrap it in your own embedder.")
    preprocessing = Preprocessing(
        side=side,
        resized=int(side / settings.get("crop_pct", 0.875)),
        squash=settings.get("crop_mode") == "squash",
        resample=Image.Resampling[settings["interpolation"].upper()],
        mean=settings["mean"],
        std=settings["std"],
    ).seeing(whole=whole)
    path = files.require("model.safetensors")

    def build(device: "torch.device", precision: "torch.dtype") -> "Network":
        import timm
        from safetensors.torch import load_file

        if not timm.is_model(architecture):
            raise InputError(f"This version of timm has no architecture {architecture!r}; upgrade timm.")
        pooling = {"global_pool": config["global_pool"]} if "global_pool" in config else {}
        options = {"num_classes": config.get("num_classes", 0), **pooling, **arguments}
        model = timm.models.model_entrypoint(architecture)(pretrained=False, pretrained_cfg=settings, **options)
        model.load_state_dict(load_file(path))
        model.reset_classifier(0)
        return _placed(model, device)

    return preprocessing.backend([architecture, arguments, config.get("global_pool"), digest(path)], build)


def _torchvision(name: str, whole: bool) -> Backend:
    import torch
    from torchvision import models

    architecture, _, version = name.partition(".")
    if architecture not in models.list_models(models):
        raise InputError(f"torchvision has no classifier {architecture!r}; try resnet50, convnext_tiny or vit_b_16.")
    versions = models.get_model_weights(architecture).__members__
    if (weights := versions.get(version.upper() or "DEFAULT")) is None:
        raise InputError(f"torchvision has no weights {version!r} for {architecture}; it has {', '.join(versions)}.")
    steps = weights.transforms()
    resample = Image.Resampling[steps.interpolation.name]
    preprocessing = Preprocessing(steps.crop_size[0], steps.resize_size[0], False, resample, steps.mean, steps.std)

    def build(device: torch.device, precision: torch.dtype) -> "Network":
        try:
            # The address is in torchvision's own source. It loads the file with no such checks, so they come first.
            weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
            model = models.get_model(architecture, weights=weights, progress=False)
        except OSError as error:
            raise InputError(f"Cannot download {weights.url} ({error}). Check the network.") from error
        # The features are whatever the last linear layer would classify. SqueezeNet has none, and keeps its scores.
        for last in [key for key, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)][-1:]:
            parent, _, child = last.rpartition(".")
            setattr(model.get_submodule(parent), child, torch.nn.Identity())
        return _placed(model, device)

    return preprocessing.seeing(whole=whole).backend(weights.url.rpartition("/")[2], build)


def _placed(model: Any, device: "torch.device") -> "Network":
    network: Network = model.eval().to(device)
    return network
