"""Another memory card at the same mount point, where cameras reuse file names."""

import shutil

import pytest

from quadlens import InputError
from tests.indexer.rig import assert_mirrors, counts, documents, fill
from tests.samples import paint


def mount(place, first, count=8):
    shutil.rmtree(place, ignore_errors=True)
    for number in range(count):
        paint(place / f"{number}.png", first + number)
    return place


@pytest.mark.parametrize("options", [{}, {"prune": True}, {"shard": "0/2"}])
@pytest.mark.parametrize("count", [5, 8, 30])
def test_it_is_refused_every_time(collection, folder, count, options):
    collection.add_images(mount(folder, 0))
    before = documents(collection)
    for _ in range(2):
        with pytest.raises(InputError, match=r"(?s)--new-folder.*--force"):
            collection.add_images(mount(folder, 100, count), **options)
    assert documents(collection) == before


def test_cards_that_were_told_apart_once_are_known_by_their_pictures(collection, folder):
    collection.add_images(mount(folder, 0))
    assert counts(collection.add_images(mount(folder, 100), new_folder=True)) == (8, 0, 0, 0)
    assert counts(collection.add_images(folder, new_folder=True)) == (0, 0, 8, 0)
    for first in (0, 100):
        assert counts(collection.add_images(mount(folder, first, 9), prune=True)) == (1, 0, 8, 0)
    assert len(documents(collection)) == 18


def test_every_picture_can_be_edited_in_place(collection, folder):
    collection.add_images(mount(folder, 0))
    assert counts(collection.add_images(mount(folder, 100), force=True)) == (0, 8, 0, 0)
    assert counts(collection.add_images(folder)) == (0, 0, 8, 0)
    assert_mirrors(collection, folder)


def test_a_card_inside_the_folder_is_noticed_and_a_few_edits_are_not(collection, folder):
    fill(folder, range(200, 230)), mount(folder / "card", 0), mount(folder / "shoe", 50, 3)
    collection.add_images(folder)
    mount(folder / "shoe", 60, 3)
    assert collection.add_images(folder).updated == 3
    mount(folder / "card", 100)
    with pytest.raises(InputError, match="from card/ are gone"):
        collection.add_images(folder)
