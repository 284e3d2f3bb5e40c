"""Downloads, from a server of the test's own on loopback."""

import secrets
import ssl
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trustme

from quadlens import Collection, InputError
from quadlens.errors import UnreadableImage
from quadlens.indexer.attach.download import Downloader, is_public
from tests.samples import Palette, ids, paint
from tests.servers import serving

OK = b"HTTP/1.0 200 OK\r\n"


@contextmanager
def website(tls=None):
    """Yield a server whose `answers` are whole replies as bytes, or pieces of them, by path."""
    server = SimpleNamespace(answers={}, asked=[])

    def send(request):
        assert request.command == "GET"
        server.asked.append(request.path)
        answer = server.answers.get(request.path, b"HTTP/1.0 404 Not Found\r\n\r\n")
        with suppress(OSError):
            for piece in [answer] if isinstance(answer, bytes) else answer:
                request.wfile.write(piece)

    with serving(send, tls) as server.url:
        yield server


@pytest.fixture
def server():
    with website() as server:
        yield server


@pytest.fixture
def fetch(tmp_path):
    def fetch(url, allowed=("127.0.0.1",), timeout=20):
        Downloader(allowed, 1000, timeout).save(url, tmp_path / "saved")
        return (tmp_path / "saved").read_bytes()

    return fetch


def redirect(to):
    return f"HTTP/1.0 302 Found\r\nLocation: {to}\r\n\r\n".encode()


def trickle(start):
    yield start
    while True:
        time.sleep(0.02)
        yield b"x"


def test_the_address_rule():
    private = """0.0.0.0 10.1.2.3 127.0.0.1 100.64.0.1 169.254.1.1 172.16.0.1 192.168.1.1 192.0.0.192 168.63.129.16
        224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fd00::1 fec0::1 ff0e::1 ::10.0.0.1 ::ffff:10.0.0.1
        64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1:: 2001::1"""
    public = "1.2.3.4 172.32.0.1 2600::1 ::ffff:1.2.3.4 64:ff9b::1.2.3.4"
    assert [address for address in f"{private} {public}".split() if is_public(address)] == public.split()


def test_a_private_address_must_be_allowed_by_name(server, fetch):
    port = urlsplit(server.url).port
    server.answers = {"/a": OK + b"\r\nhello", "/away": redirect(f"http://localhost:{port}/a")}
    for url, allowed in [
        (f"{server.url}/a", []),
        (f"{server.url}/a", ["localhost", f"127.0.0.1:{port - 1}"]),
        (f"http://2130706433:{port}/a", ["127.0.0.1"]),
        (f"{server.url}/away", ["127.0.0.1"]),
    ]:
        with pytest.raises(UnreadableImage, match=r"private address.*--allow-host"):
            fetch(url, allowed)
    assert server.asked == ["/away"]
    assert fetch(f"{server.url}/a", [f"127.0.0.1:{port}"]) == b"hello"


@pytest.mark.parametrize("name", ["", "*.internal", "http://media.internal", "10.0.0.0/8"])
def test_only_whole_names_can_be_allowed(name):
    with pytest.raises(InputError, match="one whole name"):
        Downloader([name], 1, 1)


def test_redirects_are_followed_and_names_are_encoded(server, fetch):
    server.answers = {"/caf%C3%A9%201?s=a%2Bb": redirect("/b"), "/b": OK + b"\r\n" + b"x" * 1000}
    assert fetch(f"{server.url}/café 1?s=a%2Bb#top") == b"x" * 1000


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (OK + b"Content-Length: 1001\r\n\r\n", "larger than --max-bytes"),
        (OK + b"\r\n" + b"x" * 1001, "larger than --max-bytes"),
        (OK + b"Content-Length: 10\r\n\r\nhalf", "cut short"),
        (b"hello\r\n", "not HTTP"),
        (b"HTTP/1.0 403 Forbidden\r\n\r\n", "HTTP 403"),
        (redirect("/a?signature=secret"), "redirects more than 5"),
        (redirect("file:///a.png"), "only http and https"),
        (redirect("http://[oops/"), "not valid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_answers_name_their_cause(server, fetch, answer, cause):
    server.answers["/a?signature=secret"] = answer
    with pytest.raises(UnreadableImage, match=cause) as caught:
        fetch(f"{server.url}/a?signature=secret")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("start", [OK + b"Slow: ", OK + b"\r\n"], ids=["headers", "body"])
def test_the_timeout_covers_the_whole_download(server, fetch, start):
    server.answers["/a"] = trickle(start)
    with pytest.raises(UnreadableImage, match="too slow"):
        fetch(f"{server.url}/a", timeout=0.2)


def test_certificates_are_verified(fetch, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with website(tls) as server:
        server.answers["/a"] = OK + b"Content-Length: 5\r\n\r\nhello"
        with pytest.raises(UnreadableImage, match="certificate verify failed"):
            fetch(f"{server.url}/a")
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert fetch(f"{server.url}/a") == b"hello"


def test_each_url_is_fetched_once_and_permission_is_not_remembered(engine, server, tmp_path):
    def put(id, number):
        engine.request("PUT", f"/{name}/_doc/{id}", {"url": f"{server.url}/{number}"})

    files = [paint(tmp_path / f"{number}.png", 100 + number) for number in range(3)]
    server.answers = {f"/{number}": OK + b"\r\n" + file.read_bytes() for number, file in enumerate(files)}
    name, palette = f"test-attach-{secrets.token_hex(4)}", Palette()
    palette.fingerprint = name  # Other tests paint the same pictures, and their embeddings would be reused.
    shop = Collection(name, engine, embedder=palette)
    try:
        for id, number in {"a": 0, "b": 1, "twin": 1, "dead": 9}.items():
            put(id, number)
        with pytest.raises(InputError, match=r"--allow-host 127\.0\.0\.1"):
            shop.attach(image_field="url")
        report = shop.attach(image_field="url", allow_host="127.0.0.1")
        assert (report.added, [skipped.path for skipped in report.skipped]) == (3, ["dead"])

        put("a", 0)
        put("new", 2)
        report = shop.attach()
        assert (report.added, report.unchanged, [one.path for one in report.skipped]) == (1, 2, ["dead", "new"])
        assert (sorted(server.asked), palette.images) == (["/0", "/1", "/9"], 2)
        assert ids(shop.search(image=files[0], k=1)) == ["a"]
    finally:
        engine.request("DELETE", f"/{name},quadlens.{name}.model?ignore_unavailable=true")
