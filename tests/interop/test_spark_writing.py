"""Shards written by real Spark executors equal those of one thread."""

import os
import signal
import time
from pathlib import Path

import pytest

import tfsynth
from tests.examples import run_examples
from tests.files.records import TARGETS, contents
from tfsynth.adapters.blocks import block_records

pytestmark = pytest.mark.xdist_group("spark")


@pytest.mark.parametrize("target", TARGETS)
def test_spark_writes_the_same_bytes(spark, target):
    source = tfsynth.Gaussian(8, size=1000)
    tfsynth.write(source, f"one/{target}", shards=3, workers=1)
    tfsynth.write(source.replace(seed=1), f"spark/{target}", shards=2)
    tfsynth.write(source, f"spark/{target}", shards=3, spark=spark, overwrite=True)
    assert contents("spark") == contents("one")


def test_spark_copies_the_records_of_files(spark):
    files = tfsynth.write(tfsynth.Gaussian(8, size=100), "a.tfrecord", encoding="raw")
    copy = tfsynth.write(tfsynth.Records(files), "spark/a.tfrecord", shards=2, spark=spark)
    assert list(tfsynth.payloads(copy)) == list(tfsynth.payloads(files))


def test_spark_connect_writes_the_same_bytes(spark_connect):
    source, options = tfsynth.Gaussian(8, size=1000), {"shards": 3, "shard_name": "{index}.rec"}
    tfsynth.write(source, "one/a.rec", workers=1, **options)
    tfsynth.write(source, "spark/a.rec", spark=spark_connect, **options)
    assert contents("spark") == contents("one")


def test_a_users_source_survives_a_killed_task_and_a_duplicate_attempt(spark, tmp_path):
    driver, notes = os.getpid(), tmp_path / "notes"
    notes.mkdir()
    block = block_records(4 * 1024)

    class Unlucky(tfsynth.Source):
        def generate(self, rng, index):
            return rng.uniform("x", [1024])

        def records(self, start, stop):
            if os.getpid() != driver and start == block:  # the second block of the first shard
                if not (notes / "killed").exists():
                    (notes / "killed").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                # While this attempt is midway, a twin writes the same shard from start to end.
                if not (notes / "twin").exists():
                    (notes / "twin").touch()
                    tfsynth.write(self, tmp_path / "spark/a.tfrecord", shards=2, only=[0])
                    time.sleep(0.1)
            return super().records(start, stop)

    source = Unlucky(size=5 * block)
    tfsynth.write(source, "one/a.tfrecord", shards=2, workers=1)
    tfsynth.write(source, "spark/a.tfrecord", shards=2, spark=spark)
    assert sorted(os.listdir(notes)) == ["killed", "twin"]
    assert contents("spark") == contents("one")


def test_a_task_that_keeps_failing_gives_its_own_error(spark):
    driver = os.getpid()

    class Broken(tfsynth.Bits):
        def records(self, start, stop):
            assert os.getpid() == driver, "only works at home"
            return super().records(start, stop)

    with pytest.raises(RuntimeError, match="failed with AssertionError: only works at home"):
        tfsynth.write(Broken(size=4), "a.rec", spark=spark)
    assert os.listdir() == []


def test_the_command_line_and_the_docs_use_the_session(spark, cli):
    master = spark.sparkContext.master
    status, out, _ = cli("write", "bits", "--size", 10, "--shards", 2, "--spark", master, "a.rec")
    assert (status, tfsynth.validate("a.rec").records) == (0, 10), out
    run_examples("docs/scale-out.md", needs="spark", replace={"spark.stop()": ""})
    assert Path("big/_train.tfrecord.json").exists()
