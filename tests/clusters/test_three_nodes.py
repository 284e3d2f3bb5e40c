"""A real cluster of three nodes: losing its leader in the middle of everything, and restoring a snapshot."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

from quadlens import Collection, EngineError, NotFound, QuadlensError
from quadlens.indexer.storage import patience
from quadlens.plugin import models
from quadlens.plugin.connection import connect
from quadlens.plugin.local import account
from tests import engines
from tests.clusters.taps import tapped
from tests.indexer.rig import LONG, assert_holds, assert_mirrors, counts, documents, fill, indices
from tests.query.freshness import check_freshness
from tests.samples import Palette, clustered, cosines, ids

# So few are searched exactly, so any difference from brute force is a fault.
VECTORS, QUERIES = clustered(240, 16)[0], clustered(5, 16, seed=1)[0]
TRUTH = [[str(row) for row in np.argsort(-cosines(VECTORS, query))[:10]] for query in QUERIES]
WAYS = {
    "search": lambda name, url: [Collection(name, url).search(vector=query) for query in QUERIES],
    "search_many": lambda name, url: Collection(name, url).search_many(QUERIES),
    "in the client": lambda name, url: [Collection(name, url, scripts=False).search(vector=query) for query in QUERIES],
}


@pytest.fixture(scope="module")
def snapshots():
    with engines.scratch_folder() as folder:
        account.make_node_folder(folder, writable=("snapshots",))
        yield folder / "snapshots"


@pytest.fixture(scope="module")
def nodes(snapshots):
    with engines.opensearch_cluster(3, settings={"path.repo": str(snapshots)}, heap="384m") as nodes:
        yield nodes


@pytest.fixture(scope="module")
def cluster(nodes):
    return connect([node.url for node in nodes])


def settle(cluster, pattern):
    ready = {"wait_for_status": "green", "wait_for_no_relocating_shards": True, "timeout": f"{LONG}s"}
    cluster.request("GET", f"/_cluster/health/{pattern}", params=ready, timeout=2 * LONG)


def of_vectors(name, cluster):
    collection = Collection(name, cluster)
    collection.add_vectors(VECTORS, shards=3)
    return collection


@dataclass
class Crash:
    """What became of the work that was under way when the node died."""

    folder: object
    indexing: object  # Futures
    refitting: object
    searching: dict
    generation_before: str


@pytest.fixture(scope="module")
def crash(nodes, cluster, tmp_path_factory):
    """Kill the leader, once, during a bulk write, a refit's scroll and a stream of searches."""
    folder = fill(tmp_path_factory.mktemp("pictures"), range(20))
    Collection("indexed", cluster, embedder=Palette()).add_images(folder, shards=3)
    fill(folder, range(20, 200))
    for name in ("searched", "refitted", "unreplicated"):
        of_vectors(name, cluster)
    one_copy = {"auto_expand_replicas": False, "number_of_replicas": 0, "routing.allocation.total_shards_per_node": 1}
    cluster.request("PUT", "/unreplicated/_settings", {"index": one_copy})
    settle(cluster, "quadlens.*")
    (leader,) = cluster.request("GET", "/_cat/cluster_manager", params={"format": "json"})
    for name in ("indexed", "searched", "refitted", "unreplicated"):
        shards = cluster.request("GET", f"/_cat/shards/{name}", params={"format": "json"})
        assert leader["node"] in {shard["node"] for shard in shards}

    under_way, dead, over = threading.Barrier(3 + len(WAYS), timeout=LONG), threading.Event(), threading.Event()
    bulks, scrolls = itertools.count(), itertools.count()

    def while_writing(send, method, target, body):
        if "/_bulk" in target and next(bulks) == 5:
            under_way.wait()
        return send(method, target, body)

    def while_scrolling(send, method, target, body):
        if "scroll=" in target and not dead.is_set():
            target += f"&preference=_prefer_nodes:{leader['id']}"
        if (method, target) == ("POST", "/_search/scroll") and next(scrolls) == 0:
            under_way.wait()
            dead.wait(LONG)
        return send(method, target, body)

    def keep_searching(way):
        answers = [way("searched", cluster)]
        under_way.wait()
        while not over.wait(0.05):
            try:
                answers.append(way("searched", cluster))
            except QuadlensError as error:
                answers.append(error)
        return [*answers, way("searched", cluster)]

    generation = Collection("refitted", cluster).status()["generation"]
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2 + len(WAYS)) as pool:
        patch.setattr("quadlens.indexer.folder._BATCH", 10)
        patch.setattr("quadlens.plugin.index._SCROLL_PAGE", 50)
        writing = Collection("indexed", tapped(cluster.url, while_writing), embedder=Palette())
        indexing = pool.submit(writing.add_images, folder)
        refitting = pool.submit(Collection("refitted", tapped(cluster.url, while_scrolling)).refit)
        searching = {name: pool.submit(keep_searching, way) for name, way in WAYS.items()}
        try:
            under_way.wait()
            nodes[int(leader["node"].removeprefix("node-"))].kill()
            dead.set()
            indexing.exception(), refitting.exception()
        finally:
            over.set()
    return Crash(folder, indexing, refitting, searching, generation)


def test_the_cache_is_as_fresh_as_three_nodes_and_then_two(request, cluster):
    check_freshness("followed", cluster, steps=8, mishaps=[lambda: request.getfixturevalue("crash")])


def test_indexing_carries_on_and_loses_no_picture(crash, cluster):
    assert cluster.request("GET", "/_cluster/health")["number_of_nodes"] == 2
    assert counts(crash.indexing.result()) == (180, 0, 20, 0)
    assert_mirrors(Collection("indexed", cluster), crash.folder)


def test_a_refit_carries_on_and_loses_no_vector(crash, cluster):
    crash.refitting.result()
    collection = Collection("refitted", cluster)
    assert collection.status()["generation"] != crash.generation_before
    assert len(indices(collection)) == 2
    assert_holds(collection, VECTORS)


@pytest.mark.parametrize("way", WAYS)
def test_a_search_is_whole_or_an_error(crash, way):
    answers = [answer for answer in crash.searching[way].result() if not isinstance(answer, QuadlensError)]
    assert len(answers) > 2
    assert all(list(map(ids, answer)) == TRUTH for answer in answers)


@pytest.mark.parametrize("way", WAYS)
def test_a_shard_with_no_copy_left_is_an_error(crash, cluster, way):
    left_to_itself = cluster.request("POST", "/unreplicated/_search", {"size": 0})
    assert 0 < left_to_itself["hits"]["total"]["value"] < len(VECTORS)
    with pytest.raises(EngineError, match="cluster's health"):
        WAYS[way]("unreplicated", cluster)


def test_a_restored_snapshot_is_the_same_collection(cluster, snapshots, monkeypatch, tmp_path):
    collection = of_vectors("saved", cluster)
    before = documents(collection)
    chosen, wait = {"indices": "quadlens.saved.*", "include_global_state": False}, {"wait_for_completion": True}
    cluster.request("PUT", "/_snapshot/backups", {"type": "fs", "settings": {"location": str(snapshots / "backups")}})
    cluster.request("PUT", "/_snapshot/backups/one", chosen, params=wait)
    watcher = Collection("saved", cluster)
    collection.delete(TRUTH[0][0])
    watcher.preload()
    collection.drop()
    with pytest.raises(NotFound):
        collection.search(vector=QUERIES[0])

    cluster.request("POST", "/_snapshot/backups/one/_restore", chosen, params=wait)
    settle(cluster, "quadlens.saved.*")
    monkeypatch.setenv("QUADLENS_HOME", str(tmp_path))  # The model has to come from the snapshot.
    monkeypatch.setattr(models, "_in_use", {})
    restored = Collection("saved", cluster)
    assert documents(restored) == before
    assert ids(watcher.search(vector=QUERIES[0])) == TRUTH[0]
    assert list(map(ids, WAYS["search"]("saved", cluster))) == TRUTH
    assert counts(restored.add_vectors(VECTORS)) == (0, 0, len(VECTORS), 0)


def test_a_refit_waits_for_a_snapshot_that_holds_the_old_index(cluster, snapshots, monkeypatch):
    collection = of_vectors("held", cluster)
    slowly = {"location": str(snapshots / "slow"), "max_snapshot_bytes_per_sec": "1kb"}
    cluster.request("PUT", "/_snapshot/slow", {"type": "fs", "settings": slowly})
    cluster.request("PUT", "/_snapshot/slow/one", {"indices": "held", "include_global_state": False})
    waited_for = []

    def end_snapshot(attempt, error):
        if "snapshot_in_progress_exception" in error.kinds and not waited_for:
            waited_for.append(error)
            cluster.request("DELETE", "/_snapshot/slow/one", timeout=LONG)

    monkeypatch.setattr(patience, "announce", end_snapshot)
    collection.refit()
    assert waited_for
    assert len(indices(collection)) == 2
    assert_holds(collection, VECTORS)
