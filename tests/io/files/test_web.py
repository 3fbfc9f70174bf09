"""HTTP inputs, from a server on loopback that fails and changes on demand."""

import gzip
import http.server
import io
import threading
import time
from email.utils import formatdate
from pathlib import Path

import pytest

from hws import InputError
from hws.io.files import sources, web

LINES = [f"line {number}" for number in range(2000)]
TEXT = "".join(f"{line}\n" for line in LINES).encode()
ROWS = [{"a": n, "b": n / 2} for n in range(200)]


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        site = self.server
        site.requests.append((self.path, self.headers))
        fault = site.fault(len(site.requests), self.command)
        body, status, headers = site.body, 200, dict(site.marks)
        if fault == "drop":
            return
        if isinstance(fault, tuple):
            body, (status, headers) = b"", fault
        elif site.ranges and (wanted := self.headers["Range"]):
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
            body, status = body[first : last + 1], 206
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
        if fault == "cut":
            time.sleep(0.02)  # So that the client has a part of the body to go on from.


@pytest.fixture
def site(monkeypatch):
    for name in ("http_proxy", "no_proxy", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(web, "PAUSE_SECONDS", (0, 0, 0))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(body=TEXT, marks={"Last-Modified": formatdate(0, usegmt=True)}, ranges=True, requests=[])
        server.fault, server.url = lambda number, method: None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("fault", [(503, {}), (429, {"Retry-After": "0"}), "drop", "cut"])
def test_passing_faults_are_retried(files, site, ranges, fault):
    site.ranges, site.fault = ranges, lambda number, _: fault if number % 3 else None
    assert files.read(f"{site.url}/a.txt", 2) == LINES


@pytest.mark.parametrize("read", [io.BufferedReader.read, lambda file: "".join(io.TextIOWrapper(file)).encode()])
def test_small_reads_share_a_request(site, read):
    site.body = 20 * TEXT
    (source,) = sources.find(f"{site.url}/a.txt")
    site.requests.clear()
    with source.open() as file:
        assert read(file) == site.body
    assert len(site.requests) == 1


def test_retries_wait_as_asked_and_end(files, site, monkeypatch):
    pauses = []
    monkeypatch.setattr(web.time, "sleep", pauses.append)
    site.fault = lambda *_: (503, {"Retry-After": "7"})
    with pytest.raises(InputError, match=r"a.txt: the server answers 503 .*tried 4 times"):
        files.read(f"{site.url}/a.txt")
    assert pauses == [7, 7, 7] and len(site.requests) == 4
    site.fault = lambda *_: (503, {"Retry-After": formatdate(time.time() + 3600, usegmt=True)})
    with pytest.raises(InputError, match="asks to try again in 3"):
        files.read(f"{site.url}/a.txt")


def test_the_url_is_sent_as_given_also_after_a_redirect(files, site):
    given, moved = "/a%7Eb%3Ac/../é d.txt?sig=x%2Fy%3a%7E&q=a+b", "/b%7E.txt?sig=%2F%3A"
    site.fault = lambda *_: None if site.requests[-1][0] == moved else (302, {"Location": moved})
    assert files.read(site.url + given) == LINES
    assert {path for path, _ in site.requests} == {given.replace("é ", "%C3%A9%20"), moved}


def test_a_server_may_refuse_head_and_pack_its_answer(files, site):
    site.body, site.marks, site.ranges = gzip.compress(TEXT), {"Content-Encoding": "gzip"}, False
    site.fault = lambda _, method: (403, {}) if method == "HEAD" else None
    assert files.read(f"{site.url}/a.txt") == files.read(f"{site.url}/a.txt.gz") == LINES


@pytest.mark.parametrize(("no_proxy", "is_proxied"), [("", True), ("127.0.0.1", False)])
def test_proxies_are_honoured(files, site, monkeypatch, no_proxy, is_proxied):
    monkeypatch.setenv("http_proxy", site.url)
    monkeypatch.setenv("no_proxy", no_proxy)
    assert files.read(f"{site.url}/a.txt") == LINES
    assert {path for path, _ in site.requests} == {f"{site.url}/a.txt" if is_proxied else "/a.txt"}


def test_credentials_reach_the_server_and_nothing_else(files, site):
    url = f"{site.url}/a.txt?sig=hunter2".replace("//", "//ann:hunter2@")
    (part,) = files.readers(url, storage={"headers": {"X-Key": "k"}})
    assert {(sent["Authorization"], sent["X-Key"]) for _, sent in site.requests} == {("Basic YW5uOmh1bnRlcjI=", "k")}
    assert list(part.stamps()) == part.files() == [f"{site.url}/a.txt"]
    for fault in [(403, {}), (302, {"Location": "/a.txt?sig=hunter2"})]:
        site.fault = lambda *_, fault=fault: fault
        with pytest.raises(InputError, match=r"a.txt: ") as caught:
            files.read(url)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("mark", ["ETag", "Last-Modified", "Unknown"])
def test_the_stamp_changes_with_the_file(files, site, mark):
    def stamps():
        return files.readers(f"{site.url}/a.txt")[0].stamps()

    site.marks = {mark: '"1"'}
    before = stamps()
    assert stamps() == before
    site.body, site.marks = TEXT.upper(), {mark: '"2"'}
    assert stamps() != before


def test_the_stamp_of_an_etag_is_as_version_1_stored_it(files, site):
    site.marks["ETag"] = '"x"'
    stored = repr([len(TEXT), '"x"', "None", "None", "None"])
    assert files.readers(f"{site.url}/a.txt")[0].stamps() == {f"{site.url}/a.txt": stored}


@pytest.mark.parametrize("extension", ["txt", "csv", "jsonl", "parquet", "h5", "npy"])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_file_that_changes_after_the_plan_is_named(files, site, extension, ranges):
    site.body, site.ranges = Path(files.write(f"a.{extension}", ROWS)).read_bytes(), ranges
    (part,) = files.readers(f"{site.url}/a.{extension}")
    site.marks = {"Last-Modified": formatdate(9, usegmt=True)}
    with pytest.raises(InputError, match=f"a.{extension}: it changed"):
        next(part.generate())


def test_two_versions_are_not_joined_after_a_cut_though_the_server_names_none(files, site):
    site.marks = {}
    (part,) = files.readers(f"{site.url}/a.txt")

    first = len(site.requests) + 1

    def fault(number, _):
        site.body = TEXT if number == first else TEXT.upper()
        return "cut" if number == first else None

    site.fault = fault
    try:
        assert files.rows_of(part.generate()) == TEXT.decode().upper().splitlines()
    except InputError as error:  # Some of the first version had come.
        assert "it changed" in str(error)


def test_a_server_that_never_answers_is_given_up_sooner(files, site):
    site.fault = lambda *_: "drop"
    with pytest.raises(InputError, match=r"a.txt: .*tried 3 times"):
        files.read(f"{site.url}/a.txt")
