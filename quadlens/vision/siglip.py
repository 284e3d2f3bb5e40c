"""SigLIP 2's two towers (Tschannen et al., 2025), run straight from the Hugging Face weights.

The default model is loaded by every search by picture or description. Importing `transformers` takes longer than
all the rest of such a search, so the forward pass is written out here, and the tests hold it to that library's.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention


class _Tower:
    """A pre-norm transformer encoder. Only its own weights are read from the file."""

    prefix: str

    def __init__(self, path: Path, config: dict[str, Any], device: torch.device, precision: torch.dtype):
        # The defaults are those of transformers' SiglipConfig, which saves only what differs from them.
        self._layers = config.get("num_hidden_layers", 12)
        self._heads = config.get("num_attention_heads", 12)
        self._epsilon = config.get("layer_norm_eps", 1e-6)
        self._weights: dict[str, Tensor] = {}
        with safe_open(path, "pt") as file:
            for key in filter(lambda key: key.startswith(self.prefix), file.keys()):
                # Sums along the residual stream stay in 32 bits: that is where 16 would cost accuracy.
                dtype = precision if ".mlp." in key or "_proj." in key else torch.float32
                place = "cpu" if "token_embedding" in key else device  # most of the file, and a text needs 64 rows
                self._weights[key.removeprefix(self.prefix)] = file.get_tensor(key).to(place, dtype)

    def _encode(self, x: Tensor) -> Tensor:
        x = x + self._weights["embeddings.position_embedding.weight"]
        for index in range(self._layers):
            layer = f"encoder.layers.{index}"
            normed = self._norm(f"{layer}.layer_norm1", x).to(self._weights[f"{layer}.self_attn.q_proj.weight"].dtype)
            query, key, value = (self._linear(f"{layer}.self_attn.{part}_proj", normed) for part in "qkv")
            x += self._linear(f"{layer}.self_attn.out_proj", self._attend(query, key, value))
            x += self._mlp(f"{layer}.mlp", self._norm(f"{layer}.layer_norm2", x))
        return x

    def _attend(self, *query_key_value: Tensor) -> Tensor:
        query, key, value = (each.unflatten(2, (self._heads, -1)).transpose(1, 2) for each in query_key_value)
        return scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)

    def _mlp(self, name: str, x: Tensor) -> Tensor:
        return self._linear(f"{name}.fc2", gelu(self._linear(f"{name}.fc1", x), approximate="tanh"))

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return linear(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return layer_norm(x.float(), weight.shape, weight, bias, self._epsilon)


class VisionTower(_Tower):
    """Maps `(n, 3, h, w)` normalized pixels to `(n, d)`."""

    prefix = "vision_model."

    def __call__(self, pixels: Tensor) -> Tensor:
        """Encode the patches, then pool them by attending from one learned probe."""
        kernel, bias = (self._weights[f"embeddings.patch_embedding.{part}"] for part in ("weight", "bias"))
        patches = torch.conv2d(pixels, kernel, bias, stride=kernel.shape[-1]).flatten(2).transpose(1, 2)
        x = self._norm("post_layernorm", self._encode(patches.contiguous()))

        probe = self._weights["head.probe"].expand(len(x), -1, -1)
        weights, biases = (self._weights[f"head.attention.in_proj_{part}"].chunk(3) for part in ("weight", "bias"))
        attended = self._attend(*map(linear, (probe, x, x), weights, biases))
        pooled = self._linear("head.attention.out_proj", attended).float()
        return (pooled + self._mlp("head.mlp", self._norm("head.layernorm", pooled)))[:, 0]


class TextTower(_Tower):
    """Maps `(n, 64)` token ids to `(n, d)`."""

    prefix = "text_model."

    def __call__(self, tokens: Tensor) -> Tensor:
        """Encode the tokens, padding and all, and project the last one, as in training."""
        x = self._encode(self._weights["embeddings.token_embedding.weight"][tokens.cpu()].to(tokens.device))
        return self._linear("head", self._norm("final_layer_norm", x[:, -1]))
