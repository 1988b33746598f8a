"""What an encoding must provide, and how flat values get their shapes back."""

import math
from typing import Any

import numpy as np

from tfsynth.arguments import MAX_RECORD_BYTES
from tfsynth.columns.block import Column, bounds
from tfsynth.columns.field import StoredField
from tfsynth.formats.buffers import per_row
from tfsynth.formats.errors import mismatch
from tfsynth.formats.fields import Lists


class Encoding:
    """One way to hold a field in a list for each *row*: a record, or a step of a feature list."""

    list_type = "string"  # TensorFlow's name for the type of that list, in an Example

    def list_shape(self, field: StoredField) -> tuple[int, ...]:
        """The shape of a row's list, for a parser. By default it is one string."""
        return ()

    def store(self, name: str, field: StoredField, column: Column) -> Lists:
        """The lists of a column of rows."""
        raise NotImplementedError

    def restore(
        self, field: StoredField, stored: Lists, owners: np.ndarray, extras: list[Column]
    ) -> Column:
        """The column of these rows. Raises ``BadRecords`` for the records that own them.

        ``extras`` has what the records hold in the field's ``extra_keys``.
        """
        raise NotImplementedError

    def parse(self, field: StoredField, rows: Any, extras: list[Any]) -> Any:
        """As ``restore``, in TensorFlow operations. ``rows`` is ragged, or of ``list_shape``."""
        raise NotImplementedError


def arranged(
    field: StoredField, values: np.ndarray, counts: np.ndarray, owners: np.ndarray, lengths: list
) -> Column:
    """Flat values, ``counts`` for each row, in the field's shape or with these row ``lengths``."""
    rank, known = field.ragged_rank, math.prod(size for size in field.shape if size >= 0)
    if not rank:
        require_counts(field, owners, counts, counts != known, f"{known:,}")
        return Column(values.reshape(len(owners), *field.shape))
    inner = field.shape[rank:]
    if lengths:
        splits = _nested_splits(field, lengths, counts // max(math.prod(inner), 1))
        known = math.prod(inner)
    uneven = counts % known != 0 if known else counts != 0
    require_counts(field, owners, counts, uneven, f"a multiple of {known:,}")
    if lengths:
        return Column(values.reshape(splits[-1][-1], *inner), tuple(splits))
    if field.shape == (-1,):
        return Column(values, (bounds(counts),))
    shape = np.array(field.shape)
    return shaped(field, values, np.where(shape < 0, counts[:, None] // max(known, 1), shape))


def _nested_splits(field: StoredField, lengths: list[Column], rows: np.ndarray) -> list[np.ndarray]:
    problem = f"has row lengths that do not add up for {field.key!r}."
    splits: list[np.ndarray] = []
    for level in reversed(lengths):
        if (wrong := (level.values < 0) | (level.values >= 1 << 31)).any():
            mismatch(None, per_row(np.logical_or, wrong, level.counts()), problem)
        splits.insert(0, bounds(level.values))
        mismatch(None, np.diff(splits[0][level.splits[0]]) != rows, problem)
        rows = level.counts()
    return [lengths[0].splits[0], *splits]


def shaped(field: StoredField, values: np.ndarray, shapes: np.ndarray) -> Column:
    """Flat values as rows of these shapes, which fit the field's."""
    splits, rows = [], np.ones(len(shapes), np.int64)
    for sizes in shapes.T[: field.ragged_rank]:
        splits.append(bounds(np.repeat(sizes, rows)))
        rows = rows * sizes
    return Column(values.reshape(rows.sum(), *field.shape[field.ragged_rank :]), tuple(splits))


def fitting(field: StoredField, shapes: np.ndarray) -> np.ndarray:
    """Which shapes fit the field's. An empty array may not claim more rows than memory holds."""
    expected = np.array(field.shape, np.int64)
    fits = np.where(expected < 0, shapes >= 0, shapes == expected).all(axis=1)
    return fits & (np.maximum(shapes, 1).prod(1, float) <= MAX_RECORD_BYTES)


def require_counts(
    field: StoredField, owners: np.ndarray, counts: np.ndarray, wrong: np.ndarray, expected: str
) -> None:
    if wrong.any():
        found = counts[wrong][0]
        problem = (
            f"has {found:,} {'value' if found == 1 else 'values'} in {field.key!r}, not {expected}."
        )
        mismatch(owners, wrong, problem)
