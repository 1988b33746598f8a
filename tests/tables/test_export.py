import contextlib
import datetime
import itertools
import json
import sqlite3
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfsynth
from tfsynth import CSV, SQL
from tfsynth.files.reader.reader import first_block
from tfsynth.tables.backends import base

pytestmark = pytest.mark.filterwarnings("ignore:.*float64")

TABLE = pa.table(
    {
        "id": [2**60 + 1, None, -3, 4],
        "count": [1, 2, 3, 4],
        "price": [1.5, 0.1, None, -2.0],
        "code": ["007", "A/5", None, "12"],
    }
)


def examples(path):
    """Each record as protobuf's own parser sees it: a list for each feature that is there."""
    found = []
    for payload in tfsynth.payloads(path):
        features = tf.train.Example.FromString(payload).features.feature
        lists = {key: getattr(each, each.WhichOneof("kind")) for key, each in features.items()}
        found.append({key: list(each.value) for key, each in lists.items()})
    return found


def written(table, **options):
    tfsynth.convert(table, "t.tfrecord", overwrite=True, **options)
    return examples("t.tfrecord")


def manifest_fields():
    (path,) = Path().glob("*.json")
    return json.loads(path.read_text())["fields"]


def column(name, table, **options):
    return [record.get(name) for record in written(table, **options)]


def test_a_null_is_an_absent_feature_and_integers_are_exact():
    assert written(TABLE, floats="float32")[:3] == [
        {"id": [2**60 + 1], "count": [1], "price": [1.5], "code": [b"007"]},
        {"count": [2], "price": [np.float32(0.1)], "code": [b"A/5"]},
        {"id": [-3], "count": [3]},
    ]
    batch = next(iter(tfsynth.read("t.tfrecord")))
    assert batch["id"].to_list() == [[2**60 + 1], [], [-3], [4]]
    assert batch["count"].numpy().tolist() == [1, 2, 3, 4]


def test_every_kind_of_table_gives_the_same_bytes(monkeypatch):
    monkeypatch.setattr(base, "_BYTES_PER_PART", 1)  # a row at a time
    frame = TABLE.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    frame = frame.astype({"price": "Float64"}).set_axis([7, 5, 3, 2])
    frame.to_csv("t.csv", index=False)
    Path("t.data").write_bytes(Path("t.csv").read_bytes())
    frame.to_parquet("t.parquet", row_group_size=3)
    pq.write_table(TABLE, "bare.parquet", write_statistics=False)
    with contextlib.closing(sqlite3.connect("t.db")) as database:
        frame.to_sql("t", database, index=False)
    tfsynth.write(TABLE, "t.tfrecord")
    expected = Path("t.tfrecord").read_bytes(), manifest_fields()
    frames = [
        frame,
        frame.astype({"code": "category"}),
        pl.from_arrow(TABLE),
        TABLE.to_batches()[0],
    ]
    frames.append(TABLE.to_pandas(types_mapper=pd.ArrowDtype))
    stored = ["t.csv", "t.data", "t.parquet", "bare.parquet", SQL("sqlite:///t.db", "t")]
    cases = [(tfsynth.write, each) for each in frames]
    cases += [(tfsynth.convert, each) for each in [*stored, frame, pl.from_arrow(TABLE).lazy()]]
    for sink, table in cases:
        sink(table, "t.tfrecord", overwrite=True)
        assert (Path("t.tfrecord").read_bytes(), manifest_fields()) == expected, table


def test_many_short_cells_give_the_bytes_of_a_few_at_a_time():
    rng = np.random.default_rng(0)
    integers = [
        rng.integers(-(2**63), 2**63, 200) >> rng.integers(64, size=200),
        np.arange(200) ** 3,
    ]
    texts = [np.char.multiply("a", rng.integers(longest, size=200)) for longest in (1, 117, 119)]
    values = [*integers, *texts, rng.random(200), rng.random(200, "f"), rng.random(200) < 0.5]
    masks = [None, rng.random(200) < 0.3]
    cells = [pa.array(each, mask=mask) for each in values for mask in masks]
    table = pa.table(cells, names=[f"{at:x}" for at in range(len(cells))])
    tfsynth.write(table, "whole.tfrecord")
    assert list(tfsynth.payloads(tfsynth.write(table, "parts.tfrecord", shards=8))) == list(
        tfsynth.payloads("whole.tfrecord")
    )
    assert [record.get("1") for record in examples("whole.tfrecord")] == [
        None if cell is None else [cell] for cell in cells[1].to_pylist()
    ]


def test_nan_is_a_value_only_among_numpy_floats():
    frame = pd.DataFrame({"x": np.float32([np.nan, 1]), "word": [np.nan, "a"]})
    frame["list"] = [[np.nan], np.nan]
    first, second = written(frame, floats="float32")
    assert set(first) == {"x", "list"} and np.isnan([first["x"], first["list"]]).all()
    assert second == {"x": [1], "word": [b"a"]}


def test_what_only_pandas_holds():
    frame = pd.DataFrame({"band": pd.cut([1, 9], [0, 5, 10]), "z": [1j, 2], 3: [2**63, 1]})
    frame["image"] = [np.zeros((2, 3), "uint8"), np.ones((2, 3), "uint8")]
    tfsynth.write(frame, "t.tfrecord")
    batch = next(tfsynth.read("t.tfrecord").as_numpy_iterator())
    assert batch["band"].tolist() == [b"(0, 5]", b"(5, 10]"] and batch["z"].tolist() == [1j, 2]
    assert batch["3"].tolist() == [2**63, 1] and batch["image"].shape == (2, 2, 3)
    mixed = pd.DataFrame({"day": [datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 9)]})
    with pytest.raises(TypeError, match="'day' mixes"):
        tfsynth.write(mixed, "u.tfrecord")


def test_what_only_polars_holds_is_refused_by_name():
    for cells in (pl.Series([object()], dtype=pl.Object), pl.Series([1], dtype=pl.Int128)):
        with pytest.raises(TypeError, match="Column 'it' is"):
            tfsynth.write(pl.DataFrame({"it": cells}), "t.tfrecord")


def test_a_table_within_other_data_rounds_no_integer():
    tfsynth.write(iter(TABLE.to_batches(2)), "t.tfrecord")
    assert [record.get("id") for record in examples("t.tfrecord")] == [[2**60 + 1], None, [-3], [4]]
    table = pa.table({"id": [2**60 + 1], "price": [0.5]})
    for x in (table, pl.from_arrow(table)):
        with pytest.raises(ValueError, match=str(2**60 + 1)):
            tfsynth.write((x, np.arange(1)), "u.tfrecord")


def test_times_are_integers_whose_unit_the_manifest_records():
    times = pd.to_datetime(["2024-03-01 01:00", None]).tz_localize("Europe/Berlin").as_unit("ms")
    frame = pd.DataFrame({"at": times, "day": [datetime.date(1969, 12, 31), None]})
    for options in ({}, {"schema": {name: {"type": "int64", "present": 0.5} for name in frame}}):
        first, second = written(frame, **options)
        units = {name: field["unit"] for name, field in manifest_fields().items()}
        assert str(np.array(first["at"]).astype(units["at"])[0]) == "2024-03-01T00:00:00.000"
        assert (first["day"], units["day"], second) == ([-1], "datetime64[D]", {})


def test_decimals_are_text_unless_a_schema_asks_for_numbers():
    table = pa.table({"a": [Decimal("0.10"), Decimal("-12.00")], "b": [Decimal("0.00")] * 2})
    assert column("a", table) == [[b"0.10"], [b"-12.00"]]
    assert column("a", table, schema={"a": "float32"}) == [[np.float32(0.1)], [-12]]
    assert column("b", table, schema={"b": "int64"}) == [[0], [0]]
    with pytest.raises(ValueError, match="'a' cannot be stored exactly"):
        written(table, schema={"a": "int64"})


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2", "PC 17"], [b"1", b"2", b"PC 17"]),
        (["01234", "99999", "NA"], [b"01234", b"99999", b"NA"]),
        (["12", "0x1F"], [b"12", b"0x1F"]),
        (["5%", "6%"], [b"5%", b"6%"]),
        (["1", "9" * 20], [b"1", b"9" * 20]),
        (["0.5", str(2**60 + 1)], [b"0.5", b"%d" % (2**60 + 1)]),
        (["1", str(2**63 + 1)], [np.uint64(n).tobytes() for n in (1, 2**63 + 1)]),
        (["0.5", "NaN"], [np.float64(0.5).tobytes(), None]),
        (["0", "NA", str(-(2**63))], [0, None, -(2**63)]),
    ],
)
def test_a_csv_column_loses_no_digit(cells, expected):
    Path("t.csv").write_text("n,code\n" + "".join(f"1,{cell}\n" for cell in cells))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*stored as text")
        assert [found and found[0] for found in column("code", "t.csv")] == expected


def test_the_command_names_its_flags(cli):
    Path("t.txt").write_text("x;y\n1,234;4\n2,345;?\n7,123;6\n")
    status, _, err = cli("convert", "t.txt", "t.tfrecord")
    assert status == 1 and "Pass --decimal ',' or --thousands ','." in err
    settled = ["convert", "t.txt", "t.tfrecord", "--thousands", ",", "--overwrite"]
    status, _, err = cli(*settled)
    assert status == 0 and "stored as text" in err and "--missing-values '?'" in err
    assert cli(*settled, "--missing-values", "?", "--csv-names", "a,b")[0] == 0
    assert examples("t.tfrecord")[:2] == [{"a": [1234], "b": [4]}, {"a": [2345]}]
    assert "in quotes" in cli("convert", "t.txt", "t.txt", "u.tfrecord")[2]
    Path("ids.csv").write_text("user,y\n123456789,0\n")
    assert "`tfsynth convert`" in cli("write", "sample", "ids.csv", "ids.tfrecord")[2]


def test_a_schema_skips_the_columns_that_cannot_be_stored():
    pq.write_table(
        TABLE.append_column("s", pa.array([[("a", 1)]] * 4, pa.map_(pa.string(), pa.int8()))),
        "t.parquet",
    )
    with pytest.raises(TypeError, match=r"Column 's' is map.*schema="):
        written("t.parquet")
    assert written("t.parquet", schema={"count": "int32"})[0] == {"count": [1]}


def test_shuffling_keeps_each_row_whole():
    pd.DataFrame({"n": range(50), "odd": [n if n % 2 else None for n in range(50)]}).astype(
        "Int64"
    ).to_csv("t.csv", index=False)
    found = written(CSV("t.csv"), shuffle=True, shards=3)
    assert found != written("t.csv") == sorted(found, key=lambda record: record["n"])


# Each Arrow type, and its cells as Python values that ``pa.array`` takes.
def integers(bits, signed=True):
    return (
        st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        if signed
        else st.integers(0, 2**bits - 1)
    )


LEAVES = {
    **{getattr(pa, f"int{bits}")(): integers(bits) for bits in (8, 16, 32, 64)},
    **{getattr(pa, f"uint{bits}")(): integers(bits, False) for bits in (8, 16, 32, 64)},
    **{kind: st.text(max_size=3) for kind in (pa.string(), pa.large_string(), pa.string_view())},
    **{kind: st.binary(max_size=3) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())},
    **{pa.timestamp(unit, "UTC"): integers(30) for unit in ("s", "ms", "us")},
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    pa.float16(): st.floats(width=16, allow_nan=False).map(np.float16),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
    pa.decimal128(38, 9): st.decimals(-(10**15), 10**15, places=9),
    pa.decimal256(50, 0): st.integers(-(10**49), 10**49).map(Decimal),
    pa.timestamp("ns"): integers(63),
    pa.duration("us"): integers(64),
    pa.date32(): integers(19),
    pa.date64(): integers(19).map(lambda days: days * 86_400_000),
    pa.time32("s"): st.integers(0, 86_399),
    pa.time64("ns"): st.integers(0, 86_399 * 10**9),
    pa.dictionary(pa.int8(), pa.string()): st.sampled_from(["a", "", "é"]),
    pa.dictionary(pa.int32(), pa.int64()): integers(64),
}
REFUSED = {
    pa.month_day_nano_interval(): st.just((1, 2, 3)),
    pa.map_(pa.string(), pa.int8()): st.just([("a", 1)]),
}


@st.composite
def columns(draw, leaf):
    kind, cells = leaf, (LEAVES | REFUSED)[leaf]
    for _ in range(draw(st.integers(0, 2))):
        cells = st.one_of(cells, st.none()) if draw(st.integers(0, 9)) == 9 else cells
        size = draw(st.sampled_from([None, None, 1, 2]))
        kind = (
            pa.list_(kind, size) if size else draw(st.sampled_from([pa.list_, pa.large_list]))(kind)
        )
        cells = st.lists(cells, min_size=size or 0, max_size=size or 3)
    cells = st.one_of(cells, st.none()) if draw(st.booleans()) else cells
    return kind, draw(st.lists(cells, min_size=2, max_size=6))


def has_inner_null(cell):
    return isinstance(cell, list) and any(item is None or has_inner_null(item) for item in cell)


def as_stored(cell, leaf):
    if isinstance(cell, list):
        return [as_stored(item, leaf) for item in cell]
    if leaf == pa.date64():
        return cell // 86_400_000
    return cell.encode() if isinstance(cell, str) else cell


def as_given(cell, leaf):
    if isinstance(cell, list):
        return [as_given(item, leaf) for item in cell]
    return Decimal(cell.decode()) if pa.types.is_decimal(leaf) else cell


def nested_lists(column):
    rows = column.values.tolist()
    for edges in reversed(column.splits):
        rows = [rows[start:stop] for start, stop in itertools.pairwise(edges)]
    return rows


@pytest.mark.parametrize("leaf", [*LEAVES, *REFUSED], ids=str)
@settings(max_examples=8)
@given(st.data())
def test_a_column_comes_back_value_for_value_or_is_refused_by_name(leaf, data):
    kind, cells = data.draw(columns(leaf))
    chunks = [pa.array([cells[-1], *cells[:1]], kind)[1:], pa.array(cells[1:], kind)]
    table = pa.table({"it": pa.chunked_array(chunks)})
    if leaf in REFUSED or any(map(has_inner_null, cells)):
        with pytest.raises((TypeError, ValueError), match="Column 'it'"):
            tfsynth.write(table, "memory://refused/t.tfrecord")
        return
    files = tfsynth.write(table, "t.tfrecord", overwrite=True)
    assert ["it" in record for record in examples(files)] == [cell is not None for cell in cells]
    found = nested_lists(first_block(files, len(cells))[1]["it"])
    for cell, row in zip(cells, found, strict=True):
        if cell is not None:
            row = row[0] if None in cells and not isinstance(cell, list) else row
            assert as_given(row, leaf) == as_stored(cell, leaf)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([b"0123456789abcdef", None], pa.uuid()), [[b"0123456789abcdef"], None]),
        (pa.RunEndEncodedArray.from_arrays([2, 3], [7, None])[1:], [[7], None]),
        (pa.array([[1, 2], None, []], pa.list_view(pa.int8())), [[1, 2], None, []]),
        (pa.DictionaryArray.from_arrays([0, 1, None], ["a", None]), [[b"a"], None, None]),
        (
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(3, 2, 2))[1:],
            [[4, 5, 6, 7], [8, 9, 10, 11]],
        ),
    ],
)
def test_arrow_s_other_layouts(cells, expected):
    assert column("it", pa.table({"it": cells})) == expected
