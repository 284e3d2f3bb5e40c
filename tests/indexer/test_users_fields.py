"""Whatever the user has put into a collection that quadlens owns, or set on it, survives every command."""

import json
import secrets
from contextlib import contextmanager

import numpy as np
import pytest

from quadlens import EngineError, InputError, NotFound
from quadlens.indexer.storage.obstacles import obstacle
from tests.indexer.rig import annotate, assert_holds, counts, documents, fill, indices
from tests.indexer.users import Index
from tests.samples import clustered, ids

VECTORS, _ = clustered(40, 16)
ROWS = [{"title": f"item {row}"} for row in range(40)]
NUMBERS = '"exact": 0.12345678901234567890123, "serial" :123456789012345678901234567890,"\\u00e9":19.90'


@pytest.fixture
def index(collection):
    collection.add_vectors(VECTORS, metadata=ROWS)
    return Index(collection.engine, collection.name)


@contextmanager
def made(engine, path, body):
    """Store a pipeline or a template for a while."""
    try:
        engine.request("PUT", path, body)
    except EngineError:
        pytest.skip(f"this engine cannot store {path}")
    try:
        yield
    finally:
        engine.request("DELETE", path)


def template(collection, **definition):
    body = {"index_patterns": [f"quadlens.{collection.name}.{first}*" for first in "0123456789abcdef"]}
    return made(collection.engine, f"/_index_template/{collection.name}", body | {"template": definition})


def test_numbers_keep_their_spelling(collection, index):
    index.call("PUT", "_mapping", {"properties": {"exact": {"type": "keyword"}, "serial": {"type": "keyword"}}})
    index.put({"own": f"{{{NUMBERS}}}", "3": f"{{{NUMBERS},{index.call('GET', '_source/3', raw=True).decode()[1:]}"})
    collection.add_vectors(VECTORS[:1], ids=["3"], metadata=[{"title": "renamed"}])
    collection.drop_columns("title")
    collection.refit()
    assert index.call("GET", "_source/own", raw=True).decode() == f"{{{NUMBERS}}}"
    assert index.call("GET", "_source/3", raw=True).decode().startswith(f'{{{NUMBERS},"quadlens":')


def test_a_dense_vector_survives(collection, index):
    try:
        index.call("PUT", "_mapping", {"properties": {"v": {"type": "dense_vector", "dims": 2}}})
    except EngineError:
        pytest.skip("only Elasticsearch has dense_vector")
    annotate(collection, "3", v=[0.6, 0.8])
    assert collection.add_vectors(VECTORS, metadata=[{"price": 1}] * 40).updated == 40
    collection.refit()
    index.call("PUT", "_mapping", {"_meta": {"schema": 7}})
    with pytest.raises(InputError, match="quadlens created"):
        collection.detach()
    found = index.call("POST", "_search", {"knn": {"field": "v", "query_vector": [1, 1], "k": 5, "num_candidates": 5}})
    assert [hit["_id"] for hit in found["hits"]["hits"]] == ["3"]


def test_a_search_pipeline_changes_nothing_that_is_stored(collection, index):
    hide = {"request_processors": [{"filter_query": {"query": {"ids": {"values": ["0", "1"]}}}}]}
    rename = {
        "response_processors": [{"rename_field": {"field": "title", "target_field": "t", "ignore_missing": True}}]
    }
    with made(index.engine, f"/_search/pipeline/{index.name}", hide | rename):
        index.call("PUT", "_settings", {"index.search.default_pipeline": index.name})
        assert collection.add_vectors(VECTORS, metadata=[{"price": 1}] * 40).updated == 40
        collection.refit()
        index.call("PUT", "_settings", {"index.search.default_pipeline": None})
    assert_holds(collection, VECTORS)
    assert {tuple(sorted(source)) for source in documents(collection).values()} == {("price", "quadlens", "title")}


def test_the_default_ingest_pipeline_sees_new_documents_only(collection, index):
    index.call("PUT", "_settings", {"index.default_pipeline": "missing"})
    assert collection.add_vectors(VECTORS, metadata=[{"price": 1}] * 40).updated == 40
    (skipped,) = collection.add_vectors(-VECTORS[:1], ids=["new"]).skipped
    assert "missing" in skipped.reason


def test_excluded_fields_stop_every_rewrite(collection, index):
    with template(collection, mappings={"_source": {"excludes": ["title"]}}):
        before = indices(collection)
        with pytest.raises(InputError, match="index template"):
            collection.refit()
        assert indices(collection) == before
        collection.drop()
        for attempt in (lambda: collection.add_vectors(VECTORS), collection.refit):
            with pytest.raises(InputError, match="includes or excludes"):
                attempt()
        collection.drop()


def test_a_template_may_bring_a_nested_field(collection):
    with template(collection, mappings={"properties": {"parts": {"type": "nested"}}}):
        collection.add_vectors(VECTORS)
        collection.refit()
    assert_holds(collection, VECTORS)


@pytest.mark.parametrize("kind", ["semantic_text", "semantic"])
def test_a_semantic_field_is_an_obstacle_at_any_depth(kind):
    mappings = {"properties": {"a": {"properties": {"b": {"type": "text", "fields": {"c": {"type": kind}}}}}}}
    assert "'a.b.c' is semantic" in obstacle(mappings, {})


@pytest.mark.parametrize(("copy", "routing"), [("copy", None), ('a "copy"', "elsewhere")])
def test_a_copy_goes_by_its_own_id(collection, index, copy, routing):
    def make_copy():
        index.put({copy: index.call("GET", "_source/3") | {"title": "copy"}}, lambda _: routing)

    collection.refit(shards=3)
    make_copy()
    assert set(ids(collection.search(vector=VECTORS[3], k=2, fields=[]))) == {"3", copy}
    assert collection.select(filter="title:copy") == [copy]
    assert collection.delete(filter="title:copy") == 1
    make_copy()
    assert collection.delete(copy) == 1
    assert_holds(collection, VECTORS)
    make_copy()
    assert collection.delete("3") == 1
    assert {"3", copy} & index.sources().keys() == {copy}
    with pytest.raises(NotFound):
        collection.delete("3")


class TestTables:
    def fields(self, collection):
        return {id: {k: v for k, v in one.items() if k != "quadlens"} for id, one in documents(collection).items()}

    def test_they_add_up_and_each_replaces_its_own_columns(self, collection, folder):
        brands = [{"path": f"{n}.png", "brand": f"b{n}"} for n in range(3)]
        labels = [{"path": "0.png", "label": "l0"}, {"path": "1.png", "label": "l1"}]
        collection.add_images(fill(folder, range(3)), brands)
        report = collection.add_images(folder, labels, prune=True)
        assert (counts(report), report.notes) == ((0, 2, 1, 0), [])
        assert self.fields(collection) == {
            row["path"]: row | more for row, more in zip(brands, [*labels, {}], strict=True)
        }
        for table in (brands, labels):
            assert counts(collection.add_images(folder, table, prune=True)) == (0, 0, 3, 0)

        collection.add_images(folder, labels[1:], prune=True)
        collection.add_images(folder, [{"path": "1.png", "brand": None, "label": "l1"}])
        assert self.fields(collection) == {"0.png": brands[0], "1.png": labels[1], "2.png": brands[2]}

    def test_a_column_can_be_dropped_and_brought_back(self, collection, cli, folder):
        rows = [{"path": "0.png", "brand": "b", "price": 1}]
        collection.add_images(fill(folder, range(2)), rows)
        annotate(collection, "1.png", brand="set in the engine")
        assert "no field 'brnad'" in cli("delete", "--column", "brnad", "--yes").stderr
        assert cli("delete", "--column", "brand", input="n\n").exit_code == 1
        assert json.loads(cli("delete", "--column", "brand", "--yes", "--json").stdout) == {"updated": 1}
        assert self.fields(collection) == {
            "0.png": {"path": "0.png", "price": 1},
            "1.png": {"brand": "set in the engine"},
        }
        collection.add_images(folder, rows)
        assert self.fields(collection)["0.png"] == rows[0]


class TestEditedMatrix:
    @pytest.mark.parametrize(
        "edit",
        [lambda m: m + np.eye(40, 1, -7, m.dtype), lambda m: m + np.eye(40, 1, 0, m.dtype), lambda m: m[5:], np.flipud],
        ids=["a row", "the first row", "rows removed", "reordered"],
    )
    def test_is_not_doubled(self, collection, index, edit):
        with pytest.raises(InputError, match=r"already: row \d+ is there with the id"):
            collection.add_vectors(edit(VECTORS))
        assert_holds(collection, VECTORS)

    def test_is_not_doubled_after_it_has_grown(self, collection):
        collection.add_vectors(VECTORS[:10])
        collection.add_vectors(VECTORS)
        with pytest.raises(InputError, match="row 10 is there with the id '10'"):
            collection.add_vectors(VECTORS + np.eye(40, 1, -25))

    def test_replaces_the_rows_that_it_is_numbered_as(self, collection, index, cli, tmp_path):
        np.save(file := tmp_path / "vectors.npy", edited := VECTORS + np.eye(40, 1, -7))
        assert "--first-id" in cli("index", "--vectors", file).stderr
        assert "0 added, 1 updated, 39 unchanged" in cli("index", "--vectors", file, "--first-id", 0).stdout
        assert_holds(collection, edited)


def test_a_lowered_result_window_is_paged_within(collection, index, new_index):
    theirs = new_index({str(row): {"v": vector.tolist()} for row, vector in enumerate(VECTORS)})
    for one, attach in ((index, dict), (theirs, lambda: theirs.collection().attach(vector_field="v"))):
        one.call("PUT", "_settings", {"index.max_result_window": 15})
        attach()
        lowered = one.collection()
        lowered.refit()
        assert len(lowered.search(vector=VECTORS[0], k=40).hits) == 40
        assert lowered.preload() == 40
        assert [ids(result) for result in lowered.search_many(VECTORS, k=1)] == [[str(row)] for row in range(40)]
    assert collection.delete(map(str, range(30))) == 30
    assert theirs.collection().detach() == 40


def test_an_application_may_replace_meta(new_index):
    index = new_index({str(row): {"v": vector.tolist()} for row, vector in enumerate(VECTORS)})
    index.collection().attach(vector_field="v")
    for change in (index.collection().refit, index.collection().attach, dict):
        index.call("PUT", "_mapping", {"_meta": (meta := {"schema": secrets.token_hex(2)})})
        assert ids(index.collection().search(vector=VECTORS[7], k=1)) == ["7"]
        change()
    assert index.collection().detach() == 40
    assert index.mappings()["_meta"] == meta
    with pytest.raises(InputError, match="quadlens attach"):
        index.collection().search(like="7")


def test_a_refit_keeps_what_a_filter_on_the_alias_hides(collection, index):
    def alias(**options):
        index.engine.request("PUT", f"/{collection.status()['index']}/_alias/{collection.name}", options)

    alias(filter={"ids": {"values": ["0", "1"]}})
    collection.refit()
    assert len(documents(collection)) == 2
    alias(is_write_index=True)
    assert_holds(collection, VECTORS)


def test_a_renamed_picture_is_not_ingested_again(collection, folder):
    collection.add_images(fill(folder, range(3)))
    annotate(collection, "0.png", stars=5)
    collection.engine.request("PUT", f"/{collection.name}/_settings", {"index.default_pipeline": "missing"})
    (folder / "0.png").rename(folder / "moved.png")
    assert not collection.add_images(folder).skipped
    assert documents(collection)["moved.png"]["stars"] == 5


def test_a_copy_does_not_stand_in_for_its_picture(collection, folder):
    collection.add_images(fill(folder, range(3)))
    index = Index(collection.engine, collection.name)
    index.put({"copy": index.call("GET", "_source/0.png")})
    collection.delete("0.png")
    assert counts(collection.add_images(folder, prune=True)) == (1, 0, 2, 0)
    assert index.sources().keys() == {"0.png", "1.png", "2.png", "copy"}
