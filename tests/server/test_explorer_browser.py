"""The explorer as a user works it, in real Chromium."""

import os
import re
import shutil
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from quadlens.plugin import generation
from tests import samples

TIGER = "mammals/tiger.webp"
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
ODD_ID = 'a&b=c #1 "50%"+é'
HIT_COLOUR, PROBED_COLOUR = [255, 178, 36], [124, 131, 255]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def site(serve):
    return serve()


@pytest.fixture
def page(browser):
    """A tab in which any script error or breach of the content policy fails the test."""
    page = browser.new_page(viewport={"width": 1280, "height": 720}, reduced_motion="reduce")
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: re.search("Policy|Trusted", message.text) and problems.append(message.text))
    yield page
    page.close()
    assert not problems


@pytest.fixture
def visit(page, site):
    def visit(collection, **query):
        page.goto(f"{site}/?{urlencode({'index': collection.name, **query})}")
        settle(page)

    return visit


def settle(page):
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    page.evaluate("new Promise(requestAnimationFrame)")


def shown(page):
    settle(page)
    return page.locator(".open").evaluate_all("cards => cards.map(card => card.name)")


def expected(collection, **question):
    return samples.ids(collection.search(**question, k=30))


def state(page):
    return parse_qs(urlsplit(page.url).query)


def map_pixels(page, colour):
    count = """(canvas, colour) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        let count = 0;
        for (let at = 0; at < data.length; at += 4) count += colour.every((v, i) => Math.abs(data[at + i] - v) < 3);
        return count;
    }"""
    return page.locator("canvas").evaluate(count, colour)


def test_a_session_of_clicks_lives_in_the_url(page, visit, gallery):
    visit(gallery)
    expect(page.get_by_role("status")).to_contain_text("280 pictures")
    page.get_by_label("Description").fill("red")
    page.keyboard.press("Enter")
    assert shown(page) == expected(gallery, describe="red")

    first = shown(page)[0]
    page.locator(".open").first.click()
    wanted = shown(page)[0]
    page.get_by_label("More wanted").first.click()
    unwanted = shown(page)[0]
    page.get_by_label("Less wanted").first.click()
    settle(page)
    page.get_by_role("group", name="category").get_by_role("button", name="food").click()
    question = {"like": [first, wanted], "unlike": [unwanted]}
    narrowed = expected(gallery, **question, filter="category:food")
    assert shown(page) == narrowed
    assert state(page) == {"index": [gallery.name], **question, "f.category": ["food"]}

    page.reload()
    assert shown(page) == narrowed
    page.go_back()
    expect(page.locator("#chips .chip")).to_have_count(3)
    assert shown(page) == expected(gallery, **question)
    page.get_by_role("button", name="Show more").click()
    assert shown(page) == samples.ids(gallery.search(**question, k=60))


@pytest.mark.parametrize("way", ["choose", "drop", "paste"])
def test_a_picture_finds_itself_and_survives_narrowing(page, visit, gallery, way):
    visit(gallery)
    if way == "choose":
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Use a picture").click()
        chooser.value.set_files(samples.PICTURES / TIGER)
    else:
        send = """([way, bytes]) => {
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], "tiger.webp", { type: "image/webp" }));
            const Kind = way === "drop" ? DragEvent : ClipboardEvent;
            document.body.dispatchEvent(new Kind(way, { bubbles: true, dataTransfer: data, clipboardData: data }));
        }"""
        page.evaluate(send, [way, list((samples.PICTURES / TIGER).read_bytes())])
    expect(page.locator(".open").first).to_have_attribute("name", TIGER)
    page.get_by_role("group", name="category").get_by_role("button", name="mammals").click()
    assert shown(page) == expected(gallery, image=samples.PICTURES / TIGER, filter="category:mammals")


def test_the_keyboard_alone_is_enough(page, visit, gallery):
    visit(gallery)
    expect(page.get_by_label("Description")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.press("Tab")
    page.keyboard.type("bear\n")
    bears = shown(page)
    assert bears == expected(gallery, text="bear")

    for _ in range(20):
        if not page.locator(".open:focus").count():
            page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("i")
    expect(page.get_by_role("dialog")).to_contain_text(bears[1])
    page.keyboard.press("Escape")
    page.keyboard.press("Enter")
    second = shown(page)[0]
    page.keyboard.press("-")
    assert state(page) == {"index": [gallery.name], "like": [bears[1]], "unlike": [second]}


def test_the_map_marks_hits_and_probed_cells(page, visit, shop):
    visit(shop.collection)
    assert map_pixels(page, HIT_COLOUR) == map_pixels(page, PROBED_COLOUR) == 0
    page.locator(".open").first.click()
    settle(page)
    assert map_pixels(page, HIT_COLOUR) > 100
    assert map_pixels(page, PROBED_COLOUR) > 100


def test_the_map_follows_filters_zooms_and_picks(page, visit, shop):
    visit(shop.collection, **{"f.kind": "Coat"})
    requested = []
    page.on("request", lambda request: requested.extend(re.findall(r"/tiles/(\d+)/.*f\.kind=Coat", request.url)))
    page.locator("canvas").press("+")
    page.get_by_role("button", name="Zoom in").click()
    settle(page)
    assert set(requested) == {"2"}
    expect(page).to_have_url(re.compile(r"#2\.00/0\.50*/0\.50*$"))

    page.locator("canvas").press("0")
    settle(page)
    page.locator("canvas").press("Enter")
    (picked,) = state(page)["like"]
    assert shop.rows[int(picked)]["kind"] == "Coat"

    settle(page)
    page.get_by_role("button", name="Zoom to results").click()
    expect(page).not_to_have_url(re.compile(r"/0\.50*/0\.50*$|[^\d]$"))
    settle(page)
    before = page.url
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 300)
    page.mouse.down()
    page.mouse.move(box["x"] + 260, box["y"] + 260)
    page.mouse.up()
    expect(page).not_to_have_url(before)
    assert state(page)["like"] == [picked], "a drag is not a click"


@pytest.mark.parametrize("way", ["zoom", "more", "return"])
def test_the_map_is_loaded_again_after_a_refit(page, visit, new_collection, gallery, monkeypatch, way):
    monkeypatch.setattr(generation, "RECHECK_SECONDS", 0)
    collection = new_collection()
    collection.add_vectors(samples.clustered(70)[0])
    visit(collection, like="0")
    requested = []
    page.on("request", lambda request: collection.name in request.url and requested.append(urlsplit(request.url).path))
    collection.refit()

    if way == "zoom":
        for key in "++0":
            page.locator("canvas").press(key)
            settle(page)
    elif way == "more":
        page.get_by_role("button", name="Show more").click()
    else:
        for name in (gallery.name, collection.name):
            page.get_by_label("Collection", exact=True).select_option(name)
            settle(page)
    settle(page)
    assert "/_explorer/api/search" in requested, "the hits have moved too"
    assert any(re.search(r"/tiles/[01]/0/0$", path) for path in requested)
    assert len(shown(page)) == 30


def test_a_narrow_screen_needs_no_sideways_scrolling(page, visit, gallery):
    page.set_viewport_size({"width": 360, "height": 700})
    visit(gallery, like=TIGER)
    assert shown(page) == expected(gallery, like=TIGER)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("canvas").bounding_box()["width"] == 360


def test_metadata_stays_text_and_any_id_fits_in_a_link(page, visit, new_collection):
    collection = new_collection()
    rows = [{"kind": MARKUP if row % 2 else "plain", "title": f"{MARKUP} {row}"} for row in range(12)]
    collection.add_vectors(samples.clustered(12)[0], [ODD_ID, *(f"{MARKUP}{row}" for row in range(11))], rows)
    visit(collection, like=ODD_ID)
    assert shown(page) == expected(collection, like=ODD_ID)
    expect(page.locator("#describe-field")).to_be_hidden()
    expect(page.locator("#choose")).to_be_hidden()

    page.get_by_role("group", name="kind").get_by_role("button", name=MARKUP).click()
    assert len(shown(page)) == 6
    page.locator("canvas").press("ArrowLeft")
    expect(page.locator("#tooltip")).to_be_visible()
    page.get_by_label("Details").first.click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    assert page.locator("b, img[src=x]").count() == 0


def test_a_model_with_no_text_side_offers_no_description(page, serve, gallery):
    class Mute(samples.Palette):
        embed_texts = None

    page.goto(serve(index=gallery.name, embedder=Mute()))
    expect(page.get_by_role("button", name="Use a picture")).to_be_visible()
    expect(page.get_by_label("Description")).to_be_hidden()
    assert state(page) == {"index": [gallery.name]}


def test_an_error_is_shown_and_can_be_undone(page, visit, gallery):
    visit(gallery, like="gone.jpg")
    expect(page.get_by_role("alert")).to_contain_text("has no id 'gone.jpg'")
    page.get_by_label("Remove More like").click()
    assert len(shown(page)) == 30
    expect(page.get_by_role("alert")).to_be_hidden()


def test_an_unknown_collection_leaves_the_others_in_reach(page, site, gallery):
    page.goto(f"{site}/?index=no-such-collection")
    expect(page.get_by_role("alert")).to_contain_text("no such index")
    settle(page)
    page.get_by_label("Collection", exact=True).select_option(gallery.name)
    assert len(shown(page)) == 30


def test_another_callers_browser_logs_in_with_the_token(browser, serve, gallery):
    token = "a-token-of-24-characters"
    url, proxied = f"{serve(token=token)}/?index={gallery.name}&like={TIGER}", {"x-forwarded-for": "192.0.2.1"}
    # Playwright answers with these only when the server has the browser ask for a login.
    with browser.new_page(extra_http_headers=proxied, http_credentials={"username": "me", "password": token}) as page:
        page.goto(url)
        expect(page.locator(".open")).to_have_count(30)
        assert shown(page) == expected(gallery, like=TIGER)
