"""Put off importing torch until something is embedded: a rerun that finds nothing new never pays for it."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch

    from quadlens.vision.device import Network, Runner

Build = Callable[["torch.device", "torch.dtype"], "Network"]


def on_first_use(build: Build, *, full_precision: bool = False) -> Callable[[list[np.ndarray]], np.ndarray]:
    """Return a function that runs a network, and that imports torch and builds it when first called."""

    @cache
    def runner() -> "Runner":
        import torch

        from quadlens.vision.device import Runner

        return Runner(build, precision=torch.float32 if full_precision else None)

    return lambda inputs: runner()(inputs)
