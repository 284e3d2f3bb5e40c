"""Attaching to an index that is the user's, on a real engine."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from quadlens import Collection, EngineError, InputError, NotFound, QuadlensError
from quadlens.cli.root import main
from quadlens.indexer.attach import refit as refitting
from quadlens.indexer.attach.field import values
from quadlens.indexer.storage import bulk
from tests.samples import Palette, clustered, cosines, ids, paint


@pytest.fixture
def photos(tmp_path):
    for number in range(8):
        paint(tmp_path / "photos" / f"{number}.png", number)
    return tmp_path / "photos"


VECTORS = clustered(120, 8)[0]


def with_vectors(rows=range(40)):
    return {str(row): {"v": VECTORS[row].tolist(), "row": row} for row in rows}


def nearest(query, count, k=10):
    return [str(row) for row in np.argsort(-cosines(VECTORS[:count], query))[:k]]


def counts(report):
    return report.added, report.updated, report.unchanged, report.removed, len(report.skipped)


def cells(index):
    return {tuple(key for key in source["quadlens"] if key.startswith("cell_")) for source in index.sources().values()}


def before_next_write(monkeypatch, act):
    """Let the user write between quadlens's reading of documents and its writing them back."""
    send = bulk.send

    def interrupted(*arguments, **options):
        monkeypatch.setattr(bulk, "send", send)
        act()
        return send(*arguments, **options)

    monkeypatch.setattr(bulk, "send", interrupted)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"a": {"b": "x"}}, ["x"]),
        ({"a.b": ["x", None, " ", "y"]}, ["x", "y"]),
        ({"a": [{"c": 1}, {"b": ["x"]}, {"b": "y"}], "ab": "z"}, ["x", "y"]),
        ({"a": {"b": [1, 2.5]}}, [[1, 2.5]]),
        ({"a": {"b": [[1, 2], [3, 4]]}}, [[1, 2], [3, 4]]),
        ({"a": "x"}, []),
        ({"a": {"b": []}}, []),
    ],
)
def test_values_are_found_however_the_source_nests_them(source, expected):
    assert list(values(source, "a.b")) == expected


def test_every_search_works_and_undo_restores_the_index(new_index, engine, photos):
    properties = {
        "title": {"type": "text"},
        "brand": {"type": "keyword"},
        "media": {"type": "nested", "properties": {"file": {"type": "keyword"}}},
    }
    mappings = {"dynamic": "strict", "_routing": {"required": True}, "_meta": {"by": "us"}, "properties": properties}
    index = new_index(mappings=mappings, settings={"number_of_shards": 2})
    documents = {
        f'sku "{n}"': {"title": f"shoe {n}", "brand": "ab"[n % 2], "media": [{"file": f"{n}.png"}]} for n in range(6)
    }
    documents["twin"] = {"title": "boot", "brand": "a", "media": [{"file": "0.png"}, {"file": "7.png"}]}
    documents["bare"] = {"title": "shoe polish", "brand": "c"}
    index.put(documents, routing=lambda id: documents[id]["brand"])
    index.call("PUT", f"_alias/{index.name}-live")
    shop = Collection(f"{index.name}-live", engine, embedder=Palette())

    report = shop.attach(image_field="media.file", root=photos)
    assert counts(report) == (7, 0, 0, 0, 0)
    assert "media.file: 1. Only the first" in report.notes[0]
    for strategy in ("landmark", "window", "distance", "exact"):
        assert ids(shop.search(image=photos / "3.png", k=1, strategy=strategy)) == ['sku "3"']
    assert ids(shop.search(like="twin"))[0] == 'sku "0"'
    assert set(ids(shop.search(describe="red", filter="brand:b"))) == {'sku "1"', 'sku "3"', 'sku "5"'}
    assert ids(shop.search(text="polish")) == ["bare"]
    mixed = shop.search(like="twin", text="shoe", facet="brand", looks=True, sort="brand")
    assert [(bucket.value, bucket.count) for bucket in mixed.facets["brand"]] == [("a", 3), ("b", 3)]
    assert len(shop.search(text="shoe", per_look=9, looks=True).hits) == 7
    assert len(shop.search(text="shoe", collapse="brand").hits) == 3
    assert [[hit.id for hit in group] for group in shop.duplicates(min_score=1, verify=True)] == [['sku "0"', "twin"]]
    assert shop.evaluate(k=3, queries=3, strategies=["landmark"], efforts=[1])[0].recall == 1
    assert shop.status()["unindexed"] == 0
    with pytest.raises(InputError, match="no indexed picture"):
        shop.search(like="bare")
    with pytest.raises(InputError, match="your own index"):
        shop.drop()
    assert index.mappings()["_meta"]["by"] == "us"
    assert str(photos) not in json.dumps(index.mappings())

    assert shop.detach() == 7
    assert index.sources() == documents
    assert all(hit["_routing"] == hit["_source"]["brand"] for hit in index.hits().values())
    after = index.mappings()
    del after["properties"]["quadlens"]
    assert after == mappings
    assert not engine.request("GET", f"/quadlens.{index.name}*/_alias")
    with pytest.raises(InputError, match="quadlens attach"):
        shop.search(like="twin")
    assert counts(shop.attach(image_field="media.file", root=photos)) == (7, 0, 0, 0, 0)


def test_a_rerun_takes_only_what_changed(new_index, photos, palette):
    index = new_index({str(n): {"photo": f"{n}.png"} for n in range(7)})
    shop = index.collection(embedder=palette)
    shop.attach(image_field="photo", root=photos)
    written = index.hits()
    assert counts(shop.attach(root=photos)) == (0, 0, 7, 0, 0)
    assert counts(shop.attach()) == (0, 0, 0, 0, 7)  # The root is not remembered.
    assert index.hits() == written

    index.put({"0": {"photo": "0.png", "sale": True}})
    assert shop.status()["unindexed"] == 1
    assert counts(shop.attach(root=photos)) == (1, 0, 6, 0, 0)
    assert (shop.status()["unindexed"], palette.images) == (0, 7)

    for id, photo in {"1": "7.png", "2": None, "3": "lost.png"}.items():
        index.call("POST", f"_update/{id}", {"doc": {"photo": photo}})
    paint(photos / "4.png", 44)
    (photos / "5.png").unlink()
    index.put({"clone": written["6"]["_source"]})
    assert counts(shop.attach(root=photos)) == (0, 3, 2, 2, 2)
    assert palette.images == 9
    assert set(ids(shop.search(describe="red"))) == {"0", "1", "4", "5", "6", "clone"}
    assert [ids(shop.search(image=photos / name, k=1)) for name in ("7.png", "4.png")] == [["1"], ["4"]]
    with pytest.raises(InputError, match="attached by --image-field photo"):
        shop.attach(image_field="phot", root=photos)


def test_a_killed_run_resumes_without_embedding_again(new_index, photos, palette, monkeypatch):
    def die():
        raise KeyboardInterrupt

    index = new_index({str(n): {"photo": f"{n}.png"} for n in range(8)})
    before_next_write(monkeypatch, die)
    with pytest.raises(KeyboardInterrupt):
        index.collection(embedder=palette).attach(image_field="photo", root=photos)
    assert palette.images == 8
    assert counts(index.collection(embedder=palette).attach(root=photos)) == (8, 0, 0, 0, 0)
    assert palette.images == 8


def test_paths_stay_under_the_root(new_index, photos):
    outside = paint(photos.with_name("photos-private") / "a.png", 9)
    (photos / "link.png").symlink_to(outside)
    (photos / "door").symlink_to(outside.parent)
    (photos / "loop").symlink_to("loop")
    (photos / "same.png").symlink_to("1.png")
    (photos / "text.png").write_text("hello")
    good = ["0.png", str(photos / "2.png"), "same.png"]
    bad = [str(outside), "../photos-private/a.png", "link.png", "door/a.png", "loop/../link.png", outside.as_uri()]
    bad += [".", "a\0.png", "text.png", "x" * 5000, {"url": "0.png"}, 7]
    index = new_index({str(n): {"photo": value} for n, value in enumerate(good + bad)}, mappings={"dynamic": False})
    shop = index.collection(embedder=Palette())
    report = shop.attach(image_field="photo", root=photos)
    assert sorted(ids(shop.search(describe="red"))) == ["0", "1", "2"]
    reasons = {skipped.path: skipped.reason for skipped in report.skipped}
    assert len(reasons) == len(bad) == shop.status()["unindexed"]
    assert {reasons[id] for id in "3456"} == {"its path leads outside --root"}


def test_values_keep_their_bytes(new_index):
    mappings = {"dynamic": False, "properties": {"at": {"type": "date", "format": "epoch_second"}}}
    source = (
        '{"z":19.90,"v":[1.0,2e0,-0.0],"exact":0.12345678901234567890123,"big":123456789012345678901234567890,'
        '"at":1716462600.37034,"a.b":{"é": "\\u00e9\\n"},"none":null}'
    )
    index = new_index({"1": source, "remark": '{"v":[1,2,3] /* old */}'}, mappings=mappings)
    index.put({"theirs": {"v": [1, 2, 3], "quadlens": "mine"}})
    index.call("PUT", "_doc/pretty", b'{\n  "v": [\r\n3, 2, 1\n]\n}\n')
    shop = index.collection()
    report = shop.attach(vector_field="v")
    assert (report.added, [skipped.path for skipped in report.skipped]) == (2, ["remark", "theirs"])
    shop.refit()
    assert index.call("GET", "_source/1", raw=True).decode().startswith(source[:-1] + ',"quadlens":')
    shop.detach()
    assert index.call("GET", "_source/1", raw=True).decode() == source
    assert index.call("GET", "_source/theirs")["quadlens"] == "mine"


def test_concurrent_edits_win(new_index, monkeypatch):
    def edit():
        index.call("POST", "_update/0", {"doc": {"row": 1000}})
        index.call("DELETE", "_doc/1")
        index.call("POST", "_update/2", {"doc": {"v": VECTORS[99].tolist()}})

    index = new_index(with_vectors())
    before_next_write(monkeypatch, edit)
    report = index.collection().attach(vector_field="v")
    sources = index.sources()
    assert (sources["0"]["row"], sources["0"]["quadlens"]["id"]) == (1000, "0")
    assert "1" not in sources
    assert sources["2"] == {"v": VECTORS[99].tolist(), "row": 2}
    assert [skipped.path for skipped in report.skipped] == ["2"]
    assert index.collection().attach().added == 1


def test_the_default_pipeline_does_not_run_again(new_index):
    index = new_index(with_vectors())
    index.call("PUT", "_settings", {"index.default_pipeline": "missing-so-running-it-would-fail"})
    assert index.collection().attach(vector_field="v").added == 40


def test_a_filtered_alias_limits_what_is_attached(new_index, engine):
    index = new_index(with_vectors())
    index.call("PUT", f"_alias/{index.name}-few", {"filter": {"range": {"row": {"lt": 5}}}})
    Collection(f"{index.name}-few", engine).attach(vector_field="v")
    assert {id for id, source in index.sources().items() if "quadlens" in source} == set("01234")


@pytest.mark.parametrize("scripts", [True, False])
def test_a_copied_document_goes_by_its_own_id(new_index, scripts):
    index = new_index(with_vectors())
    shop = index.collection(scripts=scripts)
    shop.attach(vector_field="v")
    sources = index.sources()
    index.call("DELETE", "_doc/1")
    index.put({"copy": sources["0"], "moved": sources["1"]})
    everything = {*sources, "copy", "moved"} - {"1"}

    for prepare in (shop.unload, shop.preload):
        prepare()
        copied, moved, *_ = shop.search_many(VECTORS[:40], k=2)
        assert (set(ids(copied)), ids(moved)[0]) == ({"0", "copy"}, "moved")
        assert [[hit.id for hit in group] for group in shop.duplicates(min_score=1)] == [["0", "copy"]]
        assert set(ids(shop.search(vector=VECTORS[0], k=50))) == everything
        assert set(ids(shop.search(vector=VECTORS[0], k=50, fields=[]))) == everything
        assert ids(shop.search(like="copy", k=1)) == ["0"]
    assert shop.select(filter="row:1") == ["moved"]
    assert shop.evaluate(k=3, queries=50, strategies=["exact"])[0].recall == 1


def test_a_shortlist_made_in_the_client_holds_a_copy_that_passes_the_filter(new_index):
    matrix = clustered(1500, 8)[0]
    index = new_index({str(row): {"v": vector.tolist(), "row": row} for row, vector in enumerate(matrix)})
    shop = index.collection(scripts=False)
    shop.attach(vector_field="v")
    index.put({"copy": index.call("GET", "_source/0") | {"row": 1}})
    result = shop.search(vector=matrix[0], k=2, filter="row:>0", effort=4, explain=True)
    assert "quadlens.code_" in json.dumps(result.explain.requests)
    assert ids(result)[0] == "copy"
    assert "0" not in ids(result)


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ({"mappings": {"_source": {"enabled": False}}}, "_source is disabled"),
        ({"mappings": {"_source": {"excludes": ["row"]}}}, "includes or excludes"),
        ({"mappings": {"_source": {"includes": ["v"]}}}, "includes or excludes"),
        ({"mappings": {"properties": {"quadlens": {"type": "text"}}}}, "maps a field 'quadlens'"),
        ({"settings": {"index.derived_source.enabled": True}}, "synthetic or derived"),
        ({"settings": {"index.final_pipeline": "stamp"}}, "final pipeline 'stamp'"),
        ({"settings": {"index.disable_sequence_numbers": True}}, "no sequence numbers"),
        ({"mappings": {"subobjects": False}}, "allows no objects"),
        ({"mappings": {"disable_objects": True}}, "allows no objects"),
        ({"settings": {"index.blocks.write": True}}, "no write block"),
        ({}, "No document has a value there"),
    ],
)
def test_a_refusal_leaves_no_trace(new_index, engine, definition, cause):
    try:
        index = new_index(**definition)
    except EngineError:
        pytest.skip("this engine has no such setting")
    before = index.mappings()
    with pytest.raises(InputError, match=cause):
        index.collection().attach(vector_field="v")
    assert index.mappings() == before
    assert not engine.request("GET", f"/quadlens.{index.name}*/_alias")


def test_only_an_attached_index_can_be_detached(new_index, new_collection):
    with pytest.raises(NotFound, match="nothing to undo"):
        new_index().collection().detach()
    own = new_collection()
    own.add_vectors(VECTORS[:5])
    with pytest.raises(InputError, match="quadlens created"):
        own.detach()


def test_dense_vectors_are_read_and_kept(new_index):
    mappings = {"properties": {"v": {"type": "dense_vector", "dims": 8, "similarity": "cosine"}}}
    try:
        index = new_index(with_vectors(), mappings=mappings)
    except EngineError:
        pytest.skip("only Elasticsearch has dense_vector")
    shop = index.collection()
    assert shop.attach(vector_field="v").added == 40
    assert shop.attach().unchanged == 40
    index.put(with_vectors([0]))
    assert shop.status()["unindexed"] == 1
    shop.detach()
    knn = {"field": "v", "query_vector": VECTORS[100].tolist(), "k": 40, "num_candidates": 100}
    assert len(index.call("POST", "_search", {"knn": knn, "size": 40})["hits"]["hits"]) == 40


def test_bad_vectors_are_skipped(new_index):
    odd = {"!short": {"v": [1, 2]}, "!zero": {"v": [0] * 8}, "!text": {"v": "abc"}, "!holed": {"v": [1, None]}}
    shop = new_index(odd | with_vectors(), mappings={"dynamic": False}).collection()
    report = shop.attach(vector_field="v")
    assert (report.added, {skipped.path for skipped in report.skipped}) == (40, set(odd))
    assert ids(shop.search(vector=VECTORS[100])) == nearest(VECTORS[100], 40)


def test_growth_refits_and_clients_find_everything_at_each_step(new_index, monkeypatch):
    index = new_index(with_vectors())
    shop, reader = index.collection(), index.collection()
    shop.attach(vector_field="v")
    first, seen = cells(index), []
    encode_matching = refitting.encode_matching

    def watched(*arguments):
        refused = encode_matching(*arguments)
        assert ids(reader.search(vector=VECTORS[0], k=200)) == nearest(VECTORS[0], 120, 200)
        seen.extend(map(len, cells(index)))
        return refused

    monkeypatch.setattr(refitting, "encode_matching", watched)
    index.put(with_vectors(range(40, 120)))
    shop.attach()
    assert seen == [2, 2, 1]
    assert cells(index) != first
    assert shop.status()["fitted"] == 120


def test_a_read_that_outlasts_a_refit_is_repeated(new_index):
    index = new_index(with_vectors())
    index.collection().attach(vector_field="v")
    found = []

    def slow(reader):
        if not found:
            index.collection().refit()
        found.append(reader.generation.count(reader.generation.searchable))
        return found[-1]

    assert index.collection().read(slow) == 40
    assert found == [0, 40]


@pytest.mark.parametrize("fatal", ["publish", "wait_for_clients"])
def test_a_killed_refit_is_cleared_up(new_index, monkeypatch, fatal):
    def die(*_):
        raise QuadlensError("killed")

    index = new_index(with_vectors())
    shop = index.collection()
    shop.attach(vector_field="v")
    with monkeypatch.context() as patch, pytest.raises(QuadlensError, match="killed"):
        patch.setattr(refitting.Attached if fatal == "publish" else refitting, fatal, die)
        shop.refit()
    assert [len(keys) for keys in cells(index)] == [2]
    assert ids(shop.search(vector=VECTORS[100])) == nearest(VECTORS[100], 40)
    if fatal == "wait_for_clients":
        with pytest.raises(InputError, match="refit is rewriting the tags"):
            shop.search(like="0", strategy="window")
    assert shop.attach().unchanged == 40
    assert cells(index) == {(f"cell_{shop.status()['generation']}",)}
    assert len(shop.search(like="0", strategy="window").hits) == 10


def test_a_reindexed_copy_outlives_its_original(new_index):
    original = new_index(with_vectors())
    original.collection().attach(vector_field="v")
    copy = new_index(original.sources(), mappings=original.mappings())
    assert copy.collection().attach().unchanged == 40
    original.collection().detach()
    assert copy.mappings()["_meta"]["quadlens"]["collection"] == copy.name
    assert ids(copy.collection().search(vector=VECTORS[100])) == nearest(VECTORS[100], 40)


def test_the_command(new_index, engine_url):
    def run(*arguments):
        return CliRunner().invoke(main, ["-q", "attach", *arguments, "--url", engine_url])

    index = new_index(with_vectors())
    assert json.loads(run(index.name, "--vector-field", "v", "--metric", "l2", "--json").stdout)["added"] == 40
    assert index.collection().status()["metric"] == "l2"
    assert "40 unchanged" in run("--index", index.name).stdout
    assert "Name one index" in run("--vector-field", "v").stderr
    assert "There is no index" in run(f"{index.name}x", "--vector-field", "v").stderr
    assert json.loads(run(index.name, "--undo", "--json").stdout) == {"removed": 40}
    assert index.sources() == with_vectors()
