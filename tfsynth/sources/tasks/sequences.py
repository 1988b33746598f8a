"""Sequence tasks that only a model with memory can solve."""

import math
from typing import Unpack

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.options import Options
from tfsynth.sources.source import Batch, Source

_MOST_IDS = 2**31 - 1
_MOST_REPEATS = 30  # More of one value in a record are too rare to count.


class Adding(Source, self_contained=True):
    """The adding problem: x `[length, 2]` holds values and flags, y `[1]` the flagged sum.

    Values are uniform in [0, 1), and each half has one flag (Hochreiter and Schmidhuber 1997, in
    the form of Arjovsky, Shah and Bengio 2016).

    Args:
        length: Steps in a sequence.
        **options: The options of every `Source`.

    Example:
        >>> source = Adding(20)
        >>> x, y = source[0]
        >>> bool(((x[..., 0] * x[..., 1]).sum(axis=1) == y[:, 0]).all())
        True
    """

    def __init__(self, length: int, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.length = arguments.integer(2, length=length)
        self.check_record_bytes(8 * self.length, "a smaller length")

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        half, steps = self.length // 2, tf.range(self.length)
        values = rng.uniform("values", [self.length])
        first = rng.integers("first", [1], high=half, dtype=tf.int32)
        second = rng.integers("second", [1], low=half, high=self.length, dtype=tf.int32)
        flags = tf.cast(tf.equal(steps, first) | tf.equal(steps, second), tf.float32)
        total = tf.gather(values, first, batch_dims=1) + tf.gather(values, second, batch_dims=1)
        return tf.stack([values, flags], axis=-1), total

    @property
    def baseline(self) -> Baseline:
        # Without the flags, the best guess at each flagged value is the mean of its half.
        halves = (self.length // 2, self.length - self.length // 2)
        return Baseline("mse", sum(1 - 1 / steps for steps in halves) / 12, 0.0)


class Copying(Source, self_contained=True):
    """The copying problem: repeat some symbols after a delay. x and y are int32 sequences.

    x holds the symbols, `delay - 1` zeros, the marker `alphabet + 1`, and `symbols` zeros. y is
    zero until the marker has passed, and then the symbols again (Arjovsky, Shah and Bengio 2016).

    Args:
        delay: Steps from the last symbol to the marker.
        symbols: How many symbols must be remembered.
        alphabet: How many different symbols there are. Their ids begin at 1.
        **options: The options of every `Source`.

    Example:
        >>> source = Copying(3, symbols=2, alphabet=1)
        >>> x, y = source[0]
        >>> x[0].tolist(), y[0].tolist()
        ([1, 1, 0, 0, 2, 0, 0], [0, 0, 0, 0, 0, 1, 1])
    """

    def __init__(
        self, delay: int, *, symbols: int = 10, alphabet: int = 8, **options: Unpack[Options]
    ) -> None:
        super().__init__(**options)
        self.delay = arguments.positive(delay=delay)
        self.symbols = arguments.positive(symbols=symbols)
        self.alphabet = arguments.integer(1, _MOST_IDS - 1, alphabet=alphabet)
        self.length = self.delay + 2 * self.symbols
        self.check_record_bytes(8 * self.length, "a smaller delay, or fewer symbols")

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        ids = rng.integers("symbols", [self.symbols], low=1, high=self.alphabet + 1, dtype=tf.int32)
        rest = self.length - self.symbols
        marker = tf.one_hot(rest - 1, self.length, self.alphabet + 1, 0)
        return tf.pad(ids, [[0, 0], [0, rest]]) + marker, tf.pad(ids, [[0, 0], [rest, 0]])

    @property
    def baseline(self) -> Baseline:
        # Without memory a model still knows where the zeros are.
        return Baseline("loss", self.symbols * math.log(self.alphabet) / self.length, 0.0)


class Recall(Source, self_contained=True):
    """Multi-query associative recall: `(x, y, sample_weight)`, each `[seq_length]`.

    x begins with pairs of a key and its value. Each key then comes once more, at a uniform place
    among zeros. There, y is its value and the weight is 1 (Arora et al. 2023).

    Args:
        vocab_size: The number of ids. Keys are distinct ids from 1 to below `vocab_size // 2`,
            and values are any of the higher ids.
        seq_length: Steps in a sequence; at least `3 * pairs`.
        pairs: Keys in a record.
        **options: The options of every `Source`.

    Example:
        >>> source = Recall(64, 12, 2)
        >>> x, y, weight = source[0]
        >>> sorted(y[0][weight[0] == 1]) == sorted(x[0, [1, 3]])
        True
    """

    def __init__(
        self, vocab_size: int, seq_length: int, pairs: int, **options: Unpack[Options]
    ) -> None:
        super().__init__(**options)
        self.vocab_size = arguments.integer(1, _MOST_IDS, vocab_size=vocab_size)
        self.seq_length = arguments.positive(seq_length=seq_length)
        self.pairs = arguments.positive(pairs=pairs)
        for name, least in [("vocab_size", 2 * self.pairs + 2), ("seq_length", 3 * self.pairs)]:
            if getattr(self, name) < least:
                raise ValueError(
                    f"pairs={self.pairs:,} needs a {name} of at least {least:,}, got "
                    f"{getattr(self, name):,}. Raise it, or use fewer pairs."
                )
        self.check_record_bytes(12 * self.seq_length, "a smaller seq_length")

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        half, opening = self.vocab_size // 2, 2 * self.pairs
        records = index.shape[0]
        keys = 1 + _distinct(rng, "keys", self.pairs, half - 1)
        values = rng.integers("values", [self.pairs], low=half, high=self.vocab_size, dtype="int32")
        places = opening + _distinct(rng, "places", self.pairs, self.seq_length - opening)
        flat = tf.range(records)[:, None] * self.seq_length + places

        def at_queries(ids: tf.Tensor) -> tf.Tensor:
            spread = tf.scatter_nd(flat[..., None], ids, [records * self.seq_length])
            return tf.reshape(spread, [records, self.seq_length])

        shown = tf.reshape(tf.stack([keys, values], axis=-1), [records, opening])
        y = at_queries(values)
        x = tf.concat([shown, at_queries(keys)[:, opening:]], axis=1)
        return x, y, tf.cast(y > 0, tf.float32)

    @property
    def baseline(self) -> Baseline:
        # Without the key, the best guess is the value that the record shows most often.
        values = self.vocab_size - self.vocab_size // 2
        return Baseline("accuracy", _mean_top_count(self.pairs, values) / self.pairs, 1.0)


def _mean_top_count(draws: int, values: int) -> float:
    """How often the most frequent of ``values`` comes up in no more ``draws``, on average.

    The counts are independent Poisson variables, given their sum (Levin 1981). The probability of
    that sum, with no count above a limit, is a Fourier coefficient of a power of their series.
    """
    points = 32 + 16 * math.isqrt(draws)
    angles = 2 * np.pi * np.arange(points) / points
    rate, counts = draws / values, np.arange(1, min(draws, _MOST_REPEATS) + 1)
    series = 1 + np.cumsum(np.cumprod(rate * np.exp(1j * angles) / counts[:, None], 0), 0)
    within = np.exp(values * np.log(series) - draws * (1 + 1j * angles)).real.mean(1)
    return float(1 + (1 - within / within[-1]).sum())


def _distinct(rng: Random, name: str, count: int, high: int) -> tf.Tensor:
    """For each record, ``count`` different integers below ``high``, by decoding a Lehmer code."""
    place = tf.range(count)
    code = rng.integers(name, [count], high=high - place, dtype=tf.int32)

    def step(at: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        passed = (place[:, None] > at) & (values >= tf.gather(values, at))
        return at - 1, values + tf.cast(passed, tf.int32)

    _, values = tf.while_loop(lambda at, _: at >= 0, step, (count - 1, tf.transpose(code)))
    return tf.transpose(values)


adding = dataset_function(Adding, "adding")
copying = dataset_function(Copying, "copying")
recall = dataset_function(Recall, "recall")
