"""One small case of every source. Its golden values are kept, so never change a case; add one."""

from functools import partial

import numpy as np

import tfsynth

SCHEMA = {
    "ids": {"type": "int32", "shape": [-1]},
    "score": {"type": "float32", "mean": 1, "std": 2},
    "age": {"type": "uint8", "mean": 40, "std": 9},
    "kind": {"type": "string", "choices": ["a", "b"], "weights": [1, 3]},
    "name": {"type": "string"},
    "boxes": {"type": "float32", "shape": [-1, 4], "length": [1, 3], "present": 0.8},
}
ARRAYS = np.arange(12, dtype="float32").reshape(6, 2), np.array([0, 1, 0, 1, 1, 1])
TABLE = {"a": np.arange(50, dtype="float32"), "b": np.arange(50) % 7, "kind": ["x", "y"] * 25}

ALL_SOURCES = {
    "onehot": partial(tfsynth.OneHot, 5),
    "bits": partial(tfsynth.Bits, 7, dtype="uint8"),
    "onehot_sequence": partial(tfsynth.OneHotSequence, 3, 4),
    "gaussian": partial(tfsynth.Gaussian, 6, 3, separation=0.5),
    "regression": partial(tfsynth.Regression, 5, 2, task_seed=1),
    "images": partial(tfsynth.Images, (6, 5, 3), 4, task_seed=1),
    "tokens": partial(tfsynth.Tokens, 50, 9, branching=3, task_seed=1),
    "adding": partial(tfsynth.Adding, 7),
    "copying": partial(tfsynth.Copying, 4, symbols=3),
    "recall": partial(tfsynth.Recall, 32, 16, 3),
    "blobs": partial(
        tfsynth.Blobs, 5, 3, weights=[3, 1, 2], label_noise=0.2, shift=1.0, task_seed=1
    ),
    "moons": partial(tfsynth.Moons, noise=0.2),
    "timeseries": partial(tfsynth.TimeSeries, 9, 2, horizon=2, task_seed=1),
    "mixture": partial(tfsynth.Mixture, [tfsynth.OneHot(3), tfsynth.Bits(3)], [2, 1]),
    "joint": partial(tfsynth.Joint, {"b": tfsynth.OneHot(3), "a": tfsynth.Bits(3)}),
    "from_schema": partial(tfsynth.FromSchema, SCHEMA, seq_length=6),
    "like": partial(tfsynth.Like, ARRAYS),
    "sample": partial(tfsynth.Sample, TABLE, holdout=0.2),
}
