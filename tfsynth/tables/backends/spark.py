"""Spark DataFrames. The executors write one as Parquet, once, and it is read from there."""

import itertools
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfsynth import storage
from tfsynth.arguments import suggestion
from tfsynth.tables.backends.base import require_distinct_names
from tfsynth.tables.backends.parquet import ParquetTable
from tfsynth.tables.descriptions import Spark
from tfsynth.tables.paths import find_files

_NAME = "The Spark DataFrame"


class SparkTable(ParquetTable):
    """The Parquet copy of a frame, which is removed when this table is no longer in use."""

    _is_copy = True

    def __init__(self, spark: Spark, limit: int | None, exact: bool) -> None:
        frame = spark.frame
        require_distinct_names(_NAME, frame.columns, "Rename them.")
        if spark.key:
            for column in spark.key:
                if column not in frame.columns:
                    hint = suggestion(column, frame.columns)
                    raise ValueError(f"{_NAME} has no column {column!r}.{hint}")
            # Rows that share a key are ordered by their other cells, never by their partition.
            others = [
                name for name, kind in frame.dtypes if name not in spark.key and _has_order(kind)
            ]
            frame = frame.orderBy(*map(_quoted, (*spark.key, *others)))
        if limit is not None:
            frame = frame.limit(limit)
        folder = _new_folder(spark)
        remove = weakref.finalize(self, _remove, folder, os.getpid())
        try:
            if spark.folder is None and _is_connect(frame):
                _download(frame, folder)
            else:  # A bare path would mean the cluster's default file system.
                frame.write.parquet(storage.hadoop_url(folder))
            super().__init__(_NAME, find_files(folder), exact)
        except BaseException:
            remove()
            raise

    def where(self, row: int) -> str:
        return f"{self.name}: row {row:,}"


def _new_folder(spark: Spark) -> str:
    parent = spark.folder
    if parent is None:
        settings = spark.frame.sparkSession.conf
        if not (_is_connect(spark.frame) or settings.get("spark.master", "").startswith("local")):
            raise ValueError(
                "A Spark DataFrame is read through a Parquet copy, which on a cluster needs a "
                "place that the executors and this process all reach. Pass one, as in "
                "tfsynth.Spark(frame, key='id', folder='s3a://bucket/scratch')."
            )
        parent = tempfile.gettempdir()
    return storage.join(storage.absolute(storage.as_text(parent)), f"tfsynth-{uuid.uuid4().hex}")


def _is_connect(frame: Any) -> bool:
    return "connect" in type(frame).__module__


def _download(frame: Any, folder: str) -> None:
    """Copy the rows through the session, whose server may share no storage with this machine."""

    def serialized(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as stream:
                stream.write(batch)
            yield pa.record_batch({"part": pa.array([sink.getvalue().to_pybytes()])})

    rows = frame.mapInArrow(serialized, "part binary").toLocalIterator()
    parts = (pa.ipc.open_stream(row.part).read_all() for row in rows)
    if (first := next(parts, None)) is None:
        raise ValueError(f"{_NAME} has no rows.")
    os.mkdir(folder)
    with pq.ParquetWriter(os.path.join(folder, "rows.parquet"), first.schema) as writer:
        for part in itertools.chain([first], parts):
            writer.write_table(part)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() != owner:
        return
    if storage.is_local(folder):
        shutil.rmtree(folder, ignore_errors=True)
        return
    for name in storage.list_folder(folder):
        storage.remove(storage.join(folder, name))
    storage.remove_folder(folder)


def _has_order(kind: str) -> bool:
    return "map<" not in kind and "variant" not in kind


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
