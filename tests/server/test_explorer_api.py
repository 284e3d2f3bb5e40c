"""The explorer's JSON API, against the engine's own map tiles, the catalogue and brute force."""

import base64
import csv
import json
import urllib.error
import urllib.parse
import urllib.request
from collections import Counter

import pytest

from quadlens.server.explorer import tiles
from tests import samples

TIGER = "mammals/tiger.webp"
with (samples.PICTURES / "catalog.csv").open(encoding="utf-8") as file:
    CATEGORIES = {row["path"]: row["category"] for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def site(serve):
    return serve()


@pytest.fixture(scope="module")
def ask(site):
    def ask(collection, path, query=None, body=None, *, status=200):
        parameters = urllib.parse.urlencode({"index": collection.name, **(query or {})}, doseq=True)
        data = json.dumps(body or {}).encode() if path == "search" else None
        request = urllib.request.Request(
            f"{site}/_explorer/api/{path}?{parameters}", data, {"Content-Type": "application/json"}
        )
        try:
            reply = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            answer = json.load(reply)
        assert reply.status == status, answer
        return answer

    return ask


def ids(page):
    return [hit["id"] for hit in page["hits"]]


def geotiles(collection, depth, query):
    """Count documents by map tile from their `geo_point`, which the explorer never reads."""
    grid = {"geotile_grid": {"field": "quadlens.point", "precision": depth}}
    body = {"size": 0, "query": query, "aggs": {"grid": grid}}
    buckets = collection.engine.request("POST", f"/{collection.name}/_search", body)["aggregations"]["grid"]["buckets"]
    return {tuple(map(int, bucket["key"].split("/"))): bucket["doc_count"] for bucket in buckets}


def test_the_page_allows_only_its_own_files(site):
    with urllib.request.urlopen(site) as reply:
        policy = reply.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_the_overview_picks_fields_that_group_documents(ask, gallery, shop):
    assert ask(gallery, "overview") == {"count": 280, "facets": ["category"], "title": "caption", "words": True}
    facets = ask(shop.collection, "overview")["facets"]
    assert facets[0] == "kind"
    assert not {"price", "row", "title"} & set(facets)


def test_the_model_says_what_it_reads(ask, gallery, shop):
    assert ask(gallery, "model") == {"pictures": True, "descriptions": True}
    own = ask(shop.collection, "model")
    assert (own["pictures"], own["descriptions"]) == (False, False)


def test_browsing_pages_through_every_picture_once(ask, gallery):
    pages = [ask(gallery, "search", {"facet": "category"})]
    while pages[-1]["more"]:
        pages.append(ask(gallery, "search", {"offset": 30 * len(pages)}))
    assert sorted(id for page in pages for id in ids(page)) == sorted(CATEGORIES)
    counts = {bucket["value"]: bucket["count"] for bucket in pages[0]["facets"]["category"]}
    assert counts == Counter(CATEGORIES.values())


def test_more_like_agrees_with_brute_force_under_a_facet_and_a_filter(ask, shop):
    kind = shop.rows[7]["kind"]
    page = ask(shop.collection, "search", {"like": "7", "f.kind": kind, "filter": "price:[0 TO 99]"})

    def passes(row):
        return row["kind"] == kind and row["price"] < 100

    truth = shop.nearest(shop.vectors[7], 10, lambda row: passes(row) and row["row"] != 7)
    assert ids(page)[:10] == truth
    assert page["total"] == sum(map(passes, shop.rows))


def test_hits_lie_where_the_engine_maps_them_and_in_probed_cells(ask, shop):
    page = ask(shop.collection, "search", {"like": "7"})
    assert len(page["hits"]) == 30
    places = Counter(tuple(hit["place"]) for hit in page["hits"])
    assert places == geotiles(shop.collection, 10, {"ids": {"values": ids(page)}})
    depth = page["probed"][0][0]
    assert all([depth, column >> 10 - depth, row >> 10 - depth] in page["probed"] for _, column, row in places)


def test_a_picture_finds_itself(ask, gallery):
    image = base64.b64encode((samples.PICTURES / TIGER).read_bytes()).decode()
    best = ask(gallery, "search", body={"image": image})["hits"][0]
    assert (best["id"], best["details"]["category"]) == (TIGER, "mammals")
    assert best["thumbnail"].startswith("data:image/")


def test_an_unwanted_example_alone_is_left_out(ask, gallery):
    before = ids(ask(gallery, "search", {"text": "tiger"}))
    assert TIGER in before
    assert ids(ask(gallery, "search", {"text": "tiger", "unlike": TIGER})) == [id for id in before if id != TIGER]


@pytest.mark.parametrize("zoom", [0, 2, 7])
def test_tiles_count_what_the_engine_maps_there(ask, shop, zoom):
    bags = {"term": {"kind": "Bag"}}
    fullest = geotiles(shop.collection, zoom, bags)
    _, column, row = max(fullest, key=fullest.get)
    cells = ask(shop.collection, f"tiles/{zoom}/{column}/{row}", {"f.kind": "Bag", "label": "kind"})["cells"]
    everywhere = geotiles(shop.collection, zoom + 3, bags)
    inside = {place: count for place, count in everywhere.items() if (place[1] >> 3, place[2] >> 3) == (column, row)}
    assert {tuple(cell["place"]): cell["count"] for cell in cells} == inside
    for cell in cells:
        (picture,) = cell["pictures"]
        assert (picture["label"], picture["thumbnail"], shop.rows[int(picture["id"])]["kind"]) == ("Bag", None, "Bag")


def test_a_tile_holds_a_bounded_number_of_thumbnails(ask, gallery):
    cells = ask(gallery, "tiles/0/0/0")["cells"]
    pictures = [picture for cell in cells for picture in cell["pictures"]]
    assert sum(cell["count"] for cell in cells) == 280
    assert len(cells) < len(pictures) <= tiles.MAX_PICTURES
    assert all(picture["thumbnail"] for picture in pictures)


@pytest.mark.parametrize(
    ("path", "query", "body", "status", "cause"),
    [
        ("search", {}, {"image": str(samples.PICTURES / TIGER)}, 400, "Paths and URLs are not opened"),
        ("search", {}, {"image": ["a"]}, 400, "BASE64"),
        ("search", {}, {"image": "aGVsbG8="}, 400, "Cannot search with the picture"),
        ("search", {"like": "nothing.jpg"}, None, 404, "no id 'nothing.jpg'"),
        ("search", {"filter": "aspect:[1 TO"}, None, 400, "filter is not valid"),
        ("search", {"f.colour": "red"}, None, 400, "no field 'colour'"),
        ("search", {"offset": "-1"}, None, 400, "offset"),
        ("search", {"offset": "1000"}, None, 400, "offset"),
        ("search", {"index": "no-such-collection"}, None, 404, "no such index"),
        ("tiles/0/0/0", {"filter": "aspect:[1 TO"}, None, 400, "filter is not valid"),
        ("tiles/8/0/0", {}, None, 400, "no tile"),
        ("tiles/1/2/0", {}, None, 400, "no tile"),
    ],
)
def test_bad_input_names_its_cause(ask, gallery, path, query, body, status, cause):
    assert cause in ask(gallery, path, query, body, status=status)["error"]["reason"]
