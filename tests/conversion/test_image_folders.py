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


def labels_of(path):
    return {e["image/filename"].decode(): e.get("image/class/label") for e in examples(path)}


def test_a_split_is_picked_and_all_splits_number_their_classes_alike():
    shutil.copytree("photos", "splits/train")
    shutil.copytree("photos/chien élevé", "splits/val/chien élevé")
    shutil.copytree("photos/chien élevé", "splits/test")
    with pytest.raises(ValueError, match=r'splits test, train, val.*split="train"'):
        tfsynth.convert("splits", "a.tfrecord")
    for split, labels in ("train", {0, 1}), ("val", {1}), ("test", {None}):
        tfsynth.convert("splits", f"{split}.tfrecord", split=split)
        assert set(labels_of(f"{split}.tfrecord").values()) == labels
    assert tfsynth.read("val.tfrecord").class_names == ["cat", "chien élevé"]
    assert next(iter(tfsynth.read("test.tfrecord", decode_images=(4, 4)))).shape == (3, 4, 4, 3)


def test_a_folder_with_the_classes_of_a_split_is_a_split_whatever_its_name():
    shutil.copytree("photos", "splits/train")
    shutil.copytree("photos/chien élevé", "splits/unseen/chien élevé")
    shutil.copytree("photos/chien élevé", "splits/unseen/ant")
    with pytest.raises(ValueError, match="splits train, unseen"):
        tfsynth.convert("splits", "a.tfrecord")
    for split in "train", "unseen":
        files = tfsynth.convert("splits", f"{split}.tfrecord", split=split)
        assert tfsynth.read(files).class_names == ["ant", "cat", "chien élevé"]


def test_subfolders_that_are_no_classes_are_refused():
    shutil.copytree("photos", "unpacked/pets/train")
    shutil.copytree("photos", "unpacked/pets/test")
    with pytest.raises(ValueError, match="pets holds the splits test, train"):
        tfsynth.convert("unpacked", "a.tfrecord")
    with pytest.raises(ValueError, match="most of its images"):
        tfsynth.convert("photos/cat", "a.tfrecord")


@pytest.mark.filterwarnings("ignore:.*links to others")
def test_links_that_lead_back_give_no_file_twice():
    shutil.copytree("photos/cat/more", "elsewhere")
    Path("elsewhere/again").symlink_to(".")
    links = {"alias": "cat", "cat/up": "..", "cat/top": "../..", "cat/2.jpg": "1.jpg"}
    for name, target in (links | {"zebra": "../elsewhere"}).items():
        Path("photos", name).symlink_to(target)
    tfsynth.convert("photos", "a.tfrecord")
    expected = {name: int(name.startswith("chien")) for name in PHOTOS} | {"zebra/deep.png": 2}
    assert labels_of("a.tfrecord") == expected


def test_every_format_that_tensorflow_decodes_is_taken_and_photos_are_upright():
    Path("more").mkdir()
    white_above = Image.fromarray(np.repeat(np.uint8([255, 0]), 4 * 16).reshape(8, 16))
    for suffix in ("bmp", "gif", "webp"):
        white_above.transpose(Image.Transpose.ROTATE_270).save(f"more/a.{suffix}", lossless=True)
    exif = Image.Exif()
    exif[274] = 6
    white_above.save("more/turned.jpg", exif=exif)
    tfsynth.convert("more", "a.tfrecord")
    assert {(e["image/height"], e["image/width"]) for e in examples("a.tfrecord")} == {(16, 8)}
    images = next(iter(tfsynth.read("a.tfrecord", decode_images=(16, 8)))).numpy()
    assert len(images) == 4 and images[:, :, :4].max() < 30 < 220 < images[:, :, 4:].min()


def test_a_column_of_paths_that_is_declared_as_images_gives_their_files():
    Path("photos/list.csv").write_text("file,age\ncat/1.jpg,3\nphotos/cat/grey.JPEG,4\n")
    schema = {"file": {"type": "bytes", "image": "jpeg"}, "age": "int64"}
    tfsynth.convert("photos/list.csv", "a.tfrecord", schema=schema)
    files = [Path("photos/cat", name).read_bytes() for name in ("1.jpg", "grey.JPEG")]
    assert list(examples("a.tfrecord")) == [{"file": f, "age": 3 + n} for n, f in enumerate(files)]
    for path, problem in ("absent.jpg", "does not exist"), ("photos/list.csv", "is no JPEG"):
        rows = {"file": ["photos/cat/1.jpg", path], "age": [1, 2]}
        with pytest.raises(ValueError, match=f"record 1, field 'file'.*{path}.*{problem}"):
            tfsynth.write(rows, "b.tfrecord", schema=schema)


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


def test_an_option_that_does_not_apply_is_refused():
    with pytest.raises(ValueError, match="split picks a folder such as train"):
        tfsynth.convert("photos", "a.tfrecord", split="train")
