"""The task sources, against the same tasks written in vectorised NumPy."""

import os
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

import tfsynth
from benchmarks.draining import stepping
from benchmarks.harness import Row, race

BATCH = 256
rng = np.random.default_rng(0)
ROWS = np.arange(BATCH)[:, None]


def numpy_regression(dimension: int) -> Callable:
    weights = rng.standard_normal((dimension, 1), np.float32)

    def batch():
        x = rng.standard_normal((BATCH, dimension), np.float32)
        return x, x @ weights + 0.1 * rng.standard_normal((BATCH, 1), np.float32)

    return batch


def numpy_images(shape: tuple[int, ...], classes: int) -> Callable:
    patterns = rng.integers(0, 256, (classes, *shape), np.int16)

    def batch():
        label = rng.integers(classes, size=BATCH)
        words = rng.bit_generator.random_raw(BATCH * patterns[0].size // 8)
        image = words.view(np.int8).reshape(BATCH, *shape).astype(np.int16)
        image *= 221
        image >>= 8
        image += patterns[label]
        return image.clip(0, 255, out=image).astype(np.uint8), label

    return batch


def numpy_tokens(vocab_size: int, length: int) -> Callable:
    successors = rng.integers(vocab_size, size=vocab_size * 8, dtype=np.int32)

    def batch():
        ids = rng.integers(8, size=(length + 1, BATCH), dtype=np.int32)
        ids[0] = rng.integers(vocab_size, size=BATCH)
        for step in range(length):
            successors.take(ids[step] * 8 + ids[step + 1], out=ids[step + 1], mode="clip")
        return ids[:-1].T, ids[1:].T

    return batch


def numpy_adding(length: int) -> Callable:
    def batch():
        x = np.zeros((BATCH, length, 2), np.float32)
        x[..., 0] = rng.random((BATCH, length), np.float32)
        flagged = rng.integers(length // 2, size=(BATCH, 2)) + np.array([0, length // 2])
        x[ROWS, flagged, 1] = 1
        return x, x[ROWS, flagged, 0].sum(axis=1, keepdims=True)

    return batch


def numpy_copying(delay: int) -> Callable:
    def batch():
        x, y = np.zeros((2, BATCH, delay + 20), np.int32)
        x[:, :10] = y[:, -10:] = rng.integers(1, 9, (BATCH, 10), np.int32)
        x[:, -11] = 9
        return x, y

    return batch


def numpy_recall(vocab_size: int, length: int, pairs: int) -> Callable:
    def distinct(count):
        chosen = np.empty((BATCH, pairs), np.int64)
        for column in range(pairs):  # Floyd's algorithm, which needs no row of `count` numbers
            top = count - pairs + column
            drawn = rng.integers(top + 1, size=BATCH)
            taken = (chosen[:, :column] == drawn[:, None]).any(axis=1)
            chosen[:, column] = np.where(taken, top, drawn)
        return rng.permuted(chosen, axis=1)

    def batch():
        x, y = np.zeros((2, BATCH, length), np.int32)
        places = 2 * pairs + rng.random((BATCH, length - 2 * pairs)).argsort(axis=1)[:, :pairs]
        x[ROWS, places] = x[:, : 2 * pairs : 2] = 1 + distinct(vocab_size // 2 - 1)
        values = rng.integers(vocab_size // 2, vocab_size, (BATCH, pairs))
        y[ROWS, places] = x[:, 1 : 2 * pairs : 2] = values
        return x, y, (y > 0).astype(np.float32)

    return batch


def numpy_blobs(dimension: int, classes: int) -> Callable:
    means = rng.standard_normal((classes, dimension), np.float32)

    def batch():
        label = rng.integers(classes, size=BATCH)
        x = rng.standard_normal((BATCH, dimension), np.float32)
        x += means[label]
        return x, label

    return batch


def numpy_moons() -> Callable:
    def batch():
        label, angle = rng.integers(2, size=BATCH), rng.random(BATCH, np.float32) * np.pi
        lower = label.astype(np.float32)[:, None]
        x = np.stack([np.cos(angle), np.sin(angle)], axis=1) * (1 - 2 * lower)
        x += lower * np.float32([1, 0.5]) + 0.1 * rng.standard_normal((BATCH, 2), np.float32)
        return x, label

    return batch


def numpy_timeseries(length: int, channels: int, period: int = 8) -> Callable:
    seasons = -(-(length + 1) // period)
    angle = 2 * np.pi * np.arange(period, dtype=np.float32)[:, None, None] / period
    cosine, sine = np.cos(angle), np.sin(angle)

    def batch():
        x = 0.1 * rng.standard_normal((seasons, period, BATCH, channels), np.float32)
        height = rng.standard_normal((2, BATCH, channels), np.float32)
        x[0] += height[0] * cosine + height[1] * sine
        for season in range(1, seasons):
            x[season] += x[season - 1]
        x = x.reshape(-1, BATCH, channels)
        for step in range(length):
            x[step + 1] += 0.5 * x[step]
        return x[:length].swapaxes(0, 1), x[length : length + 1].swapaxes(0, 1)

    return batch


# Each has its NumPy twin, its arguments, the batches in a round, and its target.
TASKS = [
    (tfsynth.regression, numpy_regression, (64,), 1000, 1),
    (tfsynth.images, numpy_images, ((32, 32, 3), 10), 100, 1),
    (tfsynth.tokens, numpy_tokens, (32_000, 128), 400, 1),
    (tfsynth.adding, numpy_adding, (100,), 1000, 1),
    (tfsynth.copying, numpy_copying, (100,), 1000, 1),
    (tfsynth.recall, numpy_recall, (8192, 128, 16), 400, 1),
    (tfsynth.blobs, numpy_blobs, (64, 10), 1000, 2),
    (tfsynth.moons, numpy_moons, (), 4000, 2),
    (tfsynth.timeseries, numpy_timeseries, (96, 4), 200, 2),
]


def generated(batch: Callable, signature: object) -> tf.data.Dataset:
    def forever():
        while True:
            yield batch()

    return tf.data.Dataset.from_generator(forever, output_signature=signature).prefetch(2)


def uniform_images(batch: int) -> tf.data.Dataset:
    def make(number):
        pixels = tf.random.stateless_uniform([batch, 224, 224, 3], [number, 0], 0, 256, tf.int32)
        label = tf.random.stateless_uniform([batch], [number, 1], 0, 1000, tf.int64)
        return tf.cast(pixels, tf.uint8), label

    return tf.data.Dataset.counter().map(make, num_parallel_calls=os.cpu_count()).prefetch(2)


def compare(
    work: str,
    against: str,
    ours: tf.data.Dataset,
    peer: tf.data.Dataset,
    batches: int,
    *aims: float,
) -> Row:
    # Replaying one batch costs what tf.data itself costs, which no source can beat.
    sides = {"ours": ours, "peer": peer, "limit": tf.data.Dataset.from_tensors(next(iter(ours)))}
    # A round is 60 MB or more, so that the few blocks computed between rounds hardly count.
    seconds = race(3, **{name: stepping(side.repeat(), batches) for name, side in sides.items()})
    rate = batches * ours.element_spec[0].shape[0] / seconds["ours"]
    return Row(
        work,
        against,
        seconds["peer"] / seconds["ours"],
        *aims,
        share_of_limit=seconds["limit"] / seconds["ours"],
        note=f"{rate:,.0f} records/s; the limit replays one batch",
    )


def rows() -> Iterator[Row]:
    for function, in_numpy, arguments, batches, target in TASKS:
        ours = function(*arguments, size=None, batch_size=BATCH)
        peer = generated(in_numpy(*arguments), ours.element_spec)
        work = f"`{function.__name__}({', '.join(map(str, arguments))})`, batch {BATCH}"
        against = "vectorised NumPy behind `from_generator`"
        yield compare(work, against, ours, peer, batches, target, 3)
    ours = tfsynth.images((224, 224, 3), 1000, size=None, batch_size=32)
    work = "`images((224, 224, 3), 1000)`, batch 32"
    yield compare(work, "a parallel `stateless_uniform` map", ours, uniform_images(32), 24, 2)
