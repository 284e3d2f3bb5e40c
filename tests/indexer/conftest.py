import secrets

import pytest
from click.testing import CliRunner

from quadlens import Collection
from quadlens.cli import main
from quadlens.plugin import generation
from tests.indexer.rig import Commands, Proxy
from tests.indexer.users import Index
from tests.samples import Palette
from tests.servers import serving


@pytest.fixture
def palette():
    """An embedder that no other test has stored embeddings for, so its count of images is this test's."""
    embedder = Palette()
    embedder.fingerprint = secrets.token_hex(4)
    return embedder


@pytest.fixture
def collection(new_collection, palette):
    yield (collection := new_collection(embedder=palette))
    for index in collection.engine.request("GET", f"/quadlens.{collection.name}.*/_alias"):
        collection.engine.request("DELETE", f"/{index}")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def lose_store(tmp_path_factory, monkeypatch):
    """Return a function after which this is, to quadlens, another machine."""
    return lambda: monkeypatch.setenv("QUADLENS_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def proxy(engine_url):
    proxy = Proxy(engine_url)
    with serving(proxy.answer) as proxy.url:
        yield proxy
        proxy.closing.set()


@pytest.fixture
def proxied(collection, proxy, palette):
    """`collection`, reached through the proxy."""
    return Collection(collection.name, proxy.url, embedder=palette)


@pytest.fixture
def commands(collection, tmp_path):
    return Commands(collection, tmp_path / "commands")


@pytest.fixture
def cli(collection, engine_url):
    """Return a function that runs a command on `collection`, in this process."""
    where = ["--index", collection.name, "--url", engine_url]
    return lambda *words, input=None: CliRunner().invoke(main, ["--quiet", *map(str, words), *where], input)


@pytest.fixture
def new_index(engine, monkeypatch):
    monkeypatch.setattr(generation, "RECHECK_SECONDS", 0.2)
    names = []

    def create(documents=None, **definition):
        names.append(name := f"test-attach-{secrets.token_hex(4)}")
        engine.request("PUT", f"/{name}", definition)
        index = Index(engine, name)
        if documents:
            index.put(documents)
        return index

    yield create
    for name in names:
        engine.request("DELETE", f"/{name},quadlens.{name}.model?ignore_unavailable=true")
