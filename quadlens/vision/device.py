"""Run a torch network on the best device here, at the precision that is fastest on it."""

import logging
from collections.abc import Callable
from itertools import groupby

import numpy as np
import torch
from safetensors import SafetensorError

from quadlens.errors import InputError, QuadlensError

log = logging.getLogger("quadlens")

Network = Callable[[torch.Tensor], torch.Tensor]

_CPU_BATCH, _GPU_BATCH = 16, 128  # larger batches only spill out of a CPU's caches


def best_device() -> torch.device:
    """Choose CUDA, else Apple's GPU, else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def fastest_precision(device: torch.device) -> torch.dtype:
    """Choose 16 bits where the hardware multiplies them natively. Elsewhere they are emulated, and slower."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else torch.float32
    # torch has no public test for this that every supported version shares.
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return torch.bfloat16 if device.type == "cpu" and native() else torch.float32


class Runner:
    """Feeds arrays through a network, in batches that fit. `build` makes it for a device and a precision."""

    def __init__(self, build: Callable[[torch.device, torch.dtype], Network], *, precision: torch.dtype | None = None):
        self._build = build
        self._device = best_device()
        self._precision = precision or fastest_precision(self._device)
        self._batch_size = _CPU_BATCH if self._device.type == "cpu" else _GPU_BATCH
        self._network: Network | None = None

    def __call__(self, inputs: list[np.ndarray]) -> np.ndarray:
        """Return one float32 row for each input."""
        rows = []
        for _, group in groupby(inputs, key=np.shape):  # a few models keep each picture's own proportions
            waiting = list(group)
            while waiting:
                if (done := self._attempt(waiting[: self._batch_size])) is not None:
                    rows.append(done)
                    del waiting[: len(done)]
                elif self._device.type == "cuda":
                    torch.cuda.empty_cache()
        return np.concatenate(rows)

    def _attempt(self, batch: list[np.ndarray]) -> np.ndarray | None:
        """Run a batch, or change what stopped it and return None."""
        reduced = self._precision != torch.float32
        try:
            if self._network is None:
                self._network = self._build(self._device, self._precision)
            kind = self._device.type if reduced else "cpu"
            with torch.inference_mode(), torch.autocast(kind, self._precision if reduced else None, enabled=reduced):
                rows = self._network(torch.from_numpy(np.stack(batch)).to(self._device)).float().cpu().numpy()
        except (RuntimeError, SafetensorError, KeyError) as error:
            if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error):  # MPS has no such class
                self._make_room(len(batch), error)
                return None
            if self._network is None:
                reason = " ".join(str(error).split())[:200]
                raise InputError(f"Cannot load the model's weights; fetch or save them again. ({reason})") from error
            raise
        if self._precision == torch.float16 and not np.isfinite(rows).all():
            log.warning("The model overflows 16-bit numbers; going on with 32")
            self._precision, self._network = torch.float32, None
            return None
        return rows

    def _make_room(self, failed_size: int, error: Exception) -> None:
        if failed_size > 1 and self._network is not None:
            self._batch_size = failed_size // 2
            log.warning("Out of memory on %s; going on with batches of %d", self._device, self._batch_size)
        elif self._device.type != "cpu":
            log.warning("The model does not fit in the free memory of %s; going on with the CPU", self._device)
            self._device, self._network, self._batch_size = torch.device("cpu"), None, _CPU_BATCH
            self._precision = fastest_precision(self._device)
        else:
            raise QuadlensError("Out of memory with a single picture; choose a smaller model.") from error
