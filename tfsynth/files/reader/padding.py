"""The options ``pad`` and ``truncate``."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.columns.block import Column, bounds
from tfsynth.columns.field import StoredField
from tfsynth.formats import graph
from tfsynth.formats.errors import MAX_DENSE_BYTES, Mismatch
from tfsynth.schema import Field
from tfsynth.schema.types import TEXT, numpy_type

LONGEST = -1  # in place of a length: that of the longest row of each batch


def checked_lengths(pad: Any, truncate: bool, names: Mapping[str, str]) -> dict[str, int]:
    """The length to which each field is padded. ``names`` maps what a user may call the fields."""
    if pad is None or pad is False:
        lengths = {}
    elif isinstance(pad, Mapping):
        if unknown := [name for name in pad if name not in names]:
            near = arguments.suggestion(unknown[0], names)
            raise ValueError(f"Unknown field {unknown[0]!r} in pad.{near}")
        lengths = {names[name]: _length(length) for name, length in pad.items()}
    else:
        lengths = dict.fromkeys(names.values(), _length(pad))
    if truncate and all(length == LONGEST for length in lengths.values()):
        raise ValueError("truncate=True cuts rows to the length of pad; pass one, as in pad=128.")
    return lengths


def _length(pad: Any) -> int:
    return LONGEST if pad is True else arguments.positive(pad=pad)


@dataclass(frozen=True)
class Padding:
    """Makes one ragged field dense."""

    name: str
    shape: tuple[int, ...]  # of a record
    value: np.ndarray
    cut_axes: tuple[int, ...]  # where a longer row is cut, and no error
    left: bool  # whether the padding comes before the values

    @classmethod
    def of(
        cls, name: str, field: StoredField, declared: Field | None, length: int, truncate: bool
    ) -> "Padding":
        """The axes of -1 in the field's shape get this length."""
        shape = tuple(length if size < 0 else size for size in field.shape)
        free = tuple(axis for axis, size in enumerate(field.shape) if size < 0)
        given, left = (declared.pad, declared.pad_left) if declared else (None, False)
        if field.type in TEXT:
            value = np.array(tf.compat.as_bytes(given or b""), object)
        else:
            value = np.array(0 if given is None else given, numpy_type(field.type))
        return cls(name, shape, value, free if truncate and length != LONGEST else (), left)

    @property
    def is_fixed(self) -> bool:
        return LONGEST not in self.shape

    @property
    def _too_long(self) -> str:
        return (
            f"is too long in {self.name!r}, which is padded to {list(self.shape)}. Pass a larger "
            "pad, truncate=True, or a schema with the field's shape."
        )

    def column(self, column: Column) -> Column:
        """Raises ``Mismatch`` for a record that is too long."""
        for axis in self.cut_axes:
            column = _cut(column, axis, self.shape[axis])
        places = np.arange(len(column))  # of each row of the level, in the padded array
        for level, (edges, size) in enumerate(zip(column.splits, self.shape)):
            lengths = np.diff(edges)
            if (longer := lengths > size).any():
                raise Mismatch(places[longer][:1] // math.prod(self.shape[:level]), self._too_long)
            firsts = places * size + (size - lengths if self.left else 0)
            places = np.repeat(firsts - edges[:-1], lengths) + np.arange(edges[-1])
        padded = np.full((len(column), *self.shape), self.value)
        padded.reshape(-1, *column.values.shape[1:])[places] = column.values
        return Column(padded)

    def in_graph(self, rows: tf.RaggedTensor) -> tf.Tensor:
        """The same for a batch, in TensorFlow operations."""
        for axis, lengths in enumerate(rows.nested_row_lengths()):
            if self.shape[axis] != LONGEST and axis not in self.cut_axes:
                fits = tf.reduce_all(lengths <= self.shape[axis])
                rows = graph.require(rows, fits, f"A record {self._too_long}")
        if not self.is_fixed:
            size = tf.reduce_prod(tf.cast(rows.bounding_shape(), tf.float64)) * self.value.itemsize
            problem = f"With pad=True, a batch of {self.name!r} is over the limit of 2 GiB."
            fix = "Pass a length for pad, with truncate=True."
            rows = graph.require(rows, size <= MAX_DENSE_BYTES, f"{problem} {fix}")
        sizes = [None, *(None if size == LONGEST else size for size in self.shape)]
        if not self.left:
            return tf.ensure_shape(rows.to_tensor(self.value[()], shape=sizes), sizes)
        axes = list(range(1, rows.ragged_rank + 1))
        rows = tf.reverse(rows[:, *(slice(sizes[axis]) for axis in axes)], axes)
        return tf.ensure_shape(tf.reverse(rows.to_tensor(self.value[()], shape=sizes), axes), sizes)


def _cut(column: Column, axis: int, size: int) -> Column:
    edges = column.splits[axis]
    if (lengths := np.diff(edges)).max(initial=0) <= size:
        return column
    kept = np.flatnonzero(np.arange(edges[-1]) - np.repeat(edges[:-1], lengths) < size)
    inner = Column(column.values, column.splits[axis + 1 :]).take(kept)
    splits = *column.splits[:axis], bounds(np.minimum(lengths, size)), *inner.splits
    return Column(inner.values, splits)
