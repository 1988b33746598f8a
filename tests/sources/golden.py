"""The values that users' seeds have been promised.

``python -m tests.sources.golden`` adds those of new cases to ``golden.jsonl``. It never rewrites a
line: if a test fails against one, mend the code.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.sources.table import ALL_SOURCES
from tfsynth.random import Random

PATH = Path(__file__).with_suffix(".jsonl")


def _stream():
    rng = Random.for_records([0, 2**40], seed=2**64 - 1, split="tést", epoch=5)
    return [
        rng.words("x", [2]),
        rng.integers("x", [2], low=-3, high=1000),
        rng.integers("x", [2], high=3 * 2**61),
        rng.bits("x", [8]),
        rng.uniform("x", [2]),
        rng.normal("x", [3]),
        Random.for_task(9).fold("part").fold(4).words("x", [2]),
    ]


def _source(make):
    source = make(seed=7, size=1000)
    first = source.records(0, 2)
    source.epoch = 3
    return [first, source.records(998, 1000)]


CASES = {"stream": _stream} | {name: partial(_source, make) for name, make in ALL_SOURCES.items()}


def compute(case):
    """Each array of a case as its type, its shape and its values."""
    arrays = map(np.asarray, tf.nest.flatten(CASES[case](), expand_composites=True))
    return [[array.dtype.name, list(array.shape), _plain(array)] for array in arrays]


def promised():
    return dict(map(json.loads, PATH.read_text().splitlines()))


def _plain(array):
    values = array.ravel().tolist()
    if array.dtype == object:
        return [value.decode("latin-1") for value in values]
    return [float(f"{value:.7g}") for value in values] if array.dtype.kind == "f" else values


if __name__ == "__main__":
    with PATH.open("a") as file:
        known = promised()
        for case in CASES:
            if case not in known:
                print(json.dumps([case, compute(case)], separators=(",", ":")), file=file)
