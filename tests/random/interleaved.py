"""Writes sixteen neighbouring streams, a word of each in turn, for a battery such as dieharder."""

import contextlib
import itertools
import sys

import tensorflow as tf

from tfsynth.random import Random

RECORDS = 4096


@tf.function(jit_compile=True)
def words(first):
    index = first + tf.range(RECORDS, dtype=tf.int64)
    neighbours = itertools.product((0, 1), ("train", "test"), (0, 1), ("x", "y"))
    draws = [
        Random.for_records(index, seed=seed, split=split, epoch=epoch).words(name, [4])
        for seed, split, epoch, name in neighbours
    ]
    return tf.stack(draws, -1)


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        for first in itertools.count(0, RECORDS):
            sys.stdout.buffer.write(words(tf.constant(first, tf.int64)).numpy().tobytes())
