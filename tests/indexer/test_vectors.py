"""The user's own vectors and their ids."""

import json

import numpy as np
import pytest

from quadlens import Collection, InputError
from tests.indexer.rig import annotate, assert_holds, counts, documents, fill, indices
from tests.samples import clustered, ids

VECTORS, _ = clustered(40, 16)


def spoilt(value):
    vectors = VECTORS.copy()
    vectors[39] = value
    return vectors


def test_further_vectors_are_numbered_on_and_a_rerun_doubles_nothing(collection):
    assert counts(collection.add_vectors(VECTORS[:1])) == (1, 0, 0, 0)
    assert counts(collection.add_vectors(VECTORS[:10])) == (9, 0, 1, 0)
    assert counts(collection.add_vectors(VECTORS[10:30])) == (20, 0, 0, 0)
    assert counts(collection.add_vectors(VECTORS[:10].astype(np.float64))) == (0, 0, 10, 0)
    assert counts(collection.add_vectors(VECTORS[10:])) == (10, 0, 20, 0)
    assert_holds(collection, VECTORS)


def test_given_ids_replace_their_vectors_and_numbering_keeps_clear_of_them(collection):
    collection.add_vectors(VECTORS[:2], metadata=[{"id": 7, "price": 1}, {"id": "x", "price": 2}])
    annotate(collection, "x", stars=5)
    assert counts(collection.add_vectors(VECTORS[2:3], ids=["x"])) == (0, 1, 0, 0)
    collection.add_vectors(VECTORS[3:5])
    assert [ids(collection.search(vector=VECTORS[row], k=1))[0] for row in (0, 2, 3, 4)] == ["7", "x", "8", "9"]
    assert (documents(collection)["x"]["stars"], documents(collection)["x"]["price"]) == (5, 2)


def test_awkward_ids_come_back_as_given(collection):
    awkward = ["..", " ", 'a"b\\c', "a/b?c#d", "_search", "é" * 600, "é" * 600 + "!", "sha256:0", "日本", "a\nb"]
    vectors = VECTORS[: len(awkward)]
    collection.add_vectors(vectors, ids=awkward)
    assert [ids(collection.search(vector=vector, k=1))[0] for vector in vectors] == awkward
    assert counts(collection.add_vectors(vectors, ids=awkward)) == (0, 0, len(awkward), 0)
    assert collection.delete(awkward[1:]) == len(awkward) - 1
    assert list(documents(collection)) == awkward[:1]


def test_an_index_deleted_by_hand_leaves_no_mark_on_numbers(collection):
    collection.add_vectors(VECTORS[20:])
    collection.add_vectors(VECTORS[:20])
    collection.engine.request("DELETE", f"/{collection.status()['index']}")
    collection.add_vectors(VECTORS[:20])
    assert_holds(collection, VECTORS[:20])


def test_a_lost_record_of_numbers_overwrites_and_doubles_nothing(collection):
    collection.add_vectors(VECTORS[:20])
    collection.engine.request("DELETE", f"/quadlens.{collection.name}.model")
    collection.refit()
    for matrix in (VECTORS[20:], VECTORS[:20]):
        with pytest.raises(InputError, match="give ids"):
            collection.add_vectors(matrix)
    assert counts(collection.add_vectors(VECTORS[20:], ids=range(20, 40))) == (20, 0, 0, 0)
    assert_holds(collection, VECTORS)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"matrix": spoilt(np.nan)}, "Row 39 .* NaN"),
        ({"matrix": spoilt(0)}, "Row 39 .* all zeros"),
        ({"matrix": VECTORS[0]}, "shape"),
        ({"matrix": [["a"]]}, "real numbers"),
        ({"matrix": "absent.npy"}, "Cannot read vectors"),
        ({"ids": [*range(39), 0]}, "'0' is given 2 times"),
        ({"ids": [*range(39), None]}, "Row 39 needs an id"),
        ({"ids": range(39)}, "39 ids"),
        ({"metadata": [{"a": 1}]}, "1 rows of metadata"),
        ({"metric": "dot"}, "cosine or l2"),
        ({"shard": "one"}, "I/N"),
    ],
)
def test_bad_input_makes_no_collection(collection, options, complaint):
    with pytest.raises(InputError, match=complaint):
        collection.add_vectors(**{"matrix": VECTORS} | options)
    assert not indices(collection)


def test_what_does_not_fit_a_collection_leaves_it_as_it_was(collection, folder):
    collection.add_vectors(VECTORS[:3], metadata=[{"price": 1}] * 3, shards=2)
    before = documents(collection)
    collection.engine.request("PUT", f"/{collection.status()['index']}/_alias/{collection.name}-too")
    for attempt, complaint in [
        (lambda: collection.add_vectors(np.ones((2, 8))), "dimension 8"),
        (lambda: collection.add_vectors(VECTORS, metric="l2"), "uses the cosine metric"),
        (lambda: collection.add_vectors(VECTORS, metadata=[{"price": 1}] * 39 + [{"price": "ask"}]), "'price'"),
        (lambda: collection.add_vectors(VECTORS, shards=3), "refit --shards 3"),
        (lambda: collection.add_images(fill(folder, [0])), "your own vectors"),
        (lambda: Collection(f"{collection.name}-too", collection.engine).add_vectors(VECTORS[3:]), "another name"),
    ]:
        with pytest.raises(InputError, match=complaint):
            attempt()
    assert documents(collection) == before
    assert collection.add_vectors(VECTORS[:4], shards=2).added == 1


def test_the_command_counts_as_the_engine_does(collection, cli, tmp_path):
    np.save(file := tmp_path / "vectors.npy", VECTORS)
    report = json.loads(cli("index", "--vectors", file, "--json").stdout)
    assert [report[key] for key in ("added", "updated", "unchanged", "removed", "skipped")] == [40, 0, 0, 0, []]
    assert "0 added, 0 updated, 40 unchanged" in cli("index", "--vectors", file).stdout
    status = json.loads(cli("status", "--json").stdout)
    assert [status[key] for key in ("documents", "vectors", "dimension", "needs_refit")] == [40, 40, 16, None]
    assert_holds(collection, VECTORS)
    for words in (["--vectors", file, "--prune"], [tmp_path, "--vectors", file], [tmp_path, "--metric", "l2"], []):
        assert cli("index", *words).exit_code == 2
