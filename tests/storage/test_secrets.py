"""Every kind of secret in a URL, crossed with every place that shows or stores a location."""

import base64
import contextlib
import http.server
import io
import json
import pickle
import socket
import threading
import traceback
import warnings
from pathlib import Path

import pandas as pd
import pytest

import tfsynth
from tests.files.records import contents, numbered
from tfsynth.cli import main

SECRET = "hunter2"
KINDS = {
    "password": "http://ann:hunter2%2Fx@{host}/{name}",
    "token as the user": "http://hunter2@{host}/{name}",
    # S3's, Google's and Azure's signatures, and a plain token
    "presigned": "http://{host}/{name}?X-Amz-Credential=hunter2%2Fs3&X-Amz-Signature=hunter2"
    "&X-Goog-Signature=hunter2&sp=r&sig=hunter2%3D&access_token=hunter2",
}
DATABASES = [
    "postgresql://ann:hunter2@{host}/shop",
    "postgresql://ann:1/hunter2?x@{host}/shop",
    "postgresql://{host}/shop?user=ann&password=hunter2",
]


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves the folder "www" to those who know the secret."""

    def __init__(self, *arguments):
        super().__init__(*arguments, directory="www")

    def log_message(self, *arguments):
        pass

    def send_head(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if SECRET not in f"{self.path} {login}" or "forbidden" in self.path:
            return self.send_error(403)
        return super().send_head()


@pytest.fixture(scope="module")
def host():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *arguments: None  # A client may hang up early.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield "{}:{}".format(*reserved.getsockname())


@pytest.fixture
def _files():
    tfsynth.write(numbered(4), "www/a.rec", index=True)
    tfsynth.write(numbered(4), "www/b.tfrecord", manifest=False)
    Path("www/cut.tfrecord").write_bytes(Path("www/b.tfrecord").read_bytes()[:-3])
    table = pd.DataFrame({"v": [1, 2, 3, 4], "y": [0, 1, 0, 1]})
    table.to_csv("www/t.csv", index=False)
    table.to_parquet("www/t.parquet")
    Path("www/uneven.csv").write_text("v,y\n1,0\n2,1,3,4\n")
    Path("www/junk.parquet").write_text("PAR1 junk")
    tfsynth.Schema({"v": "int64"}).save("www/schema.json")


class Own(tfsynth.Source):
    def __init__(self, url, **options):
        super().__init__(**options)

    def generate(self, rng, index):
        return index


def shown(thing):
    html = thing._repr_html_() if hasattr(thing, "_repr_html_") else ""
    known = [getattr(thing, name, None) for name in ("paths", "info")]
    return f"{thing} {thing!r} {html} {known}"


def stored(source):
    """All that a source shows and writes. Its pickle still reaches the files."""
    copy = pickle.loads(pickle.dumps(source))
    tfsynth.write(copy, "out/a.tfrecord", shards=2, only=[0], overwrite=True)
    unfinished = contents("out")
    tfsynth.write(copy, "out/a.tfrecord", shards=2, resume=True)
    texts = [shown(source), shown(copy), unfinished, contents("out")]
    with contextlib.suppress(TypeError):
        texts.append(pickle.dumps(source.get_config()))
    return texts


def failure(call, *arguments, **options):
    with pytest.raises(Exception) as caught:
        result = call(*arguments, **options)
        list(result)
    return [*traceback.format_exception(caught.value), repr(caught.value), vars(caught.value)]


def command(*arguments, status=0):
    output = io.StringIO()
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        pytest.raises(SystemExit) as ended,
    ):
        main(arguments)
    assert ended.value.code == status, output.getvalue()
    return output.getvalue()


READERS = [tfsynth.Records, tfsynth.read, tfsynth.payloads, tfsynth.validate, tfsynth.like]
PLACES = {
    "Records": lambda url: stored(tfsynth.Records(url("a.rec"))),
    "a list": lambda url: stored(tfsynth.Records([url("b.tfrecord")] * 2)),
    "FileSet": lambda url: [
        shown(files := tfsynth.validate(url("a.rec"))),
        json.dumps(files.paths),
        shown(tfsynth.Records(files)),
    ],
    "composites": lambda url: [
        stored(tfsynth.Mixture([view := tfsynth.Records(url("a.rec")).select([1, 2])] * 2)),
        shown(tfsynth.Concat([view]).map(lambda rng, batch: batch)),
        view.origins(0, 2),
    ],
    "Sample": lambda url: [
        stored(source := tfsynth.Sample(url("t.csv"))),
        shown(source.encoder),
        source.origins(0, 2),
        shown(tfsynth.Sample(url("t.parquet"))),
        shown(tfsynth.CSV(url("t.csv"))),
        shown(tfsynth.Sample(tfsynth.CSV(url("t.csv"))).get_config()),
    ],
    "mocks": lambda url: [
        (shown(source), source.get_config())
        for source in (tfsynth.Like(url("a.rec")), tfsynth.FromSchema(url("schema.json")))
    ],
    "a source of your own": lambda url: [shown(Own(url("a"))), Own(url("a")).get_config()],
    "convert": lambda url: [
        *(shown(tfsynth.convert(url(name), f"out/{name}.rec")) for name in ("a.rec", "t.csv")),
        contents("out"),
    ],
    "bad records": lambda url: [
        *(failure(reader, url(name)) for reader in READERS for name in ("absent", "cut.tfrecord")),
        *(failure(tfsynth.inspect, url(name)) for name in ("forbidden", "t.csv", "*.none")),
        failure(tfsynth.read, url("a.rec"), split="test"),
        failure(tfsynth.Records, url("a.rec"), schema={"other": "int64"}),
        len(list(tfsynth.payloads(url("cut.tfrecord"), on_error="skip"))),
    ],
    "bad tables": lambda url: [
        failure(tfsynth.Sample, url(name))
        for name in ("absent.csv", "forbidden.csv", "uneven.csv", "junk.parquet", "a.rec")
    ],
    "other bad files": lambda url: [
        failure(call, url(name))
        for call in (tfsynth.Schema, tfsynth.TableEncoder.load, tfsynth.like, tfsynth.to_table)
        for name in ("absent.json", "absent.keras", "junk.parquet")
    ],
    "bad targets": lambda url: [
        failure(tfsynth.write, numbered(1), url("a.rec")),
        failure(tfsynth.write, numbered(1), url("a.unknown")),
        failure(tfsynth.write_mindrecord, numbered(1), url("a.gz")),
        failure(tfsynth.write_tfds, {"train": numbered(1)}, url("forbidden"), name="a"),
        failure(tfsynth.Schema({"v": "int64"}).save, url("forbidden/")),
    ],
    "commands": lambda url: [
        command("inspect", url("a.rec")),
        command("inspect", "--json", url("a.rec"), url("a.rec")),
        command("validate", url("a.rec")),
        command("validate", url("cut.tfrecord"), status=1),
        command("convert", url("t.csv"), "out/t.rec"),
        command("convert", "www/a.rec", url("a.unknown"), status=2),
    ],
}


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("place", PLACES)
def test_no_place_shows_or_stores_a_secret(host, kind, place):
    with warnings.catch_warnings(record=True, action="always") as warned:
        found = PLACES[place](lambda name: KINDS[kind].format(host=host, name=name))
    assert_hidden([found, [str(each.message) for each in warned]])


@pytest.mark.parametrize("url", DATABASES)
def test_a_databases_password_is_never_shown(closed_port, url):
    table = tfsynth.SQL(url := url.format(host=closed_port), "orders")
    assert_hidden([shown(table), failure(tfsynth.Sample, table), failure(tfsynth.Sample, url)])


def test_a_server_that_is_down_is_named_without_the_secret(closed_port):
    for url in (KINDS["presigned"], "ftp://ann:hunter2@{host}/{name}"):
        assert_hidden(failure(tfsynth.inspect, url.format(host=closed_port, name="a.rec")))


def assert_hidden(found):
    before, leak, after = str(found).partition(SECRET)
    assert not leak, f"{before[-500:]}{leak}{after[:100]}"
