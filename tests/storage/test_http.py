"""Reading from the usual kinds of web server, on loopback."""

import gzip
import http.server
import re
import threading
import urllib.parse
from pathlib import Path

import fsspec.asyn
import numpy as np
import pytest

import tfsynth
from tests.files.records import TARGETS, ids_in, numbered
from tfsynth import storage
from tfsynth.storage import http as web

SIGNATURE = "?key=a/b.c%2F%7e%40&until=0%3A0+1&sig=abc"
KINDS = ["plain", "forbidding", "signed", "no-length", "no-ranges"]
RELEASED = threading.Event()


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves the working directory at /KIND/."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        kind, _, name = self.path.partition("?")[0][1:].partition("/")
        name = urllib.parse.unquote(name)
        if kind == "silent":
            return RELEASED.wait()
        if kind == "moved":
            self.send_response(302)
            self.send_header("Location", f"/signed/{name}{SIGNATURE}")
            return self.end_headers()
        if kind == "broken":
            return self.send_error(503)
        if kind == "signed" and (self.command == "HEAD" or not self.path.endswith(SIGNATURE)):
            return self.send_error(403)
        if not Path(name).is_file():
            return self.send_error(403 if kind == "forbidding" else 404)
        data = Path(name).read_bytes()
        if kind == "no-identity" and not name.endswith(".gz"):
            data = gzip.compress(data)
        asked = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        ranged = asked and not kind.startswith("no-")
        self.send_response(206 if ranged else 200)
        if ranged:
            self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(data)}")
            data = data[int(asked[1]) : int(asked[2]) + 1]
        if kind == "no-identity":
            self.send_header("Content-Encoding", "gzip")
        if kind != "no-length":
            self.send_header("Content-Length", str(len(data)))
        self.send_header("Content-Type", "application/octet-stream")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET


@pytest.fixture(scope="module")
def url():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *arguments: None  # A client may hang up early.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        yield lambda kind, name: f"{root}/{kind}/{name}{SIGNATURE if kind == 'signed' else ''}"
        RELEASED.set()
        server.shutdown()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("target", TARGETS)
def test_records_are_read(url, kind, target):
    tfsynth.write(numbered(9), target, shards=1 if kind == "signed" else 2)
    assert ids_in(url(kind, target)) == [*range(9)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_file_can_seek(url, kind):
    Path("a.bin").write_bytes(data := np.random.default_rng(0).bytes(7_000_000))
    with storage.open_read(url(kind, "a.bin")) as file:
        for start in (6_000_000, 5, 6_999_990):
            file.seek(start)
            assert file.read(100) == data[start : start + 100]
    assert storage.size(url(kind, "a.bin")) == len(data)


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_is_read(url, kind):
    Path("t.csv").write_text("a,y\n1,0\n2,1\n3,0\n")
    assert tfsynth.Sample(url(kind, "t.csv")).rows == 3


def test_a_refusal_or_a_failure_is_not_a_missing_file(url):
    with pytest.raises(FileNotFoundError):
        tfsynth.inspect(url("plain", "a.rec"))
    with pytest.raises(PermissionError, match="403") as refusal:
        tfsynth.inspect(url("signed", "a.rec") + "-secret")
    assert "secret" not in str(refusal.value)
    with pytest.raises(OSError, match="503"):
        storage.exists(url("broken", "a.rec"))


def test_a_redirect_keeps_its_signature_and_a_name_may_need_escapes(url):
    tfsynth.write(numbered(3), "a.rec")
    tfsynth.write(numbered(3), "é b.rec")
    assert ids_in(url("moved", "a.rec")) == ids_in(url("signed", "é b.rec")) == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_a_content_encoding_is_no_damage(url, name):
    tfsynth.write(numbered(3), name)
    assert tfsynth.validate(url("no-identity", name)).bytes == Path(name).stat().st_size


def test_only_a_silent_server_ends_a_download(url, monkeypatch):
    monkeypatch.setattr(web, "_SILENT_SECONDS", 0.05)
    system = web.Http(url("silent", "a")).system
    type(system).clear_instance_cache()
    try:
        with pytest.raises(TimeoutError, match="was silent"), pytest.warns(match="Trying again"):
            storage.size(url("silent", "a"))
        system = web.Http(url("silent", "a")).system
        assert fsspec.asyn.sync(system.loop, system.set_session).timeout.total is None
    finally:
        type(system).clear_instance_cache()
