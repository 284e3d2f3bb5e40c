"""The roles of docs/privileges.md, as API keys on an Elasticsearch with security on."""

import json
import re
import secrets
from pathlib import Path

import pytest
from click.testing import CliRunner

from quadlens import Collection, EngineError, QuadlensError
from quadlens.cli import main
from quadlens.plugin import models
from quadlens.plugin.connection import connect
from quadlens.server.embedding import WarmEmbeddings
from quadlens.server.gateway import Gateway
from tests.indexer.rig import assert_mirrors, documents, fill
from tests.samples import Palette, clustered, ids

(ROLES,) = re.findall(r"```json\n(.*?)```", (Path(__file__).parents[2] / "docs/privileges.md").read_text(), re.DOTALL)
VECTORS = clustered(100, 16)[0]
EXPLAINED = r"(?s)403.*unauthorized.*granted by the index privileges.*docs/privileges\.md"


class Accounts:
    """The documented roles, for a collection with an unused name."""

    def __init__(self, node):
        self.node, self.name = node, f"test-{secrets.token_hex(3)}"
        self.admin = Collection(self.name, node.connect())

    def key(self, role, without=None):
        descriptor = json.loads(ROLES.replace("photos", self.name))[f"{self.name}_{role}"]
        if without:
            descriptor["indices"][0]["privileges"].remove(without)
        body = {"name": role, "role_descriptors": {role: descriptor}}
        return self.admin.engine.request("POST", "/_security/api_key", body)["encoded"]

    def collection(self, role, without=None, **options):
        engine = connect(self.node.url, api_key=self.key(role, without), ca_certs=self.node.ca_certs)
        return Collection(self.name, engine, **options)

    def run(self, role, *arguments):
        login = {"QUADLENS_API_KEY": self.key(role), "QUADLENS_CA_CERTS": str(self.node.ca_certs)}
        return CliRunner().invoke(main, [*arguments, "--index", self.name, "--url", self.node.url], env=login)


@pytest.fixture(scope="module")
def filled(secured):
    accounts = Accounts(secured)
    accounts.collection("writer").add_vectors(VECTORS, metadata=[{"title": f"thing {row % 5}"} for row in range(100)])
    return accounts


@pytest.fixture(autouse=True)
def no_cached_model(monkeypatch, tmp_path):
    monkeypatch.setenv("QUADLENS_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(models, "_in_use", {})


@pytest.mark.parametrize(
    "command",
    [
        "search --like 7 --text thing --filter title:thing --facet title --json",
        "search --like 7 --strategy window --json",
        "duplicates --json",
        "evaluate --queries 2 --json",
        "status --json",
        "kibana --json",
    ],
)
def test_a_reader_runs_the_reading_commands(filled, command):
    result = filled.run("reader", *command.split())
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)


def test_a_reader_preloads(filled):
    collection = filled.collection("reader")
    assert collection.preload() == len(VECTORS)
    assert collection.search(like="7", explain=True).explain.scored_by == "memory"


def test_the_cache_is_lost_with_the_right_to_read_and_never_shared(filled):
    def grant(*privileges):
        role = {"indices": [{"names": [filled.name, f"quadlens.{filled.name}.*"], "privileges": privileges}]}
        admin.request("PUT", f"/_security/role/{filled.name}", role)

    admin, password = filled.admin.engine, secrets.token_hex(8)
    grant("read", "view_index_metadata", "monitor")
    admin.request("PUT", f"/_security/user/{filled.name}", {"password": password, "roles": [filled.name]})
    login = connect(filled.node.url, basic_auth=(filled.name, password), ca_certs=filled.node.ca_certs)
    filled.admin.preload()
    reader, admins_own = Collection(filled.name, login), filled.admin.status()["cache_bytes"]
    reader.preload()
    assert reader.status()["cache_bytes"] == 2 * admins_own
    assert {reader.search(like="7", explain=True).explain.scored_by for _ in range(3)} == {"memory"}
    grant("view_index_metadata", "monitor")
    with pytest.raises(EngineError, match=EXPLAINED):
        reader.search(like="7")


def test_a_reader_searches_in_batches_and_serves(filled):
    reader = filled.collection("reader")
    assert [ids(result) for result in reader.search_many(VECTORS[:3], k=1)] == [["0"], ["1"], ["2"]]
    assert Gateway(reader.engine, WarmEmbeddings()).names(None) == [filled.name]


@pytest.mark.parametrize(
    "change",
    [
        lambda collection: collection.add_vectors(VECTORS[:5] + 1),
        lambda collection: collection.add_vectors(VECTORS[:1] + 1, ids=["new"]),
        lambda collection: collection.delete(["7"]),
        Collection.refit,
        Collection.drop,
        Collection.store_template,
    ],
)
def test_a_reader_changes_nothing_and_is_told_why(filled, change):
    before = documents(filled.admin)
    with pytest.raises(EngineError, match=EXPLAINED):
        change(filled.collection("reader"))
    filled.admin.engine.request("POST", f"/{filled.name}/_refresh")
    assert documents(filled.admin) == before


def test_the_command_line_shows_a_refusal_as_a_message(filled):
    result = filled.run("reader", "refit")
    assert result.exit_code == 1
    assert re.search(f"Error: .*{EXPLAINED.removeprefix('(?s)')}", result.stderr)


@pytest.mark.parametrize("privilege", ["read", "view_index_metadata"])
def test_a_reader_needs_each_privilege(filled, privilege):
    with pytest.raises(EngineError, match=EXPLAINED):
        filled.collection("reader", without=privilege).search(like="7")


@pytest.mark.parametrize("privilege", ["read", "write", "manage"])
def test_a_writer_needs_each_privilege(secured, privilege):
    with pytest.raises(EngineError, match=EXPLAINED):
        Accounts(secured).collection("writer", without=privilege).add_vectors(VECTORS)


def test_a_writer_indexes_refits_and_deletes(secured, tmp_path):
    accounts, folder = Accounts(secured), fill(tmp_path / "pictures", range(12))
    writer = accounts.collection("writer", embedder=Palette())
    writer.add_images(folder)
    (folder / "0.png").unlink()
    assert writer.add_images(folder, prune=True).removed == 1
    writer.refit(shards=2)
    assert_mirrors(accounts.admin, folder)
    assert writer.status()["bytes"] > 0
    assert accounts.collection("reader").status()["bytes"] is None
    assert writer.delete(["1.png"]) == 1
    writer.drop()
    assert accounts.admin.engine.request("GET", f"/quadlens.{accounts.name}.*/_alias") == {}


def test_the_same_roles_serve_an_attached_index(secured, monkeypatch):
    monkeypatch.setattr("quadlens.plugin.generation.RECHECK_SECONDS", 0.1)
    accounts = Accounts(secured)
    for row, vector in enumerate(VECTORS[:10]):
        accounts.admin.engine.request("PUT", f"/{accounts.name}/_doc/{row}", {"embedding": vector})
    reader, writer = accounts.collection("reader"), accounts.collection("writer")
    with pytest.raises(QuadlensError, match=EXPLAINED):
        reader.attach(vector_field="embedding")
    assert writer.attach(vector_field="embedding").added == 10
    writer.refit()
    assert ids(reader.search(vector=VECTORS[7], k=1)) == ["7"]
    assert reader.status()["unindexed"] == 0
    with pytest.raises(QuadlensError, match=EXPLAINED):
        reader.detach()
    assert writer.detach() == 10
