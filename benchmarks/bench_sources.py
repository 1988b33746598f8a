"""Sources, beside what a user would write instead."""

import gc
import itertools
import mmap
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfsynth
from benchmarks.draining import stepping
from benchmarks.harness import Row, race

BATCH = 256
WIDE, CLASSES, MESSAGES = 784, 10, 16


def rows() -> Iterator[Row]:
    # This comes first, since memory that other rows have freed would hide growth.
    yield _memory_kept()
    yield _gaussian()
    yield _map()
    yield _onehot()
    yield _fit()
    for batch_size in (32, BATCH):
        ours = tfsynth.OneHot(MESSAGES, batch_size=batch_size)
        yield _sequence("OneHot(16)", ours, _numpy_onehot)
        ours = tfsynth.Gaussian(WIDE, CLASSES, batch_size=batch_size)
        yield _sequence("Gaussian(784, 10)", ours, _numpy_gaussian)
    yield _first_batch()


def _gaussian() -> Row:
    steps = 1000
    seconds = race(
        ours=stepping(tfsynth.gaussian(WIDE, CLASSES, batch_size=BATCH, size=steps * BATCH)),
        stateless=stepping(_stateless_gaussian(steps)),
        numpy=lambda: [_numpy_gaussian(step, BATCH)[1] for step in range(steps)],
        rounds=2,
    )
    rate = {name: f"{steps * BATCH / spent:,.0f}" for name, spent in seconds.items()}
    return Row(
        "`gaussian(784, 10)`, batch 256",
        "the faster of a parallel `stateless_normal` map and NumPy",
        min(seconds["stateless"], seconds["numpy"]) / seconds["ours"],
        target=3,
        goal=6,
        note=f"{rate['ours']} records/s; the map {rate['stateless']}, NumPy {rate['numpy']}",
    )


def _onehot() -> Row:
    steps = 15_000
    seconds = race(ours=stepping(_messages(steps)), constant=stepping(_constant(steps)), rounds=9)
    ratio = seconds["constant"] / seconds["ours"]
    return Row(
        "`onehot(16)`, batch 256",
        "replaying one constant batch",
        ratio,
        target=0.8,
        goal=1,
        share_of_limit=ratio,
        note=f"{steps * BATCH / seconds['ours']:,.0f} records/s",
    )


def _fit() -> Row:
    steps = 1000

    def training(data: tf.data.Dataset) -> Callable[[], object]:
        dense = keras.layers.Dense
        model = keras.Sequential([dense(MESSAGES, "relu"), dense(MESSAGES, "softmax")])
        model.compile("adam", "categorical_crossentropy")
        return lambda: model.fit(data, verbose=0, shuffle=False)

    seconds = race(ours=training(_messages(steps)), constant=training(_constant(steps)), rounds=3)
    ratio = seconds["constant"] / seconds["ours"]
    return Row(
        "`model.fit` of two layers on `onehot(16)`",
        "the same constant batch",
        ratio,
        target=0.9,
        goal=1,
        share_of_limit=ratio,
        note=f"{steps / seconds['ours']:,.0f} steps/s",
    )


def _sequence(name: str, source: tfsynth.Source, make: Callable[[int, int], object]) -> Row:
    class ByHand(keras.utils.Sequence):
        def __getitem__(self, index: int) -> object:
            return make(index, source.batch_size)

    order = np.random.default_rng(0).permutation(len(source)).tolist()

    def epoch(sequence: keras.utils.Sequence) -> None:
        for index in order:
            sequence[index]
        sequence.on_epoch_end()

    seconds = race(ours=lambda: epoch(source), numpy=lambda: epoch(ByHand()), rounds=2)
    return Row(
        f"`{name}[i]`, batch {source.batch_size}, shuffled",
        "a hand-written NumPy Sequence",
        seconds["numpy"] / seconds["ours"],
        target=0.8,
        goal=2,
        note=f"{seconds['ours'] / len(order) * 1e6:,.0f} µs a batch",
    )


def _first_batch() -> Row:
    seeds = itertools.count()
    seconds = race(
        ours=lambda: next(iter(tfsynth.gaussian(WIDE, CLASSES, seed=next(seeds)))),
        stateless=lambda: next(iter(_stateless_gaussian(100))),
        rounds=9,
    )
    return Row(
        "First batch of `gaussian(784, 10)` under a new seed",
        "the `stateless_normal` map, which compiles nothing",
        seconds["stateless"] / seconds["ours"],
        target=0.3,
        goal=1,
        note=f"{seconds['ours'] * 1000:.0f} ms against {seconds['stateless'] * 1000:.0f}",
    )


def _memory_kept() -> Row:
    def megabytes_after(seeds: range) -> float:
        for seed in seeds:
            for _ in tfsynth.gaussian(8, size=64, seed=seed):
                pass
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6

    before = megabytes_after(range(10))
    kept = max(0.0, megabytes_after(range(10, 70)) - before) / 60
    return Row(
        "Memory kept by a dropped `gaussian(8)`, over 60 seeds",
        "1 MB",
        kept,
        target=0.3,
        goal=0,
        at_most=True,
        note=f"{kept:.2f} MB of resident memory for each",
    )


def _map() -> Row:
    steps = 1000
    source = tfsynth.Gaussian(WIDE, CLASSES, batch_size=BATCH, size=None)
    mapped = source.map(lambda rng, x, label: (x * 0.5, label))
    seconds = race(
        mapped=stepping(mapped.dataset(), steps), plain=stepping(source.dataset(), steps), rounds=7
    )
    return Row(
        "`Gaussian(784, 10).map` that scales x, batch 256",
        "the source without the map",
        seconds["plain"] / seconds["mapped"],
        target=0.9,
        goal=1,
        note=f"{steps * BATCH / seconds['mapped']:,.0f} records/s",
    )


def _messages(steps: int) -> tf.data.Dataset:
    return tfsynth.onehot(MESSAGES, batch_size=BATCH, size=steps * BATCH)


def _constant(steps: int) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensors(_numpy_onehot(0, BATCH)).repeat(steps)


def _stateless_gaussian(steps: int) -> tf.data.Dataset:
    def make(step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        label = tf.random.stateless_uniform([BATCH], [step, 0], 0, CLASSES, tf.int64)
        mean = tf.cast(label - CLASSES // 2, tf.float32)[:, None]
        return tf.random.stateless_normal([BATCH, WIDE], [step, 1]) + mean, label

    return tf.data.Dataset.range(steps).map(make, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


_EYE = np.eye(MESSAGES, dtype=np.float32)


def _numpy_onehot(step: int, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    x = _EYE[np.random.default_rng(step).integers(MESSAGES, size=batch_size)]
    return x, x


def _numpy_gaussian(step: int, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(step)
    label = rng.integers(CLASSES, size=batch_size)
    x = rng.standard_normal((batch_size, WIDE), np.float32)
    x += (label - CLASSES // 2).astype(np.float32)[:, None]
    return x, label
