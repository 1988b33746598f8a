"""Shards as Spark tasks. Only the source's recipe goes out, and only sizes and checksums return."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tfsynth import storage
from tfsynth.adapters.blocks import Blocks
from tfsynth.files.filenames import Target
from tfsynth.files.manifest import ShardInfo

_PRIVATE_SCHEMES = ("memory://", "ram://")


def check(session: Any, target: Target) -> None:
    """Refuse what cannot work, before anything is written."""
    if not hasattr(session, "range"):
        raise TypeError(f"spark must be a SparkSession, got {session!r}.")
    if str(target).startswith(_PRIVATE_SCHEMES):
        raise ValueError(
            f"Spark's executors cannot reach {target}, which is this process's memory."
        )


def write_shards(
    session: Any,
    target: Target,
    write: Callable[..., ShardInfo],
    blocks: Callable[[], Blocks],
    records: int,
    numbers: Sequence[int],
) -> list[ShardInfo]:
    """One task for each number. Spark Connect has no RDDs, so the tasks map a DataFrame."""

    def task(batches: Iterator[Any]) -> Iterator[Any]:
        import pyarrow as pa

        if not storage.exists(target.marker_path):
            raise FileNotFoundError(
                f"This executor does not see the write to {target}. With spark=, the path must "
                "be a URL or a folder that all machines share."
            )
        for place in [place for batch in batches for place in batch["id"].to_pylist()]:
            shard = write(blocks(), records, numbers[place])
            yield pa.record_batch({"id": [place], "shard": [json.dumps(shard.to_json())]})

    if not numbers:
        return []
    if hasattr(session, "parallelize"):  # a SparkContext
        from pyspark.sql import SparkSession

        session = SparkSession(session)
    try:
        places = session.range(len(numbers), numPartitions=len(numbers))
        rows = places.mapInArrow(task, "id long, shard string").collect()
    except Exception as error:
        # The task's own error lies within pages of Java's traceback.
        if cause := re.search(r"^[\w.]+Error: .*", str(error), re.MULTILINE):
            advice = "Finished shards are kept; pass resume=True to go on from them."
            raise RuntimeError(f"A Spark task failed with {cause[0]} {advice}") from error
        raise
    return [ShardInfo.from_json(json.loads(text)) for _, text in sorted(rows)]
