"""Any vision model that `transformers` itself implements, with its own preprocessing."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from quadlens.errors import InputError
from quadlens.vision.encoder import Backend
from quadlens.vision.lazy import on_first_use
from quadlens.vision.weights import ModelFiles, digest

if TYPE_CHECKING:
    import torch

    from quadlens.vision.device import Network

# Settings through which a config could have transformers fetch code or kernels, or open other files.
_CODE_SETTINGS = (
    "auto_map",
    "implementation",
    "kernel_config",
    "use_kernels",
    "quantization",
    "transformers_weights",
    "model_args",
)
_LONGEST_STRIP = 16  # a processor that scales the shorter side up would make a thinner strip enormous
_importing = threading.Lock()  # transformers' lazy imports are not safe to race


def backend(files: ModelFiles, config: dict[str, Any], *, whole: bool) -> Backend:
    """Describe the model from its files. `transformers` is imported when the first picture or text arrives."""
    settings = files.image_settings()
    weights = [digest(path) for path in files.weights()]
    reads_text = "text_config" in config and files.find("tokenizer.json") and files.find("tokenizer_config.json")
    local = {"local_files_only": True, "trust_remote_code": False}

    @cache
    def processor() -> Any:
        with _transformers(files) as library:
            return library.AutoImageProcessor.from_pretrained(files.folder, config=_config(library, config), **local)

    @cache
    def tokenizer() -> Any:
        with _transformers(files) as library:
            return library.AutoTokenizer.from_pretrained(files.folder, config=_config(library, config), **local)

    def processed(image: Image.Image, **steps: bool) -> np.ndarray:
        inputs = processor()(images=image, return_tensors="np", input_data_format="channels_last", **steps)
        return np.asarray(inputs["pixel_values"][0], np.float32)

    @cache
    def input_size() -> tuple[int, int]:
        height, width = processed(Image.new("RGB", (_size(settings),) * 2)).shape[-2:]
        return width, height

    def prepare(image: Image.Image) -> np.ndarray:
        if whole:
            squeezed = image.resize(input_size(), settings.get("resample", Image.Resampling.BICUBIC))
            return processed(squeezed, do_resize=False, do_center_crop=False)
        longest = _LONGEST_STRIP * min(image.size)
        return processed(image.resize((min(image.width, longest), min(image.height, longest))))

    def vision(device: "torch.device", precision: "torch.dtype") -> "Network":
        return _image_features(*_model(files, config, device))

    def text(device: "torch.device", precision: "torch.dtype") -> "Network":
        model, _ = _model(files, config, device)
        return lambda tokens: _pooled(model.get_text_features(input_ids=tokens))

    run_text = on_first_use(text, full_precision=True)

    def forward_texts(texts: list[str]) -> np.ndarray:
        # SigLIP was trained on padded lower case. Other models get no padding, and so need no mask.
        siglip = config["model_type"].startswith("siglip")
        texts = [text.lower() for text in texts] if siglip else texts
        length = 64 if siglip else config["text_config"].get("max_position_embeddings", 77)
        tokens = tokenizer()(texts, truncation=True, max_length=length, padding="max_length" if siglip else False)
        return run_text([np.array(ids) for ids in tokens["input_ids"]])

    identity = [weights, config, settings, *(["whole"] if whole else [])]
    return Backend(identity, _size(settings), prepare, on_first_use(vision), forward_texts if reads_text else None)


def _size(settings: dict[str, Any]) -> int:
    size = settings.get("size") or 224
    if isinstance(size, dict):
        size = size.get("shortest_edge") or max(filter(None, size.values()))
    return int(np.max(size))


@contextmanager
def _transformers(files: ModelFiles) -> Iterator[Any]:
    """Yield the library with its loading reports and progress bars off, and put them back afterwards."""
    with _importing:
        import transformers
        from transformers.utils import logging

        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield transformers
        except (OSError, ValueError, KeyError) as error:
            reason = str(error).strip().partition("\n")[0][:200]
            raise InputError(f"Cannot load the model {files.name} with transformers' own code: {reason}") from error
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()


def _config(library: Any, config: dict[str, Any]) -> Any:
    if config.get("model_type") not in library.CONFIG_MAPPING:
        raise ValueError(f"it has no model type {config.get('model_type')!r}. Wrap the model in your own embedder.")
    return library.CONFIG_MAPPING[config["model_type"]].from_dict(_inert(config))


def _inert(settings: Any) -> Any:
    """Copy a config without private settings or any that could bring in code, at any depth."""
    if not isinstance(settings, dict):
        return settings
    unsafe = [key for key in settings if key.startswith("_") or any(word in key for word in _CODE_SETTINGS)]
    return {key: _inert(value) for key, value in settings.items() if key not in unsafe}


def _model(files: ModelFiles, config: dict[str, Any], device: "torch.device") -> tuple[Any, bool]:
    """Return the model without its task's head, and whether the file holds weights for its pooling layer."""
    with _transformers(files) as library:
        if (files.folder / "adapter_config.json").exists():  # it would name another model to load
            raise ValueError("it is an adapter. Merge it into its base model, and name that folder.")
        model, report = library.AutoModel.from_pretrained(
            files.folder,
            config=_config(library, config),
            dtype="float32",
            use_safetensors=True,
            local_files_only=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        # transformers fills gaps with random numbers, which would give each process different vectors.
        random = [key for key in report["missing_keys"] if not key.endswith(("num_batches_tracked", "mask_token"))]
        if unusable := sorted(key for key in random if "pooler" not in key):
            raise ValueError(f"its weights lack {unusable[0]}.")
    return model.eval().to(device), not random


def _image_features(model: Any, has_pooler: bool) -> Callable[["torch.Tensor"], "torch.Tensor"]:
    def features(pixels: "torch.Tensor") -> "torch.Tensor":
        if hasattr(model, "get_image_features"):
            return _pooled(model.get_image_features(pixel_values=pixels))
        output = model(pixel_values=pixels)
        if getattr(output, "pooler_output", None) is not None:
            # A classifier's checkpoint has no pooler: its head read the class token.
            return _pooled(output if has_pooler else output.last_hidden_state[:, 0])
        states: torch.Tensor = output.last_hidden_state
        return states.mean(dim=(2, 3) if states.ndim == 4 else 1)

    return features


def _pooled(output: Any) -> "torch.Tensor":
    pooled: torch.Tensor = getattr(output, "pooler_output", output)
    return pooled.flatten(1)
