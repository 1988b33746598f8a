"""Marked values are planted in every kind of original and field, and looked for in every output."""

import contextlib
import io
import json
import pickle
import re
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfsynth
from tfsynth import Like, infer_schema

COUNT = 240
rng = np.random.default_rng(0)
MARKED = re.compile(rb"SECRET|7351|7\.351")


def texts(values):
    return np.array(list(values), object)


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


few = rng.choice(3, COUNT, p=[0.6, 0.3, 0.1])
COLUMNS = {
    "category": texts(f"SECRET-{n}" for n in few),
    "constant": texts(["SECRET"] * COUNT),
    "key": texts(f"SECRET{n}@example.org" for n in range(COUNT)),
    "prose": texts(f"SECRET {n % 3} " * 20 for n in range(COUNT)),
    "code": 735_100 + rng.integers(3, size=COUNT),
    "tenant": np.full(COUNT, 73_517_351),
    "account_id": 7_351_000_000 + np.arange(COUNT),
    "member": 7_351_500 + np.arange(COUNT),
    "shop_id": 7_351_000 + rng.integers(1000, size=COUNT),
    "rate": np.where(few > 0, 7.351, 0.7351),
    "salary": np.append(rng.uniform(1e6, 5e6, COUNT - 2), [7_351_111.0, -7_351_111.0]),
    "capped": np.minimum(rng.integers(10**6, size=COUNT), 735_173),
}
ARRAYS = {
    "row": np.tile([73_510, 3], (COUNT, 1)),
    "matrix": np.stack([rng.random(COUNT), np.full(COUNT, 7.351), rng.random(COUNT) + 9], 1),
    "counting": np.tile(np.arange(7_351_000, 7_351_012), (COUNT, 1)),
    "last": texts([f"a{n}", f"b{n}", "SECRET", "SECRET"] for n in range(COUNT)),
    "tags": tf.ragged.constant([["SECRET"] * (n % 3) for n in range(COUNT)]),
    "binary": texts(b"\xff\x00SECRET" + bytes([n]) for n in few),
    "tensor": texts([tf.io.serialize_tensor(["SECRET", "x"]).numpy()] * COUNT),
    "npy": texts([saved(np.array([735_100]))] * COUNT),
}


def stored(name):
    frame = pd.DataFrame(COLUMNS)
    if name.endswith(".db"):
        with contextlib.closing(sqlite3.connect(name)) as database:
            frame.to_sql("t", database, index=False)
        return tfsynth.SQL(f"sqlite:///{name}", "t")
    if name.endswith((".csv", ".parquet")):
        getattr(frame, f"to_{name.split('.')[1]}")(name, index=False)
    else:
        tfsynth.write(COLUMNS, name)
    return name


ORIGINALS = {
    "frame": lambda: pd.DataFrame(COLUMNS),
    "arrays": lambda: COLUMNS | ARRAYS,
    "one record": lambda: {name: column[:1] for name, column in COLUMNS.items()},
    "dataset": lambda: tf.data.Dataset.from_tensor_slices(COLUMNS).batch(50),
    "source": lambda: tfsynth.Arrays(COLUMNS),
    "class names": lambda: tfsynth.Sample(
        pd.DataFrame(COLUMNS)[["rate", "category"]], label="category"
    ),
} | {
    name: lambda name=name: stored(name)
    for name in ("a.csv", "a.parquet", "a.db", "a.tfrecord", "a.tfrecord.gz", "a.mindrecord")
}


@pytest.mark.parametrize("original", ORIGINALS)
def test_no_schema_holds_a_marked_value(original):
    schema = infer_schema(ORIGINALS[original]()).to_dict()
    for keys in schema.values():  # whose digits may be any
        for own in (keys, *keys.get("cases", ())):
            own.pop("weights", None)
    assert [name for name in schema if MARKED.search(json.dumps(schema[name]).encode())] == []
    assert b"SECRET".hex() not in json.dumps(schema)


def test_nor_does_a_mock_or_its_recipe_manifest_or_pickle():
    real = {name: COLUMNS[name] for name in ("category", "key", "tenant", "code")}
    mock = Like(real, label="category", size=50)
    tfsynth.write(mock, "mock.tfrecord")
    outputs = [path.read_bytes() for path in Path().glob("*mock*")]
    outputs += [pickle.dumps(mock), repr(mock).encode(), json.dumps(mock.get_config()).encode()]
    assert len(outputs) >= 5 and not any(
        re.search(b"SECRET|73517351|73510", each) for each in outputs
    )
    features = mock.records(0, 50)[0]
    assert not {*features["tenant"], *features["code"]} & {*real["tenant"], *real["code"]}


def test_nor_does_a_message():
    Path("a.csv").write_text("size\n" + "1.5\n2\n" * 50 + "SECRET\n")
    with pytest.warns(UserWarning, match="mixes numbers and words") as warned:
        infer_schema("a.csv")
    with pytest.raises((TypeError, ValueError)) as raised:
        infer_schema(pd.DataFrame({"mixed": [1, "SECRET", 2.5, b"SECRET"]}))
    assert "SECRET" not in f"{[each.message for each in warned]} {raised.value}"


def test_stand_ins_have_the_size_and_frequency_and_come_from_the_rank_alone():
    def described(*values):
        return infer_schema({"a": np.repeat(values, [60, 30, 10])})["a"]

    field = described("Oslo", "Bonn", "Quito")
    assert field == described("Bern", "Lima", "Dakar")
    assert (field.choices, field.weights) == (("aaaa", "aaab", "aaaaa"), (0.6, 0.3, 0.1))
    assert described(94_103, 7, 10_001).choices == described(20_095, 7, 80_331).choices
    assert [len(str(code)) for code in described(94_103, 7, 10_001).choices] == [5, 1, 5]
    assert not {"aa", "ab", "11"} & set(described("ab", "aa", "11").choices)


def test_keep_names_the_fields_that_may_be_copied(cli):
    pd.DataFrame(COLUMNS).to_csv("a.csv", index=False)
    schema = infer_schema("a.csv", keep=["category"])
    assert sorted(schema["category"].choices) == ["SECRET-0", "SECRET-1", "SECRET-2"]
    assert schema["constant"].choices == ("aaaaaa",)
    with pytest.raises(ValueError, match="Did you mean 'category'"):
        infer_schema("a.csv", keep=["categroy"])
    for flags, count in [([], 0), (["--keep", "category,code"], 3), (["--keep"], 4)]:
        assert cli("inspect", "a.csv", "--schema", *flags)[1].count("SECRET") == count
    pd.DataFrame({"a": ["SECRET"] * 2}).to_csv("b.csv", index=False)
    assert cli("write", "like", "b.csv", "--keep", "a", "--size", 1, "b.tfrecord")[0] == 0
    assert b"SECRET" in Path("b.tfrecord").read_bytes()
