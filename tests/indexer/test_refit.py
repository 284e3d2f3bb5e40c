"""Refits, asked for and automatic, in a collection that stays in use."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from quadlens import Collection, EngineError, InputError
from tests.indexer.rig import LONG, annotate, assert_holds, assert_mirrors, documents, fill, indices, refusal
from tests.samples import clustered, cosines, ids, recall

VECTORS, _ = clustered(60, 16)


def users_part(source):
    return {name: value for name, value in source.items() if name != "quadlens"}


def test_a_refit_keeps_what_is_the_users_and_embeds_nothing(collection, folder, palette, lose_store):
    engine, name = collection.engine, collection.name
    collection.add_images(fill(folder, range(8)), [{"path": "0.png", "price": 5}])
    old = collection.status()["index"]
    mapping = {"_meta": {"owner": "me"}, "properties": {"spot": {"type": "geo_point"}}}
    engine.request("PUT", f"/{name}/_mapping", mapping)
    engine.request("PUT", f"/{name}/_settings", {"index.max_terms_count": 70_000, "index.refresh_interval": "7s"})
    engine.request("PUT", f"/{old}/_alias/{name}-cheap", {"filter": {"range": {"price": {"lt": 9}}}})
    annotate(collection, "1.png", spot="48,2")
    engine.request("PUT", f"/{name}/_doc/mine", {"price": 99}, params={"routing": "r", "refresh": True})
    before = documents(collection)
    earlier_client = Collection(name, engine, embedder=palette)
    nearest = ids(earlier_client.search(like="0.png"))

    lose_store()
    collection.refit(shards=2)
    assert palette.images == 8
    assert ids(earlier_client.search(like="0.png")) == nearest
    new = collection.status()["index"]
    assert indices(collection) == [new, f"quadlens.{name}.model"] and new != old
    after = documents(collection)
    assert {id: users_part(source) for id, source in after.items()} == {id: users_part(s) for id, s in before.items()}
    index = engine.request("GET", f"/{new}", params={"flat_settings": True})[new]
    assert (index["mappings"]["_meta"]["owner"], index["mappings"]["properties"]["spot"]) == (
        "me",
        {"type": "geo_point"},
    )
    settings = [
        index["settings"].get(f"index.{key}") for key in ("max_terms_count", "refresh_interval", "blocks.write")
    ]
    assert (settings, index["settings"]["index.number_of_shards"]) == (["70000", "7s", None], "2")
    assert set(index["aliases"]) == {name, f"{name}-cheap"}
    assert engine.request("GET", f"/{name}-cheap/_count")["count"] == 1
    engine.request("DELETE", f"/{name}/_doc/mine", params={"routing": "r", "refresh": True})
    assert_mirrors(collection, folder)
    assert earlier_client.add_images(folder).unchanged == 8


@pytest.mark.parametrize("moment", ["filling/_bulk", r"quadlens\..*\.\w{8}/_refresh"], ids=["copying", "copied"])
def test_changes_made_while_documents_are_copied_are_kept(collection, proxied, proxy, moment):
    collection.add_vectors(VECTORS[:50], ids=[*range(49), "doomed"], shards=2)

    def meddle(request):
        collection.delete("doomed")
        collection.add_vectors(VECTORS[49:], ids=range(49, 60), metadata=[{"price": 3}] * 11)
        annotate(collection, "0", stars=5)
        return request.forward()

    proxy.on(moment, meddle)
    proxied.refit()
    assert_holds(collection, VECTORS)
    assert documents(collection)["0"]["stars"] == 5
    assert len(collection.search(vector=VECTORS[0], filter="price:[2.5 TO 3.5]", k=20).hits) == 11


@pytest.mark.parametrize("blocked_at", ["_update", "_bulk"])
def test_a_writer_waits_for_the_swap_and_brings_its_columns_along(collection, proxied, proxy, blocked_at):
    collection.add_vectors(VECTORS[:50])
    writer, refused, writing = Collection(collection.name, proxy.url), threading.Event(), []

    def note_refusal(request):
        reply = request.forward()
        if b"cluster_block_exception" in reply[1]:
            refused.set()
        return reply

    with ThreadPoolExecutor(1) as pool:

        def write_first(swap):
            writing.append(pool.submit(writer.add_vectors, VECTORS[50:], metadata=[{"price": 3}] * 10))
            refused.wait(LONG)
            return swap.forward()

        if blocked_at == "_bulk":  # The writer's first check passes, as if the block came just after it.
            proxy.on("_update", lambda _: refusal(404, "document_missing_exception"), skip=1)
        proxy.on(f"/{collection.name}/{blocked_at}", note_refusal, times=2)
        proxy.on("POST /_aliases", write_first)
        proxied.refit()
        assert (refused.is_set(), writing[0].result().added) == (True, 10)
    assert_holds(collection, VECTORS)
    (index,) = collection.engine.request("GET", f"/{collection.name}/_mapping").values()
    assert index["mappings"]["properties"]["price"] == {"type": "double"}


def test_searches_and_writes_go_on_through_refits(collection):
    collection.add_vectors(VECTORS[:30])
    reader, writer = (Collection(collection.name, collection.engine) for _ in range(2))
    truth = [str(row) for row in np.argsort(-cosines(VECTORS[:30], VECTORS[0]))[:5]]
    early = {"ids": {"values": list(map(str, range(30)))}}
    with ThreadPoolExecutor(2) as pool:
        refits = pool.submit(lambda: [collection.refit() for _ in range(2)])
        writes = pool.submit(lambda: [writer.add_vectors(VECTORS[row : row + 3]) for row in range(30, 60, 3)])
        while not refits.done():
            assert ids(reader.search(vector=VECTORS[0], filter=early, k=5)) == truth
        refits.result(), writes.result()
    assert_holds(collection, VECTORS)


def test_a_block_of_the_users_is_reported_and_left(collection):
    collection.add_vectors(VECTORS[:5])
    collection.engine.request("PUT", f"/{collection.name}/_settings", {"index.blocks.write": True})
    with pytest.raises(InputError, match="has a block"):
        collection.refit()
    with pytest.raises(EngineError, match="blocked"):
        collection.add_vectors(VECTORS[5:9])


def test_a_collection_keeps_its_recall_as_it_grows_drifts_and_shrinks(collection):
    vectors, groups = clustered(7200, 32)
    by_group = [vectors[groups == group] for group in range(6)]
    held, fits = np.empty((0, 32)), []
    for step in (by_group[0][:50], by_group[0][50:], by_group[1][:300], by_group[0][:20] + 0.01):
        collection.add_vectors(step)
        held = np.vstack([held, step])
        status = collection.status()
        assert (status["vectors"], status["needs_refit"]) == (len(held), None)
        fits.append(status["fitted"])
    first = len(by_group[0])
    # It has grown; it has drifted without doubling; it has hardly changed.
    assert fits == [50, first, first + 300, first + 300]

    queries = np.vstack([by_group[1][300:320], by_group[0][::60] + 0.3])
    truths = (map(str, np.argsort(-cosines(held, query))[:10]) for query in queries)
    found = np.mean(
        [recall(collection.search(vector=q), list(truth)) for q, truth in zip(queries, truths, strict=True)]
    )
    assert found >= 0.95

    collection.delete(map(str, range(100, len(held))))
    assert collection.status()["fitted"] == 100
