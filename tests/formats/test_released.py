"""Collections that a release wrote open whole, and can be searched, added to and refitted. `record.py` made them."""

import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from quadlens import Collection
from quadlens.plugin import generation
from tests.indexer.rig import assert_mirrors, counts, fill, vector_of
from tests.samples import Palette, clustered, ids

VECTORS, QUERIES = clustered(600, 16)[0], clustered(20, 16, seed=1)[0]


class Released:
    """An archive's indices in the engine, and its pictures and home in a folder."""

    def __init__(self, engine, archive, folder):
        self.engine, self.folder, self.palette = engine, folder, Palette()
        self.photos, self.store = folder / "photos", folder / "home/embeddings/store.sqlite"
        with zipfile.ZipFile(archive) as files:
            files.extractall(folder)
        for definition in folder.glob("indices/*.json"):
            engine.request("PUT", f"/{definition.stem}", json.loads(definition.read_text()))
            documents = (folder / f"documents/{definition.stem}.ndjson").read_bytes()
            assert not engine.request("POST", f"/{definition.stem}/_bulk?refresh", documents)["errors"]

    def open(self, name):
        return Collection(name, self.engine, embedder=self.palette)

    def assert_whole(self, name):
        """Compare every document with the archive's: byte for byte, but for the fields of a fit."""
        (file,) = (f for f in self.folder.glob(f"documents/*{name}*") if not f.stem.endswith(".model"))
        lines = file.read_bytes().splitlines()
        keys = [json.loads(line)["index"]["_id"] for line in lines[::2]]
        assert len(keys) >= 12
        for key, recorded in zip(keys, lines[1::2], strict=True):
            stored = self.engine.request("GET", f"/{name}/_source/{key}", raw=True)
            assert without_ours(stored) == without_ours(recorded)
            old, new = (json.loads(source)["quadlens"] for source in (recorded, stored))
            lasting = [field for field in old if not field.startswith(("cell_", "code_", "tags", "point"))]
            assert [new[field] for field in lasting] == [old[field] for field in lasting]


def without_ours(source):
    before, _, rest = source.decode().partition('"quadlens":')
    return before + rest[json.JSONDecoder().raw_decode(rest)[1] :]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda archive: f"format-{archive.stem}")
def released(request, engine, tmp_path, monkeypatch):
    monkeypatch.setenv("QUADLENS_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(generation, "RECHECK_SECONDS", 0.2)
    try:
        yield Released(engine, request.param, tmp_path)
    finally:
        for index in engine.request("GET", "/released-shop*,quadlens.released-*/_alias"):
            engine.request("DELETE", f"/{index}")


def test_pictures(released):
    pictures = released.open("released-pictures")
    rows = [{"path": f"{n}.png", "title": f"Picture {n}", "price": n + 0.5, "made": "2024-05-01"} for n in range(10)]
    assert counts(pictures.add_images(fill(released.photos, [20]), rows)) == (1, 0, 13, 0)
    for change in (lambda: None, pictures.refit):
        change()
        released.assert_whole(pictures.name)
        assert (
            ids(pictures.search(image=released.photos / "3.png", filter="price:<5 AND made:2024-05-01"))[0] == "3.png"
        )
        assert ids(pictures.search(text="7"))[0] == "7.png"
    pictures.delete("home.jpg")
    (released.photos / "home.jpg").unlink()
    assert_mirrors(pictures, released.photos)


def test_vectors(released):
    own = released.open("released-vectors")
    assert counts(own.add_vectors(np.vstack([VECTORS, QUERIES[:1] + 50]))) == (1, 0, 600, 0)
    truth = [set(map(str, np.argsort(((VECTORS - query) ** 2).sum(axis=1))[:10])) for query in QUERIES]
    for change in (lambda: None, own.refit):
        change()
        released.assert_whole(own.name)
        found = [set(ids(own.search(vector=query))) for query in QUERIES]
        assert np.mean([len(a & b) for a, b in zip(found, truth, strict=True)]) >= 9.7
        assert ids(own.search(vector=-VECTORS[0], k=1)) == ['a "quoted" id']
    np.testing.assert_allclose(vector_of(own.engine.request("GET", f"/{own.name}/_source/600")), QUERIES[0] + 50, 1e-3)


@pytest.mark.parametrize("keeps_meta", [True, False])
def test_an_attached_index(released, engine, keeps_meta):
    shop = released.open("released-shop")
    if not keeps_meta:
        engine.request("PUT", f"/{shop.name}/_mapping", {"_meta": {"schema": 7}})
    assert ids(shop.search(image=released.photos / "3.png", k=1)) == ["sku-3"]
    engine.request("PUT", f"/{shop.name}/_doc/new", {"photo": "20.png"})
    assert counts(shop.attach(root=fill(released.photos, [20]))) == (1, 0, 12, 0)
    shop.refit()
    released.assert_whole(shop.name)
    assert ids(shop.search(image=released.photos / "20.png", k=1)) == ["new"]
    assert shop.detach() == 13


def test_the_store_keeps_its_embeddings_and_loses_its_positions(released, new_collection):
    assert b"48.12345" in released.store.read_bytes()
    with closing(sqlite3.connect(released.store)) as store:
        assert store.execute("SELECT count(*) FROM embeddings").fetchone() == (13,)
    fresh = new_collection(embedder=released.palette)
    assert counts(fresh.add_images(released.photos, gps=True)) == (13, 0, 0, 0)
    assert released.palette.images == 0
    assert b"48.12345" not in released.store.read_bytes()
    ours = fresh.engine.request("GET", f"/{fresh.name}/_source/home.jpg")["quadlens"]
    assert (round(ours["location"]["lat"], 5), ours["thumbnail"][:5]) == (48.12346, "data:")
