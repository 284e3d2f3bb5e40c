from pathlib import Path

import pytest

from quadlens.errors import InputError
from quadlens.indexer.metadata.join import join_paths
from quadlens.indexer.metadata.table import read_table

FOLDER = Path("/archive/2024/photos")


def join(paths, images, folder=FOLDER, column="path"):
    return join_paths(read_table([{column: path} for path in paths]), folder, images)


@pytest.mark.parametrize(
    "written",
    [
        "shoes/café.jpg",
        "shoes/cafe\u0301.jpg",
        " .\\shoes\\café.jpg ",
        "/shoes/café.jpg",
        "photos/shoes/café.jpg",
        "2024/Photos/shoes/café.jpg",
        "../photos/shoes/café.jpg",
        "/archive/2024/photos/shoes/café.jpg",
        "file:///archive/2024/photos/shoes/caf%C3%A9.jpg",
        "D:\\Old\\Photos\\shoes\\café.jpg",
        "SHOES/CAFÉ.JPG",
        "café.jpg",
        "café",
    ],
)
@pytest.mark.parametrize("image", ["shoes/café.jpg", "shoes/cafe\u0301.jpg"])
def test_spellings(written, image):
    assert join(["gone.jpg", None, written], ["bags/x.jpg", image]) == [None, 2]


def test_an_exact_spelling_wins():
    assert join(["A.jpg", "a.jpg", "photos/a.jpg"], ["a.jpg", "A.jpg", "photos/a.jpg"]) == [1, 0, 2]
    assert join(["a.jpg", "x/a.jpg"], ["x/a.jpg"]) == [1]


def test_a_row_for_another_folder_is_not_taken(tmp_path):
    assert join(["bags/a.jpg", "2023/photos/shoes/a.jpg"], ["shoes/a.jpg"]) == [None]
    other = tmp_path / "2023/photos/a.jpg"
    other.parent.mkdir(parents=True)
    other.touch()
    assert join([other], ["a.jpg"], tmp_path / "2024/photos") == [None]


def test_a_folder_behind_a_link(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    assert join([tmp_path / "real/a.jpg", tmp_path / "link/b.jpg"], ["a.jpg", "b.jpg"], tmp_path / "link") == [0, 1]


def test_ambiguity_is_refused():
    with pytest.raises(InputError, match=r"metadata\[0\] and metadata\[1\] both describe 'a\.jpg'"):
        join(["a.jpg", "./a.jpg"], ["a.jpg"])
    with pytest.raises(InputError, match=r"fits both 'x/a\.jpg' and 'y/a\.jpg'"):
        join(["a.jpg"], ["x/a.jpg", "y/a.jpg"])


def test_one_synonym_stands_in_for_path():
    assert join(["a.jpg"], ["a.jpg"], column="File Name") == [0]
    with pytest.raises(InputError, match=r"no 'path' column.*'file', 'image'"):
        join_paths(read_table([{"file": "a.jpg", "image": "b.jpg"}]), FOLDER, ["a.jpg"])
