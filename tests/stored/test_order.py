import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfsynth.random import Random
from tfsynth.stored.order import Drawn, Shuffled


def rows(count, index, replacement=False, **stream):
    index = tf.constant(np.asarray(index, np.int64))
    order = Drawn(count) if replacement else Shuffled(count)
    return order.in_graph(Random.for_records(index, **stream), index).numpy()


@pytest.mark.parametrize("count", [1, 2, 3, 63, 64, 65, 1000, 4097, 100_003])
def test_each_round_is_a_permutation(count):
    rounds = rows(count, np.arange(2 * count)).reshape(2, count)
    assert (np.sort(rounds) == np.arange(count)).all()
    assert count < 5 or (rounds[0] != rounds[1]).any()


@pytest.mark.parametrize("count", [10**12 + 39, 2**62])
def test_a_huge_table_needs_no_memory_and_is_covered_evenly(count):
    drawn = rows(count, np.arange(count - 50_000, count))
    assert len(set(drawn)) == 50_000 and drawn.min() >= 0 and drawn.max() < count
    assert stats.kstest(drawn / count, "uniform").pvalue > 1e-3


def test_all_orders_of_a_few_rows_are_equally_likely():
    orders = rows(4, np.arange(4 * 24_000)).reshape(-1, 4)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("other", [1, 8])
def test_where_two_rows_go_is_independent(other):
    starts = np.arange(200_000) * 64
    pairs = rows(64, starts) * 64 + rows(64, starts + other)
    counts = np.bincount(pairs, minlength=64 * 64).reshape(64, 64)[~np.eye(64, dtype=bool)]
    assert stats.chisquare(counts).pvalue > 1e-3


def test_a_batch_of_a_sorted_table_is_mixed_like_a_true_shuffle():
    count, batch = 1 << 18, 256
    upper = (rows(count, np.arange(count)) >= count // 2).reshape(-1, batch).sum(axis=1)
    assert upper.var() == pytest.approx(batch / 4, rel=0.15)


def test_draws_with_replacement_are_uniform_and_independent():
    drawn = rows(10, np.arange(40_000), replacement=True)
    assert stats.chisquare(np.bincount(drawn[::2] * 10 + drawn[1::2])).pvalue > 1e-3


def test_neighbours_land_at_unrelated_distances():
    count = 1 << 20
    drawn = rows(count, np.arange(count))
    for stride in (1, 1024):
        gaps = (drawn[stride:] - drawn[:-stride]) % count
        assert len(np.unique(gaps)) / len(gaps) == pytest.approx(1 - 1 / np.e, abs=0.003)


@pytest.mark.parametrize("count", [1, 70, 1000, 2**61 + 5])
def test_numpy_gives_the_rows_that_tensorflow_gives(count):
    index, key = np.arange(2000), Random.for_records(0, seed=3).key.numpy()
    found = Shuffled(count).positions(key, 0, index)
    np.testing.assert_array_equal(found, rows(count, index, seed=3))
