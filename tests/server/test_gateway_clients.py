"""The official clients and curl, each asking the same things."""

import json
import shutil
import subprocess

import elasticsearch
import pytest

from tests import samples
from tests.server.calls import encoded, ids, similar

TIGER = samples.PICTURES / "mammals/tiger.webp"
QUERY = {"bool": {"must": similar(image=encoded(TIGER)), "filter": {"term": {"category": "food"}}}}
AGGS = {"categories": {"terms": {"field": "category"}}}

JAVASCRIPT = """
const { Client } = require("@elastic/elasticsearch");
const { node, index, query, aggs } = JSON.parse(require("fs").readFileSync(0));
const client = new Client({ node });
const missing = { index, query: { similar_image: { id: "nobody" } } };
Promise.all([
  client.ping(),
  client.search({ index, query, aggs, size: 5 }),
  client.msearch({ searches: [{ index }, { query, size: 5 }] }),
  client.search(missing).catch((error) => [error.name, error.statusCode, error.body.error.type]),
]).then((answers) => console.log(JSON.stringify(answers))).finally(() => client.close());
"""


@pytest.fixture(scope="module")
def gateway(serve):
    return serve()


@pytest.fixture(scope="module")
def expected(gallery):
    return samples.ids(gallery.search(image=TIGER, filter="category:food", k=5))


def run(program, *arguments, **options):
    if not (path := shutil.which(program)):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([path, *arguments], capture_output=True, text=True, check=False, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("compress", [False, True])
def test_python(gateway, gallery, expected, compress):
    with elasticsearch.Elasticsearch(gateway, http_compress=compress) as client:
        assert client.ping() and gallery.name in client.info()["collections"]
        reply = client.search(index=gallery.name, query=QUERY, aggs=AGGS, size=5, source_includes=["category"])
        assert ids(reply) == expected and reply["hits"]["hits"][0]["_source"] == {"category": "food"}
        assert [bucket["key"] for bucket in reply["aggregations"]["categories"]["buckets"]] == ["food"]
        several = client.msearch(searches=[{"index": gallery.name}, {"query": QUERY, "size": 5}])
        assert ids(several["responses"][0]) == expected
        with pytest.raises(elasticsearch.NotFoundError, match="has no id 'nobody'"):
            client.search(index=gallery.name, query=similar(id="nobody"))
        with pytest.raises(elasticsearch.BadRequestError, match="scroll"):
            client.search(index=gallery.name, query=QUERY, scroll="1m")


def test_javascript(gateway, gallery, expected, tmp_path):
    quietly = ["--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    run("npm", "install", "--prefix", tmp_path, *quietly, "@elastic/elasticsearch@9")
    asked = json.dumps({"node": gateway, "index": gallery.name, "query": QUERY, "aggs": AGGS})
    alive, reply, several, error = json.loads(run("node", "--eval", JAVASCRIPT, input=asked, cwd=tmp_path))
    assert alive is True and ids(reply) == ids(several["responses"][0]) == expected
    assert [bucket["key"] for bucket in reply["aggregations"]["categories"]["buckets"]] == ["food"]
    assert error == ["ResponseError", 404, "resource_not_found_exception"]


def test_curl(gateway, gallery, expected):
    body, url = json.dumps({"query": QUERY, "size": 5}), f"{gateway}/{gallery.name}"
    curl = ["curl", "--silent", "--fail", "--noproxy", "*"]
    assert ids(json.loads(run(*curl, f"{url}/_search?pretty", "-d", body))) == expected
    several = run(*curl, f"{url}/_msearch", "--data-binary", "@-", input=f"{{}}\n{body}\n")
    assert ids(json.loads(several)["responses"][0]) == expected
