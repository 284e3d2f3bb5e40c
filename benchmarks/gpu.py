"""Pictures a second on a GPU, from files to vectors, beside the model's bare forward pass. Needs no engine.

python -m benchmarks.gpu [FOLDER OF A SIGLIP 2 MODEL]
"""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL import Image
from transformers import SiglipVisionModel, logging

from benchmarks import datasets
from benchmarks.report import publish, seconds
from quadlens.vision.decode import decode
from quadlens.vision.device import best_device, fastest_precision
from quadlens.vision.embedders import Encoder, Job, load
from quadlens.vision.recipe import Recipe

# The size of the JPEGs, and how many are embedded
WORK = {(256, 256): 15_000, (640, 480): 8_000, (4000, 3000): 2_000}
DISTINCT = 200
SAMPLE = Path(__file__).parents[1] / "quadlens/cli/sample"


def run(model: str = datasets.SIGLIP) -> None:
    """Publish the table, if there is a GPU."""
    if best_device().type != "cuda":
        print("No GPU: its table stays as it is.")
        return
    bare, encoder, rows = bare_rate(model), load(Recipe(model)), []
    for size, count in WORK.items():
        with tempfile.TemporaryDirectory() as folder:
            files = write_jpegs(Path(folder), size)
            pipeline_rate(encoder, files, DISTINCT, thumbnails=True)  # Loads the model
            rates = [pipeline_rate(encoder, files, count, thumbnails=kept) for kept in (True, False)]
            kilobytes = np.mean([file.stat().st_size for file in files]) / 1000
        shares = [f"{rate:,.0f} (**{rate / bare:.0%}**)" for rate in rates]
        rows.append(["{} by {}".format(*size), f"{kilobytes:,.0f}", f"{count:,}", f"{bare:,.0f}", *shares])
    print(torch.cuda.get_device_name(), os.cpu_count(), "cores")
    publish("gpu", ["JPEGs", "KB each", "Number", "Bare forward pass", "quadlens", "With no thumbnails"], rows)


def bare_rate(model: str) -> float:
    """Return transformers' pictures a second at its best batch size, all in 16 bits, on pixels already on the GPU."""
    logging.set_verbosity_error()  # It would list the text tower's weights as unused.
    device = best_device()
    precision = fastest_precision(device)
    network = SiglipVisionModel.from_pretrained(model, dtype=precision).eval().to(device)

    @torch.inference_mode()
    def ten_passes(pixels: torch.Tensor) -> None:
        for _ in range(10):
            network(pixel_values=pixels)
        torch.cuda.synchronize()

    side = network.config.image_size
    batches = [torch.randn(size, 3, side, side, device=device, dtype=precision) for size in (64, 128, 256, 512)]
    return max(10 * len(batch) / median(seconds(partial(ten_passes, batch)) for _ in range(3)) for batch in batches)


def write_jpegs(folder: Path, size: tuple[int, int]) -> list[Path]:
    """Write the demo's pictures at this size, with a sensor's grain."""
    save = datasets.camera(size)

    def write(number: int, source: Path) -> Path:
        picture = decode(source, size=max(size)).image.resize(size, Image.Resampling.BILINEAR)
        save(picture, path := folder / f"{number}.jpg")
        return path

    with ThreadPoolExecutor() as pool:
        return list(pool.map(write, range(DISTINCT), sorted(SAMPLE.rglob("*.webp"))))


def pipeline_rate(encoder: Encoder, files: list[Path], count: int, *, thumbnails: bool) -> float:
    """Return the pictures a second of the stream that indexing embeds with. Each is read and decoded afresh."""
    jobs = (Job(files[number % len(files)]) for number in range(count))
    results = (result for _, result in encoder.stream(jobs, thumbnails=thumbnails))
    failures: list[Exception] = []
    took = seconds(lambda: failures.extend(result for result in results if isinstance(result, Exception)))
    if failures:
        raise failures[0]
    return count / took


if __name__ == "__main__":
    run(*sys.argv[1:])
