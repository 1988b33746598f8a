"""Small tables, and ways to look at what a Sample gives."""

import keras
import numpy as np
import pandas as pd

from tfsynth.testing import assert_same_records


def numbered(rows):
    """A frame in which each row holds its own number."""
    number = np.arange(rows)
    kinds = np.array(["setosa", "versicolor", "virginica"])[number * 7 % 3]
    return pd.DataFrame({"row": number, "half": number / 2, "odd": number % 2 == 1, "kind": kinds})


def row_numbers(source, stop=None):
    """Which rows of ``numbered`` an epoch draws."""
    return source.records(0, stop or source.size)[0][:, 0].astype(int)


def joined(batches):
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches)


def assert_same_stream(source, other):
    assert source.size == other.size
    assert source.class_names == other.class_names
    assert_same_records(source.records(0, source.size), other.records(0, other.size))
