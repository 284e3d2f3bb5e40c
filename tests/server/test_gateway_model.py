"""The server's model: batched between callers, and lent to this account's commands."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from quadlens import Collection, InputError
from quadlens.query import warm
from quadlens.server.app import create_app
from quadlens.server.embedding import Batcher
from quadlens.server.running import lending
from tests import samples
from tests.server.calls import call, found, ids, similar

TIGER = samples.PICTURES / "mammals/tiger.webp"
unix_only = pytest.mark.skipif(not warm.SUPPORTED, reason="needs Unix sockets")


def test_waiting_calls_share_a_batch_and_a_bad_one_fails_alone():
    batches, queued, release = [], threading.Semaphore(0), threading.Event()

    def embed(numbers):
        batches.append(sorted(numbers))
        if 3 in numbers:
            raise InputError("bad")
        return np.array(numbers)[:, None] * 10

    class Worker(ThreadPoolExecutor):
        def submit(self, job):
            queued.release()
            return super().submit(lambda: release.wait() and job())

    with Worker(1) as worker, ThreadPoolExecutor(8) as callers:
        batcher = Batcher(embed, worker)
        results = [callers.submit(batcher, number) for number in range(8)]
        for _ in results:
            queued.acquire()
        release.set()
    assert batches[0] == list(range(8))
    assert isinstance(results.pop(3).exception(), InputError)
    assert [result.result()[0] for result in results] == [0, 10, 20, 40, 50, 60, 70]


def test_sixteen_callers_each_get_their_own_answer(serve, gallery):
    url = f"{serve()}/{gallery.name}/_search"
    colours = ["red", "green", "blue", "yellow", "black", "orange", "pink", "gray"]
    texts = [f"{colour} {number}" for colour in colours for number in range(4)]
    with ThreadPoolExecutor(16) as callers:
        replies = callers.map(lambda text: ids(found(url, {"query": similar(describe=text)})), texts)
        assert list(replies) == [samples.ids(gallery.search(describe=text)) for text in texts]


@pytest.fixture
def lender(running, engine):
    """A server that lends `Palette`, which no other process or `Collection` could load by name."""
    palette = samples.Palette()
    with lending() as private, running(create_app(engine, embedder=palette), private) as url:
        yield palette, url


@unix_only
def test_a_collection_borrows_the_model(lender, gallery, engine):
    borrower = Collection(gallery.name, engine)
    questions = [{"describe": "red é"}, {"image": TIGER}, {"image": TIGER.read_bytes(), "crop": (0, 0, 40, 40)}]
    for question in questions:
        assert borrower.search(**question).hits == gallery.search(**question).hits
    assert (lender[0].texts, lender[0].images) == (1, 2)


@unix_only
def test_only_the_same_model_is_borrowed_and_only_by_its_owner(lender, gallery, monkeypatch):
    manifest = gallery.read(lambda reader: reader.generation.manifest)
    assert warm.embed(manifest, "red") is not None
    assert warm.embed(replace(manifest, fingerprint="another"), "red") is None
    assert warm.embed(manifest, b"not a picture") is None
    asked = f"{warm.PATH}?index={gallery.name}&fingerprint={manifest.fingerprint}&kind=text"
    assert call(lender[1] + asked, "red").status == 404
    monkeypatch.setattr(os, "getuid", lambda uid=os.getuid(): uid + 1)  # noqa: B008
    assert warm.embed(manifest, "red") is None


@unix_only
def test_the_command_lends_its_model_until_it_stops(new_collection, engine_url, tmp_path, temporary_home):
    files = [samples.paint(tmp_path / f"{seed}.png", seed, 64) for seed in range(4)]
    collection = new_collection()
    collection.add_images(tmp_path, model="classic")
    where = ["--url", engine_url, "--index", collection.name, "--json"]

    def search():
        """Return the best id, and whether any picture library was imported."""
        done = samples.quadlens(
            "search", "--image", files[2], *where, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        )
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        return json.loads(done.stdout)["hits"][0]["id"], not imported.isdisjoint({"PIL", "cv2", "torch"})

    command = [sys.executable, "-m", "quadlens", "serve", "--port", "0", *where]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            ready = json.loads(server.stdout.readline())
            assert ready["url"].startswith("http://127.0.0.1:") and ready["collections"] == [collection.name]
            assert search() == ("2.png", False)
            taken = samples.quadlens("serve", "--port", ready["url"].rpartition(":")[2], *where)
            assert taken.returncode == 1 and "another --port" in taken.stderr
        finally:
            server.terminate()
    assert server.returncode == 0 and not list((temporary_home / warm.LINKS).iterdir())

    left_by_a_crash = temporary_home / warm.LINKS / "gone"
    left_by_a_crash.symlink_to(tmp_path / "model")
    assert search() == ("2.png", True)
    left_by_a_crash.unlink()
