"""Kibana itself does not run here. Each panel's query is rebuilt from its saved object and sent to the engine."""

import base64
import email
import email.policy
import io
import json
from collections import Counter, defaultdict
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from quadlens.cli import main
from quadlens.model import quadtree
from quadlens.plugin.paths import path
from tests.servers import serving


@pytest.fixture(scope="module")
def kibana(engine_url):
    def run(collection, *options, **environment):
        arguments = ["kibana", "--index", collection.name, "--url", engine_url, *options]
        return CliRunner().invoke(main, arguments, env=environment, catch_exceptions=False)

    return run


@pytest.fixture(scope="module")
def objects_of(kibana):
    def parse(collection, *options):
        return {one["type"]: one for one in map(json.loads, kibana(collection, *options).stdout.splitlines())}

    return parse


def decoded(saved, attribute):
    return json.loads(saved["attributes"][attribute])


def search(collection, **body):
    return collection.engine.request("POST", path(collection.name, "_search"), body)


def everything(collection):
    wanted = {"excludes": ["quadlens.vector", "quadlens.code_*", "quadlens.thumbnail"]}
    return [hit["_source"] for hit in search(collection, size=10_000, _source=wanted)["hits"]["hits"]]


def test_every_reference_is_used_and_leads_to_an_object(objects_of, gallery):
    objects = objects_of(gallery)
    panels = decoded(objects["dashboard"], "panelsJSON")
    used = {
        "index-pattern": [],
        "search": [
            json.loads(objects["search"]["attributes"]["kibanaSavedObjectMeta"]["searchSourceJSON"])["indexRefName"]
        ],
        "map": [layer["sourceDescriptor"]["indexPatternRefName"] for layer in decoded(objects["map"], "layerListJSON")],
        "dashboard": [f"{panel['panelIndex']}:{panel['panelRefName']}" for panel in panels[:2]]
        + [
            f"{panel['panelIndex']}:indexpattern-datasource-layer-{layer}"
            for panel in panels[2:]
            for layer in panel["embeddableConfig"]["attributes"]["state"]["datasourceStates"]["formBased"]["layers"]
        ],
    }
    assert {kind: [each["name"] for each in one["references"]] for kind, one in objects.items()} == used
    assert all(objects[each["type"]]["id"] == each["id"] for one in objects.values() for each in one["references"])


def test_panels_do_not_overlap(objects_of, shop):
    boxes = [panel["gridData"] for panel in decoded(objects_of(shop.collection)["dashboard"], "panelsJSON")]
    units = [(b["x"] + x, b["y"] + y) for b in boxes for x in range(b["w"]) for y in range(b["h"])]
    assert len(set(units)) == len(units)
    assert max(x for x, _ in units) == 47


def test_the_table_and_tooltips_show_a_picture_and_link_to_more_like_it(objects_of, gallery):
    objects = objects_of(gallery, "--explorer-url", "https://lens.example.com/here/")
    columns = objects["search"]["attributes"]["columns"]
    assert decoded(objects["map"], "layerListJSON")[1]["sourceDescriptor"]["tooltipProperties"] == columns
    row = search(gallery, size=1, _source=False, fields=columns)["hits"]["hits"][0]["fields"]
    assert set(row) == set(columns)

    formats = decoded(objects["index-pattern"], "fieldFormatMap")
    (picture,), (id,) = row[columns[0]], row[columns[1]]
    header, _, pixels = picture.partition(",")
    assert header.startswith("data:image/")
    assert max(Image.open(io.BytesIO(base64.b64decode(pixels))).size) <= formats[columns[0]]["params"]["width"]
    link = urlsplit(formats[columns[1]]["params"]["urlTemplate"].replace("{{value}}", quote(id, safe="")))
    assert link[:3] == ("https", "lens.example.com", "/here/")
    assert parse_qs(link.query) == {"index": [gallery.name], "like": [id]}


def test_a_collection_without_thumbnails_has_no_picture_column(objects_of, shop):
    assert objects_of(shop.collection)["search"]["attributes"]["columns"][:2] == ["quadlens.id", "kind"]


@pytest.mark.parametrize("depth", [3, 6, 10])
def test_the_squares_of_the_map_are_the_tags(objects_of, gallery, depth):
    grid, points = (layer["sourceDescriptor"] for layer in decoded(objects_of(gallery)["map"], "layerListJSON"))
    world = {"top_left": [-180, 85.05113], "bottom_right": [180, -85.05113]}
    reply = search(
        gallery,
        size=0,
        query={"geo_bounding_box": {points["geoField"]: world}},
        aggs={"squares": {"geotile_grid": {"field": grid["geoField"], "precision": depth}}},
    )
    tags = Counter("{}/{}/{}".format(*quadtree.tile(one["quadlens"]["tags"][depth])) for one in everything(gallery))
    assert {bucket["key"]: bucket["doc_count"] for bucket in reply["aggregations"]["squares"]["buckets"]} == tags


def test_the_charts_cross_looks_with_fields_that_repeat(objects_of, shop):
    by_look = defaultdict(list)
    for source in everything(shop.collection):
        by_look[source["quadlens"]["tags"][2]].append(source)
    panels = {one["title"]: one for one in decoded(objects_of(shop.collection)["dashboard"], "panelsJSON")[2:]}
    assert list(panels) == ["kind by look", "Median price by look", "Median row by look"]

    def bars(title):
        state = panels[title]["embeddableConfig"]["attributes"]["state"]
        (drawn,) = state["visualization"]["layers"]
        columns = state["datasourceStates"]["formBased"]["layers"][drawn["layerId"]]["columns"]
        look, inner = columns[drawn["xAccessor"]], columns[drawn.get("splitAccessor") or drawn["accessors"][0]]
        field = {"field": inner["sourceField"]}
        inside = {"terms": field} if inner["operationType"] == "terms" else {"percentiles": field | {"percents": [50]}}
        terms = {"field": look["sourceField"], "size": look["params"]["size"], "include": look["params"]["include"][0]}
        reply = search(shop.collection, size=0, aggs={"bars": {"terms": terms, "aggs": {"in": inside}}})
        return {bucket["key"]: bucket["in"] for bucket in reply["aggregations"]["bars"]["buckets"]}

    stacks = {look: {b["key"]: b["doc_count"] for b in bar["buckets"]} for look, bar in bars("kind by look").items()}
    assert stacks == {look: Counter(one["kind"] for one in sources) for look, sources in by_look.items()}
    medians = {look: bar["values"]["50.0"] for look, bar in bars("Median price by look").items()}
    expected = {look: np.median([one["price"] for one in sources]) for look, sources in by_look.items()}
    assert medians == pytest.approx(expected, abs=30)  # The engine's percentiles are estimates.


def test_a_collection_without_fields_gets_one_chart_and_objects_that_outlast_a_refit(objects_of, new_collection):
    collection = new_collection()
    collection.add_vectors(np.eye(5))
    objects = objects_of(collection)
    assert [panel["title"] for panel in decoded(objects["dashboard"], "panelsJSON")[2:]] == ["Count by look"]
    collection.refit()
    assert objects_of(collection) == objects


@pytest.mark.parametrize(
    "url", ["localhost:9280", "javascript:x", "http://me:secret@host", "http://host/?a", "http://["]
)
def test_a_bad_explorer_url_is_refused(kibana, gallery, url):
    result = kibana(gallery, "--explorer-url", url)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Write http://HOST:PORT" in result.stderr
    assert "secret" not in result.stderr


@pytest.fixture
def mock():
    mock = SimpleNamespace(reply=(200, {"success": True, "successCount": 4}))

    def answer(request):
        assert request.command == "POST"
        form = f"content-type: {request.headers['content-type']}\r\n\r\n".encode() + request.body
        (part,) = email.message_from_bytes(form, policy=email.policy.HTTP).iter_parts()
        mock.received = request.path, request.headers, part
        status, reply = mock.reply
        return status, (reply if isinstance(reply, str) else json.dumps(reply)).encode()

    with serving(answer) as url:
        mock.host = urlsplit(url).netloc
        yield mock


def test_an_import_uploads_what_would_be_printed(kibana, gallery, mock):
    result = kibana(gallery, "--kibana-url", f"http://me:secret@{mock.host}/s/art/", "--json")
    assert json.loads(result.stdout) == {"imported": 4, "dashboards": f"http://{mock.host}/s/art/app/dashboards"}
    target, headers, part = mock.received
    assert target == "/s/art/api/saved_objects/_import?overwrite=false"
    assert (headers["kbn-xsrf"], headers["authorization"]) == ("true", "Basic bWU6c2VjcmV0")
    assert part.get_param("name", header="content-disposition") == "file"
    assert part.get_filename().endswith(".ndjson")
    assert part.get_payload(decode=True).decode() == kibana(gallery).stdout

    assert kibana(gallery, "--kibana-url", f"http://{mock.host}", "--overwrite").exit_code == 0
    assert mock.received[0].endswith("overwrite=true")


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ((200, {"success": False, "errors": [{"type": "map", "error": {"type": "conflict"}}]}), "--overwrite"),
        ((200, {"success": False, "errors": [{"type": "map", "error": {"type": "unsupported_type"}}]}), "map: unsup"),
        ((200, "<html>Log in</html>"), "leads to Kibana itself"),
        ((302, ""), "leads to Kibana itself"),
        ((401, {"message": "Unauthorized"}), "QUADLENS_API_KEY"),
        ((403, {"message": "Unable to bulk_create map"}), "Unable to bulk_create map. The account needs"),
    ],
)
def test_a_failed_import_is_an_error(kibana, gallery, mock, reply, told):
    mock.reply = reply
    result = kibana(gallery, "--kibana-url", f"http://me:secret@{mock.host}")
    assert (result.exit_code, result.stdout) == (1, "")
    assert told in result.stderr
    assert "secret" not in result.stderr


def test_a_kibana_that_has_stopped_is_named(kibana, gallery):
    with serving(lambda _: None) as url:
        pass
    assert f"Cannot reach Kibana at {url}" in kibana(gallery, "--kibana-url", url).stderr
