"""Spark DataFrames. The executors write one as Parquet, once, and it is read from there."""

import os
import shutil
import tempfile
import uuid
import weakref

from tfsynth import storage
from tfsynth.arguments import suggestion
from tfsynth.tables.backends.base import require_distinct_names
from tfsynth.tables.backends.parquet import ParquetTable
from tfsynth.tables.descriptions import Spark
from tfsynth.tables.paths import find_files

_NAME = "The Spark DataFrame"


class SparkTable(ParquetTable):
    """The Parquet copy of a frame, which is removed when this table is no longer in use."""

    def __init__(self, spark: Spark, limit: int | None) -> None:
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
            # A bare path would mean the cluster's default file system.
            frame.write.parquet(f"file://{folder}" if storage.is_local(folder) else folder)
            super().__init__(_NAME, find_files(folder))
        except BaseException:
            remove()
            raise

    def where(self, row: int) -> str:
        return f"{self.name}: row {row:,}"


def _new_folder(spark: Spark) -> str:
    parent = spark.folder
    if parent is None:
        master = spark.frame.sparkSession.conf.get("spark.master", "")
        if not master.startswith("local") or "connect" in type(spark.frame).__module__:
            raise ValueError(
                "A Spark DataFrame is read through a Parquet copy, which on a cluster needs a "
                "place that the executors and this process all reach. Pass one, as in "
                "tfsynth.Spark(frame, key='id', folder='s3a://bucket/scratch')."
            )
        parent = tempfile.gettempdir()
    return storage.join(storage.absolute(storage.as_text(parent)), f"tfsynth-{uuid.uuid4().hex}")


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
