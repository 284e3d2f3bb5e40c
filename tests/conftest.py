"""The engine that tests run against: the cluster at `QUADLENS_TEST_URL`, the one `--engine` names, or a local one."""

import itertools
import os
import secrets
import signal
from functools import partial

import pytest

from quadlens import Collection, EngineError
from quadlens.plugin.connection import connect
from quadlens.plugin.local import service
from tests import engines, samples

ELASTICSEARCH = {
    "elasticsearch-9": partial(engines.elasticsearch, engines.ELASTICSEARCH_9),
    "elasticsearch-8": partial(engines.elasticsearch, engines.ELASTICSEARCH_8),
    "elasticsearch-9-painless": partial(engines.elasticsearch, engines.PAINLESS_9, painless=True),
    "elasticsearch-8-painless": partial(engines.elasticsearch, engines.PAINLESS_8, painless=True),
}
ENGINES = ELASTICSEARCH | {"opensearch-2": partial(engines.opensearch, engines.OPENSEARCH_2)}


def pytest_addoption(parser):
    parser.addoption("--engine", choices=ENGINES, help="start this engine, and run only the tests that use one")


def pytest_collection_modifyitems(config, items):
    if config.getoption("engine"):
        unaffected = [item for item in items if {"engine_url", "secured"}.isdisjoint(item.fixturenames)]
        config.hook.pytest_deselected(items=unaffected)
        items[:] = [item for item in items if item not in unaffected]


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores Ctrl-C, and so would the commands that tests start and interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def temporary_home():
    """Keep every test away from the user's own collections, local or not."""
    with engines.scratch_folder() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("QUADLENS_HOME", str(folder))
        patch.delenv("QUADLENS_CACHE", raising=False)
        patch.delenv("QUADLENS_URL", raising=False)
        patch.delenv("QUADLENS_CLOUD_ID", raising=False)
        yield folder
        service.stop()


@pytest.fixture(scope="session")
def engine_url(pytestconfig, temporary_home):
    if name := pytestconfig.getoption("engine"):
        with ENGINES[name]() as node:
            yield node.url
    else:
        yield os.environ.get("QUADLENS_TEST_URL") or service.start()


@pytest.fixture(scope="session")
def engine(engine_url):
    return connect(engine_url)


def skip_without(language, engine, target, body):
    try:
        engine.request("POST", target, body)
    except EngineError as error:
        if error.status != 400:
            raise
        pytest.skip(f"this engine has no {language}")


@pytest.fixture(scope="session")
def painless(engine):
    """Skip the test on an engine that runs no scripts, such as the Elasticsearch from Maven."""
    skip_without("Painless", engine, "/_scripts/painless/_execute", {"script": {"source": "1"}})


@pytest.fixture(scope="session")
def mustache(engine, painless):
    """Skip the test on an engine that cannot run our search template."""
    skip_without("Mustache", engine, "/_render/template", {"source": "{}"})


@pytest.fixture(scope="session")
def secured(pytestconfig):
    """An Elasticsearch node with TLS and logins."""
    start = ELASTICSEARCH.get(pytestconfig.getoption("engine"))
    if start is None:
        pytest.skip("runs with `make test-elasticsearch`")
    with start(secure=True) as node:
        yield node


@pytest.fixture(scope="session")
def new_collection(engine):
    """Return a function that gives a `Collection` with an unused name. All are deleted at the end."""
    prefix = f"test-{secrets.token_hex(3)}"
    numbers = itertools.count()
    yield lambda **options: Collection(f"{prefix}-{next(numbers)}", engine, **options)
    for index in engine.request("GET", f"/quadlens.{prefix}-*/_alias"):
        engine.request("DELETE", f"/{index}")


@pytest.fixture(scope="session")
def shop(new_collection):
    """6,000 vectors with metadata. Tests only read it."""
    return samples.Shop.build(new_collection(cache=False))


@pytest.fixture(scope="session")
def gallery(new_collection):
    """The demo's pictures under the quick `Palette` embedder. Tests only read it."""
    collection = new_collection(embedder=samples.Palette(), cache=False)
    collection.add_images(samples.PICTURES, samples.PICTURES / "catalog.csv")
    return collection
