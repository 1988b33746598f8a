"""Shards as Spark tasks. Only the source's recipe goes out, and only listings come back."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from tfsynth import storage
from tfsynth.adapters.intake import feed_of
from tfsynth.files.filenames import Target
from tfsynth.files.manifest import ShardInfo
from tfsynth.files.writer.shard import Job

_PRIVATE_SCHEMES = ("memory://", "ram://")


def check(session: Any, target: Target) -> None:
    """Refuse what cannot work, before anything is written."""
    if not hasattr(type(session), "sparkContext") and not hasattr(session, "parallelize"):
        raise TypeError(f"spark must be a SparkSession, got {session!r}.")
    if str(target).startswith(_PRIVATE_SCHEMES):
        raise ValueError(
            f"Spark's executors cannot reach {target}, which is this process's memory."
        )


def write_shards(session: Any, job: Job, source: Any, numbers: Sequence[int]) -> list[ShardInfo]:
    # Executors have working directories of their own.
    job = dataclasses.replace(job, target=Target.of(storage.absolute(str(job.target))))
    context = getattr(session, "sparkContext", session)

    def task(number: int) -> ShardInfo:
        if not storage.exists(job.target.beside(job.target.marker_name)):
            raise FileNotFoundError(
                f"This executor does not see the write to {job.target}. With spark=, the path must "
                "be a URL or a folder that all machines share."
            )
        return job.write(feed_of(source, batched=True), number)

    try:
        return context.parallelize(numbers, len(numbers)).map(task).collect() if numbers else []
    except Exception as error:
        # The task's own error lies within pages of Java's traceback.
        if cause := re.search(r"^[\w.]+Error: .*", str(error), re.MULTILINE):
            advice = "Finished shards are kept; pass resume=True to go on from them."
            raise RuntimeError(f"A Spark task failed with {cause[0]} {advice}") from error
        raise
