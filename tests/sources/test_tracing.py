"""Sources share a compiled function, but never one that gives them another source's values."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.sources.custom import Numbered
from tfsynth.random import Random

SETTINGS = {"offset": 0.0}


class OwnTokens(tfsynth.Tokens):
    pass


class Offset(tfsynth.Gaussian):
    """Reads a global and its own seed while it is traced."""

    def generate(self, rng, index):
        return tf.fill(index.shape, SETTINGS["offset"] + self.seed)


class Lookup(Numbered):
    def __init__(self, value, **options):
        super().__init__(**options)
        self.table = tf.fill([1000], value)

    def generate(self, rng, index):
        return tf.gather(self.table, index % 1000)


@pytest.mark.parametrize("cls", [tfsynth.Tokens, OwnTokens])
def test_a_new_seed_split_or_size_compiles_nothing_and_gives_its_own_records(cls):
    options = [{}, {"seed": 1}, {"split": "test"}, {"size": 7, "batch_size": 3, "epoch": 2}]
    sources = [cls(50, 6, **each) for each in options]
    assert len({id(source.record_kernel.function()) for source in sources}) == 1
    assert len({source.records(0, 4)[0].tobytes() for source in sources}) == len(sources)


def test_a_shared_function_draws_from_the_stream_of_each_source():
    for seed in (0, 2**64 - 1):
        expected = Random.for_records(np.arange(32), seed=seed).bits("bits", [3], dtype=tf.float32)
        np.testing.assert_array_equal(next(iter(tfsynth.bits(3, seed=seed)))[0], expected)


def test_a_subclass_never_gets_stale_values(monkeypatch):
    assert [Offset(2, seed=seed)[0][0] for seed in (0, 1)] == [0, 1]
    monkeypatch.setitem(SETTINGS, "offset", 10.0)
    assert Offset(2)[0][0] == 10
    assert [Lookup(value)[0][0] for value in (3, 4)] == [3, 4]


def test_a_shared_function_does_not_keep_its_first_source_alive():
    source = tfsynth.Bits(11)
    source[0]
    reference = weakref.ref(source)
    del source
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("fresh", [True, False])
def test_datasets_that_share_a_pipeline_keep_their_own_seeds_and_epochs(fresh):
    sources = [tfsynth.Bits(9, size=4, fresh=fresh, seed=n, epoch=5 * n) for n in range(2)]
    datasets = [source.dataset() for source in sources]
    for _ in range(2):
        for source, dataset in zip(sources, datasets):
            np.testing.assert_array_equal(next(iter(dataset))[0], source[0][0])
            source.on_epoch_end()
