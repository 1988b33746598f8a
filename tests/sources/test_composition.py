"""``map``, ``Mixture`` and ``Joint``."""

import json
import pickle

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfsynth
from tests.sources.custom import Fetched, Numbered, Words
from tests.sources.table import TABLE
from tfsynth import Gaussian, Joint, Mixture
from tfsynth.random import Random
from tfsynth.testing import assert_same_records, check_source


def noisy(rng, x, y):
    return tf.cast(x, tf.float32) + rng.normal("noise", x.shape[1:]), y


def unchanged(rng, *record):
    return record if len(record) > 1 else record[0]


def as_text(rng, x, y):
    return tf.strings.as_string(y + rng.integers("more", high=9)), tf.ragged.range(y)


def fetched_table(**options):
    return tfsynth.Sample(TABLE, buffer=400, **options)


COMPOSITES = {
    "a chain of maps": lambda: tfsynth.Images((3, 3, 1)).map(noisy).map(noisy),
    "a map to text": lambda: Gaussian(2, 3).map(as_text),
    "a map of fetched rows": lambda: fetched_table().map(noisy),
    "a mixture of text": lambda: Mixture([Words(), Words()]),
    "all kinds side by side": lambda: Joint((Words(), {"rows": fetched_table()}, Gaussian(2))),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_keeps_the_contracts(name):
    check_source(COMPOSITES[name]())


@pytest.mark.parametrize("cls", [lambda **options: Gaussian(5, **options), Words, fetched_table])
def test_map_sees_the_records_and_keeps_the_options_of_its_source(cls):
    source = cls(seed=3, size=20, batch_size=6, epoch=1)
    source.epoch = 2
    mapped = source.map(unchanged)
    assert (len(mapped), mapped.epoch, mapped.baseline) == (4, 2, None)
    assert_same_records(mapped[3], source[3])
    assert_same_records(mapped.replace(seed=4)[0], source.replace(seed=4)[0])


def test_each_map_of_a_chain_draws_from_its_own_documented_stream():
    source = (
        Numbered(seed=5).map(lambda rng, _: rng.words("x")).map(lambda rng, x: (x, rng.words("x")))
    )
    stream = Random.for_records([0, 1, 2], seed=5).fold("map")
    assert_same_records(source.records(0, 3), tuple(stream.fold(n).words("x") for n in (0, 1)))


def test_a_new_split_reaches_the_parts_unless_they_have_their_own():
    def mean(source):
        return tf.nest.flatten(source.records(0, 2000))[0].mean()

    blobs = tfsynth.Blobs(1, separation=0, shift=100)
    shifted = mean(blobs.replace(split="test"))
    assert abs(shifted) == pytest.approx(100, abs=0.2)
    for source in (blobs.map(unchanged), Joint([blobs])):
        assert mean(source.replace(split="test")) == pytest.approx(shifted, abs=0.2)
    both = Mixture([blobs, blobs.replace(split="test")])
    assert mean(both) == pytest.approx(shifted / 2, abs=5)


@pytest.mark.parametrize(
    "function, error, message",
    [
        (lambda rng, x, y: x + tf.random.normal([2]), ValueError, "has state"),
        (lambda rng, x, y: tf.reduce_mean(x), ValueError, "one row for each record"),
        (lambda rng, x, y: x[:1], ValueError, "one row for each record"),
        (lambda rng, x, y: x[y > 0], ValueError, "cannot filter"),
        (lambda rng, x, y: x - tf.reduce_mean(x), ValueError, "with other rows"),
        (lambda rng, x, y: x / tf.reduce_max(x), ValueError, "with other rows"),
        (lambda rng, x, y: (x, tf.strings.as_string(y[::-1])), ValueError, "with other rows"),
        (lambda rng, x, y: x + np.random.default_rng().normal(), ValueError, "np.random"),
        (lambda rng, x, y: -x if np.random.rand() < 0.5 else x, ValueError, "np.random"),
        (lambda rng, x, y: (x, None), TypeError, "must return dense or ragged"),
        (lambda x, y: x, TypeError, "positional arguments"),
        ("flip", TypeError, "function"),
    ],
)
def test_a_function_that_would_give_wrong_records_is_refused(function, error, message):
    with pytest.raises(error, match=message):
        Gaussian(2).map(function)


@pytest.mark.parametrize("convert", [tf.identity, tf.strings.as_string])
def test_a_map_and_its_copies_keep_the_values_that_the_function_saw_at_the_call(convert):
    base, stages = Numbered(size=4), []
    for level in (1, 2):
        stages.append(base.map(lambda rng, i: convert(0 * i + level)))  # noqa: B023
    first = stages[0]
    # Beside large records it is asked for fewer rows than it was traced for.
    joint = Joint((first, Numbered(2**14)))
    for batch in (first[0], next(iter(first.replace(split="test").dataset())), joint[0][0]):
        assert np.asarray(batch).astype(int).tolist()[:4] == [[1]] * 4
    with pytest.raises(TypeError, match="has changed since"):
        pickle.dumps(first)


def test_an_index_out_of_range_is_an_error_even_where_xla_would_be_used():
    def look_up(rng, number):
        return tf.gather(tf.range(100.0), number) + rng.normal("noise", [1])

    with pytest.raises(tf.errors.InvalidArgumentError, match="100 is not in"):
        Numbered().map(look_up).records(99, 101)
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not in"):
        Numbered().map(lambda rng, _: tf.gather([1, 2], rng.integers("which", high=3)))


def test_a_map_pickles_if_its_function_does_and_has_no_recipe():
    source = Gaussian(2).map(noisy)
    source.epoch = 3
    assert b"Mapped" not in pickle.dumps(source)
    assert_same_records(pickle.loads(pickle.dumps(source))[0], source[0])
    with pytest.raises(TypeError, match="no recipe"):
        source.get_config()


def test_a_mixture_picks_whole_records_as_often_as_the_weights_say():
    parts = [Numbered().map(lambda rng, i, n=n: (0 * i + n, i + n)) for n in range(4)]
    part, value = Mixture(parts, [5, 0, 2, 1]).records(0, 8000)
    np.testing.assert_array_equal(value - part, np.arange(8000)[:, None])
    counts = np.bincount(part[:, 0])
    assert counts[1] == 0 and stats.chisquare(counts[[0, 2, 3]], [5000, 2000, 1000]).pvalue > 1e-3


def test_the_parts_of_a_joint_source_are_independent_and_keep_their_streams():
    part = Gaussian(1, 4)
    record = Joint({"a": part, "b": part}).records(0, 4000)
    table = stats.contingency.crosstab(record["a"][1], record["b"][1]).count
    assert stats.chi2_contingency(table).pvalue > 1e-3
    wider = Joint({"c": part, "b": part, "a": part.replace(seed=1)}).records(0, 4000)
    assert_same_records(wider["b"][1], record["b"][1])
    assert (wider["a"][1] != record["a"][1]).any()


def test_nested_composites_have_a_recipe():
    source = Joint({"source": Mixture([Gaussian(2), Gaussian(2, 3)], np.array([1, 2]))}, seed=1)
    copy = tfsynth.from_config(json.loads(json.dumps(source.get_config())))
    assert_same_records(copy[0], source[0])


@pytest.mark.parametrize(
    "make, error, message",
    [
        (lambda: Mixture([]), TypeError, "one or more"),
        (lambda: Mixture([Gaussian(2), Gaussian(3)]), ValueError, "same kind of record"),
        (lambda: Mixture([Gaussian(2)], [1, 2]), ValueError, "must have 1 numbers"),
        (lambda: Joint({"a": tf.data.Dataset.range(3)}), TypeError, r"sources\['a'\] must be"),
        (lambda: Joint(Fetched([])), TypeError, "dict or a tuple"),
    ],
)
def test_bad_parts_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_composite_is_written_in_parallel():
    source = Mixture([Gaussian(3), Gaussian(3, 4)], size=50).map(lambda rng, x, y: (-x, y))
    tfsynth.write(source, "a.tfrecord", shards=3, workers=2)
    x, y = next(iter(tfsynth.read("a.tfrecord", batch_size=50)))
    assert_same_records((x, y), source.records(0, 50))


@pytest.mark.parametrize("shape", [(8, 8, 3), (5, 3)])
def test_a_subclass_of_images_sees_the_pixels_in_their_own_layout(shape):
    class Flipped(tfsynth.Images):
        def generate(self, rng, index):
            image, label = super().generate(rng, index)
            return tf.reverse(image, [2]), label

    assert_same_records(Flipped(shape)[0][0], tfsynth.Images(shape)[0][0][:, :, ::-1])
