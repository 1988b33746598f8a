import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfsynth
from tfsynth.cli import main

PHOTOS = {
    "cat/1.jpg": ("jpeg", "RGB", 20, 30),
    "cat/grey.JPEG": ("jpeg", "L", 9, 8),
    "cat/more/deep.png": ("png", "RGBA", 12, 5),
    "chien élevé/really a png.jpg": ("png", "RGB", 7, 7),
    "chien élevé/print.jpg": ("jpeg", "CMYK", 16, 24),
    "chien élevé/palette.png": ("png", "P", 4, 6),
}


@pytest.fixture(autouse=True)
def _photos(_run_in_an_empty_folder):
    rng = np.random.default_rng(0)
    for name, (format, mode, height, width) in PHOTOS.items():
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(height, width, 3), dtype="uint8")
        Image.fromarray(pixels).convert(mode).save(Path("photos", name), format)


def examples(path):
    for record in tf.data.TFRecordDataset(path).as_numpy_iterator():
        features = tf.train.Example.FromString(record).features.feature
        yield {key: getattr(f, f.WhichOneof("kind")).value[0] for key, f in features.items()}


@pytest.mark.filterwarnings("error::UserWarning")
def test_each_file_is_stored_as_it_is_with_the_labels_that_keras_gives():
    Path("photos/ant").mkdir()
    tfsynth.convert("photos/", "a.tfrecord")
    classes = keras.utils.image_dataset_from_directory("photos", verbose=False).class_names
    found = {example.pop("image/filename").decode(): example for example in examples("a.tfrecord")}
    assert found == {
        name: {
            "image/encoded": Path("photos", name).read_bytes(),
            "image/format": format.upper().encode(),
            "image/height": height,
            "image/width": width,
            "image/channels": 3 if mode == "P" else len(mode),
            "image/class/label": classes.index(name.partition("/")[0]),
            "image/class/text": name.partition("/")[0].encode(),
        }
        for name, (format, mode, height, width) in PHOTOS.items()
    }
    manifest = json.loads(Path("_a.tfrecord.json").read_text())
    assert manifest["fields"]["image/class/label"]["class_names"] == classes


def test_the_shuffled_files_feed_a_model():
    main_arguments = ["convert", "photos", "a.tfrecord", "--shuffle", "--seed", "1"]
    with pytest.raises(SystemExit, match="0"):
        main(main_arguments)
    names = [example["image/filename"].decode() for example in examples("a.tfrecord")]
    assert sorted(names) == sorted(PHOTOS) != names
    layers = keras.layers
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Flatten(), layers.Dense(2)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    for label in (None, "image/class/label"):
        data = tfsynth.read("a.tfrecord", label=label, decode_images=(8, 8))
        assert np.isfinite(model.fit(data, verbose=0, shuffle=False).history["loss"][0])
    assert data.class_names == ["cat", "chien élevé"]


def test_hidden_and_other_files_are_skipped_and_counted():
    for name in ["labels.csv", "cat/._1.jpg", "cat/Thumbs.db", ".cache/x/1.jpg", "cover.png"]:
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).write_text("a,b\n1,2\n")
    with pytest.warns(UserWarning, match=r"skipped 5 of 11 files.*cat/Thumbs.db"):
        assert tfsynth.convert("photos", "a.rec").records == 6


@pytest.mark.parametrize(("length", "problem"), [(0, "is empty"), (-9, "is cut short")])
def test_a_damaged_image_is_named(length, problem):
    path = Path("photos/cat/1.jpg")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=f"photos/cat/1.jpg {problem}"):
        tfsynth.convert("photos", "a.tfrecord")
    assert not Path("a.tfrecord").exists()
    with pytest.warns(UserWarning, match="cat/1.jpg"):
        assert tfsynth.convert("photos", "a.tfrecord", on_error="skip", shards=2).records == 5


def test_a_folder_of_splits_or_of_no_classes_is_questioned():
    for split in ("train", "val"):
        shutil.copytree("photos", f"splits/{split}")
    with pytest.warns(UserWarning, match="splits and not classes"):
        tfsynth.convert("splits", "a.tfrecord")
    with pytest.raises(ValueError, match="one subfolder for each class"):
        tfsynth.convert("photos/chien élevé", "b.tfrecord")


def test_record_files_beside_pictures_are_still_converted_as_records():
    tfsynth.write({"id": np.arange(3)}, "photos/ids.tfrecord")
    assert list(tfsynth.convert("photos", "a.rec").schema) == ["id"]


@pytest.mark.parametrize("options", [{}, {"names": {"image/format": "kind"}}])
def test_a_copy_by_records_keeps_every_feature_and_the_class_names(options):
    files = tfsynth.convert("photos", "a.tfrecord")
    copy = tfsynth.write(tfsynth.Records(files), "b.tfrecord", **options)
    expected = tfsynth.convert("photos", "c.tfrecord", **options)
    assert list(examples(copy.paths)) == list(examples(expected.paths))
    assert tfsynth.read(copy).class_names == tfsynth.read(files).class_names is not None


def test_an_option_for_record_files_is_refused():
    with pytest.raises(ValueError, match="split applies only to record files"):
        tfsynth.convert("photos", "a.tfrecord", split="train")
