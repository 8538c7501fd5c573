import hashlib
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest

from gnnrun.datasets import download
from gnnrun.errors import DataError
from tests.support import serve_http

BODY = b"0123456789" * 1000
URL = "https://publisher.invalid/file.bin"  # never called: the tests' mirror replaces it


@pytest.fixture(autouse=True)
def disable_retry_delay(monkeypatch):
    monkeypatch.setattr(download, "INITIAL_DELAY_SECONDS", 0)


@pytest.fixture
def server(monkeypatch):
    class Publisher(BaseHTTPRequestHandler):
        body, content_length, status, retry_after, requests = BODY, None, 200, None, ()
        failures = ()  # what the first requests get: a status, or "truncated" for half of the body

        def do_GET(self):
            failure = dict(enumerate(Publisher.failures)).get(len(Publisher.requests))
            Publisher.requests += (self.path,)
            self.send_response(failure if isinstance(failure, int) else Publisher.status)
            self.send_header("Content-Length", str(Publisher.content_length or len(Publisher.body)))
            if Publisher.retry_after:
                self.send_header("Retry-After", Publisher.retry_after)
            self.end_headers()
            self.wfile.write(Publisher.body[:5000] if failure == "truncated" else Publisher.body)

    monkeypatch.setattr(download, "_read_digests", lambda _: {hashlib.sha256(BODY).hexdigest()})
    with serve_http(Publisher) as address:
        monkeypatch.setenv("GNNRUN_MIRROR", address)
        yield Publisher


def test_downloads_once_with_a_bar_on_a_terminal(server, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert (
        download.fetch_file("set", URL).read_bytes()
        == download.fetch_file("set", URL).read_bytes()
        == BODY
    )
    assert server.requests == ("/set/file.bin",)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "failure", [{"body": b"other"}, {"content_length": 10**6}, {"status": 404}]
)
def test_a_failed_download_leaves_no_file(server, failure):
    for name, value in failure.items():
        setattr(server, name, value)
    with pytest.raises(DataError, match=r"save it as .*data/set/file\.bin"):
        download.fetch_file("set", URL)
    assert not list(Path("data/set").iterdir())


def test_a_busy_server_and_a_truncated_response_are_retried(server):
    server.failures = 503, "truncated"
    assert download.fetch_file("set", URL).read_bytes() == BODY
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("status", "words", "requests"), [(404, "Not Found", 1), (429, "Too Many Requests", 3)]
)
def test_the_error_gives_the_http_status(server, status, words, requests):
    server.status = status
    with pytest.raises(DataError, match=f"HTTP {status} {words}"):
        download.fetch_file("set", URL)
    assert len(server.requests) == requests


def test_a_changed_file_is_refused_and_kept(server):
    path = download.fetch_file("set", URL)
    path.write_bytes(b"edited")
    with pytest.raises(DataError, match="hash differs"):
        download.fetch_file("set", URL)
    assert path.read_bytes() == b"edited"


@pytest.mark.parametrize(("header", "expected_delay"), [("7", 7), ("not a time", 0)])
def test_retry_after_sets_the_delay(server, monkeypatch, header, expected_delay):
    delays = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=delays.append))
    server.failures, server.retry_after = (429,), header
    assert download.fetch_file("set", URL).read_bytes() == BODY
    assert delays == [expected_delay]


def test_a_long_retry_after_is_an_error(server):
    server.status, server.retry_after = 429, "3600"
    with pytest.raises(DataError, match="retry after 3600 s"):
        download.fetch_file("set", URL)
    assert len(server.requests) == 1
