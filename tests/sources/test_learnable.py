"""``learnable=True``, judged by learners that are not ours."""

import json
import pickle

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import tfsynth
from tfsynth import FromSchema
from tfsynth.testing import assert_same_records

COUNT = 6000
TABLE = {
    "place": {"type": "float32", "shape": [2], "mean": [-120, 35], "std": [2, 0.1]},
    "age": {"type": "int64", "low": 18, "high": 90},
    "city": {"type": "string", "choices": ["Lima", "Oslo", "Pune"]},
    "note": {"type": "string"},
    "kind": {"type": "string", "choices": ["a", "b", "c"], "weights": [6, 3, 1]},
}


@pytest.fixture(scope="module")
def table():
    return FromSchema(TABLE, label="kind", learnable=True, task_seed=3)


def features(x):
    cities = x["city"][:, None] == np.array([b"Lima", b"Oslo", b"Pune"], object)
    columns = np.column_stack([x["place"], x["age"], cities]).astype(float)
    return (columns - columns.mean(0)) / columns.std(0)


def test_a_class_keeps_its_frequencies_and_is_learned_for_another_split(table):
    x, y = table.records(0, COUNT)
    shares = np.unique(y, return_counts=True)[1] / COUNT
    assert shares == pytest.approx([0.6, 0.3, 0.1], abs=0.025)
    assert table.baseline == tfsynth.Baseline("accuracy", pytest.approx(0.6, abs=0.005), 1)
    learner = LogisticRegression(C=1e4, max_iter=500).fit(features(x), y.astype(str))
    x, y = table.replace(split="test", seed=9).records(0, COUNT)
    assert learner.score(features(x), y.astype(str)) > 0.97


def test_only_the_label_changes_and_task_seed_picks_it(table):
    x, y = table.records(0, 500)
    for other in (table.replace(task_seed=4), table.replace(learnable=False)):
        same, labels = other.records(0, 500)
        assert_same_records(same, x)
        assert np.mean(labels == y) < 0.8


def test_a_recipe_and_a_pickle_hold_the_new_arguments_only_where_they_are_used(table):
    for copy in (
        tfsynth.from_config(json.loads(json.dumps(table.get_config()))),
        pickle.loads(pickle.dumps(table)),
    ):
        assert_same_records(copy[0], table[0])
    plain = table.replace(learnable=False, task_seed=0)
    assert list(plain.get_config()["arguments"]) == ["schema", "seq_length", "label"]
    assert plain.baseline is None


def test_real_labels_keep_their_bells_and_follow_the_means_of_an_images_channels():
    schema = {
        "image": {"type": "uint8", "shape": [6, 6, 3]},
        "y": {"type": "float32", "shape": [2], "mean": [5, -1], "std": [2, 1]},
    }
    source = FromSchema(schema, label="y", learnable=True)
    x, y = source.records(0, COUNT)
    assert (*y.mean(0), *y.std(0)) == pytest.approx((5, -1, 2, 1), abs=0.1)
    assert source.baseline == tfsynth.Baseline("mse", pytest.approx(y.var(0).mean(), 0.06), 0)
    means = x["image"].mean((1, 2))
    assert LinearRegression().fit(means, y).score(means, y) > 0.95


def test_a_label_for_each_step_is_a_function_of_that_steps_id():
    schema = {
        "ids": {"type": "int32", "length": [1, 12], "pad": 0, "high": 200},
        "tags": {"type": "int32", "length_of": "ids", "pad": -1, "high": 4},
    }
    x, tags = FromSchema(schema, label="tags", learnable=True).records(0, 2000)
    assert np.array_equal(tags == -1, x["ids"] == 0)
    assert len(set(zip(x["ids"].ravel(), tags.ravel()))) == 200
    assert np.bincount(tags[tags >= 0]) / np.sum(tags >= 0) == pytest.approx([0.25] * 4, abs=0.03)


def test_an_input_with_two_values_gives_both_classes():
    x, y = FromSchema({"a": "bool", "y": "bool"}, label="y", learnable=True)[0]
    assert len(set(zip(x["a"], y))) == len(set(y)) == 2


@pytest.mark.parametrize(
    ("schema", "label", "message"),
    [
        (TABLE, None, "needs a label: pass label="),
        (TABLE, "note", "'note' has the type 'string'"),
        ({"note": "string", "y": "bool"}, "y", "needs an input to learn from"),
        ("causal-lm", "labels", "'labels' has copy_of"),
    ],
)
def test_what_cannot_be_learned_is_refused(schema, label, message):
    with pytest.raises(ValueError, match=message):
        FromSchema(schema, label=label, learnable=True)
