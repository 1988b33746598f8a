"""TFDS folders, without TFDS. tests/interop holds them against the real package."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfsynth
from tests.files import kills
from tests.files.records import contents, ids_in, numbered, rows
from tests.files.test_commit import python
from tfsynth import CorruptRecordError

SHARD = "data/ids-train.tfrecord-00001-of-00002"


@pytest.fixture
def data():
    splits = {"train": numbered(6), "test": numbered(2, first=6)}
    return tfsynth.write_tfds(splits, "data", name="ids", shards=2, manifest=False)


def test_split_picks_the_records(data):
    assert [files.records for files in data.values()] == [6, 2]
    assert ids_in(data["test"]) == [6, 7]
    assert rows(tfsynth.read("data", split="test+train"))["id"] == [6, 7, *range(6)]
    assert sorted(rows(tfsynth.read("data", split="test", shuffle=True))["id"]) == [6, 7]
    source = tfsynth.Records("data")
    assert (source.size, source.replace(split="test").size) == (6, 2)
    again = tfsynth.from_config(tfsynth.Records(data["test"]).get_config())
    assert again[0]["id"].tolist() == [6, 7]
    assert tfsynth.validate("data").records == 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tfsynth.read("data"), "has the splits 'train', 'test'"),
        (lambda: tfsynth.read("data", split="tset"), "Did you mean 'test'"),
        (lambda: tfsynth.read("data", split="train[:7]"), "beyond the split's 6 records"),
        (lambda: tfsynth.read("data", split="train[1%:2shard]"), "is no slice"),
        (lambda: tfsynth.read("data", split="train[4:2]"), "has no records"),
        (lambda: tfsynth.read(SHARD, split="train"), "not a folder with TFDS's features.json"),
        (lambda: tfsynth.Records("data", holdout=0.5), "splits of its own"),
    ],
)
def test_an_unclear_split_is_refused(data, call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_shard_that_is_cut_between_records_or_missing_is_noticed(data):
    os.truncate(SHARD, os.path.getsize(SHARD) * 2 // 3)
    for call in (tfsynth.validate, tfsynth.Records):
        with pytest.raises(
            CorruptRecordError, match=r"has 2 records, but dataset_info\.json lists 3"
        ):
            call("data")
    with pytest.raises(tf.errors.OpError, match="lists"):
        list(tfsynth.read("data", split="train", native=True))
    os.remove(SHARD)
    with pytest.raises(FileNotFoundError, match="missing from the split 'train'"):
        tfsynth.read("data", split="train")


def test_a_folder_with_some_other_features_json_reads_as_any_folder():
    tfsynth.write(numbered(2), "data/a.tfrecord")
    Path("data/features.json").write_text('{"columns": ["id", "x"]}')
    assert ids_in("data") == [0, 1]


@pytest.mark.parametrize("base", ["jsonFeature", "tensor"])
def test_a_feature_of_a_users_own_class_is_named_and_a_glob_still_reads(data, base):
    features = json.loads(Path("data/features.json").read_text())
    features["featuresDict"]["features"]["x"] = {"pythonClassName": "lab.Mesh", base: {}}
    Path("data/features.json").write_text(json.dumps(features))
    with pytest.raises(ValueError, match=r"'x' is a lab\.Mesh.*with a glob"):
        tfsynth.inspect("data")
    assert ids_in("data/*-test.tfrecord-*") == [6, 7]


def test_metadata_cannot_name_files_outside_its_folder(data):
    path = Path("data/dataset_info.json")
    path.write_text(path.read_text().replace('"{DATASET}', '"../{DATASET}'))
    with pytest.raises(CorruptRecordError, match="is damaged"):
        tfsynth.inspect("data")


def test_a_dataset_is_replaced_only_when_asked(data):
    before, other = contents("data"), {"train": {"word": ["a"]}}
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tfsynth.write_tfds(other, "data", name="ids")
    assert contents("data") == before
    tfsynth.write_tfds(other, "data", name="ids", overwrite=True)
    assert rows(tfsynth.read("data")) == {"word": [b"a"]}


@pytest.mark.parametrize("fault", kills.FAULTS)
def test_a_stopped_write_onto_its_own_input_loses_nothing(fault):
    done = python("-m", "tests.files.kills", fault)
    assert done.returncode == 0, done.stderr


def test_a_dataset_is_split_anew_in_its_own_folder_and_stays_private(data):
    Path("data/notes.txt").write_text("mine")
    os.chmod(SHARD, 0o600)
    train = tfsynth.Records("data/ids-t*", holdout=0.25)
    splits = {"train": train, "validation": train.replace(split="test")}
    files = tfsynth.write_tfds(splits, "data", name="ids", overwrite=True, manifest=False)
    assert sorted(ids_in("data")) == sorted(ids_in("data/ids-*")) == [*range(8)]
    assert len(os.listdir("data")) == 5 and Path("data/notes.txt").exists()
    assert os.stat(files["validation"].paths[0]).st_mode & 0o777 == 0o600


def test_a_second_writer_is_refused_between_two_splits():
    def late():
        while not list(Path().rglob("_ids-train.tfrecord.json")):
            yield numbered(10_000)
        with pytest.raises(FileExistsError, match="Another writer"):
            tfsynth.write_tfds({"train": numbered(1, 9)}, "data", name="ids", overwrite=True)

    tfsynth.write_tfds({"train": numbered(1), "test": late()}, "data", name="ids", batched=True)
    assert ids_in("data/*train*") == [0]


def named(*classes):
    return tfsynth.Sample(pd.DataFrame({"v": 1.0, "y": classes}), label="y")


def days(unit):
    return pd.DataFrame({"d": pd.to_datetime(["2020-01-01"]).as_unit(unit)})


def test_splits_in_which_a_number_means_something_else_are_refused():
    for splits, message in [
        ({"a": named("cat", "dog"), "b": named("dog", "emu")}, "class names of field 'y' differ"),
        ({"a": days("s"), "b": days("ns")}, "units of field 'd' differ"),
        ({"a": days("s"), "b": {"d": [5]}}, r"is datetime64\[s\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            tfsynth.write_tfds(splits, "data", name="a")
    assert not os.listdir()


@pytest.mark.parametrize(
    ("splits", "options", "message"),
    [
        (
            {"a": numbered(1), "b": {"id": [1]}},
            {},
            "'x' is float32.2. in the split 'a', but missing",
        ),
        ({"a": {"v": [1]}, "b": {"v": ["1"]}}, {}, "All splits need the same fields"),
        ({"a": [b"payload"]}, {}, "needs named fields"),
        ({"a/b": numbered(1)}, {}, "A split's name"),
        ({"a": numbered(1)}, {"name": "My data"}, "lower-case"),
        ({"a": numbered(1)}, {"compression": "gzip"}, "TFDS decides"),
        ({"a": {"v": tf.ragged.constant([[[1.0], []]], tf.float64)}}, {}, 'floats="float32"'),
        ({"a": {"v": np.zeros((1, 3, 3, 2), "uint8")}}, {"encoding": "png"}, "two channels"),
        ({"a": {"v": tf.sparse.from_dense(np.eye(2))}}, {}, "is sparse"),
    ],
)
def test_a_refusal_writes_nothing(splits, options, message):
    with pytest.raises(ValueError, match=message):
        tfsynth.write_tfds(splits, "data", **{"name": "ids"} | options)
    assert not os.listdir()


@pytest.mark.parametrize("replacing", [False, True])
def test_shards_written_one_by_one_become_a_dataset_on_resume(replacing):
    def write(**options):
        return tfsynth.write_tfds(splits, "data", name="ids", shards=2, **options)

    if replacing:
        tfsynth.write_tfds({"old": numbered(3)}, "data", name="ids")
    splits = {"train": tfsynth.Bits(2, size=4), "test": tfsynth.Bits(2, size=2)}
    write(only=[1], overwrite=replacing)
    assert ids_in("data") == [0, 1, 2] if replacing else not Path("data/features.json").exists()
    assert [files.records for files in write(resume=True).values()] == [4, 2]
    whole = contents("data")
    assert len(whole) == 8
    os.remove(SHARD)
    write(resume=True)
    assert contents("data") == whole
    for splits in ({"train": tfsynth.Bits(2, size=4)}, {"train": tfsynth.Bits(3, size=4)}):  # noqa: B007
        with pytest.raises(FileExistsError, match="overwrite=True"):
            write(resume=True)
    assert contents("data") == whole


def test_a_split_that_an_earlier_release_began_in_the_folder_itself_is_finished():
    source, name = tfsynth.Bits(2, size=4), "{stem}{suffix}-{index:05d}-of-{count:05d}"
    tfsynth.write(source, "data/ids-train.tfrecord", shards=2, only=[1], shard_name=name)
    inode = os.stat(SHARD).st_ino
    tfsynth.write_tfds({"train": source}, "data", name="ids", shards=2, resume=True)
    assert (tfsynth.validate("data").records, os.stat(SHARD).st_ino) == (4, inode)


def test_a_datasets_folder_stands_for_its_only_version():
    tfsynth.write_tfds({"train": numbered(3)}, "ids/1.9.0", name="ids")
    assert ids_in("ids") == [0, 1, 2]
    assert list(tfsynth.Schema("ids")) == ["id", "x"]
    tfsynth.write_tfds({"train": numbered(3)}, "ids/1.10.0", name="ids")
    with pytest.raises(ValueError, match=r"versions 1\.9\.0 and 1\.10\.0.*'ids/1\.10\.0'"):
        tfsynth.inspect("ids")


def test_a_slice_may_begin_inside_a_shard_and_a_split_may_come_twice(data):
    assert rows(tfsynth.read("data", split="train[2:-1]+test+test"))["id"] == [
        2,
        3,
        4,
        6,
        7,
        6,
        7,
    ]
    assert tfsynth.Records("data", split="train[1shard]")[0]["id"].tolist() == [3, 4, 5]


def test_array_record_files_replace_tfrecord_files(data):
    options = {"name": "ids", "format": "arrayrecord", "overwrite": True, "manifest": False}
    tfsynth.write_tfds({"train": tfsynth.Records("data", split="all")}, "data", **options)
    assert [name for name in os.listdir("data") if "json" not in name] == [
        "ids-train.array_record-00000-of-00001"
    ]
    assert ids_in("data") == [*range(8)]
