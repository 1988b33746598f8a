import gc
import pickle
from pathlib import Path

import pytest

import tfsynth
from tests.examples import run_examples
from tests.tables.previews import preview_table
from tests.tables.streams import assert_same_stream, numbered
from tfsynth import Sample, Spark
from tfsynth.tables import is_table

pytestmark = pytest.mark.xdist_group("spark")

FRAME = numbered(2000)


@pytest.fixture
def frame(spark):
    """``FRAME``, made on the executors."""
    kind = "array('setosa', 'versicolor', 'virginica')[id * 7 % 3] AS kind"
    cells = ["id AS row", "id / 2 AS half", "id % 2 = 1 AS odd", kind]
    return spark.range(len(FRAME), numPartitions=3).selectExpr(*cells)


def test_the_stream_is_that_of_parquet_whatever_the_partitioning(frame):
    FRAME.to_parquet("t.parquet")
    expected = Sample("t.parquet", holdout=0.1)
    assert is_table(frame)
    assert_same_stream(Sample(frame, holdout=0.1), expected)
    scattered = Sample(Spark(frame.repartition(5, "half"), key="row"), holdout=0.1, buffer=1)
    assert_same_stream(pickle.loads(pickle.dumps(scattered)), expected)


@pytest.mark.parametrize("folder", [None, "scratch"])
def test_a_spark_connect_frame_is_a_table(spark_connect, folder):
    frame = spark_connect.createDataFrame(FRAME).repartition(3)
    assert is_table(frame)
    assert_same_stream(Sample(Spark(frame, key="row", folder=folder)), Sample(FRAME))


def test_a_frame_converts_to_the_bytes_of_the_same_rows_in_pandas(frame):
    tfsynth.convert(frame, "spark.tfrecord", floats="exact")
    tfsynth.write(FRAME, "pandas.tfrecord", floats="exact")
    assert Path("spark.tfrecord").read_bytes() == Path("pandas.tfrecord").read_bytes()


def test_rows_that_share_a_key_have_one_order_too(frame):
    scattered = frame.repartition(4).withColumnRenamed("kind", "a.`kind`")
    found = preview_table(Spark(scattered, key="a.`kind`"), 50)
    assert found["row"].to_pylist() == FRAME.sort_values(["kind", "row"]).row[:50].tolist()


def test_no_rows_pass_through_the_driver_and_the_copy_is_removed(spark, frame):
    status = spark.sparkContext._jsc.sc().statusStore()
    wide = spark.range(200_000).selectExpr("id", "rand(1) AS x", "rand(2) AS y")
    spark.sparkContext.setJobGroup("sample", "")
    source = Sample(Spark(wide, folder="scratch"), buffer="100KB")
    tracker = spark.sparkContext.statusTracker()
    jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup("sample"))
    stages = [status.lastStageAttempt(stage) for job in jobs for stage in job.stageIds]
    assert sum(stage.outputRecords() for stage in stages) == source.rows == 200_000
    assert sum(stage.resultSize() for stage in stages) < 100_000
    assert source.fetches and list(Path("scratch").glob("*/*.parquet"))
    del source
    gc.collect()
    assert not list(Path("scratch").iterdir())


def test_mistakes_are_named(frame):
    with pytest.raises(ValueError, match="Did you mean 'row'"):
        Sample(Spark(frame, key="rows"))
    with pytest.raises(TypeError, match="must be a Spark DataFrame"):
        Spark(FRAME)


def test_the_examples_of_the_manual(spark):
    run_examples("docs/tables.md", "spark", {"s3a://bucket/scratch": "scratch"})
