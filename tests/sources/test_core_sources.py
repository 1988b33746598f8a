"""The one-hot, bit and Gaussian sources against their definitions."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfsynth


def test_onehot_messages_are_uniform_and_their_own_targets():
    x, y = tfsynth.OneHot(bits=3).records(0, 20_000)
    np.testing.assert_array_equal(x, np.eye(8, dtype="float32")[y.argmax(1)], strict=True)
    assert stats.chisquare(x.sum(0)).pvalue > 1e-4


@pytest.mark.parametrize("dtype", [bool, np.int8, tf.bfloat16, "uint64"])
def test_bits_are_fair_and_independent_in_any_type(dtype):
    x, y = tfsynth.Bits(4, dtype=dtype).records(0, 8000)
    assert tf.as_dtype(x.dtype) == tf.as_dtype(dtype) and (x == y).all()
    counts = np.bincount(x.astype(int) @ [1, 2, 4, 8])
    assert len(counts) == 16 and stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("blocks, middle", [(4, 1), (9, 4)])
def test_a_sequence_of_messages_is_labelled_by_its_middle(blocks, middle):
    x, y = tfsynth.OneHotSequence(5, blocks).records(0, 100)
    assert x.shape == (100, blocks, 5) and (x.sum(2) == 1).all()
    assert [block for block in range(blocks) if (x[:, block] == y).all()] == [middle]


@pytest.mark.parametrize("classes, dtype", [(2, "float16"), (3, "float64"), (10, "float32")])
def test_gaussian_classes_have_their_means_and_the_nearest_mean_scores_the_best(classes, dtype):
    source = tfsynth.Gaussian(16, classes, separation=0.5, dtype=dtype)
    x, label = source.records(0, 50_000)
    assert (x.dtype, label.dtype) == (dtype, "int64")
    means = (np.arange(classes) - classes // 2) * 0.5
    assert stats.kstest((x - means[label, None])[:5000].ravel(), "norm").pvalue > 1e-4
    nearest = np.abs(x.mean(1, dtype=float)[:, None] - means).argmin(1)
    assert np.mean(nearest == label) == pytest.approx(source.baseline.best, abs=0.008)
    assert np.bincount(label).max() / len(x) == pytest.approx(source.baseline.chance, abs=0.008)


def test_cycled_labels_follow_the_index():
    source = tfsynth.Gaussian(1, 7, labels="cycle", size=1e12)
    assert source[-1][1].tolist() == [index % 7 for index in range(10**12 - 32, 10**12)]


@pytest.mark.parametrize(
    "function, arguments, error, message",
    [
        ("onehot", {"bits": 40}, ValueError, "bits=40.*at most 28"),
        ("onehot", {"classes": 2**40}, ValueError, "classes must be at most"),
        ("onehot", {}, TypeError, "either classes or bits"),
        ("onehot", {"classes": 4, "bits": 2}, TypeError, "either classes or bits"),
        ("onehot", {"bits": 28}, ValueError, "batch_size=32 is too big.* 8 of these"),
        ("onehot", {"clases": 4}, TypeError, "Did you mean 'classes'"),
        ("onehot_sequence", {"classes": 1e6, "blocks": 1e6}, ValueError, "fewer classes or blocks"),
        ("bits", {"width": 2**29}, ValueError, "limit is 1 GiB.*width"),
        ("bits", {"dtype": "string"}, ValueError, "dtype cannot be 'string'"),
        ("gaussian", {"dimension": 1e10}, ValueError, "a smaller dimension"),
        ("gaussian", {"dimention": 3}, TypeError, "Did you mean 'dimension'"),
        ("gaussian", {}, TypeError, "'dimension'"),
        ("gaussian", {"dimension": 2, "labels": "cyclic"}, ValueError, "Did you mean 'cycle'"),
        ("gaussian", {"dimension": 2, "separation": np.nan}, ValueError, "separation.*finite"),
        ("gaussian", {"dimension": 2, "separation": 1e5, "dtype": "float16"}, ValueError, "wider"),
        ("bits", {"size": 10.5}, ValueError, "size must be a whole number"),
        ("bits", {"size": 0}, ValueError, "size must be at least 1"),
        ("bits", {"batchsize": 4}, TypeError, "Did you mean 'batch_size'"),
        ("bits", {"shard": (4, 4)}, ValueError, "an index from 0 to 3"),
        ("bits", {"shard": (3, 4), "size": 64}, ValueError, "no batch for shard"),
        ("bits", {"size": 5, "drop_remainder": True}, ValueError, "smaller batch_size"),
        ("bits", {"seed": -1}, ValueError, "seed must be at least 0"),
        ("bits", {"seed": None}, TypeError, "seed must be a whole number"),
        ("bits", {"split": 0.2}, TypeError, "split must be a name"),
        ("bits", {"fresh": "no"}, TypeError, "fresh must be True or False"),
        ("bits", {"start": 5}, ValueError, "size=None"),
        ("bits", {"start": 2**62, "size": None}, ValueError, "start or skip.*smaller"),
    ],
)
def test_a_bad_argument_is_named_at_once_with_its_fix(function, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(tfsynth, function)(**arguments)
