"""Datasets of Hugging Face's own package, made here and without its hub."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tfsynth

ROWS = {
    "id": [2**60 + 1, None, 3],
    "ids": [[1, 2], [], [3]],
    "answer": [{"text": "a", "start": 0}, {"text": "b", "start": 4}, {"text": "c", "start": 2}],
    "label": [1, 0, 1],
}
FLAT = {"answer/text": ["a", "b", "c"], "answer/start": [0, 4, 2]}
FLAT |= {name: ROWS[name] for name in ("id", "ids", "label")}


@pytest.fixture
def datasets(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    import datasets

    return datasets


@pytest.fixture
def dataset(datasets):
    label = datasets.ClassLabel(names=["no", "yes"])
    return datasets.Dataset.from_dict(ROWS).cast_column("label", label)


def test_a_dataset_its_stream_and_its_saved_folder_give_the_same_records(datasets, dataset):
    dataset.save_to_disk("saved")
    datasets.load_from_disk("saved").map(lambda row: {"label": 0})  # which leaves a cache there
    for data in dataset, dataset.with_format("numpy"), dataset.to_iterable_dataset(), "saved":
        sink = tfsynth.convert if isinstance(data, str) else tfsynth.write
        files = sink(data, "a.tfrecord", overwrite=True)
        assert tfsynth.to_table(files).to_pydict() == FLAT
        assert tfsynth.read(files, label="label").class_names == ["no", "yes"]


def test_selected_rows_are_sampled_and_imitated(dataset):
    chosen = dataset.select([2, 0])
    assert tfsynth.to_table(chosen)["id"].to_pylist() == [3, 2**60 + 1]
    source = tfsynth.Sample(chosen, features=["answer/start"], label="label", shuffle=False)
    assert pickle.loads(pickle.dumps(source)).records(0, 2)[0].tolist() == [[2], [0]]
    assert set(tfsynth.infer_schema(dataset)) == set(FLAT)


def test_images_that_it_holds_as_paths_and_its_arrays_are_stored_whole(datasets):
    Image.new("RGB", (4, 4), "red").save("a.png")
    features = datasets.Features(image=datasets.Image(), grid=datasets.Array2D((2, 2), "int32"))
    rows = {"image": [os.path.abspath("a.png")], "grid": [np.eye(2, dtype="int32")]}
    table = tfsynth.to_table(tfsynth.write(datasets.Dataset.from_dict(rows, features), "a.rec"))
    assert table["image/bytes"].to_pylist() == [Path("a.png").read_bytes()]
    assert table["grid"].to_pylist() == [[[1, 0], [0, 1]]]
