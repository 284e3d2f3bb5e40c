import os

import pytest

from quadlens import InputError
from quadlens.indexer import store
from quadlens.indexer.scan import checked_folder, identify, scan
from quadlens.schemas.content import file_digest
from tests.samples import paint


def names(folder):
    return [file.name for file in scan(folder).files]


def test_pictures_are_known_by_extension_in_any_case_or_by_content(folder):
    for name in ("a.JPG", "b.Png", "deep/er/c.webp"):
        paint(folder / name, 0)
    paint(folder / "x.png", 0).rename(folder / "no extension")
    (folder / "notes.txt").write_text("BM is not a bitmap")
    os.mkfifo(folder / "pipe.jpg")
    assert names(folder) == ["a.JPG", "b.Png", "deep/er/c.webp", "no extension"]


def test_what_is_no_picture_is_counted_by_extension(folder):
    paint(folder / "a.png", 0)
    for name in ("clip.mp4", "CLIP2.MP4", "scan.pdf", "README"):
        (folder / name).write_text("something")
    assert scan(folder).passed_over == {".mp4": 2, ".pdf": 1, "": 1}


def test_bins_and_previews_are_left_out_and_counted(folder):
    library = "Photos Library.photoslibrary"
    own = [".hidden.png", f"{library}/originals/A/a.png", "a.png", "resources/a.png"]
    litter = {
        "._a.png": "._*",
        "DCIM/.trashed-1735689600-a.png": ".trashed-*",
        "DCIM/.pending-1735689600-a.png": ".pending-*",
        "__MACOSX/a.png": "__MACOSX",
        "@eaDir/a.png/thumb.png": "@eaDir",
        ".thumbnails/a.png": ".*",
        "$Recycle.Bin/a.png": "$RECYCLE.BIN",
        "Catalog Previews.lrdata/1/a.png": "*.lrdata",
        f"{library}/resources/derivatives/A/a.png": "*.photoslibrary/resources",
    }
    for name in (*own, *litter):
        paint(folder / name, 0)
    assert names(folder) == own
    assert (scan(folder).left_out, scan(folder).skipped) == (dict.fromkeys(litter.values(), 1), [])
    assert names(folder / library) == ["originals/A/a.png"]


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [
        ("*.PNG", ["old/b.jpg"]),
        ("old", ["a.png"]),
        ("old/", ["a.png"]),
        ("/old", ["a.png", "new/old/c.png"]),
        ("new/**/*.png", ["a.png", "old/b.jpg"]),
        ("a.png/", ["a.png", "new/old/c.png", "old/b.jpg"]),
    ],
)
def test_exclusions_match_as_in_gitignore(folder, pattern, kept):
    for name in ("a.png", "old/b.jpg", "new/old/c.png"):
        paint(folder / name, 0)
    assert [file.name for file in scan(folder, [pattern]).files] == kept


def test_links_never_list_a_file_twice_or_lead_up_and_out(folder, tmp_path):
    paint(folder / "real/a.png", 0)
    paint(tmp_path / "beside/private.png", 1)
    paint(tmp_path / "elsewhere/b.png", 2)
    for link, target in {
        "0 alias": "real",
        "alias.png": "real/a.png",
        "real/loop": "..",
        "up": "..",
        "more": "../elsewhere",
        "more again": "../elsewhere",
        "more/back": folder,
    }.items():
        (folder / link).symlink_to(target)
    assert names(folder) == ["more/b.png", "real/a.png"]


def test_a_link_to_a_folder_that_holds_one_already_listed(folder, tmp_path):
    paint(folder / "a.png", 0)
    paint(tmp_path / "outer/inner/b.png", 1)
    (folder / "first").symlink_to(tmp_path / "outer/inner")
    (folder / "second").symlink_to(tmp_path / "outer")
    assert names(folder) == ["a.png", "first/b.png"]


def test_broken_links_are_reported(folder):
    paint(folder / "a.png", 0)
    (folder / "itself").symlink_to("itself")
    (folder / "drive").symlink_to("unmounted")
    assert sorted(skipped.path for skipped in scan(folder).skipped) == ["drive", "itself"]


def test_a_missing_folder_and_a_file_are_refused(folder):
    with pytest.raises(InputError, match="not mounted"):
        checked_folder(folder)
    with pytest.raises(InputError, match="is a file"):
        checked_folder(paint(folder / "a.png", 0))


def test_a_file_is_hashed_once_until_it_is_written_even_with_its_time_put_back(folder, monkeypatch):
    monkeypatch.setattr(store, "_SETTLED_SECONDS", -1)
    hashed = []
    monkeypatch.setattr("quadlens.indexer.scan.file_digest", lambda path: hashed.append(path) or file_digest(path))

    def content():
        files = scan(folder).files
        with store.Store("any") as memory:
            identify(files, memory)
        return files[0].content

    before = paint(folder / "a.bmp", 0).stat()
    first = content()
    assert (content(), len(hashed)) == (first, 1)
    while (folder / "a.bmp").stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(paint(folder / "a.bmp", 1), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert content() != first
