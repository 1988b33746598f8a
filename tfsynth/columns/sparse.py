"""``tf.SparseTensor`` and SciPy's sparse matrices as columns."""

from typing import Any

import numpy as np

from tfsynth.columns.block import Column, bounds
from tfsynth.columns.leaves import is_tf


def is_sparse(thing: Any) -> bool:
    return hasattr(thing, "tocsr") or is_tf(thing, "SparseTensor")


def batch_column(batch: Any) -> tuple[Column, tuple[int, ...]]:
    """The records of a sparse batch, and the dense shape of one."""
    values, indices, shape = _parts(batch)
    splits = bounds(np.bincount(indices[:, 0], minlength=shape[0]))
    return Column(values, (splits,), indices=indices[:, 1:]), shape[1:]


def records_column(records: list[Any]) -> tuple[Column, set[tuple[int, ...]]]:
    """Single sparse records, and their dense shapes. In SciPy a record is a matrix's row."""
    columns, shapes = [], set()
    for record in records:
        values, indices, shape = _parts(record)
        if hasattr(record, "tocsr") and shape[:-1] == (1,):
            indices, shape = indices[:, 1:], shape[1:]
        columns.append(Column(values, (np.array([0, len(values)]),), indices=indices))
        shapes.add(shape)
    return Column.concatenate(columns), shapes


def is_lists(column: Column) -> bool:
    """Whether each record's values fill its first places, as ``VarLenFeature`` parses lists."""
    places = np.arange(len(column.values)) - np.repeat(column.splits[0][:-1], column.counts())
    return column.indices is None or np.array_equal(column.indices, places[:, np.newaxis])


def as_tensor(matrix: Any) -> Any:
    import tensorflow as tf

    values, indices, shape = _parts(matrix)
    return tf.SparseTensor(indices, values, shape)


def _parts(sparse: Any) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """The values in row-major order, their indices, and the dense shape."""
    if hasattr(sparse, "tocsr"):
        rows = sparse.tocsr(copy=True)
        rows.sum_duplicates()  # which also sorts them
        cells = rows.tocoo()
        indices = np.stack([cells.row, cells.col][-sparse.ndim :], axis=1).astype(np.int64)
        return cells.data, indices, sparse.shape
    values, indices = np.asarray(sparse.values), np.asarray(sparse.indices)
    shape = tuple(np.asarray(sparse.dense_shape).tolist())
    if ((indices < 0) | (indices >= shape)).any():
        raise ValueError(f"A sparse tensor has an index outside its shape {list(shape)}.")
    order = np.lexsort(indices.T[::-1])
    return values[order], indices[order], shape
