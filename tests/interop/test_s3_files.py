"""Record files on a real S3 server, with faults put in by a proxy in front of it."""

import http.client
import http.server
import os
import sys
import threading
from urllib.parse import parse_qs, unquote

import boto3
import numpy as np
import pytest
from s3fs import S3FileSystem

import tfsynth
from tests.examples import run_examples
from tests.files.records import ids_in, numbered
from tests.storage.contract import StorageContract, files_under
from tfsynth import storage

pytestmark = pytest.mark.xdist_group("s3")


@pytest.fixture
def folder(s3, tmp_path):
    return f"{s3}/{tmp_path.name}"


@pytest.fixture
def proxy(s3, monkeypatch):
    """Answers a request with the status that ``proxy.fault(request)`` gives, if it gives one."""
    upstream = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if status := server.fault(self):
                code = "SlowDown" if status == 503 else "AccessDenied"
                data = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
                headers = [("Content-Length", len(data))]
            else:
                connection = http.client.HTTPConnection(upstream)
                connection.request(self.command, self.path, body, dict(self.headers))
                answer = connection.getresponse()
                status, headers, data = answer.status, answer.getheaders(), answer.read()
                server.downloaded += len(data)
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data * (self.command != "HEAD"))

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.fault, server.downloaded = lambda request: None, 0
    server.upstream = f"http://{upstream}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
    S3FileSystem.clear_instance_cache()
    yield server
    S3FileSystem.clear_instance_cache()
    server.shutdown()


class TestS3(StorageContract):
    """It takes the fixture ``folder`` from this module."""


def allowed(request, prefix):
    """Whether a policy that is limited to a prefix allows the request."""
    path, _, query = request.path.partition("?")
    key = path.strip("/").partition("/")[2] or parse_qs(query).get("prefix", [""])[0]
    return key.startswith(prefix)


@pytest.mark.parametrize("hides_absent_keys", [False, True])
def test_a_role_that_is_limited_to_a_prefix_writes_and_reads(folder, proxy, hides_absent_keys):
    bucket, prefix = folder.removeprefix("s3://").split("/")
    client = boto3.client("s3", endpoint_url=proxy.upstream)

    def policy(request):
        if hides_absent_keys and request.command in ("HEAD", "GET") and "?" not in request.path:
            key = unquote(request.path).removeprefix(f"/{bucket}/")
            found = client.list_objects_v2(Bucket=bucket, Prefix=key).get("Contents", [])
            if key not in [each["Key"] for each in found]:
                return 403
        return None if allowed(request, f"{prefix}/") else 403

    proxy.fault = policy
    tfsynth.write(numbered(3), f"{folder}/a.rec")
    tfsynth.write(numbered(5), f"{folder}/a.rec", shards=2, overwrite=True)
    assert ids_in(f"{folder}/a.rec") == ids_in(folder) == [*range(5)]


@pytest.mark.parametrize("options", [{"shards": 2}, {"manifest": False}])
def test_a_role_that_may_only_get_objects_reads(folder, proxy, options):
    files = tfsynth.write(numbered(5), f"{folder}/a.rec", **options)
    storage.save(f"{folder}/t.csv", b"a,y\n1,0\n2,1\n")
    keys = tuple(storage.list_folder(folder))
    proxy.fault = lambda request: (
        None if request.path.endswith(tuple(f"/{k}" for k in keys)) else 403
    )
    assert ids_in(f"{folder}/a.rec") == ids_in(files.paths) == [*range(5)]
    assert tfsynth.Sample(f"{folder}/t.csv").rows == 2


def test_wrong_credentials_are_not_a_missing_bucket(folder, proxy):
    proxy.fault = lambda request: 403
    for use in (tfsynth.read, lambda path: tfsynth.write(numbered(1), path)):
        with pytest.raises(PermissionError, match="Check the credentials"):
            use(f"{folder}/a.rec")


def test_a_passing_503_is_tried_again(folder, proxy):
    seen = set()

    def once_per_method(request):
        first = request.command not in seen
        seen.add(request.command)
        return 503 if first else None

    proxy.fault = once_per_method
    tfsynth.write(numbered(5), f"{folder}/a.rec")
    assert ids_in(f"{folder}/a.rec") == [*range(5)]
    assert seen >= {"PUT", "GET", "HEAD"}


def test_an_interrupted_upload_publishes_nothing_and_spares_the_old_set(folder, proxy):
    tfsynth.write(numbered(5), f"{folder}/a.tfrecord")
    before = files_under(folder)
    proxy.fault = lambda request: 403 if "partNumber=2" in request.path else None
    with pytest.raises(PermissionError):
        tfsynth.write(
            {"x": np.zeros((110, 250_000), "float32")}, f"{folder}/a.tfrecord", overwrite=True
        )
    assert files_under(folder) == before


def test_reading_starts_before_the_download_ends(folder, proxy):
    files = tfsynth.write({"x": np.zeros((60, 250_000), "float32")}, f"{folder}/a.tfrecord")
    next(iter(tfsynth.read(files, batch_size=1)))
    assert 0 < proxy.downloaded < files.bytes / 2


def test_a_listing_of_over_a_thousand_objects_is_complete(folder):
    client, (bucket, prefix) = boto3.client("s3"), folder.removeprefix("s3://").split("/")
    for number in range(1003):
        client.put_object(Bucket=bucket, Key=f"{prefix}/a-{number:05}-of-01004.rec", Body=b"")
    with pytest.raises(FileNotFoundError, match=r"a-01003-of-01004.rec: is missing from its set\."):
        tfsynth.payloads(f"{folder}/a.rec")


def test_a_missing_bucket_or_driver_is_named(s3, monkeypatch):
    for use in (tfsynth.read, lambda path: tfsynth.write(numbered(1), path)):
        with pytest.raises(OSError, match="The bucket s3://no-such-bucket does not exist"):
            use("s3://no-such-bucket/a.rec")
    code = "import sys; sys.modules['s3fs'] = None; from tfsynth.cli import main; main()"
    done = os.popen(f'{sys.executable} -c "{code}" inspect {s3}/a.rec 2>&1').read()
    assert "tfsynth[s3]" in done
    assert "Traceback" not in done


def test_the_examples_in_the_docs_run(folder):
    run_examples("docs/storage.md", needs="s3", replace={"s3://my-bucket": folder})
