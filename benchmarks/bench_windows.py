"""Windows of a series, and a mixture of stored sets."""

import tempfile
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

import tfsynth
from benchmarks.draining import stepping
from benchmarks.harness import Row, race

_RANDOM = np.random.default_rng(0)
_BATCH = 256


def _windows(steps: int = 100_000, length: int = 96) -> Row:
    series = _RANDOM.standard_normal((steps, 8), np.float32)
    ours = tfsynth.Windows(series, length, shuffle=True, batch_size=_BATCH).dataset()
    theirs = keras.utils.timeseries_dataset_from_array(
        series[:-1], series[length:], length, batch_size=_BATCH, shuffle=True
    )
    seconds = race(3, ours=stepping(ours), theirs=stepping(theirs))
    rates = [(steps - length) / each for each in seconds.values()]
    return Row(
        "Shuffled `Windows`, 96 steps of 8 channels",
        "`timeseries_dataset_from_array(shuffle=True)`",
        rates[0] / rates[1],
        target=10,
        goal=50,
        note="{:,.0f} against {:,.0f} windows/s".format(*rates),
    )


def _mixture(folder: str, width: int, count: int) -> Row:
    def records(name: str, x: np.ndarray) -> tfsynth.Records:
        files = tfsynth.write((x, np.arange(len(x))), f"{folder}/{width}/{name}.tfrecord")
        return tfsynth.Records(files, shuffle=True, batch_size=_BATCH)

    x = _RANDOM.standard_normal((count, width), np.float32)
    parts = [records(f"part{number}", own) for number, own in enumerate(np.split(x, 10))]
    datasets: dict[str, tf.data.Dataset] = {
        "mixed": tfsynth.mixture(parts, batch_size=_BATCH),
        "one": records("all", x).dataset(),
    }
    seconds = race(5, **{name: stepping(dataset) for name, dataset in datasets.items()})
    rates = [count / each for each in seconds.values()]
    return Row(
        f"A `Mixture` of ten shuffled sets, float32[{width}]",
        "One set of the same records",
        rates[0] / rates[1],
        target=0.7,
        goal=1,
        note="{:,.0f} against {:,.0f} records/s".format(*rates),
    )


def rows() -> Iterator[Row]:
    yield _windows()
    with tempfile.TemporaryDirectory() as folder:
        yield _mixture(folder, 784, 100_000)
        yield _mixture(folder, 32, 500_000)
