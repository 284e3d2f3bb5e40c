"""Reruns over a folder that changes."""

import random
import shutil

import pytest

from quadlens import InputError, QuadlensError
from tests.indexer.rig import annotate, assert_mirrors, counts, documents, fill, indices, vector_of
from tests.samples import paint


def test_a_rerun_embeds_and_writes_only_what_has_changed(proxied, proxy, folder, palette):
    rows = [{"path": f"{n}.png", "price": n} for n in range(8)]
    shutil.copy(fill(folder, range(8)) / "0.png", folder / "copy.png")
    proxied.add_images(folder, rows)
    assert palette.images == 8

    proxy.seen.clear()
    assert counts(proxied.add_images(folder, rows, gps=True, prune=True)) == (0, 0, 9, 0)
    assert not [line for line in proxy.seen if line.startswith("PUT") or "_bulk" in line or "_mget" in line]

    paint(fill(folder, [8]) / "3.png", 33)
    assert counts(proxied.add_images(folder, rows)) == (1, 1, 8, 0)
    assert palette.images == 10
    assert_mirrors(proxied, folder)


@pytest.mark.parametrize("on_another_machine", [False, True])
def test_renames_and_edits_keep_vectors_and_users_fields(collection, folder, palette, lose_store, on_another_machine):
    collection.add_images(fill(folder, range(4)), [{"path": f"{n}.png", "price": n, "colour": "red"} for n in range(4)])
    for n in range(4):
        annotate(collection, f"{n}.png", stars=n)
    if on_another_machine:
        lose_store()
    (folder / "sub").mkdir()
    (folder / "0.png").rename(folder / "sub/moved.png")
    paint(folder / "2.png", 22)
    rows = [
        {"path": "sub/moved.png", "price": 0, "colour": "red"},
        {"path": "1.png", "price": 1.5},
        {"path": "2.png", "price": 2, "colour": "red"},
        {"path": "3.png", "price": 3, "colour": "red"},
    ]
    assert counts(collection.add_images(folder, rows, prune=True)) == (1, 2, 1, 1)
    assert palette.images == 5
    assert_mirrors(collection, folder)
    found = documents(collection)
    for stars, row in enumerate(rows):
        del found[row["path"]]["quadlens"]
        assert found[row["path"]] == row | {"stars": stars}


def test_a_fraction_in_one_row_rewrites_no_other(collection, folder, tmp_path):
    table = tmp_path / "catalog.csv"
    table.write_text("path,price\n0.png,10\n1.png,20\n2.png,30\n")
    collection.add_images(fill(folder, range(3)), table)
    table.write_text("path,price\n0.png,10\n1.png,20\n2.png,9.99\n")
    assert counts(collection.add_images(folder, table)) == (0, 1, 2, 0)


def test_metadata_stays_without_its_table_or_row_until_pruned(collection, folder):
    rows = [{"path": f"{n}.png", "price": n} for n in range(4)]
    report = collection.add_images(fill(folder, range(5)), [*rows, {"path": "gone.png"}, {"path": "too.png"}])
    assert (report.images_without_row, report.rows_without_image) == (1, 2)
    annotate(collection, "0.png", stars=5)
    paint(folder / "1.png", 11)
    assert counts(collection.add_images(folder, prune=True)) == (0, 1, 4, 0)
    assert "lost row" in collection.add_images(folder, rows[1:]).notes[0]
    with pytest.raises(InputError, match=r"3 of the folder's 4 .* wrong table"):
        collection.add_images(folder, rows[3:], prune=True)
    assert [documents(collection)[f"{n}.png"]["price"] for n in range(4)] == [0, 1, 2, 3]

    assert counts(collection.add_images(folder, rows[1:], prune=True)) == (0, 1, 4, 0)
    assert set(documents(collection)["0.png"]) == {"quadlens", "stars"}
    assert counts(collection.add_images(folder, rows[1:], prune=True)) == (0, 0, 5, 0)


def test_an_id_column_takes_over_and_outlasts_renames(collection, folder, palette):
    collection.add_images(fill(folder, range(3)))
    annotate(collection, "0.png", stars=5)
    rows = [{"path": "0.png", "id": "007"}, {"path": "1.png", "id": "b"}]
    assert counts(collection.add_images(folder, rows)) == (2, 0, 1, 2)
    (folder / "0.png").rename(folder / "bond.png")
    assert counts(collection.add_images(folder)) == (0, 1, 2, 0)
    found = documents(collection)
    assert set(found) == {"007", "b", "2.png"}
    assert (found["007"]["stars"], found["007"]["quadlens"]["path"], palette.images) == (5, "bond.png", 3)


def test_a_value_that_the_engine_refuses_costs_one_picture(collection, folder):
    collection.add_images(fill(folder, [0]))
    collection.engine.request("PUT", f"/{collection.name}/_mapping", {"properties": {"spot": {"type": "geo_point"}}})
    rows = [{"path": "0.png", "id": "zero", "spot": "999,0"}, {"path": "1.png", "spot": "48,2"}]
    (skipped,) = collection.add_images(fill(folder, [1]), rows, prune=True).skipped
    assert skipped.path == "0.png"
    assert "spot" in skipped.reason
    assert set(documents(collection)) == {"0.png", "1.png"}


def test_any_series_of_changes_ends_as_the_folder_is(collection, folder, palette):
    chance, seeds = random.Random(0), iter(range(100, 1000))
    painted = set(range(12))
    collection.add_images(fill(folder, painted))
    for _ in range(8):
        for change in chance.choices(["paint", "rename", "copy", "delete"], [3, 2, 2, 1], k=5):
            old, new = chance.choice(sorted(folder.iterdir())), folder / f"{chance.randrange(20)}.png"
            if change == "paint":
                paint(new, next(seeds))
            elif change == "delete":
                old.unlink()
            elif old != new:
                (shutil.move if change == "rename" else shutil.copy)(old, new)
        before = len(documents(collection))
        report = collection.add_images(folder, prune=True, force=True)
        assert_mirrors(collection, folder)
        assert report.added + report.updated + report.unchanged == len(list(folder.iterdir()))
        assert before + report.added - report.removed == len(list(folder.iterdir()))
    assert palette.images <= len(painted) + next(seeds) - 100


def test_a_move_needs_no_pruning_and_a_deleted_copy_is_no_move(collection, folder):
    shutil.copy(fill(folder, range(3)) / "1.png", folder / "copy.png")
    collection.add_images(folder)
    annotate(collection, "0.png", stars=5)
    (folder / "0.png").rename(folder / "holiday.png")
    (folder / "copy.png").unlink()
    report = collection.add_images(folder)
    assert (counts(report), report.missing) == ((1, 0, 2, 1), 1)
    found = documents(collection)
    assert (set(found), found["holiday.png"]["stars"]) == ({"holiday.png", "1.png", "2.png", "copy.png"}, 5)


def test_what_is_excluded_is_neither_added_nor_moved_nor_pruned(collection, folder):
    collection.add_images(fill(fill(folder, [0]) / "drafts", [1, 2]).parent)
    shutil.copy(fill(folder / "drafts", [3]) / "1.png", folder / "final.png")
    report = collection.add_images(folder, exclude="drafts", prune=True)
    assert (counts(report), report.left_out) == ((1, 0, 1, 0), {"drafts": 1})
    assert set(documents(collection)) == {"0.png", "final.png", "drafts/1.png", "drafts/2.png"}
    with pytest.raises(InputError, match=r"no pictures .* Left out: 5 \*\.png"):
        collection.add_images(folder, exclude=["*.png"])


class TestPrune:
    def test_only_on_request(self, collection, folder):
        collection.add_images(fill(folder, range(4)))
        (folder / "0.png").unlink()
        report = collection.add_images(folder)
        assert (report.removed, report.missing, len(documents(collection))) == (0, 1, 4)
        assert counts(collection.add_images(folder, prune=True)) == (0, 0, 3, 1)
        assert_mirrors(collection, folder)

    def test_refuses_a_folder_that_is_missing_empty_or_mostly_gone(self, collection, folder):
        collection.add_images(fill(folder, range(5)))
        before = documents(collection)
        shutil.rmtree(folder)
        with pytest.raises(InputError, match="not mounted"):
            collection.add_images(folder, prune=True, force=True)
        folder.mkdir()
        with pytest.raises(InputError, match="no pictures"):
            collection.add_images(folder, prune=True, force=True)
        with pytest.raises(InputError, match=r"3 of the folder's 5 .*--force"):
            collection.add_images(fill(folder, [0, 1, 9]), prune=True)
        assert documents(collection) == before
        assert counts(collection.add_images(folder, prune=True, force=True)) == (1, 0, 2, 3)

    def test_takes_a_reorganised_folder_for_what_it_is(self, collection, folder):
        collection.add_images(fill(folder, range(4)))
        shutil.rmtree(folder)
        fill(folder / "2024", range(4))
        assert counts(collection.add_images(folder, prune=True)) == (4, 0, 0, 4)

    def test_keeps_what_cannot_be_read_today(self, collection, folder, tmp_path):
        fill(folder, range(4))
        (folder / "drive").symlink_to(fill(tmp_path / "drive", [9]))
        collection.add_images(folder)
        before = documents(collection)
        shutil.rmtree(tmp_path / "drive")
        (folder / "0.png").write_bytes(b"")
        assert [skipped.path for skipped in collection.add_images(folder, prune=True).skipped] == ["0.png", "drive"]
        assert documents(collection) == before


class TestFolders:
    def test_equal_paths_never_overwrite_or_prune_each_other(self, collection, tmp_path):
        folders = [tmp_path / disk / "photos" for disk in "abc"]
        for seed, folder in enumerate(folders):
            paint(fill(folder, [7]) / "x.png", seed)
            collection.add_images(folder, prune=True)
        found = documents(collection)
        assert len({tuple(vector_of(found[id])) for id in ("x.png", "photos-2/x.png", "photos-3/x.png")}) == 3

        (folders[1] / "x.png").unlink()
        assert [collection.add_images(folder, prune=True).removed for folder in folders] == [0, 1, 0]
        del found["photos-2/x.png"]
        assert documents(collection) == found

    def test_an_id_of_another_folder_is_not_taken(self, collection, tmp_path):
        collection.add_images(fill(tmp_path / "a", [0]), [{"path": "0.png", "id": "sku"}])
        before = documents(collection)
        (skipped,) = collection.add_images(fill(tmp_path / "b", [1]), [{"path": "1.png", "id": "sku"}]).skipped
        assert "another source" in skipped.reason
        assert documents(collection) == before

    def test_a_moved_folder_is_known_again(self, collection, folder, palette, lose_store):
        collection.add_images(fill(folder, range(5)))
        moved = folder.rename(folder.with_name("mounted elsewhere"))
        folder.mkdir()  # An empty mount point
        lose_store()
        assert counts(collection.add_images(fill(moved, [5]), prune=True)) == (1, 0, 5, 0)
        assert palette.images == 6
        assert_mirrors(collection, moved)

    def test_equal_names_and_sizes_do_not_make_a_moved_folder(self, collection, tmp_path):
        for seed, plate in enumerate(["plate1", "plate2"]):
            collection.add_images(paint(tmp_path / plate / "A01.bmp", seed).parent)
            shutil.rmtree(tmp_path / plate)
        assert set(documents(collection)) == {"A01.bmp", "plate2/A01.bmp"}

    def test_folders_inside_one_another_double_nothing(self, collection, folder):
        collection.add_images(fill(folder / "2023", [0]))
        inner = fill(folder / "2024", [1])
        assert [skipped.path for skipped in collection.add_images(folder).skipped] == ["2023"]
        with pytest.raises(InputError, match="is inside"):
            collection.add_images(inner)
        assert set(documents(collection)) == {"0.png", "photos/2024/1.png"}

        collection.delete(filter="quadlens.folder:2023")
        assert counts(collection.add_images(folder)) == (1, 0, 1, 0)

    def test_folders_of_one_name_stay_apart_when_their_record_is_lost(self, collection, tmp_path):
        first, second = tmp_path / "a/photos", tmp_path / "b/photos"
        for number in range(3):
            paint(first / f"{number}.png", number)
            paint(second / f"{number}.png", 10 + number)
        collection.add_images(first)
        collection.add_images(second)
        collection.engine.request("DELETE", f"/quadlens.{collection.name}.model")
        collection.refit()
        before = documents(collection)
        assert counts(collection.add_images(fill(second, [3]), prune=True)) == (1, 0, 3, 0)
        assert counts(collection.add_images(fill(first, [4]), prune=True)) == (1, 0, 3, 0)
        after = documents(collection)
        assert after.keys() - before.keys() == {"photos-2/3.png", "4.png"}
        assert {id: after[id] for id in before} == before

    def test_an_index_deleted_by_hand_leaves_no_mark_on_ids(self, collection, tmp_path):
        collection.add_images(fill(tmp_path / "old", [0]))
        collection.engine.request("DELETE", f"/{collection.status()['index']}")
        collection.add_images(fill(tmp_path / "new", [1]))
        assert set(documents(collection)) == {"1.png"}
        assert len(indices(collection)) == 2


def test_a_damaged_store_is_named(collection, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("QUADLENS_HOME", str(tmp_path))
    (tmp_path / "embeddings").mkdir()
    (tmp_path / "embeddings/store.sqlite").write_text("not a database, and long enough to tell")
    with pytest.raises(QuadlensError, match="safe to delete"):
        collection.add_images(fill(folder, [0]))
