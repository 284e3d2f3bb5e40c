"""The engine that tests run against: the cluster at `QUADLENS_TEST_URL`, or else a local engine of their own."""

import os

import pytest

from quadlens.plugin.connection import connect
from quadlens.plugin.local import service
from tests import engines


@pytest.fixture(scope="session", autouse=True)
def temporary_home():
    """Keep every test away from the user's own collections, local or not."""
    with engines.scratch_folder() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("QUADLENS_HOME", str(folder))
        patch.delenv("QUADLENS_URL", raising=False)
        patch.delenv("QUADLENS_CLOUD_ID", raising=False)
        yield folder
        service.stop()


@pytest.fixture(scope="session")
def engine_url(temporary_home):
    return os.environ.get("QUADLENS_TEST_URL") or service.start()


@pytest.fixture(scope="session")
def engine(engine_url):
    return connect(engine_url)
