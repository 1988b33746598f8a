"""What ``tfsynth inspect`` says about values, and the code that it prints."""

import json
import os

import numpy as np
import tensorflow as tf

import tfsynth
from tests.files.records import numbered


def test_it_counts_lengths_gaps_classes_and_images(cli):
    pixels = [np.zeros((height, 4, 3), "uint8") for height in (2, 9, 9)]
    files = [tf.io.encode_png(pixels[0]), *map(tf.io.encode_jpeg, pixels[1:])]
    files = [each.numpy() for each in files]
    data = {
        "ids": [[1, 2, 3], [], [4], []],
        "score": np.float32([np.nan, 1, np.nan, np.nan]),
        "label": np.array([0, 1, 1, 1]),
        "name": ["a", "b", "c", "d"],
        "image": np.array([*files, files[0][:-20]], object),
    }
    tfsynth.write(data, "a.tfrecord", manifest=False)
    found = json.loads(cli("inspect", "a.tfrecord", "--json")[1])["statistics"]
    assert found == {
        "ids": {"lengths": {"min": 0, "max": 3}, "absent": 2},
        "score": {"nan": 3},
        "label": {"classes": {"0": 1, "1": 3}},
        "name": {},
        "image": {
            "images": {
                "formats": {"jpeg": 2, "damaged": 1, "png": 1},
                "height": {"min": 2, "max": 9},
                "width": {"min": 4, "max": 4},
                "channels": {"min": 3, "max": 3},
            }
        },
    }
    text = cli("inspect", "a.tfrecord")[1]
    for line in ("length 0 to 3", "empty in 2", "3 NaN", "2 classes: 0: 1, 1: 3", "height 2 to 9"):
        assert line in text


def test_the_code_that_it_prints_decodes_raw_fields(cli):
    random = np.random.default_rng(0)
    data = {
        "it's\n": random.random((2, 2, 3)),
        "huge": np.full(2, 2**64 - 1, "uint64"),
        "list": [random.random((n + 1, 2)) for n in range(2)],
        "image": random.integers(0, 256, (2, 3, 3, 1), "uint8"),
        "tensor": np.array([tf.io.serialize_tensor([n, 5]).numpy() for n in range(2)], object),
    }
    tfsynth.write(data, "a.tfrecord", encoding={"image": "png"}, floats="exact")
    text = cli("inspect", "a.tfrecord")[1]
    assert '{"type": "int32", "shape": [2]}' in text
    exec(text[text.index("feature_spec = ") :], code := {"tf": tf})
    data["tensor"] = [[0, 5], [1, 5]]
    for row, payload in enumerate(tfsynth.payloads("a.tfrecord")):
        record = code["decode"](tf.io.parse_single_example(payload, code["feature_spec"]))
        for name, values in data.items():
            assert record[name].numpy().tolist() == np.asarray(values[row]).tolist()


def test_it_lists_each_set_of_a_folder_even_if_one_is_damaged(cli):
    tfsynth.write(numbered(5), "data/train.tfrecord", shards=2)
    tfsynth.write(numbered(2), "data/test.rec", manifest=False)
    sets = json.loads(cli("inspect", "data", "--json")[1])["sets"]
    assert {name: each["records"] for name, each in sets.items()} == {
        "train.tfrecord": 5,
        "test.rec": 2,
    }
    os.truncate("data/train-00000-of-00002.tfrecord", 60)
    status, text, error = cli("inspect", "data")
    assert (status, error) == (1, "Error: These sets cannot be read: train.tfrecord.\n")
    assert "== test.rec ==" in text
    assert "is cut short" in text


def test_it_lists_the_splits_of_a_tfds_dataset(cli):
    tfsynth.write_tfds({"train": numbered(5), "test": numbered(2)}, "data", name="ids")
    assert list(json.loads(cli("inspect", "data", "--json")[1])["sets"]) == ["train", "test"]
    assert json.loads(cli("inspect", "data", "--split", "test", "--json")[1])["records"] == 2
    assert cli("validate", "data")[1] == "OK: 7 records in 2 tfrecord files.\n"
    assert "--split train" in cli("convert", "data", "a.rec")[2]


def test_it_reports_a_key_of_two_types(cli):
    tfsynth.write({"n": [1], "v": [1]}, "a.tfrecord", manifest=False)
    tfsynth.write({"n": [2], "v": ["one"]}, "b.tfrecord", manifest=False)
    status, text, _ = cli("inspect", "a.tfrecord", "b.tfrecord")
    assert status == 0
    assert "'v' is bytes in some records and int64 in others" in text
