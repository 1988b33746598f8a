"""``tfsynth.fit`` on users' own data and callbacks, beside ``model.fit`` on the same."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfsynth
from benchmarks.fitting import Speed, compared, speed
from benchmarks.harness import Row
from tests.interop.environments import environment, run

layers = keras.layers
ROOT = Path(__file__).parents[1]
SPARSE = "sparse_categorical_crossentropy"
DEFAULT = "default `model.fit` on the same data"
TUNED = "`model.fit` on the same data with `steps_per_execution=100`, the faster of XLA or not"
# JAX lives apart, since TensorFlow imports it whenever it can.
ON_JAX = """
import json, sys
sys.path.append(sys.argv[1])
from benchmarks.bench_fit_data import dense, speed, table
x, y = table(10_000)
models = [dense(steps_per_execution=each) for each in (100, 1000)]
print(json.dumps([speed(lambda **o: model.fit(x, y, **o), 10_000) for model in models]))
"""


def dense(**settings: Any) -> keras.Model:
    model = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(16, "softmax")])
    model.compile("adam", SPARSE, **settings)
    return model


def table(batches: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(0).normal(size=(32 * batches, 16)).astype("float32")
    return x, x.argmax(axis=1).astype("int32")


def beside_keras(
    work: str, make: Callable[[int], list[Any]], targets: tuple[int, int], goals: tuple[int, int]
) -> Iterator[Row]:
    """``make`` gives data of so many batches. Each side's epoch takes some tenths of a second."""

    def in_keras(batches: int, **settings: Any) -> Speed:
        data = [d.dataset() if isinstance(d, tfsynth.Source) else d for d in make(batches)]
        return speed(partial(dense(**settings).fit, *data, shuffle=len(data) > 1), batches)

    default = in_keras(400)
    ours = speed(partial(tfsynth.fit, dense(), *make(10_000)), 10_000)
    tuned = max(in_keras(2000, steps_per_execution=100, jit_compile=xla) for xla in (False, True))
    for against, theirs, target, goal in zip([DEFAULT, TUNED], [default, tuned], targets, goals):
        yield compared(f"two Dense layers on {work}", against, ours, theirs, target, goal)


def arrays() -> Iterator[Row]:
    yield from beside_keras("shuffled arrays", lambda n: list(table(n)), (40, 10), (200, 40))


def records() -> Iterator[Row]:
    def make(batches: int) -> list[Any]:
        path = os.path.join(folder, f"{batches}.tfrecord")
        tfsynth.write(table(batches), path, overwrite=True)
        return [tfsynth.Records(path, shuffle=True)]

    with tempfile.TemporaryDirectory() as folder:
        yield from beside_keras("`Records(shuffle=True)`", make, (25, 5), (100, 20))


def cached() -> Iterator[Row]:
    def make(batches: int) -> list[Any]:
        return [tf.data.Dataset.from_tensor_slices(table(batches)).batch(32).cache()]

    yield from beside_keras("a cached Dataset", make, (25, 5), (100, 20))


def jax() -> Iterator[Row]:
    python = environment("jax", ["--no-deps", "jax==0.10.2", "jaxlib==0.10.2"])
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    settings = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    output = run(sys.executable, "-c", ON_JAX, packages, env=settings, cwd=ROOT)
    theirs = max(Speed(*each) for each in json.loads(output.splitlines()[-1]))
    ours = speed(partial(tfsynth.fit, dense(), *table(10_000)), 10_000)
    against = "`model.fit` on JAX, with the faster of `steps_per_execution=100` and 1,000"
    yield compared("two Dense layers on shuffled arrays", against, ours, theirs, 1, 3)


def both_ways(
    work: str, make: Callable[[], keras.Model], steps: int, *data: Any, callbacks: Any = ()
) -> Row:
    theirs, ours = (
        speed(partial(fit, make(), *data, shuffle=len(data) > 1), steps, callbacks)
        for fit in (keras.Model.fit, tfsynth.fit)
    )
    return compared(work, DEFAULT, ours, theirs, 1, 3)


def callback() -> Iterator[Row]:
    each = keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: logs["loss"])
    work = "two Dense layers with a user's callback at every step"
    yield both_ways(work, dense, 600, *table(600), callbacks=[each])


def varying() -> Iterator[Row]:
    def make() -> keras.Model:
        pooled = [layers.Embedding(1000, 16), layers.GlobalAveragePooling1D()]
        model = keras.Sequential([*pooled, layers.Dense(2, "softmax")])
        model.compile("adam", SPARSE)
        return model

    lengths = np.random.default_rng(0).geometric(0.05, size=32 * 600)
    texts = tf.data.Dataset.from_tensor_slices(lengths).map(lambda n: (tf.range(n), n % 2))
    work = "an Embedding on batches of varying length"
    yield both_ways(work, make, 600, texts.padded_batch(32).cache())


def short_job() -> Iterator[Row]:
    def seconds(fit: Callable[..., Any]) -> float:
        began = time.perf_counter()
        fit(dense(), *data, verbose=0)
        return time.perf_counter() - began

    data = table(200)
    turns = [[seconds(fit) for fit in (tfsynth.fit, keras.Model.fit)] for _ in range(3)]
    ours, theirs = np.median(turns, axis=0).tolist()
    work, note = (
        "`tfsynth.fit`, the time of a whole job of 200 steps",
        f"{ours:.1f} s against {theirs:.1f}",
    )
    yield Row(work, DEFAULT, ours / theirs, 2, 1, at_most=True, note=note)


def rows() -> Iterator[Row]:
    for group in (arrays, records, cached, jax, callback, varying, short_job):
        yield from group()
