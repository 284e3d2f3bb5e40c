from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from quadlens import Collection, EngineError
from quadlens.plugin.connection import Engine
from tests import engines
from tests.samples import PICTURES, Palette, clustered, cosines, ids, recall

TIGER = "mammals/tiger.webp"


def mean_recall(store, count=60, **options):
    queries = store.queries[:count]
    return np.mean([recall(store.collection.search(vector=q, **options), store.nearest(q)) for q in queries])


def test_defaults_find_97_percent_of_the_true_top_10(store):
    assert mean_recall(store, 200) >= 0.97


def test_a_score_is_the_cosine_and_the_source_is_the_metadata(store):
    for hit in store.collection.search(vector=store.queries[0]).hits:
        assert hit.score == pytest.approx(cosines(store.vectors, store.queries[0])[int(hit.id)], abs=2e-5)
        assert hit.source == store.rows[int(hit.id)] | {"quadlens": {"id": hit.id}}


def test_a_plain_query_is_one_request_that_scans_a_small_share(shop, painless):
    told = shop.collection.search(vector=shop.queries[0], explain=True).explain
    (request,) = told.requests
    (lookup,) = request["query"]["script_score"]["query"]["bool"]["filter"]
    assert list(lookup["terms"].values()) == [told.cells]
    assert told.candidates == shop.collection.read(lambda reader: reader.generation.count(lookup)) < 900
    assert set(told.milliseconds) == {"embed", "rank"}


def test_the_printed_request_gives_the_same_hits_to_any_client(shop, engine, painless):
    question = {"like": "5", "filter": "price:<500"}
    reply = engine.request("POST", f"/{shop.collection.name}/_search", shop.collection.request(**question))
    assert [hit["_id"] for hit in reply["hits"]["hits"]] == ids(shop.collection.search(**question))


def test_effort_trades_candidates_for_recall(store):
    scanned = [
        store.collection.search(vector=store.queries[0], effort=e, explain=True).explain.candidates for e in (0.2, 4)
    ]
    assert 4 * scanned[0] < scanned[1]
    assert mean_recall(store, effort=0.2) < 0.97 < 0.995 < mean_recall(store, effort=4)


def test_exact_is_brute_force(store):
    for query in store.queries[:5]:
        assert ids(store.collection.search(vector=query, strategy="exact")) == store.nearest(query)


@pytest.mark.parametrize("strategy", ["window", "distance"])
def test_the_papers_strategies_rank_exactly_what_their_tags_hold(store, engine, strategy):
    query = store.queries[3]
    result = store.collection.search(vector=query, strategy=strategy, filter="price:<700", explain=True)
    body = {"size": 6000, "_source": False, "query": {"terms": {"quadlens.tags": result.explain.cells}}}
    held = {
        int(hit["_id"]) for hit in engine.request("POST", f"/{store.collection.name}/_search", body)["hits"]["hits"]
    }
    assert len(held) < 2500
    assert ids(result) == store.nearest(query, where=lambda row: row["row"] in held and row["price"] < 700)
    assert mean_recall(store, 20, strategy=strategy) > 0.5, "as many candidates at random would give 0.1"


def test_like_leaves_out_its_example(store):
    assert ids(store.collection.search(like="17", effort=8)) == store.nearest(store.vectors[17], 11)[1:]


def test_weighted_examples_add_up_and_unlike_steers_away(store):
    first, second, third = (vector / np.linalg.norm(vector) for vector in store.vectors[[1, 2, 3]])
    wanted = (3 * first + second) / 4
    result = store.collection.search(like={"1": 3, "2": 1}, unlike=[("3", 2)], strategy="exact")
    assert ids(result) == store.nearest(wanted + 0.25 * (wanted - third), where=lambda row: row["row"] not in (1, 2, 3))


def test_queries_off_the_data_keep_their_recall(store):
    mixes = store.queries[:40] + store.queries[40:80] - store.queries[80:120]
    assert np.mean([recall(store.collection.search(vector=query), store.nearest(query)) for query in mixes]) >= 0.95


def test_a_picture_finds_itself_as_a_path_as_bytes_and_in_a_crop(gallery, reopen):
    collection, file = reopen(gallery, embedder=Palette()), PICTURES / TIGER
    tiger = Image.open(file)
    collage = Image.new("RGB", (600, 600), "blue")
    collage.paste(tiger, (100, 200))
    box = (100, 200, 100 + tiger.width, 200 + tiger.height)
    for question in (
        {"image": file},
        {"image": str(file)},
        {"image": file.read_bytes()},
        {"image": collage, "crop": box},
    ):
        assert ids(collection.search(**question, k=1)) == [TIGER]
    assert ids(collection.search(image=collage, k=1)) != [TIGER]


def test_a_description_counts_beside_a_picture_and_neither_is_embedded_twice(gallery, reopen):
    palette = Palette()
    collection = reopen(gallery, embedder=palette)
    described, pictured = collection.search(describe="navy"), collection.search(image=PICTURES / TIGER)
    assert ids(collection.search(describe=[("navy", 1000)], image=PICTURES / TIGER))[:3] == ids(described)[:3]
    assert ids(collection.search(describe="navy", image=[(PICTURES / TIGER, 1000)]))[:3] == ids(pictured)[:3]
    assert ids(described)[:3] != ids(pictured)[:3]
    assert (palette.texts, palette.images) == (1, 1)


def test_threads_share_a_collection(store):
    def ask(query):
        return store.collection.search(vector=query, filter="price:<300")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, store.queries[:40])) == [ask(query) for query in store.queries[:40]]


@pytest.mark.parametrize("damage", [{"timed_out": True}, {"_shards": {"total": 5, "successful": 4, "failed": 0}}])
def test_a_partial_answer_is_an_error(store, monkeypatch, damage):
    def request(engine, method, path, *body, **options):
        reply = whole(engine, method, path, *body, **options)
        return reply | damage if path.endswith("_search") else reply

    whole = Engine.request
    monkeypatch.setattr(Engine, "request", request)
    with pytest.raises(EngineError, match="only in part"):
        store.collection.search(vector=store.queries[0])


def test_a_cluster_that_forbids_scripts_is_scored_in_the_client_unasked():
    vectors, _ = clustered(200)
    with engines.opensearch(settings={"script.allowed_types": "none"}) as node:
        collection = Collection("plain", node.url)
        collection.add_vectors(vectors)
        result = collection.search(vector=vectors[0], explain=True)
    assert result.explain.scored_by == "client"
    assert ids(result) == [str(row) for row in np.argsort(-cosines(vectors, vectors[0]))[:10]]
