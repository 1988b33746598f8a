"""Which records make up which batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth.sources.options import MAX_RECORDS


@dataclass(frozen=True)
class Batching:
    """The batches that one consumer gets of an epoch, numbered from 0.

    After its first ``skip`` records, the epoch is cut into *steps* of ``batch_size * replicas``
    records, of which a shard takes every ``shards``-th. Without ``tf.distribute`` a step is a
    batch. With it, a step has one batch for each replica, and a worker takes ``own_replicas`` of
    them from ``first_replica`` on.
    """

    size: int | None
    batch_size: int
    drop_remainder: bool = False
    shard: int = 0
    shards: int = 1
    skip: int = 0
    replicas: int = 1
    first_replica: int = 0
    own_replicas: int = 1

    def check(self) -> None:
        """Refuse options that leave no batch."""
        if self.count > 0:
            return
        if self.size is None:
            raise ValueError("start or skip lies beyond record 2**62; use a smaller one.")
        share = f" for shard={self.shard, self.shards}" if self.shards > 1 else ""
        raise ValueError(
            f"size={self.size:,} leaves no batch{share} at "
            f"batch_size={self.batch_size * self.replicas:,}; "
            "use a bigger size or a smaller batch_size."
        )

    @property
    def records(self) -> int:
        """The index at which the epoch ends; an endless one would take centuries to get there."""
        return MAX_RECORDS if self.size is None else self.size

    @property
    def count(self) -> int:
        """The number of batches."""
        step, left = self.batch_size * self.replicas, max(self.records - self.skip, 0)
        if self.drop_remainder or self.size is None:
            steps = left // step // self.shards
        else:
            steps = len(range(self.shard, -(-left // step), self.shards))
        return steps * self.own_replicas

    @property
    def is_consecutive(self) -> bool:
        """Whether each batch begins where the one before it ends."""
        return self.shards == 1 and self.replicas == self.own_replicas

    @property
    def last_length(self) -> int:
        """The number of records in the last batch, the only one that can be short."""
        return min(self.batch_size, self.records - self.first_record(self.count - 1))

    @property
    def static_length(self) -> int | None:
        """The length of all batches, if they are equal."""
        return self.last_length if self.count == 1 or self.last_length == self.batch_size else None

    def owns(self, record: Any) -> Any:
        """Whether the records with these indices lie in this shard's steps."""
        return (record - self.skip) // (self.batch_size * self.replicas) % self.shards == self.shard

    def indices(self, batches: range) -> np.ndarray:
        """The indices of the records in these batches."""
        starts = self.first_record(np.arange(batches.start, batches.stop))
        index = (starts[:, None] + np.arange(min(self.batch_size, self.records))).ravel()
        return index[index < self.records]

    def first_record(self, batch: Any) -> Any:
        """The index at which a batch begins, for integers, arrays and tensors alike."""
        if self.is_consecutive:  # The same, with fewer operations to trace.
            return batch * self.batch_size + self.skip
        step = batch // self.own_replicas * self.shards + self.shard
        replica = self.first_replica + batch % self.own_replicas
        return (step * self.replicas + replica) * self.batch_size + self.skip
