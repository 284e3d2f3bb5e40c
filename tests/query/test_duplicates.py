import json
import os
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from PIL.ExifTags import IFD, Base
from scipy.spatial.distance import pdist, squareform

from quadlens import Collection
from quadlens.cli import main
from quadlens.errors import InputError
from quadlens.model.pairs import MOST_NEIGHBOURS
from tests.samples import PICTURES, Palette, clustered
from tests.vision.scenes import page, scene, tiff


def names(groups):
    return [[hit.id for hit in group] for group in groups]


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


@pytest.fixture
def indexed(new_collection, photos):
    def index(**options):
        collection = new_collection(embedder=Palette())
        collection.add_images(photos, **options)
        return collection

    return index


def copy(file, name, year=2020):
    moment = (year - 1970) * 365 * 86400
    os.utime(shutil.copy(file, file.with_name(name)), (moment, moment))


def test_duplicates_are_the_pairs_that_brute_force_finds(new_collection):
    vectors = clustered(1500)[0]
    vectors[1200:] = vectors[:300] + 0.1 * np.random.default_rng(0).normal(size=(300, 64))
    collection = new_collection()
    collection.add_vectors(vectors)
    pairs = np.argwhere(np.triu(1 - squareform(pdist(vectors, "cosine")) >= 0.99, k=1))
    groups = collection.duplicates(min_score=0.99)
    assert len(pairs) >= 300
    assert sorted(sorted(int(hit.id) for hit in group) for group in groups) == pairs.tolist()
    assert {(group.kind, group.spare_bytes) for group in groups} == {("similar", None)}
    assert collection.duplicates(filter="quadlens.id:none") == []


def test_a_chain_is_broken_and_a_crowd_is_not(new_collection):
    chain = np.outer(np.arange(9), np.eye(8)[0]) * 0.2
    crowd = np.random.default_rng(0).normal(9, 0.01, (5 * MOST_NEIGHBOURS, 8))
    collection = new_collection()
    collection.add_vectors(np.concatenate([chain, crowd]), metric="l2")
    largest, *links = collection.duplicates(min_score=0.95)  # Within a distance of 0.23
    assert len(largest) == len(crowd)
    assert len(links) >= 3
    assert all(abs(int(hit.id) - int(group[0].id)) <= 1 for group in links for hit in group)


def test_pixels_keep_real_copies_and_drop_look_alikes(indexed, photos):
    for name in ("tiger", "zebra", "cow", "horse", "lion", "fox"):
        shutil.copy(PICTURES / f"mammals/{name}.webp", photos)
    copy(photos / "zebra.webp", "zebra copy.webp")
    tiger = Image.open(photos / "tiger.webp")
    tiger.resize((tiger.width * 2 // 3, tiger.height * 2 // 3)).save(photos / "tiger small.png")
    tiger.save(photos / "tiger rough.jpg", quality=30)
    collection = indexed()

    copies = [["tiger.webp", "tiger rough.jpg", "tiger small.png"], ["zebra copy.webp", "zebra.webp"]]
    assert names(collection.duplicates(min_score=0.995)) == copies
    assert names(collection.duplicates()) == copies
    assert len(collection.duplicates(min_score=0.88)[0]) > 3, "the embedding alone confuses them"
    assert [(len(group), group.kind) for group in collection.duplicates(min_score=0.5)] == [(9, "similar")]
    assert names(collection.duplicates(min_score=0.5, verify=True)) == copies


def test_a_copy_too_small_to_read_goes_with_its_own_page(indexed, photos):
    for number, total in enumerate(["1358", "1858", "1356"]):
        page(f"Total {total}").save(photos / f"{number}.png")
        page(f"Total {total}").resize((200, 150)).save(photos / f"{number} small.jpg", quality=90)
    assert names(indexed().duplicates()) == [[f"{number}.png", f"{number} small.jpg"] for number in range(3)]


@pytest.mark.parametrize(
    ("second", "subsecond", "is_copy"),
    [("07", "25", True), ("07", "250", True), ("07", None, True), ("07", "75", False), ("08", "25", False)],
)
def test_the_cameras_clock_tells_shots_of_a_still_scene_apart(indexed, photos, second, subsecond, is_copy):
    for name, quality, seconds, fraction in (("a.jpg", 90, "07", "25"), ("b.jpg", 80, second, subsecond)):
        tags = Image.Exif()
        tags.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"2024:05:01 12:00:{seconds}"
        if fraction:
            tags.get_ifd(IFD.Exif)[Base.SubsecTimeOriginal] = fraction
        scene(0).save(photos / name, quality=quality, exif=tags)
    scene(0).save(photos / "stripped.jpg", quality=50)
    [group] = names(indexed().duplicates())
    assert "stripped.jpg" in group
    assert ({"a.jpg", "b.jpg"} <= set(group)) == is_copy


def test_the_first_has_most_pixels_then_most_bytes_then_most_age(indexed, photos):
    scene(0).save(photos / "c new.jpg", quality=95)
    copy(photos / "c new.jpg", "d old.jpg", year=2001)
    scene(0).save(photos / "b rough.jpg", quality=50)
    scene(0).resize((200, 150)).save(photos / "a small.bmp")
    [group] = indexed().duplicates()
    assert names([group]) == [["d old.jpg", "c new.jpg", "b rough.jpg", "a small.bmp"]]
    assert group.kind == "visual"
    assert group.spare_bytes == sum((photos / hit.id).stat().st_size for hit in group[1:])


def test_the_command_says_what_a_group_shares_and_what_it_wastes(indexed, photos, engine_url):
    scene(0).save(photos / "a.bmp")
    copy(photos / "a.bmp", "b.bmp")
    (photos / "c.bmp").hardlink_to(photos / "b.bmp")
    command = ["duplicates", "--index", indexed().name, "--url", engine_url]
    summaries = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)["summaries"]
    assert summaries == [{"kind": "identical", "spare_bytes": (photos / "a.bmp").stat().st_size}]
    assert "b.bmp  identical; the rest take 230.5 kB" in CliRunner().invoke(main, command).stdout


@pytest.mark.parametrize("min_score", [None, 0.999])
def test_a_file_that_is_gone_is_not_listed(indexed, photos, min_score):
    scene(0).save(photos / "a.png")
    for name in ("b.png", os.fsdecode(b"caf\xe9.png")):
        copy(photos / "a.png", name)
    collection = indexed()
    (photos / "a.png").unlink()
    assert names(collection.duplicates(min_score=min_score)) == [["b.png", r"caf\xe9.png"]]
    (photos / "b.png").unlink()
    assert collection.duplicates(min_score=min_score) == []


def test_a_file_edited_since_it_was_indexed_is_no_copy(indexed, photos):
    scene(0).save(photos / "a.png")
    copy(photos / "a.png", "b.png")
    collection = indexed()
    scene(1).save(photos / "b.png")
    assert collection.duplicates() == []


def test_a_link_is_no_copy_of_its_target(indexed, photos, tmp_path):
    scene(0).save(photos / "a.png")
    collection = indexed()
    (tmp_path / "album").mkdir()
    (tmp_path / "album/a.png").symlink_to(photos / "a.png")
    assert collection.add_images(tmp_path / "album").added == 1
    assert collection.duplicates() == []


@pytest.mark.parametrize("frames", ["first", "all"])
def test_books_that_share_pages_are_not_copies(indexed, photos, frames):
    for name, last in (("a.tif", 1), ("b.tif", 2)):
        scene(0).save(photos / name, save_all=True, append_images=[scene(0), scene(last)])
    copy(photos / "a.tif", "a old.tif")
    assert names(indexed(frames=frames).duplicates()) == [["a old.tif", "a.tif"]]


@pytest.mark.parametrize("channels", [None, [0]])
@pytest.mark.parametrize(
    ("axis", "layout"),
    [
        (0, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (2, {"photometric": "minisblack", "planarconfig": "contig"}),
        (2, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (2, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
    ],
)
def test_stacks_that_differ_in_an_unseen_channel_are_not_copies(indexed, photos, axis, layout, channels):
    for name, last in (("a.tif", 1), ("b.tif", 2)):
        stack = np.dstack([scene(0), np.asarray(scene(last).convert("L")) // 4])
        (photos / name).write_bytes(tiff(np.moveaxis(stack, 2, axis), **layout))
    copy(photos / "a.tif", "a old.tif")
    assert names(indexed(channels=channels).duplicates()) == [["a old.tif", "a.tif"]]


def test_colours_count_though_the_model_sees_one_channel(indexed, photos):
    scene(0).save(photos / "a.png")
    scene(0).save(photos / "a.bmp")
    Image.fromarray(np.asarray(scene(0))[..., [0, 2, 1]]).save(photos / "recoloured.png")
    assert names(indexed(channels=[0]).duplicates()) == [["a.bmp", "a.png"]]


def test_without_the_files_only_identical_ones_are_copies(indexed, photos, caplog):
    page("Total 1358").save(photos / "a.png")
    page("Total 1858").save(photos / "b.png")
    copy(photos / "a.png", "c.png")
    collection = indexed()
    photos.rename(photos.with_name("unmounted"))
    [group] = collection.duplicates()
    assert (names([group]), group.kind, group.spare_bytes) == ([["a.png", "c.png"]], "identical", None)
    assert "out of reach" in caplog.text


def test_an_attached_index_compares_the_files_under_its_root(engine, new_collection, photos):
    scene(0).save(photos / "a.png")
    scene(0).resize((200, 150)).save(photos / "b.jpg")
    name = new_collection().name
    for file in ("a.png", "b.jpg"):
        engine.request("PUT", f"/{name}/_doc/{file[0]}", {"media": {"file": file}}, params={"refresh": True})
    shop = Collection(name, engine, embedder=Palette())
    shop.attach(image_field="media.file", root=photos)
    assert (shop.duplicates(), names(shop.duplicates(root=photos))) == ([], [["a", "b"]])
    engine.request("DELETE", f"/{name}")


def test_vectors_have_no_pictures_to_verify(new_collection):
    collection = new_collection()
    collection.add_vectors(np.eye(8))
    with pytest.raises(InputError, match="no pictures to verify"):
        collection.duplicates(verify=True)
