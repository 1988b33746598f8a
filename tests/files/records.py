"""Small data and plain views of files, for the tests of all formats."""

import itertools
import os

import numpy as np

from tfsynth.files.reader.reader import first_block

TARGETS = ["data/a.tfrecord", "data/a.rec", "data/a.mindrecord"]


def numbered(count, first=0):
    ids = np.arange(first, first + count)
    return {"id": ids, "x": np.stack([ids, -ids], axis=1).astype("float32")}


def ids_in(path):
    """What ``read`` gives in "id", without the cost of building a Dataset."""
    return first_block(path, 10**9)[1]["id"].values.tolist()


def rows(dataset):
    """Each field's values over all batches, as nested lists."""
    import tensorflow as tf

    batches = list(dataset)
    return tf.nest.map_structure(lambda *parts: [r for p in parts for r in _listed(p)], *batches)


def _listed(part):
    if not hasattr(part, "row_splits"):
        return part.numpy().tolist()
    inner = _listed(part.values)
    return [inner[start:stop] for start, stop in itertools.pairwise(part.row_splits.numpy())]


def contents(folder):
    """The bytes of every file under a folder, by name."""
    found = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with open(os.path.join(parent, name), "rb") as file:
                found[os.path.relpath(file.name, folder)] = file.read()
    return found
