"""More like this on the bare cluster, asked as any HTTP client would ask."""

import json
import logging

import numpy as np
import pytest
from click.testing import CliRunner

from quadlens import EngineError, InputError
from quadlens.cli import main
from quadlens.indexer import template
from quadlens.plugin.connection import Engine
from quadlens.plugin.paths import path
from tests import samples

pytestmark = pytest.mark.usefixtures("painless")


def example(collection, id):
    reply = collection.engine.request("GET", path(collection.name, "_source", id) + "?_source_includes=quadlens")
    return reply["quadlens"]


def run(collection, **params):
    body = {"id": f"quadlens-{collection.name}", "params": params}
    return collection.engine.request("POST", path(collection.name, "_search", "template"), body)["hits"]


def found(hits):
    return [hit["_source"]["quadlens"]["id"] for hit in hits["hits"]]


def truth(shop, row, k=10, where=lambda row: True):
    return shop.nearest(shop.vectors[row], k, lambda other: other["row"] != row and where(other))


@pytest.fixture(scope="module")
def stored(shop, engine_url, mustache):
    def command(*arguments):
        result = CliRunner().invoke(
            main, ["template", "--index", shop.collection.name, "--url", engine_url, "--json", *arguments]
        )
        return json.loads(result.stdout)

    assert command() == {"template": f"quadlens-{shop.collection.name}"}
    yield shop
    assert [command("--remove"), command("--remove")] == [{"removed": True}, {"removed": False}]


@pytest.fixture
def small(new_collection, mustache):
    """Euclidean vectors of very different lengths, under awkward ids, and their true order from the first."""
    random = np.random.default_rng(0)
    vectors = random.normal(size=(100, 7)) * 1e-4 * 2 ** random.uniform(0, 6, (100, 1))
    ids = [f'say "{row}" {{{{k}}}} \\' for row in range(len(vectors))]
    collection = new_collection()
    collection.add_vectors(vectors, ids, metric="l2")
    collection.store_template()
    key = collection.read(lambda reader: reader.generation.manifest.key(ids[0]))
    yield collection, key, [ids[row] for row in np.linalg.norm(vectors - vectors[0], axis=1).argsort()[1:11]]
    collection.drop()
    with pytest.raises(EngineError, match="404"):
        collection.engine.request("GET", path("_scripts", f"quadlens-{collection.name}"))


def test_finds_the_nearest_while_scoring_part_of_the_collection(stored):
    answers = {row: run(stored.collection, like=example(stored.collection, str(row))) for row in range(30)}
    assert np.mean([len(set(found(hits)) & set(truth(stored, row))) for row, hits in answers.items()]) >= 9.7
    assert max(hits["total"]["value"] for hits in answers.values()) < len(stored.vectors) / 2
    assert set(answers[0]["hits"][0]["_source"]["quadlens"]) == {"id"}


def test_a_filter_is_exact_even_when_it_empties_the_near_cells(stored):
    kind = next(kind for kind in samples.KINDS if kind != stored.rows[0]["kind"])
    hits = run(stored.collection, like=example(stored.collection, "0"), k=5, filter={"term": {"kind": kind}})
    assert found(hits) == truth(stored, 0, 5, lambda row: row["kind"] == kind)


def test_a_nearby_filter_narrows_the_near_cells(stored):
    like, cheap = example(stored.collection, "0"), {"bool": {"filter": [{"range": {"price": {"lt": 800}}}]}}
    hits = run(stored.collection, like=like, nearby_filter=cheap)
    assert found(hits) == truth(stored, 0, where=lambda row: row["price"] < 800)
    assert hits["total"]["value"] < run(stored.collection, like=like)["total"]["value"]


@pytest.mark.parametrize("params", [{}, {"like": {"id": "0"}}, {"like": {"vector": "AAAAAA=="}}])
def test_an_example_without_a_vector_of_the_collection_is_refused(stored, params):
    with pytest.raises(EngineError, match="holds no vector of this collection"):
        run(stored.collection, **params)


@pytest.mark.parametrize("effort", [0, -1, float("nan")])
def test_a_bad_effort_is_refused(shop, effort):
    with pytest.raises(InputError, match="above 0"):
        shop.collection.store_template(effort=effort)


def test_a_refit_renews_the_template_and_old_examples_still_work(small):
    collection, key, nearest = small
    before = example(collection, key)
    assert found(run(collection, like=before)) == nearest
    collection.refit()
    assert found(run(collection, like=before)) == found(run(collection, like=example(collection, key))) == nearest
    source = collection.engine.request("GET", path("_scripts", f"quadlens-{collection.name}"))["script"]["source"]
    assert collection.read(lambda reader: reader.generation.cell_field) in source


def test_a_template_that_a_refit_may_not_renew_stays_right(small, monkeypatch, caplog):
    collection, key, nearest = small
    before, send = example(collection, key), Engine.request

    def without_manage(engine, method, target, *rest, **options):
        if target.startswith("/_scripts"):
            raise EngineError("The engine answered 403", status=403)
        return send(engine, method, target, *rest, **options)

    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING, template.log.name):
        patch.setattr(Engine, "request", without_manage)
        collection.refit()
    assert "run `quadlens template` again" in caplog.text
    assert found(run(collection, like=before)) == found(run(collection, like=example(collection, key))) == nearest


def test_a_printed_query_runs_as_printed(shop, engine_url):
    options = ["--like", "7", "--filter", "price:<800", "--print-query"]
    printed = CliRunner().invoke(main, ["search", "--index", shop.collection.name, "--url", engine_url, *options])
    line, _, body = printed.stdout.partition("\n")
    assert body.isascii() and body.replace("\n", "").isprintable()  # So that it survives a copy from a terminal
    hits = shop.collection.engine.request(*line.split(), json.loads(body))["hits"]
    assert len(set(found(hits)) & set(truth(shop, 7, where=lambda row: row["price"] < 800))) >= 9
