"""``blobs``, ``moons`` and ``timeseries``, against models that know nothing of their insides."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.datasets import make_moons
from sklearn.linear_model import LinearRegression, LogisticRegression

from tfsynth import Blobs, Moons, TimeSeries


def test_the_best_accuracy_of_two_blobs_is_that_of_the_formula():
    source = Blobs(3, separation=0.4, weights=[4, 1], label_noise=0.1)
    distance, odds = np.linalg.norm(source.means[0] - source.means[1]), np.log(4)
    clean = [0.8, 0.2] @ stats.norm.cdf(distance / 2 + np.array([odds, -odds]) / distance)
    assert source.baseline.best == pytest.approx(0.9 * clean + 0.1 * (1 - clean), abs=0.002)
    assert source.baseline.chance == pytest.approx(0.8 * 0.9 + 0.2 * 0.1)


@pytest.mark.parametrize("dimension", [2, 9])
def test_a_fitted_classifier_reaches_the_best_accuracy_of_many_blobs(dimension):
    source = Blobs(dimension, 5, separation=0.7, weights=[5, 1, 1, 2, 1], size=400_000)
    model = LogisticRegression().fit(*source.records(0, 20_000))
    x, y = source.replace(split="test").records(0, 400_000)
    assert model.score(x, y) == pytest.approx(source.baseline.best, abs=0.004)
    np.testing.assert_allclose(np.bincount(y) / len(y), [0.5, 0.1, 0.1, 0.2, 0.1], atol=0.004)
    assert np.linalg.matrix_rank(source.means[1:] - source.means[0]) == min(dimension, 4)


def test_label_noise_changes_that_share_of_labels_and_shift_moves_only_other_splits():
    plain = Blobs(4, 3)
    changed = plain.replace(label_noise=0.3, shift=2.0)
    (x, y), (same_x, noisy_y) = plain.records(0, 20_000), changed.records(0, 20_000)
    np.testing.assert_allclose(x, same_x, atol=1e-5)
    np.testing.assert_allclose(
        np.bincount((noisy_y - y) % 3) / len(y), [0.7, 0.15, 0.15], atol=0.01
    )
    moved = changed.replace(split="test")[0][0] - plain.replace(split="test")[0][0]
    np.testing.assert_allclose(moved, np.broadcast_to(moved[0], moved.shape), atol=1e-5)
    assert np.linalg.norm(moved[0]) == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize("noise", [0.02, 0.15, 0.4])
def test_the_best_accuracy_of_moons_is_that_of_the_likelier_half_circle(noise):
    source = Moons(noise=noise, size=200_000)
    x, y = source.records(0, 200_000)
    arcs = make_moons(120, shuffle=False)[0]
    closeness = (x @ arcs.T - (arcs**2).sum(1) / 2).reshape(-1, 2, 60) / noise**2
    accuracy = np.mean(special.logsumexp(closeness, axis=2).argmax(1) == y)
    assert accuracy == pytest.approx(source.baseline.best, abs=0.002)
    assert LogisticRegression().fit(x[:5000], y[:5000]).score(x, y) < min(0.9, accuracy - 0.015)


@pytest.mark.parametrize("length, channels, horizon", [(30, 2, 1), (2, 1, 1), (9, 1, 11)])
def test_least_squares_reaches_the_best_error_of_a_time_series(length, channels, horizon):
    source = TimeSeries(length, channels, horizon=horizon, noise=0.3, task_seed=length)
    x, y = (field.reshape(60_000, -1) for field in source.records(0, 60_000))
    error = np.mean((LinearRegression().fit(x, y).predict(x) - y) ** 2)
    assert error == pytest.approx(source.baseline.best, rel=0.02)
    last = x[:, -channels:]
    error = np.mean((LinearRegression().fit(last, y).predict(last) - y) ** 2)
    assert error == pytest.approx(source.baseline.chance, rel=0.02)
    assert source.baseline.chance > 2 * source.baseline.best


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: Blobs(2, 3, weights=[1, 2]), "weights must have 3 numbers"),
        (lambda: Blobs(2, weights=[0, 0]), "above 0"),
        (lambda: Blobs(2, weights=[1, -1]), "at least 0"),
        (lambda: Blobs(2, label_noise=10), "at most 1"),
        (lambda: Moons(noise=-1), "at least 0"),
        (lambda: TimeSeries(1), "at least 2"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
