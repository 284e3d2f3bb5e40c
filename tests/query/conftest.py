from dataclasses import replace

import pytest

from quadlens import Collection
from tests.samples import Shop


@pytest.fixture(scope="session", params=["engine", "client"])
def scripts(request):
    """Run a test with scoring in the engine, and again with scoring in the client."""
    if request.param == "engine":
        request.getfixturevalue("painless")
    return request.param == "engine"


@pytest.fixture(scope="session")
def reopen(engine, scripts):
    return lambda collection, **options: Collection(collection.name, engine, scripts=scripts, cache=False, **options)


@pytest.fixture
def store(shop, reopen):
    """The shop, through a client that has seen no query yet."""
    return replace(shop, collection=reopen(shop.collection))


@pytest.fixture(scope="session")
def sharded_shop(new_collection):
    return Shop.build(new_collection(cache=False), shards=5)
