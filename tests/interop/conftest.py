"""Real servers on loopback, started once for all the tests that use them."""

import os

import pytest

from tests.interop.postgres import running_postgres
from tests.interop.spark import running_spark

collect_ignore = ["old_models.py"]  # a script for another Keras


@pytest.fixture(scope="session")
def postgres():
    """The SQLAlchemy URL of an empty PostgreSQL database."""
    with running_postgres() as url:
        yield url


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Two executor processes. Tests that use it carry ``pytest.mark.xdist_group("spark")``."""
    with running_spark(tmp_path_factory.mktemp("spark"), connect=True) as session:
        yield session


@pytest.fixture
def spark_connect(spark, monkeypatch):
    """A Spark Connect session on the same cluster."""
    from pyspark.sql.connect.session import SparkSession

    port = spark.conf.get("spark.connect.grpc.binding.port")
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")  # as `builder.remote` does
    session = SparkSession(f"sc://127.0.0.1:{port}")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def s3():
    """The URL of a bucket on a moto server, which this process and its children are set to use."""
    import boto3
    from moto.server import ThreadedMotoServer
    from s3fs import S3FileSystem

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    settings = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "S3_ENDPOINT": endpoint,  # for tensorflow-io
        "NO_PROXY": ",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")])),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        for name, value in settings.items():
            patch.setenv(name, value)
        S3FileSystem.clear_instance_cache()
        boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket="tfsynth-tests")
        yield "s3://tfsynth-tests"
        S3FileSystem.clear_instance_cache()
    server.stop()
