import os
import threading
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from quadlens import Collection, InputError
from quadlens.home import home
from quadlens.indexer.storage import bulk
from quadlens.plugin import stamps
from quadlens.plugin.connection import Engine
from quadlens.plugin.generation import Generation
from quadlens.query.cache import freshness, keeper
from tests.query.freshness import check_freshness
from tests.samples import clustered, cosines, ids, recall

FILTERS = {None: bool, "kind:bag": lambda row: row["kind"] == "Bag", "product:p7": lambda row: row["product"] == "p7"}


@pytest.fixture(scope="module")
def preloaded(engine, sharded_shop):
    collection = Collection(sharded_shop.collection.name, engine)
    for filter, passes in FILTERS.items():
        assert collection.preload(filter) == sum(map(passes, sharded_shop.rows))
    return collection


@pytest.fixture
def pair(engine, new_collection):
    """A collection of 800, and another client that has preloaded it."""
    writer = new_collection()
    writer.add_vectors(clustered(800)[0], metadata=[{"shelf": row % 2} for row in range(800)])
    reader = Collection(writer.name, engine)
    reader.preload()
    return writer, reader


def caught_up(collection, **question):
    """Return the first answer from memory, having checked that the engine gave the same until then."""
    answers, deadline = [], time.monotonic() + 30
    while time.monotonic() < deadline:
        result = collection.search(**question, effort=100, explain=True, fields=[])
        answers.append(ids(result))
        if result.explain.scored_by == "memory" and not result.explain.requests:
            assert answers == [ids(result)] * len(answers)
            return ids(result)
        time.sleep(0.02)
    pytest.fail("The preloaded vectors never caught up.")


@pytest.mark.parametrize("filter", FILTERS)
def test_hits_come_from_memory_and_match_brute_force(preloaded, sharded_shop, filter):
    shop, queries = sharded_shop, sharded_shop.queries[:60]
    truths = [shop.nearest(query, where=FILTERS[filter]) for query in queries]
    singles = [preloaded.search(vector=query, filter=filter, explain=True) for query in queries]
    assert {result.explain.scored_by for result in singles} == {"memory"}
    for results in (singles, preloaded.search_many(queries, filter=filter)):
        assert [len(result.hits) for result in results] == [len(truth) for truth in truths]
        assert np.mean(list(map(recall, results, truths, strict=False))) >= 0.97
        for hit in results[0].hits:
            assert hit.score == pytest.approx(cosines(shop.vectors, queries[0])[int(hit.id)], abs=5e-5)
            assert hit.source["row"] == int(hit.id)


def test_pages_groups_and_text_are_as_without(preloaded, sharded_shop):
    for question in (
        {"like": "17", "k": 45, "exclude": sharded_shop.nearest(sharded_shop.vectors[17])[3]},
        {"like": "17", "k": 7, "offset": 8},
        {"like": "17", "k": 25, "collapse": "product"},
        {"like": "17", "text": "wool"},
        {"like": "17", "facet": "kind", "sort": "price"},
        {"like": "17", "filter": "price:<300"},
    ):
        ours, plain = (one.search(**question, effort=100) for one in (preloaded, sharded_shop.collection))
        assert [(hit.id, hit.source) for hit in ours.hits] == [(hit.id, hit.source) for hit in plain.hits]
        assert ours.facets == plain.facets


def test_batches_and_duplicates_read_no_vectors(preloaded, sharded_shop, monkeypatch):
    expected = sharded_shop.collection.duplicates(min_score=0.98)
    monkeypatch.setattr(Generation, "scan", None)
    assert preloaded.duplicates(min_score=0.98) == expected != []
    assert len(preloaded.search_many(sharded_shop.queries, filter="kind:bag")) == len(sharded_shop.queries)


def test_another_clients_writes_show_at_once(pair):
    writer, reader = pair
    query = clustered(1, seed=5)[0]
    before = caught_up(reader, vector=query)
    writer.add_vectors(query, ids=["new"])
    assert reader.search_many(query)[0].hits[0].id == "new"
    assert caught_up(reader, vector=query) == ["new", *before[:9]]
    writer.add_vectors(-query, ids=["new"])
    assert caught_up(reader, vector=query) == before
    writer.delete(before[0])
    assert caught_up(reader, vector=query)[:9] == before[1:]
    writer.refit()
    assert caught_up(reader, vector=query)[:9] == before[1:]


def test_catching_up_reads_only_what_changed(pair, monkeypatch):
    def counted(*arguments, **options):
        for hits in scan(*arguments, **options):
            read.extend(hits)
            yield hits

    (writer, reader), read, scan = pair, [], Generation.scan
    writer.add_vectors(clustered(2, seed=5)[0], ids=["0", "new"])
    with monkeypatch.context() as patch:
        patch.setattr(Generation, "scan", counted)
        assert (reader.preload(), len(read)) == (801, 2)
    writer.delete("1")
    monkeypatch.setattr(Generation, "scan", counted)
    assert reader.preload() == 800
    assert len(read) < 40, "the versions of one cell"


def test_a_document_leaves_a_filter_by_an_update_in_the_engine(pair, engine):
    writer, reader = pair
    reader.preload("shelf:1")
    first, *rest = caught_up(reader, like="0", filter="shelf:1")
    engine.request("POST", f"/{writer.name}/_update/{first}", {"doc": {"shelf": 0}}, params={"refresh": True})
    assert caught_up(reader, like="0", filter="shelf:1")[:9] == rest


def test_stamps_tell_apart_sets_of_the_same_count_and_sum():
    first, second = stamps.of_versions(np.array([1, 4, 2, 3]) + 10**6, np.array([0, 0, 1, 1]), 2)
    assert stamps.agree(first, first)
    assert not stamps.agree(first, second)


def test_fewer_shards_after_another_clients_refit(engine, new_collection):
    writer = new_collection()
    writer.add_vectors(clustered(100)[0], shards=3)
    readers = [Collection(writer.name, engine) for _ in range(2)]
    assert [reader.preload() for reader in readers] == [100, 100]
    before = caught_up(readers[0], like="0")
    writer.refit(shards=1)
    assert caught_up(readers[0], like="0") == before
    assert readers[1].preload() == 100


def test_an_alias_that_reaches_only_a_later_shard(engine, new_collection):
    collection, vectors = new_collection(), clustered(90)[0]
    collection.add_vectors(vectors, shards=3)
    index, sizes = collection.read(lambda reader: reader.generation.index), {}
    for routing in "abcdefgh":
        engine.request("PUT", f"/{index}/_alias/{collection.name}-{routing}", {"search_routing": routing})
        through = Collection(f"{collection.name}-{routing}", engine)
        expected = ids(through.search(vector=vectors[0]))
        size = through.preload()
        assert caught_up(through, vector=vectors[0]) == expected
        sizes[tuple(expected)] = size
    assert sum(sizes.values()) == 90


def test_tight_groups_far_apart(new_collection):
    random = np.random.default_rng(0)
    vectors = np.round(random.normal(size=(480, 32)) * 8) / 8 + 3000 * random.choice(
        [-1, 1], (480, 1)
    )  # Stored exactly
    collection, everything = new_collection(), {"match_all": {}}
    collection.add_vectors(vectors, metric="l2")
    truth = 1 / (1 + np.sort(((vectors[:20, None] - vectors) ** 2).sum(axis=2))[:, :10])
    results = collection.search_many(vectors[:20], filter=everything)
    collection.preload()
    results += [collection.search(vector=vector) for vector in vectors[:20]]
    assert [[hit.score for hit in result.hits] for result in results] == pytest.approx(np.vstack([truth, truth]), 1e-3)


def test_a_rename_across_shards_is_noticed(engine, new_collection):
    """The new document gets the version that the old one had in its own shard, so a stamp over both would not move."""
    collection = new_collection()
    collection.add_vectors(clustered(1)[0], ids=["old"], shards=2)
    collection.preload()
    source = engine.request("GET", f"/{collection.name}/_source/old")

    def shard(id):
        return engine.request("GET", f"/{collection.name}/_search_shards?routing={id}")["shards"][0][0]["shard"]

    new = next(id for id in "abcdefghijklmnop" if shard(id) != shard("old"))
    source["quadlens"]["id"] = new
    bulk.send(
        engine, collection.name, [bulk.action("delete", {"_id": "old"}), bulk.action("index", {"_id": new}, source)]
    )
    engine.request("POST", f"/{collection.name}/_refresh")
    assert caught_up(collection, vector=clustered(1)[0]) == [new]


def test_max_age_hides_only_other_clients_writes_and_only_so_long(pair):
    (writer, reader), query = pair, clustered(1, seed=5)[0]
    reader.preload(max_age=1000)
    before = caught_up(reader, vector=query)
    writer.delete(before[0])
    assert caught_up(reader, vector=query) == before
    assert ids(reader.search(vector=query, effort=100, fields="shelf"))[:9] == before[1:], "it cannot be fetched"
    reader.delete(before[1])
    assert caught_up(reader, vector=query)[:8] == before[2:]
    writer.delete(before[2])
    assert reader.preload(max_age=0.05) == 797
    writer.delete(before[3])
    time.sleep(0.05)
    assert caught_up(reader, vector=query)[:6] == before[4:]


def test_a_deleted_hit_keeps_its_long_id_and_shortens_no_batch(pair):
    (writer, reader), query, id = pair, clustered(1, seed=5)[0], "x" * 600
    writer.add_vectors(query, ids=[id], metadata=[{"shelf": 1}])
    reader.preload("shelf:1", max_age=1000)
    before = caught_up(reader, vector=query, filter="shelf:1")
    writer.delete(id)
    assert ids(reader.search(vector=query, filter="shelf:1", fields=[]))[0] == id
    (found,) = map(ids, reader.search_many(query, filter="shelf:1", fields="shelf"))
    assert (found[:9], len(found)) == (before[1:], 10)


def test_unloading_hands_searches_back(pair):
    _, reader = pair
    reader.unload()
    assert reader.search(like="0", explain=True).explain.scored_by != "memory"


def test_refusals(shop, engine, monkeypatch):
    collection = Collection(shop.collection.name, engine, cache=False)
    with pytest.raises(InputError, match="no field 'colour'"):
        collection.preload("colour:red")
    for max_age in (-1, None):
        with pytest.raises(InputError, match=f"max_age is {max_age}"):
            collection.preload(max_age=max_age)
    assert collection.preload("price:<0") == 0
    assert collection.search(like="0", filter={"price:<0"}).hits == []
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1_000_000))
    with pytest.raises(InputError, match=r"6,000 vectors.*Preload a filter"):
        collection.preload()


def scorer(collection, **question):
    return collection.search(**question, explain=True).explain.scored_by


def in_files(text):
    return any(text.encode() in file.read_bytes() for file in (home() / "cache").glob("*/sources"))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_it_starts_once_it_pays_and_the_next_process_reads_nothing(pair, engine, monkeypatch):
    writer, _ = pair
    writer.delete("0")  # Which removes the files
    first, query = Collection(writer.name, engine), clustered(1, seed=5)[0]
    assert "memory" not in {scorer(first, vector=query) for _ in range(49)}
    assert (first.status()["cache"], first.status()["cache_bytes"]) == ("cold", 0)
    expected = caught_up(first, vector=query)
    assert first.status()["cache"] == "warm"
    assert (home() / "cache").stat().st_mode & 0o077 == 0

    def only_for_searches(*arguments, scan=Generation.scan, **options):
        """With no scripts, a search scans in its caller's thread. The cache fills in another."""
        assert threading.current_thread() is threading.main_thread()
        return scan(*arguments, **options)

    monkeypatch.setattr(Generation, "scan", only_for_searches)
    assert caught_up(Collection(writer.name, engine), vector=query) == expected


@pytest.mark.parametrize(("setting", "state"), [("off", "off"), ("0.1m", "too large")])
def test_it_keeps_within_its_budget(new_collection, monkeypatch, setting, state):
    monkeypatch.setenv("QUADLENS_CACHE", setting)
    collection = new_collection()
    collection.add_vectors(clustered(400)[0])
    assert "memory" not in {scorer(collection, like="0") for _ in range(40)}
    eventually(lambda: collection.status()["cache"] == state)
    assert collection.status()["cache_bytes"] == 0


def test_sources_that_do_not_fit_are_fetched(new_collection, monkeypatch):
    monkeypatch.setenv("QUADLENS_CACHE", "0.1m")
    collection = new_collection()
    collection.add_vectors(clustered(100)[0], metadata=[{"text": f"wordy {row} " * 150} for row in range(100)])
    eventually(lambda: scorer(collection, like="0") == "memory")
    assert not in_files("wordy")
    assert all(hit.source["text"].startswith(f"wordy {hit.id} ") for hit in collection.search(like="0").hits)


def test_what_is_deleted_leaves_the_files(new_collection, engine, monkeypatch):
    monkeypatch.setattr(keeper, "ERASE_SECONDS", 0)
    monkeypatch.setattr(keeper, "_ERASE_DUTY", 0)
    collection = new_collection()
    collection.add_vectors(clustered(60)[0], metadata=[{"note": f"secret-{row:02}"} for row in range(60)])
    collection.preload()
    assert in_files("secret-07")
    engine.request("DELETE", f"/{collection.name}/_doc/7?refresh=true")
    caught_up(collection, like="0")
    eventually(lambda: collection.status()["cache_bytes"] and in_files("secret-08") and not in_files("secret-07"))
    collection.drop()
    assert not in_files("secret-08")


def test_a_repeated_filter_is_remembered_through_writes_and_a_moving_one_never(pair, engine):
    writer, reader = pair
    first, *rest = caught_up(reader, like="0", filter="shelf:1")
    engine.request("POST", f"/{writer.name}/_update/{first}?refresh=true", {"doc": {"shelf": 0}})
    writer.add_vectors(clustered(800)[0][:1], ids=["twin"], metadata=[{"shelf": 1}])
    assert caught_up(reader, like="0", filter="shelf:1") == ["twin", *rest]

    generation = reader.read(lambda reader: reader.generation)
    lookup = {"terms": {"shelf": {"index": "lists", "id": "1", "path": "shelves"}}}
    for moving in (lookup, {"range": {"at": {"gt": "now-1h"}}}, {"script": {"script": "true"}}):
        assert not freshness.is_timeless(generation, [{"bool": {"must_not": [moving]}}])


def test_filters_that_differ_only_in_an_option_are_not_mixed_up(new_collection):
    collection, vectors = new_collection(), clustered(40)[0]
    collection.add_vectors(vectors, metadata=[{"a": "xy"[row % 2], "b": "yx"[row % 2]} for row in range(40)])
    by_a, by_b = ({"query_string": {"query": "x", "default_field": field}} for field in "ab")
    collection.preload(by_a, max_age=60)
    assert scorer(collection, vector=vectors[0], filter=by_a) == "memory"
    assert {hit.source["b"] for hit in collection.search(vector=vectors[0], filter=by_b).hits} == {"x"}


def test_a_write_to_a_shard_that_has_stopped_refreshing_is_seen(pair, engine, monkeypatch):
    monkeypatch.setattr(freshness, "_STAMP_SECONDS", 1000)  # Only the statistics can tell.
    writer, reader = pair
    engine.request("PUT", f"/{writer.name}/_settings", {"index.search.idle.after": "0s"})
    reader.preload()
    for _ in range(3):
        first, *rest = caught_up(reader, like="0")
    engine.request("DELETE", f"/{writer.name}/_doc/{first}")
    time.sleep(1.5)  # A refresh is due, and is put off until somebody searches.
    assert ids(reader.search(like="0", effort=100))[:9] == rest


def test_a_warm_search_is_one_request(pair, monkeypatch):
    def begin(engine, method, target, *rest):
        sent.append(target)
        return original(engine, method, target, *rest)

    monkeypatch.setattr(freshness, "_STAMP_SECONDS", 1000)
    monkeypatch.setattr("quadlens.plugin.generation.RECHECK_SECONDS", 1000)
    (_, reader), sent, original = pair, [], Engine.begin
    caught_up(reader, like="0")
    monkeypatch.setattr(Engine, "begin", begin)
    monkeypatch.setattr(Engine, "request", None)
    assert reader.search(like="0").hits[0].source["shelf"] in (0, 1)
    assert len(sent) <= 2, "the second only if the engine's own refresh fell in between"


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_worker_follows_by_itself(pair):
    (writer, reader), query = pair, clustered(1, seed=5)[0]
    before = caught_up(reader, vector=query)
    writer.delete(before[0])
    if (child := os.fork()) == 0:
        is_right = False
        try:
            is_right = caught_up(reader, vector=query)[:9] == before[1:]
        finally:
            os._exit(not is_right)
    assert caught_up(reader, vector=query)[:9] == before[1:]
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("by_statistics", [True, False])
def test_any_series_of_changes_shows_at_once(new_collection, engine, monkeypatch, by_statistics):
    monkeypatch.setattr(freshness, "_STAMP_SECONDS", 1000 * by_statistics)
    check_freshness(new_collection().name, engine, steps=10)


def test_a_filter_that_its_caller_changes_afterwards_is_remembered_as_it_was(pair):
    (writer, reader), filter = pair, {"term": {"shelf": 1}}
    caught_up(reader, like="0", filter=filter)
    filter["term"]["shelf"] = 0
    writer.add_vectors(clustered(800)[0][:2], ids=["zero", "one"], metadata=[{"shelf": 0}, {"shelf": 1}])
    assert {"zero", "one"} & set(caught_up(reader, like="0", k=500, filter={"term": {"shelf": 1}})) == {"one"}


def test_a_source_that_cannot_be_cached_fails_no_batch(new_collection, engine):
    collection, vectors = new_collection(), clustered(60)[0]
    collection.add_vectors(vectors)
    source = engine.request("GET", f"/{collection.name}/_source/59", raw=True)
    engine.request("PUT", f"/{collection.name}/_doc/59?refresh=true", b"{/* a remark */" + source[1:])
    assert [ids(one) for one in collection.search_many(vectors[:5], k=1, fields=[])] == [[str(n)] for n in range(5)]


def test_a_new_filter_is_vetted_by_the_engine_or_left_to_it(shop, engine):
    collection, scorers = Collection(shop.collection.name, engine), {}
    collection.preload()
    for price in (500, 200, 5):
        queries = dict(enumerate(shop.queries[:30], 1))
        results = [
            collection.search(vector=q, filter=f"price:<={price - 1}.{n}", explain=True) for n, q in queries.items()
        ]
        truths = [
            shop.nearest(query, where=lambda row, price=price: row["price"] < price) for query in queries.values()
        ]
        assert np.mean(list(map(recall, results, truths, strict=True))) >= 0.97
        assert all(hit.source["price"] < price for result in results for hit in result.hits)
        scorers[price] = [result.explain.scored_by for result in results].count("memory")
    assert (scorers[500] > 25, scorers[5]) == (True, 0)
