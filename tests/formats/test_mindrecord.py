import os
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfsynth
from tests.files.records import ids_in, numbered
from tfsynth.files.reader.reader import first_block
from tfsynth.schema.types import TEXT, TYPES, numpy_type


@pytest.mark.parametrize("version", ["3.0", "2.0"])
def test_types_that_mindspore_lacks_are_widened_and_narrowed_again(version):
    data = {}
    for type in set(TYPES) - set(TEXT):
        values = np.arange(12).astype(numpy_type(type))
        if "int" in type:
            values[:2] = np.iinfo(type).min, min(np.iinfo(type).max, 2**63 - 1)
        data |= {f"{type}s": values.reshape(6, 2), type: values[:6]}
    tfsynth.write_mindrecord(data, "a.mindrecord", version=version)
    for name, column in first_block("a.mindrecord", 9)[1].items():
        np.testing.assert_array_equal(column.values, data[name], strict=True)


WIDTHS = st.sampled_from([7, 15, 31, 63])


@given(st.lists(WIDTHS.flatmap(lambda n: st.lists(st.integers(-(2**n), 2**n - 1), max_size=9))))
def test_integer_arrays_of_any_widths_come_back(rows):
    rows = [[1], [], *rows]
    tfsynth.write_mindrecord({"a": rows}, "a.mindrecord", overwrite=True)
    column = first_block("a.mindrecord", 999)[1]["a"]
    assert [row.tolist() for row in np.split(column.values, column.splits[0][1:-1])] == rows


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"image/encoded": [b"a"]}, {}, "names={'image/encoded': 'image_encoded'}"),
        ({"words": [["a", "b"]]}, {}, "'words', which is a list of strings"),
        ({"big": np.array([2**63], "uint64")}, {}, "'big' holds 9,223"),
        ({"v": [float("nan")]}, {"index_fields": ["v"]}, "take 'v' out of index_fields"),
        ({"v": [[1, 2]]}, {"index_fields": ["v"]}, "only single numbers and strings, not 'v'"),
        ({"label": [1]}, {"index_fields": ["lable"]}, "Did you mean 'label'"),
        ({"v": [bytes(40_000)]}, {"page_size": 32768}, "larger page_size"),
    ],
)
def test_what_it_cannot_hold_is_refused_by_name(data, options, message):
    with pytest.raises(ValueError, match=message):
        tfsynth.write_mindrecord(data, "a.mindrecord", **options)
    assert os.listdir() == []


def test_pages_suit_both_tiny_and_huge_rows():
    assert tfsynth.write_mindrecord(numbered(2), "small.mindrecord").bytes < 64_000
    blobs = [b"a"] * 100 + [bytes(40_000_000)]
    tfsynth.write_mindrecord({"blob": blobs}, "large.mindrecord")
    assert first_block("large.mindrecord", 999)[1]["blob"].values.tolist() == blobs


def test_rows_over_many_pages_are_all_indexed():
    tfsynth.write_mindrecord(
        numbered(20_000), "a.mindrecord", page_size=32768, index_fields="id", manifest=False
    )
    assert ids_in(tfsynth.validate("a.mindrecord")) == list(range(20_000))
    query = "SELECT count(*) FROM INDEXES WHERE id_0 = ROW_ID"
    assert sqlite3.connect("a.mindrecord.db").execute(query).fetchone() == (20_000,)


def test_validate_notices_what_would_stop_mindspore():
    for name, count in (("a", 5), ("b", 6)):
        tfsynth.write_mindrecord(numbered(count), f"{name}.mindrecord", manifest=False)
    os.replace("b.mindrecord.db", "a.mindrecord.db")
    Path("c.mindrecord").write_bytes(Path("b.mindrecord").read_bytes())
    for name, message in (("a", "does not list the rows"), ("b", "is missing"), ("c", "renamed")):
        with pytest.raises(tfsynth.CorruptRecordError, match=message):
            tfsynth.validate(f"{name}.mindrecord")


def test_a_target_named_like_a_shard_is_not_taken_for_one():
    tfsynth.write_mindrecord(numbered(2), "part1", manifest=False)
    tfsynth.write_mindrecord(numbered(3), "part", overwrite=True)
    assert (ids_in("part1"), ids_in("part")) == ([0, 1], [0, 1, 2])


def test_float32_subnormals_survive_in_tensorflows_threads():
    bits = np.array([1, 0x7FFFFF, 0x80000001, 0x800000, 0x80000000, 0], "uint32")
    values = bits.view("float32")
    tfsynth.write({"scalar": values, "array": values[:, None]}, "a.mindrecord")
    for found in next(iter(tfsynth.read("a.mindrecord"))).values():
        assert found.numpy().view("uint32").ravel().tolist() == bits.tolist()
