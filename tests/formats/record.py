"""Record what a release of quadlens writes, so that later releases can be held to it.

In a checkout of that release, with an empty `QUADLENS_HOME` and this file copied in:

    python -m tests.formats.record /data/photos tests/formats/1.zip

The folder is made, and its path ends up in the archive.
"""

import json
import sys
import time
import zipfile
from pathlib import Path

from PIL import Image

from quadlens import Collection, connect
from quadlens.home import home
from tests.samples import Palette, clustered, paint

GIVEN_BY_THE_ENGINE = ("index.uuid", "index.version.", "index.creation_date", "index.provided_name", "index.repl")


def write_collections(engine, folder):
    for number in range(12):
        paint(folder / f"{number}.png", number)
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 2: (48.0, 7.0, 24.4416), 3: "E", 4: (11.0, 0.0, 0.0)}
    Image.open(paint(folder / "home.jpg", 12)).copy().save(folder / "home.jpg", exif=exif)
    time.sleep(2.5)  # The store notes only files that have settled.

    rows = [{"path": f"{n}.png", "title": f"Picture {n}", "price": n + 0.5, "made": "2024-05-01"} for n in range(10)]
    Collection("released-pictures", engine, embedder=Palette()).add_images(folder, rows)
    engine.request("POST", "/released-pictures/_update/0.png", {"doc": {"stars": 5}})

    vectors = clustered(600, 16)[0]
    own = Collection("released-vectors", engine)
    own.add_vectors(vectors, metadata=[{"row": row} for row in range(600)], metric="l2")
    own.add_vectors(-vectors[:1], ids=['a "quoted" id'])

    for number in range(12):
        source = f'{{"photo":"{number}.png","price":{number}.90,"serial":"s{number}"}}'
        engine.request("PUT", f"/released-shop/_doc/sku-{number}", source.encode())
    Collection("released-shop", engine, embedder=Palette()).attach(image_field="photo", root=folder)


def record(engine, folder, archive):
    engine.request("POST", "/*released-*/_refresh")
    for name, index in engine.request("GET", "/*released-*", params={"flat_settings": True}).items():
        settings = {key: value for key, value in index["settings"].items() if not key.startswith(GIVEN_BY_THE_ENGINE)}
        archive.writestr(f"indices/{name}.json", json.dumps(index | {"settings": settings}, indent=1))
        hits = engine.request("POST", f"/{name}/_search", {"size": 10_000, "_source": False})["hits"]["hits"]
        with archive.open(f"documents/{name}.ndjson", "w") as file:
            for id in (hit["_id"] for hit in hits):
                source = engine.request("GET", f"/{name}/_source/{id}", raw=True)
                file.write(json.dumps({"index": {"_id": id}}).encode() + b"\n" + source + b"\n")
    for picture in sorted(folder.iterdir()):
        archive.write(picture, f"photos/{picture.name}")
    archive.write(home() / "embeddings/store.sqlite", "home/embeddings/store.sqlite")


if __name__ == "__main__":
    engine, folder = connect(), Path(sys.argv[1])
    write_collections(engine, folder)
    with zipfile.ZipFile(sys.argv[2], "w", zipfile.ZIP_DEFLATED) as archive:
        record(engine, folder, archive)
