"""Kills, overload and restarts. Whatever happens, the collection ends as an undisturbed run leaves it."""

import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from quadlens import Collection, EngineError, NotFound, Unreachable
from quadlens.indexer.storage import bulk, patience
from quadlens.plugin import connection
from quadlens.plugin.local import service
from tests.indexer.rig import (
    LONG,
    Request,
    assert_holds,
    assert_mirrors,
    counts,
    fill,
    indices,
    refusal,
)
from tests.samples import clustered

VECTORS, _ = clustered(40, 16)
BY_SIGNAL = pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "SIGINT"])


def stop(process, sent):
    process.send_signal(sent)
    _, errors = process.communicate(timeout=LONG)
    assert process.returncode != 0
    assert "Traceback" not in errors


def first_half_only(request):
    """Deliver some of a bulk request's documents."""
    lines = request.body.splitlines(keepends=True)
    return request.forward(b"".join(lines[: len(lines) // 4 * 2]))


@BY_SIGNAL
class TestKills:
    def test_while_embedding(self, collection, commands, folder, sent):
        words = "index", fill(folder, range(30)), "--model", "palette"
        with commands.start(*words, WATCHED_STALL="20") as process:
            assert process.stdout.readline() == "stalled\n"
            stop(process, sent)
        done = commands.embedded
        assert commands.run(*words)["added"] == 30
        assert commands.embedded - 30 < (done if sent == signal.SIGKILL else 1)
        assert_mirrors(collection, folder)

    def test_in_the_first_fit_and_then_while_writing(self, collection, commands, proxy, folder, sent):
        words = "index", fill(folder, range(30)), "--model", "palette"
        fitted = proxy.hold(r"PUT .*/_doc/\w{64}-0")
        with commands.start(*words, url=proxy.url) as process:
            assert fitted.wait(LONG)
            stop(process, sent)

        def cut_short(request):
            first_half_only(request)
            process.send_signal(sent)

        proxy.on("_bulk", cut_short)
        proxy.on("_bulk", lambda _: None, times=1000)
        with commands.start(*words, url=proxy.url) as process:
            assert "Traceback" not in process.communicate(timeout=LONG)[1]
        report = commands.run(*words)
        assert (report["added"], report["unchanged"], commands.embedded) == (15, 15, 30)
        assert_mirrors(collection, folder)
        assert len(indices(collection)) == 2

    @pytest.mark.parametrize("moment", ["filling/_bulk", "_block/write", "POST /_aliases"])
    def test_in_a_refit(self, collection, commands, proxy, sent, moment):
        collection.add_vectors(VECTORS[:39])
        reached = threading.Event()

        def interrupt(request):
            request.forward()
            process.send_signal(sent)
            reached.set()

        proxy.on(moment, interrupt)
        with commands.start("refit", url=proxy.url) as process:
            assert "Traceback" not in process.communicate(timeout=LONG)[1]
        assert (reached.is_set(), process.returncode != 0) == (True, True)
        assert_holds(collection, VECTORS[:39])
        assert counts(collection.add_vectors(VECTORS)) == (1, 0, 39, 0)
        if sent == signal.SIGKILL and moment == "filling/_bulk":
            collection.refit()  # The half-filled index is in nobody's way until then.
        assert_holds(collection, VECTORS)
        assert len(indices(collection)) == 2


def test_a_run_with_nothing_to_write_lifts_a_killed_refits_block(collection, commands, proxy):
    collection.add_vectors(VECTORS)
    blocked = proxy.hold("_block/write")
    with commands.start("refit", url=proxy.url) as process:
        assert blocked.wait(LONG)
        stop(process, signal.SIGKILL)
    with pytest.raises(EngineError, match="block"):
        collection.engine.request("PUT", f"/{collection.name}/_doc/mine", {})
    assert collection.add_vectors(VECTORS).unchanged == 40
    assert collection.engine.request("PUT", f"/{collection.name}/_doc/mine", {})["result"] == "created"


def test_a_swap_that_arrives_while_its_refit_is_being_undone_loses_nothing(collection, proxied, proxy):
    collection.add_vectors(VECTORS)
    delayed = []

    def swap_first(deletion):
        delayed[0].forward()
        return deletion.forward()

    proxy.on("POST /_aliases", lambda swap: delayed.append(swap) or refusal(500, "gateway_gave_up"))
    proxy.on(r"DELETE /quadlens[^/]*$", swap_first)
    with pytest.raises(EngineError, match="gateway_gave_up"):
        proxied.refit()
    assert any(line.startswith("DELETE /quadlens") for line in proxy.seen)
    assert_holds(collection, VECTORS)


class TestOverload:
    def test_whole_requests_are_repeated(self, proxied, proxy):
        for pattern in ("_mapping", "_bulk", "_doc/lease", "_refresh", r"PUT /quadlens[^/]*$"):
            proxy.on(pattern, lambda _: refusal(429, "rejected_execution_exception"), times=2)
        assert counts(proxied.add_vectors(VECTORS)) == (40, 0, 0, 0)
        assert_holds(proxied, VECTORS)

    def test_only_refused_items_are_repeated(self, proxied, proxy):
        sizes = []

        def refuse_the_rest(request):
            sizes.append(request.body.count(b"\n") // 2)
            taken = json.loads(first_half_only(request)[1])["items"]
            refused = [{"create": json.loads(refusal(429, "rejected_execution_exception")[1])}]
            return 200, json.dumps({"errors": True, "items": taken + refused * (sizes[-1] - len(taken))}).encode()

        proxy.on("_bulk", refuse_the_rest, times=3)
        assert counts(proxied.add_vectors(VECTORS)) == (40, 0, 0, 0)
        assert sizes == [40, 20, 10]
        assert_holds(proxied, VECTORS)

    def test_a_write_that_timed_out_is_counted_once(self, proxied, proxy, monkeypatch):
        proxied.add_vectors(VECTORS[:10])
        monkeypatch.setattr(connection, "TIMEOUT", 2)
        stalled = proxy.hold("_bulk")
        assert counts(proxied.add_vectors(VECTORS)) == (30, 0, 10, 0)
        assert stalled.is_set()
        assert_holds(proxied, VECTORS)

    def test_every_write_may_lose_its_answer_once(self, proxied, proxy):
        answered = set()

        def once(request):
            reply, key = request.forward(), (request.target, request.body)
            return reply if key in answered else answered.add(key)

        proxy.on("^(PUT|DELETE) |_bulk|_aliases", once, times=1000)
        proxied.add_vectors(VECTORS[:20])
        assert counts(proxied.add_vectors(VECTORS[20:])) == (20, 0, 0, 0)
        before = proxied.status()["generation"]
        proxied.refit()
        assert proxied.status()["generation"] != before
        assert_holds(proxied, VECTORS)
        assert len(indices(proxied)) == 2

    def test_patience_ends_in_the_engines_own_words(self, proxied, proxy, monkeypatch):
        monkeypatch.setattr(patience, "PATIENCE_SECONDS", 0.3)
        proxy.on("_bulk", lambda _: refusal(429, "circuit_breaking_exception"), times=1000)
        with pytest.raises(EngineError, match="429: circuit_breaking"):
            proxied.add_vectors(VECTORS)

    def test_a_scroll_that_the_engine_forgets_is_begun_again(self, proxied, proxy, folder, monkeypatch):
        proxied.add_images(fill(folder, range(9)))
        monkeypatch.setattr("quadlens.plugin.index._SCROLL_PAGE", 4)

        def forget(request):
            Request(**vars(request) | {"method": "DELETE"}).forward(
                json.dumps({"scroll_id": json.loads(request.body)["scroll_id"]}).encode()
            )
            return request.forward()

        for lose in (forget, lambda request: request.forward() and None):
            proxy.on("POST /_search/scroll", lose)
            assert counts(proxied.add_images(folder, prune=True)) == (0, 0, 9, 0)
            proxy.on("POST /_search/scroll", lose, skip=2)
            proxied.refit()
            assert_mirrors(proxied, folder)


def test_an_engine_that_never_answered_is_not_waited_for(proxied, proxy):
    proxy.on("", lambda _: None, times=1000)
    with pytest.raises(Unreachable):
        proxied.add_vectors(VECTORS)
    assert len(proxy.seen) == 1


def test_the_engine_is_killed_and_restarted_during_a_run(tmp_path, monkeypatch):
    monkeypatch.setenv("QUADLENS_HOME", str(tmp_path))
    monkeypatch.setattr(bulk, "_REQUEST_BYTES", 4000)
    send, bulks, killed = connection.Engine._send, iter(range(1000)), threading.Event()

    def send_until_killed(engine, method, target, *rest):
        reply = send(engine, method, target, *rest)
        if "_bulk" in target and next(bulks) == 1:
            process = psutil.Process(service.status().pid)
            process.kill()
            process.wait(LONG)
            killed.set()
        return reply

    monkeypatch.setattr(connection.Engine, "_send", send_until_killed)
    try:
        collection = Collection("restarted")
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(collection.add_vectors, VECTORS)
            while not (killed.wait(0.1) or run.done()):
                pass
            assert not run.done(), run.result()
            service.start()
            assert counts(run.result()) == (40, 0, 0, 0)
        assert_holds(collection, VECTORS)
    finally:
        service.stop()
        shutil.rmtree(service.status().folder, ignore_errors=True)  # root's lies outside a private home


def test_a_full_engine_disk_is_named_at_once(proxied, proxy):
    proxied.add_vectors(VECTORS[:10])
    block = {"index.blocks.read_only_allow_delete": True}  # What the engine sets at its flood stage
    proxied.engine.request("PUT", f"/{proxied.name}/_settings", block)
    with pytest.raises(EngineError, match="disk is nearly full"):
        proxied.add_vectors(VECTORS)
    assert sum("_update" in line or "_bulk" in line for line in proxy.seen) <= 4
    proxied.engine.request("PUT", f"/{proxied.name}/_settings", dict.fromkeys(block))
    assert counts(proxied.add_vectors(VECTORS)) == (30, 0, 10, 0)


def test_deleting_everything_during_a_first_fit_leaves_nothing_half_made(collection, proxied, proxy):
    dropping, waiting = [], threading.Event()
    with ThreadPoolExecutor(1) as pool:

        def drop_meanwhile(request):
            proxy.on("GET .*/_doc/lease", lambda asked: waiting.set() or asked.forward())
            dropping.append(pool.submit(Collection(collection.name, proxy.url).drop))
            waiting.wait(LONG)
            return request.forward()

        proxy.on(r"PUT .*/_doc/\w{64}-0", drop_meanwhile)
        proxy.on("_bulk", lambda request: dropping[0].result(LONG) or request.forward())
        with pytest.raises(NotFound, match="was deleted while"):
            proxied.add_vectors(VECTORS)
    assert not indices(collection)
    assert counts(collection.add_vectors(VECTORS)) == (40, 0, 0, 0)
    assert_holds(collection, VECTORS)
