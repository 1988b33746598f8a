"""Correlations, cases, determined fields and keys, as a person writes them in a schema."""

import pickle

import numpy as np
import pytest
from scipy import stats

from tfsynth import FromSchema, Schema
from tfsynth.testing import assert_same_records

COUNT = 20_000
TIED = {
    "a": {"type": "float32", "mean": 5, "std": 2},
    "b": {"type": "int64", "high": 10**6, "correlations": {"a": -0.8}},
    "twin": {"type": "float64", "correlations": {"a": 1, "b": -0.8}},
    "pair": {"type": "float32", "shape": [2], "correlations": {"pair": [[], [0.5]]}},
    "y": {"type": "string", "choices": ["no", "yes"], "weights": [3, 1]},
    "code": {"type": "int8", "choice_of": "y", "choices": [7, -7]},
    "c": {
        "type": "int32",
        "present": 0.5,
        "given": "y",
        "cases": [{"high": 3, "present": 0.2}, {"mean": 50, "std": 5, "present": 1}],
    },
    "kind": {
        "type": "bool",
        "choices": [False, True],
        "given": "y",
        "cases": [{}, {"weights": [1, 9]}],
    },
    "d": {"type": "float32", "given": "y", "cases": [{}, {"correlations": {"e": 0.6}}]},
    "e": "float32",
}


@pytest.fixture(scope="module")
def tied():
    return FromSchema(TIED).records(0, COUNT)


def spearman_of(correlation):
    return pytest.approx(6 / np.pi * np.arcsin(correlation / 2), abs=0.025)


def test_correlations_tie_ranks_and_leave_each_distribution(tied):
    assert stats.spearmanr(tied["a"], tied["b"])[0] == spearman_of(-0.8)
    assert stats.spearmanr(*tied["pair"].T)[0] == spearman_of(0.5)
    assert stats.spearmanr(tied["a"], tied["pair"][:, 0])[0] == spearman_of(0)
    assert (np.diff(tied["a"][np.argsort(tied["twin"])]) > -1e-5).all()
    assert stats.kstest(tied["a"], "norm", (5, 2)).pvalue > 1e-3
    assert stats.kstest(tied["b"] / 10**6, "uniform").pvalue > 1e-3


def test_each_class_has_its_own_values_gaps_and_correlations(tied):
    yes, held = tied["y"] == b"yes", tied["c"].row_lengths().numpy() > 0
    assert np.array_equal(tied["code"], np.where(yes, -7, 7))
    assert held[yes].all() and held[~yes].mean() == pytest.approx(0.2, abs=0.015)
    values = tied["c"].flat_values.numpy()
    assert stats.chisquare(np.bincount(values[~yes[held]], minlength=3)).pvalue > 1e-3
    assert (values[yes[held]].mean(), values[yes[held]].std()) == pytest.approx((50, 5), abs=0.25)
    assert [tied["kind"][rows].mean() for rows in (~yes, yes)] == pytest.approx(
        [0.5, 0.9], abs=0.02
    )
    assert stats.spearmanr(tied["d"][yes], tied["e"][yes])[0] == spearman_of(0.6)
    assert stats.spearmanr(tied["d"][~yes], tied["e"][~yes])[0] == spearman_of(0)


def test_the_order_of_the_fields_does_not_matter_and_integers_never_change(tied):
    schema = Schema(Schema(dict(reversed(TIED.items()))).to_json())
    assert pickle.loads(pickle.dumps(schema)) == schema == Schema(TIED)
    again = FromSchema(schema).records(5, 8)
    assert_same_records([again[name] for name in TIED], [tied[name][5:8] for name in TIED])
    assert tied["b"][:4].tolist() == [764715, 11397, 698803, 305497]


def test_a_field_that_is_replaced_takes_what_no_longer_suits_with_it():
    changed = Schema(TIED) | {"y": "float32", "a": {"type": "int8"}}
    assert (changed["c"].given, changed["code"].choice_of) == (None, None)
    assert changed["b"].correlations == {"a": -0.8}


def test_keys_fill_their_range_once_and_then_go_beyond_it():
    schema = {
        "id": {"type": "int32", "low": -5, "high": 995, "unique": True},
        "tag": {"type": "string", "nbytes": [3, 4], "alphabet": "0123456789", "unique": True},
    }
    keys = FromSchema(schema, size=3000).records(0, 3000)
    assert sorted(keys["id"][:1000]) == list(range(-5, 995))
    assert stats.kstest(keys["id"][:100], "uniform", (-5, 1000)).pvalue > 1e-3
    assert len(set(keys["id"])) == len(set(keys["tag"])) == 3000
    assert [set(map(len, tags)) for tags in np.split(keys["tag"], [1000])] == [{3, 4}, {5}]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"b": {"correlations": {"a": 0.9}}, "c": {"correlations": {"a": 0.9}}}, "contradict"),
        ({"a": {"correlations": {"b": 0.1}}, "b": {"correlations": {"a": 0.2}}}, "stated twice"),
        ({"a": {"unique": True}}, "no room for 200 unique values"),
    ],
)
def test_an_impossible_request_is_refused_at_the_call(schema, message):
    fields = {name: {"type": "int8"} | keys for name, keys in ({"a": {}} | schema).items()}
    with pytest.raises(ValueError, match=message):
        FromSchema(fields, size=200)
