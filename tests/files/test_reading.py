import hashlib
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import TARGETS, ids_in, numbered, rows
from tfsynth.files.reader import file_reader
from tfsynth.files.reader.reader import first_block


def test_with_a_manifest_read_has_a_length_and_shards_by_batch():
    tfsynth.write(numbered(25), "a.tfrecord", shards=3)
    parts = [tfsynth.read("a.tfrecord", batch_size=10, shard=(index, 2)) for index in range(2)]
    assert list(map(len, parts)) == [2, 1]
    assert [rows(part)["id"] for part in parts] == [[*range(10), *range(20, 25)], [*range(10, 20)]]


def test_python_exits_while_datasets_read_ahead():
    tfsynth.write({"x": np.ones((100_000, 200), "float32")}, "a.tfrecord")
    code = """import tfsynth
kept = [iter(tfsynth.read('a.tfrecord', shuffle=s).prefetch(9999)) for s in (False, True)]
list(map(next, kept))"""
    assert subprocess.run([sys.executable, "-c", code], timeout=200).returncode == 0


def test_a_shuffle_is_new_each_pass_and_the_same_each_run():
    tfsynth.write(numbered(500), "a.rec", shards=12)
    first, again, other = (
        tfsynth.read("a.rec", shuffle=True, seed=seed, buffer=1000) for seed in (1, 1, 2)
    )
    passes = [rows(first)["id"], rows(first)["id"], rows(other)["id"]]
    assert all(sorted(ids) == list(range(500)) != ids for ids in passes)
    assert passes[1] != passes[0] == rows(again)["id"] != passes[2]


def test_without_a_manifest_fields_that_vary_are_ragged_and_a_label_splits_off():
    tfsynth.write({"r": [[1], [], [2, 3]], **numbered(3)}, "a.tfrecord", manifest=False)
    features, label = rows(tfsynth.read("a.tfrecord", label="id"))
    assert (features, label) == (
        {"r": [[1], [], [2, 3]], "x": [[0, 0], [1, -1], [2, -2]]},
        [0, 1, 2],
    )
    with pytest.raises(ValueError, match="Did you mean 'id'"):
        tfsynth.read("a.tfrecord", label="idd")


def test_a_schema_gives_types_and_shapes_back_to_a_file_without_a_manifest():
    x = np.arange(8.0).reshape(2, 2, 2)
    tfsynth.write({"x": x, "n": [1, 300]}, "a.tfrecord", manifest=False)
    assert rows(tfsynth.read("a.tfrecord", schema={"x": {"type": "float64", "shape": [2, 2]}})) == {
        "x": x.tolist()
    }


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ({"type": "uint8"}, "record 1 .* has 300 in 'n', which uint8 cannot hold"),
        ({"type": "int64", "high": 300}, "record 1 .* not below 300"),
        ({"type": "int64", "choices": [300]}, "record 0 .* not among the choices"),
        ({"type": "int64", "shape": [2]}, "has 1 value in 'n', not 2"),
        ({"type": "float32"}, "has int64 in 'n', not float32"),
    ],
)
def test_validate_holds_each_record_to_a_schema(field, message):
    tfsynth.write({"n": [1, 300]}, "a.tfrecord", manifest=False)
    with pytest.raises(ValueError, match=message) as refusal:
        tfsynth.validate("a.tfrecord", schema={"n": field})
    assert not isinstance(refusal.value, tfsynth.CorruptRecordError)


def test_a_record_that_defies_the_sample_is_an_error_with_a_way_out(monkeypatch):
    monkeypatch.setattr(file_reader, "_SURVEY_BYTES", 1000)
    tfsynth.write({"v": [[1] * 100] * 30_000 + [[2]]}, "a.tfrecord", manifest=False)
    with pytest.raises(tf.errors.OpError, match=r"record 30,000 .*tfsynth.inspect\(path\).schema"):
        list(tfsynth.read("a.tfrecord", batch_size=9999, on_error="skip"))
    found = tfsynth.read(
        "a.tfrecord", batch_size=10_000, schema=tfsynth.inspect("a.tfrecord").schema
    )
    assert list(found)[-1]["v"].to_list() == [[2]]


@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("target", TARGETS)
def test_a_set_is_found_by_target_folder_glob_and_list(target, manifest):
    files = tfsynth.write(numbered(24), target, shards=12, manifest=manifest)
    Path("data/README.txt").write_text("not data")
    for path in (target, Path(target), "data", "data/", "data/a*", "**/a*", files.paths, files):
        assert ids_in(path) == list(range(24)), path
    assert ids_in(files.paths[2:0:-1]) == [4, 5, 2, 3]


@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("target", TARGETS)
def test_a_missing_shard_is_named(target, manifest):
    paths = tfsynth.write(numbered(6), target, shards=3, manifest=manifest).paths
    os.remove(paths[1])
    for path in (target, "data", "data/a*"):
        with pytest.raises(FileNotFoundError, match=f"{paths[1]}: is missing"):
            tfsynth.inspect(path)
    assert ids_in(paths[::2]) == [0, 1, 4, 5]


def test_a_list_may_name_whole_sets():
    tfsynth.write(numbered(4), "a.rec", shards=2)
    tfsynth.write(numbered(2, first=4), "b.rec", shards=2)
    assert ids_in(["b.rec", "./a.rec"]) == [4, 5, 0, 1, 2, 3]


def test_a_glob_may_choose_some_shards_but_not_mix_sets():
    tfsynth.write(numbered(4), "a.rec", shards=4)
    assert ids_in("a-0000[12]-*") == [1, 2]
    for path in tfsynth.write(numbered(2), "old/a.rec", shards=2).paths:
        shutil.copy(path, ".")
    with pytest.raises(ValueError, match=r"several sets, of \[2, 4\] files"):
        ids_in("a-*")


def test_a_folder_of_several_sets_lists_them():
    tfsynth.write(numbered(2), "data/train.tfrecord", shards=2)
    tfsynth.write(numbered(2), "data/test.rec", manifest=False)
    with pytest.raises(ValueError, match=r"several sets: train.tfrecord, test.rec"):
        tfsynth.inspect("data")
    with pytest.raises(FileNotFoundError, match=r"Did you mean 'train.tfrecord'"):
        tfsynth.inspect("data/trian.tfrecord")


@pytest.mark.parametrize("name", ["données [1]*.rec", "_a.rec", "v1.2.rec"])
def test_odd_names_stay_text(name):
    tfsynth.write(numbered(2), f"a[b]/{name}", shards=2)
    assert ids_in(f"a[b]/{name}") == ids_in("a[b]") == [0, 1]


@pytest.mark.parametrize("length", [35_615, 40_056])
def test_a_plain_file_that_starts_like_a_compressed_one_is_read_as_plain(length):
    tfsynth.write_tfrecord([bytes(length)], "a", manifest=False)
    assert list(tfsynth.payloads("a")) == [bytes(length)]


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_joined_compressed_streams_are_all_read_whatever_their_name(compression):
    with tf.io.TFRecordWriter("one", compression) as writer:
        writer.write(b"abc")
    Path("two.tfrecord").write_bytes(Path("one").read_bytes() * 2)
    assert list(tfsynth.payloads("two.tfrecord")) == [b"abc", b"abc"]


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(TARGETS, 2)))
def test_convert_keeps_the_fields_between_any_two_formats(source, target):
    data = {"h": np.ones((3, 2), "float16"), "r": [[1], [], [2, 3]], "d": [0.1] * 3, "s": ["é"] * 3}
    schema = tfsynth.write(data, source).schema
    assert tfsynth.convert(source, target, shards=2).schema == schema
    before, after = (first_block(path, 9)[1] for path in (source, target))
    assert repr(before) == repr(after)


@pytest.mark.parametrize("url", ["memory://bucket/{}", "ram://bucket/{}"])
@pytest.mark.parametrize("target", TARGETS)
def test_urls_are_written_replaced_and_read(url, target, tmp_path):
    path = url.format(f"{tmp_path.name}/{target}")
    tfsynth.write(numbered(9), path, shards=3)
    with pytest.raises(FileExistsError):
        tfsynth.write(numbered(9), path)
    tfsynth.write(numbered(4), path, shards=2, overwrite=True)
    assert ids_in(tfsynth.validate(path)) == ids_in(path.rpartition("/")[0]) == [0, 1, 2, 3]
    assert len(tfsynth.storage.list_folder(path.rpartition("/")[0])) == (
        5 if "mind" in target else 3
    )


def test_an_unknown_scheme_is_explained():
    with pytest.raises(ValueError, match="No driver is installed for nosuch://"):
        tfsynth.write(numbered(1), "nosuch://a/b.rec")


def test_other_peoples_files_give_their_listed_counts_and_hashes(outside_data):
    listed = json.loads((outside_data / "manifest.json").read_text())["files"]
    listed = [entry for entry in listed if "payload_sha256" in entry]
    assert listed
    for entry in listed:
        path = [outside_data / entry["file"]]
        dialect = "dmlc" if entry.get("dialect") == "dmlc" else None
        found = rows(tfsynth.read(path, dialect=dialect, batch_size=1000))
        assert tfsynth.validate(path, dialect=dialect).records == entry["records"]
        assert {len(values) for values in found.values()} == {entry["records"]}
        if entry["format"] == "mindrecord":
            types = {name: entry["features"][name]["dtype"] for name in sorted(found)}
            parts = [
                value
                if isinstance(value := found[name][row], bytes)
                else np.array(value, type).tobytes()
                for row in range(entry["records"])
                for name, type in types.items()
            ]
        else:
            parts = tfsynth.payloads(path, dialect=dialect)
            copy = tfsynth.convert(path, "copy.rec", source_dialect=dialect, overwrite=True)
            assert list(tfsynth.payloads(copy)) == (parts := list(parts))
        assert hashlib.sha256(b"".join(parts)).hexdigest() == entry["payload_sha256"], entry["file"]


def test_sets_are_read_together_though_only_one_has_absent_values():
    tfsynth.write({"a": [1, 2], "b": ["x", "y"]}, "jan.tfrecord")
    tfsynth.write({"a": [3, None], "b": [None, "z"]}, "feb.tfrecord")
    expected = {"a": [[1], [2], [3], []], "b": [[b"x"], [b"y"], [], [b"z"]]}
    for native in (False, True):
        assert rows(tfsynth.read(["jan.tfrecord", "feb.tfrecord"], native=native)) == expected


@pytest.mark.parametrize(
    ("other", "difference"),
    [({}, "'b' is not in all of them"), ({"b": ["x"]}, "'b' has the type 'int64' in one")],
)
def test_sets_that_differ_are_read_by_a_schema_of_what_they_share(other, difference):
    paths = ["jan.tfrecord", "feb.tfrecord"]
    tfsynth.write({"a": [1], "b": [5]}, paths[0])
    tfsynth.write({"a": [2]} | other, paths[1])
    for schema in (None, {"b": "int64"}):
        with pytest.raises(ValueError, match=difference) as refusal:
            tfsynth.read(paths, schema=schema)
        assert not isinstance(refusal.value, tfsynth.CorruptRecordError)
    assert rows(tfsynth.read(paths, schema={"a": "int64"})) == {"a": [1, 2]}
    joined = tfsynth.convert(paths, "all.rec", schema={"id": "int64"}, names={"a": "id"})
    assert ids_in(joined) == [1, 2]


def test_a_list_may_hold_file_sets_folders_and_globs():
    first, *_ = (tfsynth.write(numbered(2, 2 * n), f"{n}/a.rec", shards=2) for n in range(3))
    assert ids_in([first, "1", "2/*.rec"]) == list(range(6))
