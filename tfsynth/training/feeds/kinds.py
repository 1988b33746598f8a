"""Chooses the feed for a kind of data."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfsynth.sources import Source
from tfsynth.training.feeds.arrays import ArrayFeed, dense_arrays
from tfsynth.training.feeds.datasets import DatasetFeed
from tfsynth.training.feeds.feed import Feed
from tfsynth.training.feeds.sources import SourceFeed
from tfsynth.training.feeds.streams import IteratorFeed, SequenceFeed


class Data(NamedTuple):
    """Training or validation data, as ``model.fit`` takes it."""

    x: Any
    y: Any = None
    sample_weight: Any = None

    @property
    def is_batched(self) -> bool:
        """Whether ``x`` gives whole batches, with their labels and weights."""
        is_array = hasattr(self.x, "shape") or hasattr(self.x, "__array__")
        return not (is_array or tf.nest.is_nested(self.x))

    def check(self, name: str) -> None:
        """Refuse what is no data."""
        if self.x is None or isinstance(self.x, str | os.PathLike | type):
            raise TypeError(
                f"{name} must be arrays, a Dataset, a Sequence, a generator or a Source, such as "
                f"tfsynth.OneHot(16) or tfsynth.Records(path); got {self.x!r}."
            )
        if any(isinstance(leaf, int | float | str) for leaf in tf.nest.flatten(tuple(self))):
            raise TypeError(f"{name} has plain values in place of arrays. Use np.array(values).")
        if self.is_batched and (self.y is not None or self.sample_weight is not None):
            raise ValueError(
                f"y and sample_weight are for arrays. A {type(self.x).__name__} must give them in "
                "its batches, as (x, y) or (x, y, sample_weight)."
            )


def feed_for(
    data: Data, batch_size: int | None, steps: int | None, most: int | None, shuffle: Any
) -> Feed | None:
    """The feed for rounds of ``steps`` and ``most`` steps in all. None if only Keras has one."""
    x = data.x
    if isinstance(x, Source):
        return SourceFeed(x)
    if isinstance(x, tf.data.Dataset):
        return DatasetFeed(x, most)
    if isinstance(x, keras.utils.Sequence):
        has_workers = x.workers > 1 or x.use_multiprocessing
        return None if has_workers else SequenceFeed(x, bool(shuffle))
    if isinstance(x, Iterator):
        return IteratorFeed(x)
    arrays = None if shuffle == "batch" else dense_arrays(*data)
    return None if arrays is None else ArrayFeed(arrays, batch_size, steps, shuffle)
