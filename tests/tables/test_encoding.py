import json
import pickle
import sqlite3
import warnings
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tfsynth
from tests.tables.streams import assert_same_stream, passengers
from tfsynth import CSV, SQL, Sample, TableEncoder
from tfsynth.testing import check_source

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")

FRAME = passengers(120)
FILLED = {"categorical": True, "missing": "mean"}
BOTH_WAYS = pytest.mark.parametrize("buffer", ["1MB", 1])


def drawn_rows(source):
    """The rows of ``FRAME`` in the order in which a source draws them."""
    options = {"holdout": source.holdout, "split": source.split, "label": None}
    numbers = Sample({"row": np.arange(len(FRAME))}, **options)
    return FRAME.iloc[numbers.records(0, source.size)[:, 0].astype(int)]


@BOTH_WAYS
def test_the_features_are_those_of_get_dummies_and_fillna(buffer):
    source = Sample(FRAME, buffer=buffer, **FILLED)
    rows = drawn_rows(source)[["sex", "age", "port"]].fillna({"age": FRAME.age.mean(), "port": ""})
    assert source.feature_names == [
        *["sex=female", "sex=male", "age"],
        *["port=", "port=C", "port=Q", "port=S"],
    ]
    expected = pd.get_dummies(rows, prefix_sep="=")[source.feature_names].to_numpy(float)
    np.testing.assert_allclose(source.records(0, 120)[0], expected, rtol=1e-6)
    assert source.left_out == {
        "PassengerId": "identifiers",
        "name": "too many different values",
        "ticket": "too many different values",
    }


def test_every_kind_of_table_gives_the_same_records():
    FRAME.to_csv("t.csv", index=False)
    FRAME.to_parquet("t.parquet")
    with closing(sqlite3.connect("t.db")) as database:
        FRAME.to_sql("t", database, index=False)
    coded = FRAME.astype({"sex": pd.CategoricalDtype(["unused", "male", "female"])})
    mixed = FRAME.assign(ticket=[int(t) if t.isdigit() else t for t in FRAME.ticket])
    expected = Sample(FRAME, holdout=0.25, **FILLED)
    for table in [
        "t.csv",
        "t.parquet",
        SQL("sqlite:///t.db", "t"),
        pl.DataFrame(FRAME),
        coded,
        mixed,
    ]:
        for buffer in ("1MB", 1):
            assert_same_stream(Sample(table, holdout=0.25, buffer=buffer, **FILLED), expected)


def test_like_takes_such_a_table_whatever_its_suffix():
    FRAME.to_csv("t.data", index=False)
    assert tfsynth.infer_schema("t.data")["ticket"].type == "string"


def test_it_keeps_the_contracts_of_a_source():
    FRAME.to_csv("t.csv", index=False)
    check_source(Sample("t.csv", holdout=0.2, **FILLED))


@BOTH_WAYS
def test_nothing_is_learned_from_the_holdout(buffer):
    aside = drawn_rows(Sample(FRAME, features=["age"], missing=0, holdout=0.25, split="test")).index
    frame = FRAME.copy()
    frame.loc[aside, ["age", "port"]] = [1000.0, "only here"]
    frame.loc[aside[0], "age"] = np.nan
    test = Sample(frame, holdout=0.25, buffer=buffer, **FILLED).replace(split="test")
    x = test.records(0, 30)[0]
    assert x[0, 2] == pytest.approx(FRAME.age.drop(aside).mean())
    assert x.shape == (30, 7) and not x[:, 3:].any()


@BOTH_WAYS
def test_empty_text_is_an_empty_cell(buffer):
    options = {"features": ["port"], "categorical": True, "buffer": buffer}
    with pytest.raises(ValueError, match=r"column 'port' has no value.*missing='mean'"):
        Sample(FRAME, **options).records(0, 120)
    assert_same_stream(
        Sample(FRAME, missing="drop", **options), Sample(FRAME.dropna(subset="port"), **options)
    )


def test_with_the_mean_a_row_without_a_label_is_skipped():
    table = {"x": [1, None, 3, 100], "y": ["a", "b", "a", None]}
    with pytest.warns(UserWarning, match="skipped 1 of 4 rows"):
        source = Sample(table, missing="mean")
    assert sorted(source[0][0].ravel()) == [1, 2, 3]


def test_listed_numbers_are_categories_in_their_own_order():
    table = {"doors": [10.0, 2.0, 4.0, 2.0], "note": list("abab"), "y": [0, 1, 0, 1]}
    source = Sample(table, categorical=["doors"])
    assert source.feature_names == ["doors=2", "doors=4", "doors=10"]
    assert source.encoder.encode({"doors": [10, 3]}).tolist() == [[0, 0, 1], [0, 0, 0]]


def test_a_few_codes_among_numbers_are_categories_and_a_sign_for_a_gap_is_an_error():
    doors = ["02", "3", "4", "5more"] * 10
    pd.DataFrame({"doors": doors, "y": 0}).to_csv("t.csv", index=False)
    encoder = Sample("t.csv", categorical=True).encoder
    Path("new.csv").write_text("doors\n02\n3\n")
    assert encoder.encode("new.csv").tolist() == [[1, 0, 0, 0], [0, 1, 0, 0]]
    pd.DataFrame({"power": [*range(50), "?"], "y": 0}).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match=r"missing_values=\['\?'\]"):
        Sample("t.csv", **FILLED)
    assert Sample(CSV("t.csv", missing_values="?"), **FILLED).encoder.columns[0].means == (24.5,)


def test_amounts_with_a_unit_are_categories_or_are_left_out():
    table = {"rate": ["10%", "20%"] * 20, "price": [f"${n}" for n in range(40)], "y": 0}
    pd.DataFrame(table).to_csv("t.csv", index=False)
    source = Sample("t.csv", categorical=True)
    assert (source.feature_names, list(source.left_out)) == (["rate=10%", "rate=20%"], ["price"])
    assert tfsynth.infer_schema("t.csv", keep=True)["rate"].choices == ("10%", "20%")


@pytest.mark.parametrize("cells", [np.float32([0.1, 2]), [Decimal("0.10"), Decimal("2.00")]])
def test_a_number_is_the_same_category_in_any_type(cells):
    encoder = Sample({"dose": cells}, label=None, categorical=["dose"]).encoder
    assert encoder.feature_names == ["dose=0.1", "dose=2"]
    assert encoder.encode({"dose": [2, 0.1]}).tolist() == [[0, 1], [1, 0]]


def test_new_rows_that_spell_the_categories_otherwise_are_refused():
    encoder = Sample(FRAME, **FILLED).encoder
    with pytest.raises(ValueError, match=r"'sex' .* such as '[fm]'.*'male'\].*allow_unknown=True"):
        encoder.encode(FRAME.assign(sex=FRAME.sex.str[0]))
    with pytest.raises(ValueError, match=r"MALE' where the training table has '(fe)?male'"):
        encoder.encode(FRAME.assign(sex=FRAME.sex.str.upper()))
    assert len(encoder.encode(FRAME.assign(sex="x"), allow_unknown=True)) == len(FRAME)


@BOTH_WAYS
def test_unknown_categories_are_counted_over_the_whole_table_at_the_call(buffer):
    encoder = Sample({"c": list("ab") * 9}, label=None, categorical=True).encoder
    options = {"encoder": encoder, "buffer": buffer, "shuffle": False}
    Sample({"c": ["z"] * 10 + ["a"] * 90}, **options)
    pd.DataFrame({"c": ["z"] * 11 + ["a"] * 89, "n": 0}).to_parquet("t.parquet")
    with pytest.raises(ValueError, match="11 of 100 rows"):
        Sample("t.parquet", **options)
    source = Sample("t.parquet", allow_unknown=True, **options)
    assert tfsynth.from_config(source.get_config()).records(10, 12).tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize("gap", ["NA", "?"])
def test_a_class_that_is_spelled_like_a_gap_must_be_allowed_but_an_old_recipe_opens(gap):
    frame = pd.DataFrame({"x": [1, 2, 3], "y": ["a", gap, "b"]})
    frame.to_csv("t.csv", index=False)
    for table in (frame, "t.csv"):
        with pytest.raises(ValueError, match=r"missing_values=.*allow_na_class=True"):
            Sample(table)
        assert Sample(table, allow_na_class=True).class_names == [gap, "a", "b"]
    old = {"source": "Sample", "arguments": {"table": "t.csv"}, "options": {}}
    assert tfsynth.from_config(old).class_names == [gap, "a", "b"]


def test_another_table_never_numbers_the_classes_on_its_own():
    encoder = Sample({"x": [0, 1, 2], "y": [0, 1, 2]}).encoder
    for labels, one_hot in [([1, 2], True), (["1", "2"], False)]:
        with pytest.raises(ValueError, match="encoder has no classes"):
            Sample({"x": [1, 2], "y": labels}, encoder=encoder, one_hot=one_hot)


def test_the_trainer_scores_a_validation_table_that_is_encoded_alike():
    train = tfsynth.sample({"u": [0, 1, 2], "v": [5, 5, 5], "y": list("abc")})
    other = {"v": [5, 5], "u": [1, 2], "y": list("bc")}
    result = tfsynth.train_softmax(train, validation=Sample(other, encoder=train.encoder))
    assert (result.accuracy, result.class_names) == (1, ("a", "b", "c"))


def test_the_encoder_survives_a_file_a_pickle_and_a_recipe():
    result = tfsynth.train_softmax(tfsynth.sample(FRAME, **FILLED))
    result.encoder.save("e.json")
    assert TableEncoder.load("e.json") == result.encoder
    new = passengers(9, seed=3).iloc[:, ::-1]
    new.to_csv("new.csv", index=False)
    source = Sample("new.csv", encoder="e.json")
    assert sorted(source[0][0].tolist()) == sorted(result.encoder.encode(new).tolist())
    Path("e.json").write_text('{"a": 1}')
    recipe = json.loads(json.dumps(source.get_config()))
    for copy in (pickle.loads(pickle.dumps(source)), tfsynth.from_config(recipe)):
        assert_same_stream(copy, source)
    with pytest.raises(ValueError, match=r"is not the \.encoder\.json"):
        TableEncoder.load("e.json")
    with pytest.raises(ValueError, match="no column 'age'"):
        result.encoder.encode(new.drop(columns="age"))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["Yes", "no", "yes"], "'Yes' and 'yes'"),
        (["caf\xe9", "cafe\u0301", "tea"], r"'cafe\\u0301' and 'caf\\xe9'"),
    ],
)
def test_doubtful_classes_are_named(labels, message):
    pd.DataFrame({"x": [1, 2, 3], "y": labels}).to_csv("t.csv", index=False)
    with pytest.warns(UserWarning, match=message):
        assert len(Sample("t.csv").class_names) == 3


def test_the_options_that_a_warning_names_end_it():
    Path("t.csv").write_text("x,y\n1,a\n2,NA\n16777216,b\n")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert Sample(CSV("t.csv", missing_values="NA"), missing="drop").class_names == ["a", "b"]
        assert Sample(CSV("t.csv", text_columns="y")).class_names == ["NA", "a", "b"]


@BOTH_WAYS
def test_integers_that_float32_rounds_are_named(buffer):
    with pytest.warns(UserWarning, match=r"'user' holds integers, such as 16777217.*convert"):
        Sample({"user": [5, 2**24 + 1], "y": [0, 1]}, buffer=buffer)[0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"categorical": ["sxe"]}, ValueError, "Did you mean 'sex'"),
        ({"categorical": ["fate"]}, ValueError, "both the label and a feature"),
        ({"categorical": ["sex"], "features": ["age"]}, ValueError, "as a feature too"),
        ({"features": ["sex"]}, ValueError, r"categorical=\['sex'\]"),
        ({"encoder": 5}, TypeError, "encoder must be"),
        ({"encoder": "e.json", "missing": "mean"}, ValueError, "encoder replaces"),
    ],
)
def test_wrong_arguments_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        Sample(FRAME, **options)
