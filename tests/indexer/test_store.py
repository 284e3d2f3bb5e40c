"""What this machine's store of embeddings may not keep."""

import pytest
from PIL import Image

from tests.indexer.rig import documents, fill
from tests.samples import paint


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """Return a function that says whether some text is in any file of a fresh home."""
    monkeypatch.setenv("QUADLENS_HOME", str(home := tmp_path / "home"))
    return lambda text: any(text.encode() in file.read_bytes() for file in home.rglob("*") if file.is_file())


def thumbnails(collection):
    return {id: source["quadlens"]["thumbnail"][-80:] for id, source in documents(collection).items()}


@pytest.mark.parametrize("gps", [False, True])
def test_a_position(collection, folder, kept, gps):
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 2: (48.0, 7.0, 24.4416), 3: "E", 4: (11.0, 0.0, 0.0)}
    Image.open(paint(folder / "home.jpg", 0)).copy().save(folder / "home.jpg", exif=exif)
    collection.add_images(folder, gps=gps)
    assert ("location" in documents(collection)["home.jpg"]["quadlens"]) == gps
    assert kept(thumbnails(collection)["home.jpg"])
    assert not kept("48.12345")


def test_a_picture_that_was_deleted_pruned_edited_or_dropped(collection, folder, kept):
    paint(fill(folder, range(6)) / "copy.png", 3)
    collection.add_images(folder)
    shown = thumbnails(collection)
    (folder / "1.png").unlink()
    paint(folder / "2.png", 22)
    collection.add_images(folder, prune=True)
    collection.delete(["0.png", "3.png"])
    assert [id for id, thumbnail in sorted(shown.items()) if kept(thumbnail)] == ["3.png", "4.png", "5.png", "copy.png"]
    collection.engine.request("DELETE", f"/{collection.status()['index']}")
    collection.drop()
    assert not kept("data:image")


def test_the_pictures_of_an_index_that_was_detached(new_index, folder, palette, kept):
    index = new_index({str(n): {"photo": f"{n}.png"} for n in range(3)})
    shop = index.collection(embedder=palette)
    shop.attach(image_field="photo", root=fill(folder, range(3)))
    shown = thumbnails(shop)
    index.call("POST", "_update/0", {"doc": {"photo": None}})
    shop.attach(root=folder)
    assert [kept(shown[id]) for id in "012"] == [False, True, True]
    shop.detach()
    assert not kept("data:image")
