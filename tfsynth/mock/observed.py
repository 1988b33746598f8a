"""One field of a sample of records, in a form that is the same for every origin."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.schema import types


@dataclass(frozen=True)
class Observed:
    """A field's values, flat, with what is needed to tell their records apart.

    ``shape`` is that of a record, and ``lengths`` has an array of sizes for each -1 in it.
    ``counts`` says how many of the values each record has. Text is held as bytes.
    """

    type: str
    shape: tuple[int, ...]
    values: np.ndarray
    counts: np.ndarray
    lengths: tuple[np.ndarray, ...] = ()

    @classmethod
    def of(cls, batch: Any) -> "Observed":
        """The column of an array, or of a dense, ragged or sparse tensor, of records."""
        if isinstance(batch, tf.SparseTensor):
            flat = batch.shape.rank == 2 and _is_left_aligned(batch)
            batch = tf.RaggedTensor.from_sparse(batch) if flat else tf.sparse.to_dense(batch)
        if not isinstance(batch, tf.RaggedTensor):
            kind, array = _typed(batch)
            counts = np.full(len(array), math.prod(array.shape[1:]))
            return cls(kind, array.shape[1:], array.ravel(), counts)
        kind, array = _typed(batch.flat_values)
        splits = [level.numpy() for level in batch.nested_row_splits]
        sizes = [-1 if size is None else size for size in batch.shape[1 : len(splits) + 1]]
        ends = splits[0]
        for level in splits[1:]:
            ends = level[ends]
        lengths = tuple(np.diff(level) for level, size in zip(splits, sizes) if size < 0)
        counts = np.diff(ends) * math.prod(array.shape[1:])
        return cls(kind, (*sizes, *array.shape[1:]), array.ravel(), counts, lengths)

    @classmethod
    def joined(cls, parts: Sequence["Observed"]) -> "Observed":
        """Several batches as one. A dimension that differs between them gets its greatest size."""
        shape = tuple(max(sizes) for sizes in zip(*(part.shape for part in parts)))
        lengths = tuple(map(np.concatenate, zip(*(part.lengths for part in parts))))
        values = np.concatenate([part.values for part in parts])
        counts = np.concatenate([part.counts for part in parts])
        return cls(parts[0].type, shape, values, counts, lengths)

    @property
    def nbytes(self) -> int:
        """Roughly the memory that the values take."""
        return self.values.nbytes + (sum(map(len, self.values)) if self.type in types.TEXT else 0)

    @property
    def is_single_integer(self) -> bool:
        """Whether every record has exactly one integer here."""
        return self.type in types.INTEGERS and self.shape in ((), (1,))

    def varying_lengths(self) -> np.ndarray | None:
        """Each record's number of steps or items, if that varies."""
        if not self.lengths or not len(self.counts):
            return None
        lengths = self.lengths[0].reshape(len(self.counts), -1)
        return lengths[:, 0] if lengths.size and np.ptp(lengths) else None

    def owners(self) -> np.ndarray:
        """The number of the record that each value belongs to."""
        return np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)


def _typed(batch: Any) -> tuple[str, np.ndarray]:
    array = np.asarray(batch)
    if array.dtype.kind not in "OSU":
        return types.type_name(array.dtype), array
    items = array.ravel().tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        raise TypeError(
            "An array of Python objects must hold only text or bytes; convert it to numbers, or "
            "to a tf.RaggedTensor if its rows differ in length."
        )
    texts = np.empty(len(items), object)
    texts[:] = [item.encode() if isinstance(item, str) else item for item in items]
    return "bytes", texts.reshape(array.shape)


def _is_left_aligned(sparse: tf.SparseTensor) -> bool:
    """Whether it is a parsed VarLenFeature, whose positions say nothing, and not a matrix."""
    rows, positions = sparse.indices.numpy().T
    return np.array_equal(positions, np.arange(len(rows)) - np.searchsorted(rows, rows))
