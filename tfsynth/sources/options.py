"""The options that every source takes."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import tensorflow as tf

from tfsynth import arguments

# Indices are int64, and need room for a block beyond the last one.
MAX_RECORDS = 2**62


class Options(TypedDict, total=False):
    """The keyword arguments of every source.

    Args:
        size: Records in an epoch, or None for one endless epoch.
        batch_size: Records in a batch.
        drop_remainder: Whether to leave out a short last batch.
        seed: Picks the records. It does not change a task's hidden parameters.
        split: Any name. Another split is an independent draw from the same task.
        fresh: True makes each pass over a Dataset the next epoch, and False never moves on. By
            default only the split "train" moves: in training, and with each pass over a Dataset
            of stored records. A Dataset of synthetic records gives the same ones on every pass.
        epoch: The first epoch.
        skip: The records of the first epoch that are done already, counted over all workers.
        shard: `(index, count)`, to compute only batches `index`, `index + count` and so on.
        start: Batches to skip, with `size=None`.
    """

    size: int | float | None
    batch_size: int
    drop_remainder: bool
    seed: int
    split: str
    fresh: bool | None
    epoch: int
    skip: int
    shard: tuple[int, int] | None
    start: int
    workers: int
    use_multiprocessing: bool
    max_queue_size: int


DEFAULTS: dict[str, Any] = {
    "size": 100_000,
    "batch_size": 32,
    "drop_remainder": False,
    "seed": 0,
    "split": "train",
    "fresh": None,
    "epoch": 0,
    "skip": 0,
    "shard": None,
    "start": 0,
}

# Any Keras Sequence takes these. A forked TensorFlow hangs, and Keras' threads read across the end
# of an epoch, so they change nothing here; Keras reads ahead of a single worker by itself.
IGNORED = ("workers", "use_multiprocessing", "max_queue_size")


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """Every option, with its default if it was not given."""
    asked = DEFAULTS | dict(given)
    size, fresh, split = asked["size"], asked["fresh"], asked["split"]
    if not isinstance(split, str):
        raise TypeError(f"split must be a name, such as 'train' or 'validation'; got {split!r}.")
    options: dict[str, Any] = {
        "size": None if size is None else arguments.integer(1, MAX_RECORDS, size=size),
        "batch_size": arguments.positive(batch_size=asked["batch_size"]),
        "drop_remainder": arguments.flag(drop_remainder=asked["drop_remainder"]),
        "seed": arguments.integer(0, 2**64 - 1, seed=asked["seed"]),
        "split": split,
        "fresh": None if fresh is None else arguments.flag(fresh=fresh),
        "epoch": arguments.integer(0, 2**62, epoch=asked["epoch"]),
        "skip": arguments.integer(0, MAX_RECORDS, skip=asked["skip"]),
        "shard": arguments.shard_pair(asked["shard"]),
        "start": arguments.integer(0, start=asked["start"]),
    }
    if options["start"] and size is not None:
        raise ValueError(
            "start skips batches of an endless source; pass size=None with it, or use skip= to "
            "begin at a later record."
        )
    if options["start"] and options["skip"]:
        raise ValueError("start and skip both say where to begin; leave start out.")
    if size is not None and options["skip"] > options["size"]:
        raise ValueError(
            f"skip={options['skip']:,} is more than the {options['size']:,} records of an epoch; "
            "count whole epochs with epoch=."
        )
    return options


def checked_dtype(dtype: Any, allowed: Sequence[str]) -> str:
    """The name of a type that was given by name, or as a NumPy or TensorFlow type."""
    if not isinstance(dtype, str):
        with contextlib.suppress(TypeError):
            dtype = tf.as_dtype(dtype).name
    return arguments.one_of(allowed, dtype=dtype)
