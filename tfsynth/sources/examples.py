"""A source's records one by one, as the loaders of Grain and PyTorch ask for them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf


class Examples:
    """One epoch of a source, with ``len`` and ``[i]`` for a single record. It pickles."""

    def __init__(self, source: Any, epoch: int) -> None:
        self._source, self._epoch = source, epoch

    def __len__(self) -> int:
        return self._source.size

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Several records from one read. PyTorch's loader calls this for a batch."""
        numbers = [operator.index(index) for index in indices]
        for number in numbers:
            if not -len(self) <= number < len(self):
                raise IndexError(f"There is no record {number} in {len(self):,}.")
        index = np.array(numbers, np.int64) % len(self)
        batch = self._source.record_kernel.as_numpy(self._epoch, index)
        fields = tf.nest.flatten(batch)
        return [
            tf.nest.pack_sequence_as(batch, [_row(field, at) for field in fields])
            for at in range(len(numbers))
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("examples", epoch=self._epoch), (self._source,)

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint.
        return f"{self._source!r}.examples(epoch={self._epoch})"


def _row(field: Any, at: int) -> Any:
    if isinstance(field, tf.SparseTensor):
        field = tf.sparse.to_dense(tf.sparse.reorder(field))
    return field[at] if isinstance(field, np.ndarray) else field[at].numpy()
