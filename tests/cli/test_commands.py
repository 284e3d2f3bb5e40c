import json
import os
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from quadlens.cli import main
from tests.samples import PICTURES, clustered, ids, quadlens

ROOT = Path(__file__).parents[2]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def run(engine_url):
    def invoke(command, collection, *arguments):
        words = [command, "--url", engine_url, "--index", collection.name, *map(str, arguments)]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    return invoke


@pytest.fixture(scope="module")
def birds(run, new_collection, tmp_path_factory):
    folder = tmp_path_factory.mktemp("birds")
    for name in ("crow", "duck", "hen", "owl", "peacock", "penguin"):
        shutil.copy(PICTURES / f"birds/{name}.webp", folder)
    shutil.copy(folder / "owl.webp", folder / f"{MARKUP}.webp")
    os.utime(folder / "owl.webp", (0, 0))  # The older of two copies comes first.
    (folder / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    (folder / "notes.csv").write_text("path,note,legs\nowl.webp,\x1b[2Jwise,2\nhen.webp,lays eggs,2\n")
    collection = new_collection()
    outcome = run("index", collection, folder, "--metadata", folder / "notes.csv", "--model", "resnet18", "--json")
    return collection, outcome


def test_index_reports_counts_and_skips_with_status_0(birds):
    _, outcome = birds
    report = json.loads(outcome.stdout)
    assert outcome.exit_code == 0
    assert [report[name] for name in ("added", "updated", "unchanged", "removed")] == [7, 0, 0, 0]
    assert [(skipped["path"], bool(skipped["reason"])) for skipped in report["skipped"]] == [("broken.jpg", True)]


def test_index_says_in_a_line_what_it_passed_over_and_prints_any_name(new_collection, engine_url, tmp_path):
    for name in ("owl.webp", "draft.webp", ".trashed-1-owl.webp"):
        shutil.copy(PICTURES / "birds/owl.webp", tmp_path / name)
    for name in ("a.mp4", "b.mp4", "c.pdf", "鳥.jpg"):
        (tmp_path / name).touch()
    where = ["--url", engine_url, "--index", new_collection().name, "--model", "classic"]
    done = quadlens("index", tmp_path, "--exclude", "draft*", *where, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.stdout.splitlines()[1:] == [
        r"  Skipped \u9ce5.jpg: the file is empty",
        "Passed over, as not pictures: 2 .mp4, 1 .pdf.",
        "Left out: 1 draft*, 1 .trashed-*.",
    ]


def test_a_smaller_jpeg_finds_its_original(run, birds, tmp_path):
    Image.open(PICTURES / "birds/hen.webp").reduce(2).save(tmp_path / "query.jpg")
    best = json.loads(run("search", birds[0], "--image", tmp_path / "query.jpg", "--json").stdout)["hits"][0]
    assert (best["id"], best["source"]["note"]) == ("hen.webp", "lays eggs")
    assert set(best) == {"id", "score", "source"}


def test_users_text_stays_text_in_tables_and_sheets(run, birds, tmp_path):
    table = run("search", birds[0], "--like", "crow.webp", "--html", tmp_path / "hits.html")
    copies = run("duplicates", birds[0], "--html", tmp_path / "copies.html", "--json")
    assert " [2Jwise" in table.stdout
    assert [[hit["id"] for hit in group] for group in json.loads(copies.stdout)["groups"]] == [
        ["owl.webp", f"{MARKUP}.webp"]
    ]
    for name, pictures in (("hits.html", 6), ("copies.html", 2)):
        page = (tmp_path / name).read_text()
        assert page.count("<img") == page.count('<img src="data:image/') == pictures
        assert "&lt;img src=x" in page


def test_flags_mean_what_the_keywords_do(run, shop):
    flags = "--like 1^2 --like 2 --unlike 3 --text wool --filter price:<900 -k 5 --offset 2 --facet kind --looks --json"
    expected = shop.collection.search(
        like={"1": 2, "2": 1}, unlike="3", text="wool", filter="price:<900", k=5, offset=2, facet="kind", looks=True
    )
    assert json.loads(run("search", shop.collection, *flags.split()).stdout) == expected.to_json()


def test_the_table_shows_hits_facets_and_the_explanation(run, shop):
    lines = run("search", shop.collection, "--like", "1", "--facet", "kind", "--explain").stdout.splitlines()
    assert lines[0].split()[:3] == ["#", "score", "id"]
    assert [line.split()[2] for line in lines[1:11]] == ids(shop.collection.search(like="1"))
    assert "Over the 100 most similar." in lines
    assert any(line.startswith("Scored ") for line in lines)


def test_own_vectors_go_in_and_come_back(run, new_collection, tmp_path):
    vectors, collection = clustered(50)[0], new_collection()
    np.save(tmp_path / "all.npy", vectors)
    np.save(tmp_path / "one.npy", vectors[9])
    assert "50 added" in run("index", collection, "--vectors", tmp_path / "all.npy", "--metric", "l2").stdout
    best = json.loads(run("search", collection, "--vector", tmp_path / "one.npy", "--json").stdout)["hits"][0]
    assert (best["id"], best["score"]) == ("9", 1)
    assert json.loads(run("status", collection, "--json").stdout)["metric"] == "l2"


def test_evaluate_prints_a_row_a_setting_and_draws_them(run, shop, tmp_path):
    outcome = run("evaluate", shop.collection, "--queries", 3, "--effort", "0.5,1", "--plot", tmp_path / "plot.png")
    assert [line.split()[0] for line in outcome.stdout.splitlines()[1:]] == [
        *(strategy for strategy in ("landmark", "window", "distance") for _ in range(2)),
        "exact",
    ]
    assert Image.open(tmp_path / "plot.png").convert("L").getextrema() == (0, 255)


def test_the_demo_indexes_its_sample_and_searches_it(run, new_collection):
    outcome = json.loads(run("demo", new_collection(), "--model", "resnet18", "--json").stdout)
    by_picture, filtered = (search["hits"] for search in outcome["searches"])
    assert outcome["added"] == 280
    assert by_picture[0]["id"] == "mammals/tiger.webp"
    assert {hit["source"]["category"] for hit in filtered} == {"food"}
    assert Path(outcome["sheet"]).read_text().count("<img") == 12


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["index", "missing"], "missing does not exist"),
        (["index", PICTURES, "--model", "nope"], "Unknown model 'nope'"),
        (["index", "--vectors", "nan.npy"], "Row 2 of the vectors holds NaN"),
        (["index", "--vectors", "objects.npy"], "Cannot read vectors"),
        (["search", "--like", "1"], "no collection"),
    ],
)
def test_bad_input_for_a_new_collection_is_explained_and_creates_nothing(
    run, new_collection, engine, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    np.save("nan.npy", [[1, 2], [3, 4], [np.nan, 6]])
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    collection = new_collection()
    outcome = run(arguments[0], collection, *arguments[1:])
    assert (outcome.exit_code, outcome.stdout) == (1, "")
    assert cause in outcome.stderr
    assert engine.request("GET", f"/quadlens.{collection.name}.*/_alias") == {}


def test_an_unreachable_engine_gets_one_line():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        outcome = quadlens("search", "--like", "1", "--url", f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert outcome.returncode == 1
    assert outcome.stderr.startswith("Error: Cannot reach the engine")
    assert outcome.stderr.count("\n") == 1


def test_quick_commands_import_nothing_heavy(shop, engine_url):
    def imported(*arguments):
        outcome = quadlens(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        assert outcome.returncode == 0
        return {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}

    heavy = {"torch", "umap", "sklearn", "scipy", "pyarrow", "PIL", "elasticsearch", "rattler"}
    assert imported("--help") & {*heavy, "numpy", "click"} == {"click"}
    searching = imported("search", "--like", "1", "--url", engine_url, "--index", shop.collection.name)
    assert searching & {*heavy, "numpy"} == {"numpy"}


def test_the_docs_name_every_command_and_option():
    docs = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    for name, command in main.commands.items():
        flags = [option.opts[-1] for option in command.params if option.opts[-1].startswith("-")]
        assert [word for word in (f"quadlens {name}", *flags) if word not in docs] == []
