"""Draws against theory. Each check would fail by chance once in 10,000 streams."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfsynth.random import Random

ALPHA = 1e-4
RNG = Random.for_records(np.arange(20_000))


def is_uniform(cells, count):
    return stats.chisquare(np.bincount(np.ravel(cells), minlength=count)).pvalue > ALPHA


def test_uniform_and_normal_values_have_their_distributions():
    uniform = RNG.uniform("x", [10], low=-1, high=3).numpy().ravel()
    assert stats.kstest(uniform, stats.uniform(-1, 4).cdf).pvalue > ALPHA
    normal = RNG.normal("x", [10], mean=2, std=3).numpy().ravel()
    assert stats.kstest(normal, stats.norm(2, 3).cdf).pvalue > ALPHA


def test_both_normal_tails_have_their_weight_out_to_five_deviations():
    limits, rounds, shape = [3, 4, 4.5, 5], 10, (10_000, 1000)

    @tf.function(jit_compile=True)
    def normal(epoch):
        return Random.for_records(tf.range(shape[0]), epoch=epoch).normal("x", shape[1:])

    draws = (normal(tf.constant(epoch)).numpy() for epoch in range(rounds))
    far = np.concatenate([x[np.abs(x) > limits[0]] for x in draws])
    for limit, side in itertools.product(limits, (far, -far)):
        expected = stats.poisson(rounds * np.prod(shape) * stats.norm.sf(limit))
        low, high = expected.interval(1 - ALPHA)
        assert low <= np.sum(side > limit) <= high


def test_the_two_normal_values_of_a_word_are_independent():
    cells = (stats.norm.cdf(RNG.normal("x", [10, 2])) * 16).astype(int)
    assert is_uniform(cells[..., 0] * 16 + cells[..., 1], 256)


def test_every_bit_of_a_word_is_fair():
    words = RNG.words("x", [10]).numpy().reshape(-1, 1)
    ones = np.unpackbits(words.view(np.uint8), axis=1).sum(0, dtype=int)
    assert stats.chi2(64).sf(np.sum((2 * ones - len(words)) ** 2) / len(words)) > ALPHA


@pytest.mark.parametrize("count", [3, 1000, 3 * 2**30, 3 * 2**62])
def test_integers_favour_no_part_of_a_range_and_no_remainder(count):
    values = RNG.integers("x", [10], high=count, dtype="uint64").numpy()
    cells = count if count <= 1000 else 3
    assert is_uniform((values % np.uint64(cells)).astype(int), cells)
    assert is_uniform((values // np.uint64(count // cells)).astype(int), cells)


def test_neighbouring_streams_are_independent():
    def digits(name="x", offset=0, column=0, **options):
        rng = Random.for_records(np.arange(20_000) + offset, **options)
        return rng.integers(name, [2], high=8).numpy()[:, column]

    streams = [digits(), digits("y"), digits(offset=1), digits(column=1), digits(split="test")]
    streams += [digits(seed=1), digits(epoch=1), digits(seed=1, epoch=1), digits(seed=2**63)]
    streams += [Random.for_task(0).at(np.arange(20_000)).integers("x", high=8).numpy()]
    for a, b in itertools.combinations(streams, 2):
        assert is_uniform(a * 8 + b, 64)
