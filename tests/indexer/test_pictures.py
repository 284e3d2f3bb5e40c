"""What a file becomes: its id, its fields and its pages."""

import os

import numpy as np
import pytest
from PIL import ExifTags, Image

from quadlens import Collection, InputError
from tests.indexer.rig import assert_mirrors, counts, documents, fill, indices
from tests.samples import Palette, ids, paint


def photograph(file, seed):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2019:07:14 10:30:00"
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (48.0, 30.0, 0.0), 3: "W", 4: (2.0, 15.0, 0.0)})
    Image.open(paint(file, seed)).resize((60, 40)).save(file, exif=exif)


def book(file, seeds):
    first, *rest = (Image.open(paint(file, seed)).copy() for seed in seeds)
    first.save(file, save_all=True, append_images=rest)


@pytest.mark.parametrize("count", [1, 3, 100])
def test_any_number_of_pictures_is_searchable_at_once(collection, folder, count):
    assert counts(collection.add_images(fill(folder, range(count)))) == (count, 0, 0, 0)
    assert_mirrors(collection, folder)
    result = collection.search(image=folder / "0.png", k=5)
    assert (ids(result)[0], len(result.hits)) == ("0.png", min(count, 5))


def test_unreadable_files_are_named_and_shift_nothing(collection, folder, palette):
    fill(folder, range(10, 40))
    bad = {"10.jpg": b"", "17.jpg": b"<html>", "25.jpg": paint(folder / "25.jpg", 0, 200).read_bytes()[:900]}
    for name, content in bad.items():
        (folder / name).write_bytes(content)
    paint(folder / "33.jpg", 0, 200)
    rows = [{"path": file.name, "named": file.name} for file in folder.iterdir()]

    for expected in [(30, 0, 0, 0), (0, 0, 30, 0)]:
        report = collection.add_images(folder, rows, max_pixels=10_000)
        assert counts(report) == expected
        assert [skipped.path for skipped in report.skipped] == [*bad, "33.jpg"]
    assert "empty" in report.skipped[0].reason
    assert "limit" in report.skipped[3].reason
    assert_mirrors(collection, folder)
    assert all(source["named"] == id for id, source in documents(collection).items())
    assert palette.images == 30


def test_a_folder_of_unreadable_files_makes_no_collection(collection, folder):
    folder.mkdir()
    (folder / "a.jpg").touch()
    assert [skipped.path for skipped in collection.add_images(folder).skipped] == ["a.jpg"]
    assert not indices(collection)


def test_awkward_names_are_ids_like_any_other(collection, folder):
    deep = "/".join(["d" * 200] * 4) + "/a.png"
    awkward = [
        "café.png",
        'say "hi".png',
        "back\\slash.png",
        "50% #1?.png",
        "two\nlines.png",
        "a/x.png",
        "b/x.png",
        deep,
    ]
    files = {name: name for name in awkward} | {r"caf\xe9.png": os.fsdecode(b"caf\xe9.png")}
    for seed, name in enumerate(files.values()):
        paint(folder / name, seed)
    collection.add_images(folder)

    assert counts(collection.add_images(folder)) == (0, 0, len(files), 0)
    for id, name in files.items():
        assert ids(collection.search(image=folder / name, k=1)) == [id]
        assert len(collection.search(like=id, k=20).hits) == len(files) - 1
    assert collection.delete(files.values()) == len(files)
    assert not documents(collection)


def test_size_format_and_date_are_fields_and_the_position_only_on_request(collection, folder, palette, lose_store):
    photograph(fill(folder, [1]) / "a.jpg", 0)
    collection.add_images(folder)
    ours = documents(collection)["a.jpg"]["quadlens"]
    assert (ours["width"], ours["height"], ours["taken"]) == (60, 40, "2019-07-14T10:30:00")
    assert "location" not in ours
    wanted = "quadlens.format:jpeg AND quadlens.taken:[2019-01-01 TO 2020-01-01]"
    assert collection.select(filter=wanted) == ["a.jpg"]

    lose_store()
    assert counts(collection.add_images(folder, gps=True)) == (0, 1, 1, 0)
    assert counts(collection.add_images(folder, gps=True)) == (0, 0, 2, 0)
    collection.add_images(folder, [{"path": "a.jpg", "title": "Brittany"}])
    assert documents(collection)["a.jpg"]["quadlens"]["location"] == {"lat": 48.5, "lon": -2.25}
    assert palette.images == 2

    photograph(folder / "a.jpg", 2)
    collection.add_images(folder)
    assert "location" not in documents(collection)["a.jpg"]["quadlens"]


def test_pages_are_indexed_on_request_and_then_kept_up(collection, folder, palette, tmp_path):
    book(fill(folder, [0]) / "book.tif", [1, 2, 3])
    for _ in range(2):
        (note,) = collection.add_images(folder).notes
        assert "more than one page: 1" in note

    assert counts(collection.add_images(folder, frames="all")) == (2, 0, 2, 0)
    assert ids(collection.search(image=paint(tmp_path / "third.png", 3), k=1)) == ["book.tif#3"]

    embedded = palette.images
    (folder / "book.tif").rename(folder / "tome.tif")
    report = collection.add_images(folder, prune=True)
    assert (counts(report), report.notes, palette.images) == ((3, 0, 1, 3), [], embedded)

    book(folder / "tome.tif", [3, 1])
    assert counts(collection.add_images(folder)) == (0, 2, 1, 1)
    assert set(documents(collection)) == {"0.png", "tome.tif", "tome.tif#2"}


def test_thumbnails_stay_out_of_the_cluster_if_asked(collection, folder):
    collection.add_images(fill(folder, [0]), thumbnails=False)
    collection.add_images(fill(folder, [1]))
    assert not any("thumbnail" in source["quadlens"] for source in documents(collection).values())
    with pytest.raises(InputError, match="thumbnails off"):
        collection.add_images(folder, thumbnails=True)


def test_another_model_is_refused_at_equal_dimension(collection, folder):
    collection.add_images(fill(folder, range(3)))
    before = documents(collection)
    fill(folder, [3])
    retrained = Collection(collection.name, collection.engine, embedder=Palette())
    with pytest.raises(InputError, match="differs in its weights"):
        retrained.add_images(folder)
    with pytest.raises(InputError, match="differs in its weights"):
        collection.add_images(folder, symmetric=True)
    with pytest.raises(InputError, match="holds pictures"):
        collection.add_vectors(np.ones((1, 48)))
    assert documents(collection) == before


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"metadata": [{"path": "0.png", "id": "x"}, {"path": "1.png", "id": "x"}]}, "also the id"),
        ({"metadata": [{"path": "0.png", "id": "1.png"}]}, "would have the id '1.png'"),
        ({"metadata": [{"title": "no path"}]}, "no 'path' column"),
        ({"metadata": "absent.csv"}, "absent.csv"),
        ({"frames": "some"}, "first or all"),
        ({"shard": "2/2"}, "I/N"),
        ({"shard": "0/2", "prune": True}, "without --shard"),
        ({"shards": 0}, "from 1 to"),
    ],
)
def test_bad_input_is_refused_before_any_work(collection, folder, palette, options, complaint):
    with pytest.raises(InputError, match=complaint):
        collection.add_images(fill(folder, range(2)), **options)
    assert (indices(collection), palette.images) == ([], 0)
