"""Every kind of input, crossed with every function that takes data."""

import collections

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from matplotlib import pyplot

import tfsynth
from tfsynth import channels
from tfsynth.files.reader.reader import first_block

Dataset = tf.data.Dataset
Pair = collections.namedtuple("Pair", "x y")

# Four batches. No two have the same share of labels, so a lost or repeated one shows.
Y = np.array([0] * 8 + [1] * 8 + [2] * 6 + [0] * 2 + [1] * 3 + [2] * 5)
X = np.eye(3, dtype="float32")[Y] * 4
COUNTS = np.bincount(Y).tolist()


def batch(index):
    return X[8 * index : 8 * index + 8], Y[8 * index : 8 * index + 8]


def refilling():
    """A function like ``batch`` that fills the same two arrays each time."""
    x, y = (part.copy() for part in batch(0))

    def refill(index):
        x[:], y[:] = batch(index)
        return x, y

    return refill


class Batches(keras.utils.Sequence):
    def __init__(self, make):
        super().__init__()
        self.make = make

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.make(index)


class Loader:
    """Can be iterated again and again, and gives lists, as PyTorch's DataLoader does."""

    def __iter__(self):
        return (list(batch(index)) for index in range(4))


class Rows(tfsynth.Source):
    compiled = False

    def generate(self, rng, index):
        return tf.gather(X, index), tf.gather(Y, index)


def generated():
    specs = tf.TensorSpec([None, 3]), tf.TensorSpec([None], tf.int64)
    return Dataset.from_generator(lambda: map(batch, range(4)), output_signature=specs)


SOURCE = Rows(size=len(Y), batch_size=8)
KINDS = {
    "arrays": lambda: (X, Y),
    "arrays in a list": lambda: [X, Y],
    "no weights": lambda: (X, Y, None),
    "named tuple": lambda: Pair(X, Y),
    "two inputs": lambda: ([X[:, :1], X[:, 1:]], Y),
    "dict of inputs": lambda: ({"a": X[:, :1], "b": X[:, 1:]}, Y),
    "tensors": lambda: (tf.constant(X), tf.constant(Y)),
    "Python lists": lambda: (X.tolist(), Y.tolist()),
    "frame and series": lambda: (pd.DataFrame(X), pd.Series(Y, index=np.arange(32)[::-1])),
    "list of batches": lambda: list(map(batch, range(4))),
    "list of lists": lambda: list(Loader()),
    "loader": Loader,
    "generator": lambda: map(batch, range(4)),
    "generator with no weights": lambda: ((*batch(index), None) for index in range(4)),
    "generator that refills": lambda: map(refilling(), range(4)),
    "Sequence": lambda: Batches(batch),
    "Sequence that refills": lambda: Batches(refilling()),
    "Dataset": lambda: Dataset.from_tensor_slices((X, Y)).batch(8),
    "Dataset with no weights": lambda: Dataset.from_tensor_slices((X, Y, None)).batch(8),
    "Dataset of unknown length": generated,
    "Source": lambda: SOURCE,
}


def joined(x):
    parts = [keras.ops.cast(part, "float32") for part in keras.tree.flatten(x)]
    return keras.ops.concatenate(parts, axis=1)


class Receiver(keras.Model):
    """Takes inputs in any structure, and never answers 2."""

    def __init__(self):
        super().__init__()
        self.channel = channels.AWGN(60.0, seed=0)
        self.compile(run_eagerly=True)

    def call(self, x):
        return self.channel(joined(x)) - np.float32([0, 0, 9])


def written(make):
    tfsynth.write(make(), "a.tfrecord", floats="float32")
    block = first_block("a.tfrecord", 99)[1]
    labels = block.pop("y").values
    np.testing.assert_array_equal(np.hstack([column.values for column in block.values()]), X)
    return np.bincount(labels).tolist()


def trained(make):
    other = make()
    other = other.replace(split="test") if isinstance(other, tfsynth.Source) else other
    result = tfsynth.train_softmax(make(), validation=other)
    return result.confusion.diagonal().tolist()


def inferred(make):
    return [round(weight * len(Y)) for weight in tfsynth.infer_schema(make())["y"].weights]


def plotted(make):
    figure = tfsynth.plot(make())
    pyplot.close(figure)
    (axes,) = (axes for axes in figure.axes if axes.get_title() == "y")
    return [bar.get_height() for bar in axes.patches]


def measured(make):
    rates = channels.block_error_rate(Receiver(), make(), power=float(np.mean(X**2)))
    assert rates.blocks == len(Y)
    return [*COUNTS[:2], *rates.errors]


@pytest.mark.filterwarnings("ignore:When providing")
@pytest.mark.parametrize("consumer", [written, trained, inferred, plotted, measured])
@pytest.mark.parametrize("kind", KINDS)
def test_every_consumer_sees_the_same_records(kind, consumer):
    assert consumer(KINDS[kind]) == COUNTS
