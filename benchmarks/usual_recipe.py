"""Pictures to native k-NN as tutorials do it: transformers in float32, a DataLoader and `helpers.bulk`.

python -m benchmarks.usual_recipe MODEL URL INDEX FOLDER

The index must exist. The files are named by number, and each is written under its number.
"""

import os
import sys
from functools import partial
from pathlib import Path

import torch
from opensearchpy import OpenSearch, helpers
from PIL import Image
from transformers import AutoImageProcessor, SiglipVisionModel, logging

BATCH = 8


def index(model: str, url: str, name: str, folder: str) -> None:
    """Embed the folder, write it and make it searchable."""
    logging.set_verbosity_error()  # It would list the text tower's weights as unused.
    files = sorted(Path(folder).iterdir(), key=lambda file: int(file.stem))
    network = SiglipVisionModel.from_pretrained(model, dtype=torch.float32).eval()
    collate = partial(_pixels, AutoImageProcessor.from_pretrained(model))
    loader = torch.utils.data.DataLoader(files, BATCH, num_workers=os.cpu_count(), collate_fn=collate)
    with torch.inference_mode():
        vectors = torch.cat([network(pixel_values=pixels).pooler_output for pixels in loader])

    client, unit = OpenSearch(url), torch.nn.functional.normalize(vectors).tolist()
    helpers.bulk(client, ({"_index": name, "_id": row, "row": row, "vector": one} for row, one in enumerate(unit)))
    client.indices.refresh(index=name)


def _pixels(processor, files: list[Path]) -> torch.Tensor:
    return processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")["pixel_values"]


if __name__ == "__main__":
    index(*sys.argv[1:])
