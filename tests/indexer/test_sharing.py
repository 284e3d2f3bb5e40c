"""Several processes on one collection: shards and the lease."""

import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from quadlens import QuadlensError
from quadlens.indexer.storage import lease
from quadlens.indexer.storage.lease import Lease
from quadlens.indexer.storage.ledger import Ledger
from tests.indexer.rig import LONG, annotate, assert_holds, assert_mirrors, documents, fill, indices, printed
from tests.samples import clustered


def in_shards(commands, *words, count):
    with ExitStack() as stack:
        processes = [stack.enter_context(commands.start(*words, "--shard", f"{i}/{count}")) for i in range(count)]
        return [printed(process) for process in processes]


def test_shards_fill_one_collection_from_a_folder(collection, commands, folder):
    reports = in_shards(commands, "index", fill(folder, range(90)), "--model", "palette", count=3)
    assert all(report["added"] for report in reports)
    assert sum(report["added"] for report in reports) == commands.embedded == 90
    assert_mirrors(collection, folder)
    assert len(indices(collection)) == 2
    assert collection.status()["needs_refit"] is None


def test_shards_agree_on_the_numbers_of_vectors(collection, commands, tmp_path):
    vectors, _ = clustered(50, 16)
    collection.add_vectors(vectors[:9])
    np.save(file := tmp_path / "vectors.npy", vectors[9:])
    assert [report["added"] for report in in_shards(commands, "index", "--vectors", file, count=2)] == [21, 20]
    assert_holds(collection, vectors)


def test_ids_and_fields_follow_files_from_shard_to_shard(collection, folder):
    def index(shift):
        rows = [{"path": f"{n}.png", "id": f"sku{(n + shift) % 8}"} for n in range(8)]
        return [collection.add_images(folder, rows, shard=(i, 2)) for i in range(2)]

    fill(folder, range(8))
    index(0)
    assert not any(report.removed or report.missing for report in index(4))
    paths = {id: source["quadlens"]["path"] for id, source in documents(collection).items()}
    assert paths == {f"sku{(n + 4) % 8}": f"{n}.png" for n in range(8)}

    for n in range(8):
        annotate(collection, f"sku{n}", stars=n)
        (folder / f"{n}.png").rename(folder / f"new {n}.png")
    for i in range(2):
        collection.add_images(folder, shard=(i, 2))
    found = {id: (source["stars"], source["quadlens"]["path"]) for id, source in documents(collection).items()}
    assert found == {f"sku{n}": (n, f"new {(n + 4) % 8}.png") for n in range(8)}


class TestLease:
    @pytest.fixture
    def ledger(self, collection):
        return Ledger(collection.engine, collection.name)

    def test_holders_take_turns(self, ledger):
        inside, overlaps = threading.Lock(), []

        def hold(_):
            with Lease(ledger) as held:
                overlaps.append(inside.locked())
                with inside:
                    held.confirm()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(hold, range(4)))
        assert overlaps == [False] * 4

    def test_a_holder_that_beats_is_waited_for_past_the_expiry(self, ledger, monkeypatch):
        monkeypatch.setattr(lease, "_BEAT_SECONDS", 0.05)
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1.5)
        waiter = Lease(ledger)
        with ThreadPoolExecutor(1) as pool:
            with Lease(ledger) as held:
                entering = pool.submit(waiter.__enter__)
                with pytest.raises(TimeoutError):
                    entering.result(timeout=2.5)
                held.confirm()
            entering.result(LONG).__exit__()

    def test_a_silent_holder_loses_it_and_finds_out(self, ledger, monkeypatch):
        monkeypatch.setattr(lease, "_BEAT_SECONDS", LONG)
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.1)
        with ExitStack() as later:
            with Lease(ledger) as stalled:
                successor = later.enter_context(Lease(ledger))
                with pytest.raises(QuadlensError, match="took over"):
                    stalled.confirm()
            successor.confirm()

    def test_a_dead_process_on_this_machine_is_not_waited_for(self, ledger, monkeypatch):
        monkeypatch.setattr(lease.time, "sleep", lambda _: pytest.fail("it waited"))
        with subprocess.Popen([sys.executable, "-c", ""]) as process:
            os.waitpid(process.pid, 0)
        ledger.change("lease", lambda _: {"token": "x", "host": socket.gethostname(), "pid": process.pid, "beats": 0})
        with Lease(ledger):
            assert ledger.read("lease")["pid"] == os.getpid()
