"""TFDS folders, without TFDS. tests/interop holds them against the real package."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import contents, ids_in, numbered, rows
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


def test_a_failed_overwrite_never_gives_a_mix_of_two_datasets(data):
    def failing():
        yield numbered(2)
        raise OSError("no more")

    with pytest.raises(OSError, match="no more"):
        splits = {"train": numbered(6, first=50), "test": failing()}
        tfsynth.write_tfds(splits, "data", name="ids", shards=2, overwrite=True)
    try:
        assert ids_in("data") == list(range(8))
    except FileNotFoundError as error:
        assert "Finish writing" in str(error)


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
        ({"a": {"v": tf.sparse.from_dense(np.eye(2))}}, {}, "is sparse"),
    ],
)
def test_a_refusal_writes_nothing(splits, options, message):
    with pytest.raises(ValueError, match=message):
        tfsynth.write_tfds(splits, "data", **{"name": "ids"} | options)
    assert not os.listdir()


def test_shards_written_one_by_one_become_a_dataset_on_resume():
    splits = {"train": tfsynth.Gaussian(2, size=4)}
    tfsynth.write_tfds(splits, "data", name="blobs", shards=2, only=[1])
    assert not os.path.exists("data/dataset_info.json")
    assert (
        tfsynth.write_tfds(splits, "data", name="blobs", shards=2, resume=True)["train"].records
        == 4
    )


def test_a_datasets_folder_stands_for_its_only_version():
    tfsynth.write_tfds({"train": numbered(3)}, "ids/1.9.0", name="ids")
    assert ids_in("ids") == [0, 1, 2]
    assert list(tfsynth.Schema("ids")) == ["id", "x"]
    tfsynth.write_tfds({"train": numbered(3)}, "ids/1.10.0", name="ids")
    with pytest.raises(ValueError, match=r"versions 1\.9\.0 and 1\.10\.0.*'ids/1\.10\.0'"):
        tfsynth.inspect("ids")


def test_a_dataset_may_be_at_a_url():
    tfsynth.write_tfds({"train": numbered(3)}, "memory://tfds-test/ids", name="ids")
    assert ids_in("memory://tfds-test/ids") == [0, 1, 2]
    assert list(tfsynth.Schema("memory://tfds-test/ids")) == ["id", "x"]
