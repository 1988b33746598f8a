"""What is known of a table's columns, and the one-hot vectors that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class EncodedColumn:
    """One column: ``width`` numbers and perhaps their ``means``, or one of the ``categories``."""

    name: str
    width: int = 1
    means: tuple[float, ...] | None = None
    categories: tuple[str, ...] | None = None
    is_text: bool = False  # so that "007" stays text in a CSV file where all look like numbers

    @cached_property
    def index(self) -> dict[str, int]:
        """The position of each category."""
        return {category: at for at, category in enumerate(self.categories or ())}


@dataclass(frozen=True, repr=False)
class Encoding:
    """The values of a ``TableEncoder``, without the means to apply them to a table."""

    columns: tuple[EncodedColumn, ...]
    missing: str | float = "raise"
    label: str | None = None
    class_names: tuple[Any, ...] | None = None

    @property
    def feature_names(self) -> list[str]:
        """The name of each column of numbers, and `column=category` for each category."""
        names = []
        for column in self.columns:
            if column.categories is None:
                names.append(column.name)
            else:
                names += [f"{column.name}={category}" for category in column.categories]
        return names


def one_hot_places(encoder: Encoding) -> tuple[np.ndarray, np.ndarray, int]:
    """For a matrix of numbers and category indices: which of its columns are indices, where each
    starts once those are one-hot vectors, and the width that it then has.
    """
    sizes: list[int | None] = []
    for column in encoder.columns:
        sizes += [None] * column.width if column.categories is None else [len(column.categories)]
    edges = np.cumsum([0, *(size or 1 for size in sizes)])
    return np.array([size is not None for size in sizes]), edges[:-1], int(edges[-1])


def expand(encoder: Encoding, matrix: np.ndarray) -> np.ndarray:
    """The matrix with a one-hot vector in place of each category index, and zeros for -1."""
    is_index, starts, width = one_hot_places(encoder)
    if not is_index.any():
        return matrix
    places = starts + np.where(is_index, np.maximum(matrix, 0), 0).astype(np.int64)
    expanded = np.zeros((len(matrix), width), np.float32)
    np.put_along_axis(expanded, places, np.where(is_index, matrix >= 0, matrix), axis=1)
    return expanded


def expand_in_graph(encoder: Encoding, matrix: Any) -> Any:
    """``expand`` in TensorFlow. This traces and runs quicker than many one-hots."""
    import tensorflow as tf  # which encoding a table by itself does not need

    is_index, starts, width = one_hot_places(encoder)
    if not is_index.any():
        return matrix
    rows = matrix.shape[0]
    places = tf.cast(tf.nn.relu(matrix) * is_index.astype(np.float32), tf.int64) + starts
    places += tf.range(0, rows * width, width, dtype=tf.int64)[:, None]
    values = tf.where(is_index, tf.cast(matrix >= 0, tf.float32), matrix)
    flat = tf.SparseTensor(tf.reshape(places, [-1, 1]), tf.reshape(values, [-1]), [rows * width])
    return tf.reshape(tf.sparse.to_dense(flat, validate_indices=False), [rows, width])
