"""Nothing is sent that Elastic Cloud Serverless refuses. A real engine answers, behind a tap that claims to be it.

The endpoints are those that Elasticsearch 9.1.5 marks `@ServerlessScope(PUBLIC)`, and the settings come from its page
"Index settings available in Elastic Cloud Serverless projects". Whatever is not listed counts as refused.
"""

import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from quadlens import Collection
from tests.clusters.taps import tapped
from tests.samples import clustered, ids

ENDPOINTS = re.compile(
    r"""GET\ / | (GET|PUT|DELETE)\ /INDEX | POST\ /_aliases | (POST|DELETE)\ /_search/scroll
    | (GET|PUT)\ /INDEX/(_mapping|_settings) | GET\ /INDEX/_alias | PUT\ /INDEX/_block/write
    | POST\ /INDEX/(_bulk|_mget|_msearch|_refresh|_search|_update/[^/]+)
    | (GET|PUT|DELETE)\ /(INDEX/_doc|_scripts)/[^/]+""",
    re.VERBOSE,
)
SETTINGS = {
    *("index.sort.field", "index.refresh_interval", "index.blocks.write"),
    *("index.default_pipeline", "index.final_pipeline"),
}
VECTORS = clustered(200, 16)[0]


class Serverless:
    """Notes each request, and answers as Serverless does to those that it refuses."""

    def __init__(self, *, tells_flavor=True, shows_managed_settings=False):
        self.tells_flavor, self.shows_managed_settings = tells_flavor, shows_managed_settings
        self.seen, self.refused = set(), set()

    def __call__(self, send, method, target, body):
        url = urlsplit(target)
        endpoint = f"{method} {re.sub(r'^/[^_/][^/]*', '/INDEX', url.path)}"
        self.seen.add(endpoint)
        if not ENDPOINTS.fullmatch(endpoint):
            return self._refuse(410, {endpoint})
        if faults := set(self._faults(endpoint, url.query, body)):
            return self._refuse(400, faults)
        if endpoint == "GET /":
            return (200, b'{"version": {"build_flavor": "serverless"}}') if self.tells_flavor else (403, b"{}")
        status, reply = send(method, target, body)
        if endpoint == "GET /INDEX" and status == 200 and not self.shows_managed_settings:
            ((index, found),) = json.loads(reply).items()
            shown = {name: value for name, value in found["settings"].items() if name in SETTINGS}
            reply = json.dumps({index: found | {"settings": shown}}).encode()
        return status, reply

    @staticmethod
    def _faults(endpoint, query, body):
        if "routing" in parse_qs(query) or (endpoint == "POST /INDEX/_bulk" and b'"routing"' in body):
            yield "routing"
        if endpoint == "PUT /INDEX/_settings":
            yield from json.loads(body).keys() - SETTINGS
        if endpoint == "PUT /INDEX":
            definition = json.loads(body)
            yield from definition.get("settings", {}).keys() - SETTINGS
            yield from definition["mappings"].keys() & {"_source", "_routing"}

    def _refuse(self, status, faults):
        self.refused |= faults
        return status, json.dumps({"error": f"{faults} is not available when running in serverless mode"}).encode()


def go_round(collection):
    collection.add_vectors(VECTORS[:80], metadata=[{"title": f"thing {row}"} for row in range(80)], shards=2)
    assert collection.add_vectors(VECTORS).added == 120  # Enough to call for a refit
    collection.refit(shards=3)
    assert ids(collection.search(vector=VECTORS[7], text="thing", k=1)) == ["7"]
    assert [ids(result) for result in collection.search_many(VECTORS[:5], k=1)] == [[str(row)] for row in range(5)]
    assert collection.delete(["7"]) == 1
    assert collection.status().items() >= {"vectors": 199, "bytes": None}.items()
    collection.drop()


@pytest.mark.parametrize("shows_managed_settings", [False, True])
def test_index_search_refit_status_and_delete(engine_url, new_collection, shows_managed_settings):
    serverless = Serverless(shows_managed_settings=shows_managed_settings)
    go_round(Collection(new_collection().name, tapped(engine_url, serverless)))
    assert serverless.refused == set()
    assert {"PUT /INDEX", "PUT /INDEX/_block/write", "POST /_aliases", "DELETE /INDEX"} <= serverless.seen


def test_an_account_that_may_not_ask_learns_it_from_one_refusal(engine_url, new_collection):
    serverless = Serverless(tells_flavor=False)
    go_round(Collection(new_collection().name, tapped(engine_url, serverless)))
    assert serverless.refused == {"GET /_cluster/health"}


def test_attach(engine, engine_url, new_collection, monkeypatch):
    monkeypatch.setattr("quadlens.plugin.generation.RECHECK_SECONDS", 0.1)
    serverless, index = Serverless(), f"quadlens.{new_collection().name}.theirs"
    for row, vector in enumerate(VECTORS[:20]):
        engine.request("PUT", f"/{index}/_doc/{row}", {"embedding": vector})
    collection = Collection(index, tapped(engine_url, serverless))
    assert collection.attach(vector_field="embedding").added == 20
    collection.refit()
    assert ids(collection.search(vector=VECTORS[7], k=1)) == ["7"]
    assert collection.detach() == 20
    assert serverless.refused == set()
