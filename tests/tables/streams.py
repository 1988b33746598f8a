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


def passengers(rows, seed=0):
    """A table as public ones are: identifiers, names, codes, categories, and gaps in both kinds."""
    rng = np.random.default_rng(seed)
    age, sex = rng.normal(35, 12, rows).round(), rng.choice(["female", "male"], rows)
    port = rng.choice(np.array(["C", "Q", "S", None]), rows)
    odds = 3 * (sex == "female") - (age - 15) / 10 + 2 * (port == "Q") + rng.logistic(size=rows)
    tickets = rng.integers(10**4, 10**6, rows)
    columns = {
        "PassengerId": np.arange(rows) + 1,
        "name": [f"Person, No. {n}" for n in range(rows)],
        "sex": sex,
        "age": np.where(rng.random(rows) < 0.2, np.nan, age),
        "ticket": [f"PC {n}" if n % 5 == 0 else str(n) for n in tickets],
        "port": port,
        "fate": np.where(odds > 0, "saved", "lost"),
    }
    return pd.DataFrame(columns)


def row_numbers(source, stop=None):
    """Which rows of ``numbered`` an epoch draws."""
    return source.records(0, stop or source.size)[0][:, 0].astype(int)


def joined(batches):
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches)


def assert_same_stream(source, other):
    assert source.size == other.size
    assert source.class_names == other.class_names
    assert_same_records(source.records(0, source.size), other.records(0, other.size))
