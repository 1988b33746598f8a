"""JSON Lines, Arrow files, workbooks and plain text, and the files that are no tables."""

import datetime
import gzip
import json
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfsynth
from tfsynth import TextLines, Workbook
from tfsynth.tables import is_table, text

pytestmark = pytest.mark.filterwarnings("ignore:.*float64")


def read(table, **options):
    return tfsynth.to_table(table, **options).to_pydict()


def json_lines(rows, path="t.jsonl"):
    Path(path).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


@pytest.fixture(params=["whole", "a line at a time"])
def pieces(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(text, "BLOCK_BYTES", 3)


CELLS = {
    "int": st.integers(-(2**63), 2**63 - 1),
    "hash": st.integers(0, 2**64 - 1),
    "number": st.integers(-9, 9) | st.floats(allow_nan=False),
    "text": st.text(max_size=3) | st.sampled_from(["2020-01-02", "2020-01-02 03:04:05", "007"]),
    "flag": st.booleans(),
    "ids": st.lists(st.integers(0, 9), max_size=3),
}
ROWS = st.fixed_dictionaries(
    {"n": st.just(0)}, optional={k: c | st.none() for k, c in CELLS.items()}
)


@pytest.mark.usefixtures("pieces")
@settings(max_examples=25)
@given(st.lists(ROWS, min_size=1, max_size=5))
def test_json_lines_come_with_the_values_that_python_reads(rows):
    keys = {key for row in rows for key in row}
    assert read(json_lines(rows)) == {key: [row.get(key) for row in rows] for key in keys}


@pytest.mark.usefixtures("pieces")
def test_objects_within_a_line_give_a_column_for_each_key():
    rows = [{"at": None, "boxes": []}, {"at": {"x": 1}, "boxes": [{"w": 2}]}, {"at": {"y": "a"}}]
    expected = {"at/x": [None, 1, None], "at/y": [None, None, "a"], "boxes/w": [[], [2], None]}
    assert read(json_lines(rows)) == expected


@pytest.mark.usefixtures("pieces")
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('{"a": "two", "b": 3}', "line 3.*column 'a'"),
        ('{"a": 0.5, "b": 3}', "column 'a' holds"),
        ('{"a": 1' + "0" * 20 + ', "b": 3}', "column 'a' holds"),
        ('{"a": 1, "b"', "line 3 is not valid JSON"),
        ("null", "line 3 is no JSON object"),
        ('{"c": ' + "[" * 99 + "]" * 99 + "}", "nested more than 30"),
        ('{"a": ' + "[" * 5000 + "]" * 5000 + "}", "nested more than 30"),
    ],
    ids=lambda value: value[:20],
)
def test_a_line_that_does_not_fit_is_named_in_a_short_error(last, message):
    Path("t.jsonl").write_text(f'{{"a": {2**60}, "b": 1}}\n{{"a": 2, "b": 2}}\n{last}\n')
    with pytest.raises(ValueError, match=message) as caught:
        read("t.jsonl")
    assert len(str(caught.value)) < 250
    if "column" in message:
        assert read("t.jsonl", schema={"b": "int64"}) == {"b": [1, 2, 3]}


def test_json_lines_are_known_by_their_content_however_they_are_saved():
    content = '\ufeff{"a": NaN}\r\n\r\n {"a": 1.5}'.encode()
    for name, saved in [("a.csv", content), ("a.json", content), ("a.gz", gzip.compress(content))]:
        Path(name).write_bytes(saved)
        np.testing.assert_equal(read(name), {"a": [np.nan, 1.5]})


@pytest.mark.parametrize("opener", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files_and_streams_are_read_and_their_damage_is_named(opener):
    noted = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}}}
    cells = {"image": [{"bytes": b"\xff", "path": None}] * 3, "label": [0, 1, 1]}
    table = pa.table(cells, metadata={"huggingface": json.dumps(noted)})
    with opener("rows", table.schema) as writer:
        writer.write_table(table, 2)
    assert read("rows") == {
        "image/bytes": [b"\xff"] * 3,
        "image/path": [None] * 3,
        "label": [0, 1, 1],
    }
    files = tfsynth.convert("rows", "a.tfrecord")
    assert tfsynth.read(files, label="label").class_names == ["cat", "dog"]
    Path("cut.arrow").write_bytes(Path("rows").read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"cut\.arrow is not a whole Arrow file"):
        read("cut.arrow")


def workbook(*sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"S{number}")
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


DAY, NOON = datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 1, 12)
SHEET = [["n", "code", "at"], [1, "007", DAY], [2, 12, NOON], [None, "x", None]]


@pytest.mark.parametrize("above", [[], [["Sales, 2024"], [], ["by region"]]])
@pytest.mark.parametrize("margin", [[], [None]])
def test_a_sheet_is_read_below_its_titles_with_each_cell_in_its_own_type(above, margin):
    expected = {"n": [1, 2, None], "code": ["007", "12", "x"], "at": [DAY, NOON, None]}
    assert read(workbook([*above, *([*margin, *row] for row in SHEET)])) == expected


@pytest.mark.parametrize(
    ("sheets", "message", "options", "expected"),
    [
        ([SHEET, [["a"], [5]]], "sheets 'S0', 'S1'", {"sheet": "S1"}, {"a": [5]}),
        ([[["land", 2019], ["DE", 7]]], "header=", {"header": True}, {"land": ["DE"], "2019": [7]}),
        ([[["Title"], [], ["a"], ["x"]]], "skip_rows=2", {"skip_rows": 2}, {"a": ["x"]}),
        (
            [[["Title", "by Ann"], ["a", "b", "c"], ["x", "y", "z"]]],
            "skip_rows=1",
            {"skip_rows": 1},
            {"a": ["x"], "b": ["y"], "c": ["z"]},
        ),
        ([[["Title"], ["a"], [5]]], "skip_rows=1", {"skip_rows": 1}, {"a": [5]}),
        (
            [[["k", "n"], ["a", 1], ["b", 2], ["Total", 3]]],
            "skip_footer=1",
            {"skip_footer": 1},
            {"k": ["a", "b"], "n": [1, 2]},
        ),
    ],
)
def test_what_a_workbook_leaves_open_is_asked_for(sheets, message, options, expected):
    with pytest.raises(ValueError, match=message):
        read(workbook(*sheets))
    assert read(Workbook("t.xlsx", **options)) == expected


@pytest.mark.usefixtures("pieces")
def test_plain_text_gives_a_record_for_each_line_when_that_is_asked_for():
    Path("t.txt").write_bytes(' a, "b"\r\n\né'.encode("cp1252"))
    assert read(TextLines("t.txt", encoding="cp1252")) == {"text": [' a, "b"', "", "é"]}
    with pytest.raises(ValueError, match=r"line 3 is not text.*TextLines"):
        read(TextLines("t.txt"))


def test_the_command_picks_a_sheet_or_lines(cli):
    workbook(SHEET, [["a"], [5]])
    assert "--sheet 'S0'" in cli("convert", "t.xlsx", "a.tfrecord")[2]
    assert cli("convert", "t.xlsx", "a.jsonl", "--sheet", "S1")[0] == 0
    assert cli("convert", "a.jsonl", "a.tfrecord", "--lines")[0] == 0
    assert read("a.tfrecord") == {"text": ['{"a":5}']}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'[{"a": 1},\n{"a": 2}]', "one JSON document"),
        ("a.txt", b'{\n "a": 1,\n "b": 2\n}', "one JSON document"),
        ("a.json", b'{"a": "int64"}\n', "one JSON document"),
        ("a.dat", b"<!DOCTYPE html>\n<p>a, b</p>\n<p>1, 2</p>", "HTML or XML"),
        ("a.yaml", b"a: 1\nb: 2\n", "no table"),
        ("a.db", b"SQLite format 3\0\0\0", "SQLite database"),
        ("a.bin", bytes(range(200)), "no table"),
    ],
)
def test_a_file_that_is_no_table_is_not_read_as_one(name, content, message):
    Path(name).write_bytes(content)
    assert not is_table(name)
    with pytest.raises(ValueError, match=message):
        tfsynth.Sample(name)
    with pytest.raises(ValueError, match=r"JSON|HTML|no table|SQLite|not the start"):
        tfsynth.convert(name, "a.tfrecord")


def test_record_files_are_no_table():
    tfsynth.write({"x": [1.5], "y": [0]}, "a.tfrecord")
    with pytest.raises(ValueError, match="is a record file"):
        tfsynth.Sample("a.tfrecord")


def test_a_folder_gives_each_file_once_and_never_joins_splits():
    Path("d/sub").mkdir(parents=True)
    json_lines([{"a": 1}], "d/_x.jsonl"), json_lines([{"a": 2}], "d/sub/train.jsonl")
    Path("d/sub/loop").symlink_to("..")
    assert read("d") == {"a": [1, 2]}
    json_lines([{"a": 3}], "d/sub/test-1.jsonl")
    with pytest.raises(ValueError, match="splits test and train"):
        read("d")


def test_a_table_of_another_kind_in_a_folder_is_left_out_only_if_it_adds_no_rows():
    Path("day1.csv").write_text("a,b\n1,2\n")
    json_lines([{"a": 1, "b": 2}], "day1.jsonl"), workbook([["column", "meaning"], ["a", "age"]])
    assert read(".") == {"a": [1], "b": [2]}
    json_lines([{"b": 4, "a": 3}], "day2.jsonl")
    with pytest.raises(ValueError, match=r"day2\.jsonl has the columns of .*day1\.csv"):
        read(".")


def saved(path, table, write=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if write:
        write(table, path)
    else:
        tfsynth.convert(table, path)


@pytest.mark.parametrize("name", ["d/{}Data.csv", "d/mnist{}.parquet", "d/split={}/a.csv"])
def test_splits_are_known_however_they_are_named(name):
    for split in "Train", "Test":
        saved(name.format(split), {"a": [1], "b": [2]})
    with pytest.raises(ValueError, match="splits test and train"):
        tfsynth.Sample("d")


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_the_columns_that_folders_hold_are_converted_exactly(suffix):
    saved(f"d/year=2023/id=%2B49/my.recipes.{suffix}", {"a": [1, 2]})
    saved(f"d/year=2024/id=9876e543/my.recipes.{suffix}", {"a": [3]})
    expected = {"a": [1, 2, 3], "year": [2023, 2023, 2024], "id": ["+49", "+49", "9876e543"]}
    assert read("d") == expected
    assert read("d/year=2023/id=%2B49") == {"a": [1, 2]}


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_files_that_number_their_classes_differently_are_not_joined(suffix):
    write = pq.write_table if suffix == "parquet" else pyarrow.feather.write_feather
    for names in ["cat", "dog"], ["dog", "cat"]:
        noted = {"info": {"features": {"y": {"_type": "ClassLabel", "names": names}}}}
        table = pa.table({"y": [0]}, metadata={"huggingface": json.dumps(noted)})
        saved(f"d/{names[0]}.{suffix}", table, write)
    with pytest.raises(ValueError, match="classes of 'y' differently"):
        read("d")


@pytest.mark.usefixtures("pieces")
@pytest.mark.parametrize("first", [{"a": "x"}, {"a": "2024-01-01"}, {"b": 1}, {}])
def test_json_that_is_parsed_once_equals_json_that_needs_a_second_pass(first):
    rows = [first, {"a": "y", "b": 2}]
    assert read(json_lines(rows)) == {key: [row.get(key) for row in rows] for key in "ab"}
