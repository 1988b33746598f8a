import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfsynth
from tfsynth import Like, infer_schema

CLASSES = {1: b"person", 18: b"dog", 90: b"toothbrush"}
DETECTION = {
    "image/encoded": tf.io.FixedLenFeature([], tf.string),
    "image/crops": tf.io.VarLenFeature(tf.string),
    "image/filename": tf.io.FixedLenFeature([], tf.string),
    "image/height": tf.io.FixedLenFeature([], tf.int64),
    "image/width": tf.io.FixedLenFeature([], tf.int64),
    "image/weight": tf.io.FixedLenFeature([], tf.float32, -1.0),
    "image/embedding": tf.io.FixedLenFeature([], tf.string),
    "object/count": tf.io.FixedLenFeature([], tf.int64),
    "object/xmin": tf.io.VarLenFeature(tf.float32),
    "object/xmax": tf.io.VarLenFeature(tf.float32),
    "object/points": tf.io.VarLenFeature(tf.float32),
    "object/label": tf.io.VarLenFeature(tf.int64),
    "object/text": tf.io.VarLenFeature(tf.string),
}


def feature(values):
    if len(values) and isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list={"value": values})
    kind = "int64_list" if np.asarray(values).dtype.kind == "i" else "float_list"
    return tf.train.Feature(**{kind: {"value": values}})


def save(path, messages):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for message in messages:
            writer.write(message.SerializeToString())
    return path


def picture(rng, shape, kind):
    Image.fromarray(rng.integers(256, size=shape, dtype="uint8")).save(file := io.BytesIO(), kind)
    return file.getvalue()


def detection_example(rng, number):
    count, (height, width) = rng.integers(5), (12, 16) if number % 3 else (20, 8)
    labels, xmin = rng.choice(list(CLASSES), count, p=[0.7, 0.2, 0.1]), rng.uniform(0, 0.8, count)
    values = {
        "image/encoded": [picture(rng, (height, width, 3), "jpeg")],
        "image/crops": [picture(rng, (4, 6), "png") for _ in labels],
        "image/filename": [f"private_{number}.jpg".encode()],
        "image/height": [height],
        "image/width": [width],
        "image/weight": [rng.random()] * (number % 4 == 0),
        "image/embedding": [rng.normal(size=20).astype("<f4").tobytes()],
        "object/count": [count],
        "object/xmin": xmin,
        "object/xmax": xmin + rng.uniform(0, 0.2, count),
        "object/points": rng.random(3 * count),
        "object/label": labels,
        "object/text": [CLASSES[label] for label in labels],
    }
    features = {name: feature(value) for name, value in values.items() if len(value)}
    return tf.train.Example(features={"feature": features})


@pytest.fixture(scope="module")
def detection(tmp_path_factory):
    rng = np.random.default_rng(0)
    path = tmp_path_factory.mktemp("real") / "detection.tfrecord"
    return save(path, (detection_example(rng, number) for number in range(300)))


@pytest.fixture(scope="module")
def detection_mock(detection):
    return Like(detection, keep="object/text", size=400)


@pytest.mark.parametrize("name", ["mock.tfrecord", "mock.rec"])
def test_the_mock_of_a_detection_file_passes_its_parser(detection_mock, name):
    tfsynth.write(detection_mock, name)
    parsed = tf.io.parse_example(list(tfsynth.payloads(name)), DETECTION)
    lists = {
        name: tf.RaggedTensor.from_sparse(value)
        for name, value in parsed.items()
        if isinstance(value, tf.SparseTensor)
    }
    counts = parsed["object/count"].numpy()
    assert set(counts) == {0, 1, 2, 3, 4}
    for name, ragged in lists.items():
        assert np.array_equal(ragged.row_lengths(), counts * (3 if "points" in name else 1))
    labels = lists["object/label"].values.numpy()
    assert set(labels) == set(CLASSES)
    assert np.mean(labels == 1) == pytest.approx(0.7, abs=0.07)
    assert list(lists["object/text"].values.numpy()) == [CLASSES[label] for label in labels]
    assert np.all(lists["object/xmin"].values < lists["object/xmax"].values)
    assert np.mean(parsed["image/weight"] >= 0) == pytest.approx(0.25, abs=0.06)
    assert np.abs(tf.io.decode_raw(parsed["image/embedding"], tf.float32)).max() < 6

    def kinds(values):
        return {
            (i.format, i.mode, i.size) for i in map(Image.open, map(io.BytesIO, values.numpy()))
        }

    sizes = list(zip(*(parsed[f"image/{side}"].numpy() for side in ("width", "height"))))
    assert [Image.open(io.BytesIO(data)).size for data in parsed["image/encoded"].numpy()] == sizes
    assert kinds(parsed["image/encoded"]) == {("JPEG", "RGB", (16, 12)), ("JPEG", "RGB", (8, 20))}
    assert kinds(lists["image/crops"].values) == {("PNG", "L", (6, 4))}


def test_a_saved_schema_is_short_copies_no_names_and_gives_the_same_mock(detection, detection_mock):
    infer_schema(detection, keep="object/text").save("schema.json")
    schema = tfsynth.Schema("schema.json")
    assert schema == detection_mock.schema
    assert len(schema.to_json()) < 2500
    assert "private" not in schema.to_json()


def test_the_mock_of_sequence_examples_passes_their_parser():
    rng = np.random.default_rng(1)

    def example(steps):
        lists = {
            "frame": [feature(rng.random(3)) for _ in range(steps)],
            "tags": [feature([b"a", b"b"][: 1 + step % 2]) for step in range(steps)],
        }
        return tf.train.SequenceExample(
            context={"feature": {"frames": feature([steps])}},
            feature_lists={
                "feature_list": {name: tf.train.FeatureList(feature=lists[name]) for name in lists}
            },
        )

    save("real.tfrecord", map(example, rng.integers(5, size=50)))
    tfsynth.write(Like("real.tfrecord", size=50), "mock.tfrecord")
    context, lists, steps = tf.io.parse_sequence_example(
        list(tfsynth.payloads("mock.tfrecord")),
        {"frames": tf.io.FixedLenFeature([], tf.int64)},
        {
            "frame": tf.io.FixedLenSequenceFeature([3], tf.float32),
            "tags": tf.io.RaggedFeature(tf.string),
        },
    )
    assert set(context["frames"].numpy()) == {0, 1, 2, 3, 4}
    assert np.array_equal(steps["frame"], context["frames"])
    assert np.array_equal(lists["tags"].row_lengths(), context["frames"])


@pytest.mark.parametrize("name", ["real.tfrecord", "real.rec", "real.mindrecord"])
def test_the_structure_in_a_manifest_is_kept(name):
    x = np.random.default_rng(0).random((40, 2, 3)).astype("float16")
    tfsynth.write((x, np.arange(40, dtype="uint8") % 2), name, shards=2)
    assert Like(name, size=33).element_spec == tfsynth.read(name).element_spec


def test_an_empty_or_missing_file_is_named(tmp_path):
    (tmp_path / "empty.tfrecord").touch()
    with pytest.raises(ValueError, match=r"empty\.tfrecord"):
        Like("empty.tfrecord")
    with pytest.raises(FileNotFoundError, match=r"absent\.tfrecord"):
        Like("absent.tfrecord")


SORTED = {"x": np.zeros((60_000, 2), "float32"), "label": np.arange(60_000) // 15_000}


def shares(mock):
    return np.bincount(mock.records(0, 4000)[1], minlength=4) / 4000


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
@pytest.mark.parametrize("options", [None, {}, {"shuffle": True, "shard": (1, 2)}])
def test_sorted_files_give_every_class_by_their_path_or_their_dataset(name, options):
    thing = tfsynth.write(SORTED, name, shards=2)
    if options is None:
        mock = Like(thing, label="label")
    else:
        mock = Like(tfsynth.read(thing, label="label", **options))
    np.testing.assert_allclose(shares(mock), 0.25, atol=0.03)


def test_of_compressed_files_that_are_too_large_to_read_each_gives_its_share(monkeypatch):
    monkeypatch.setattr("tfsynth.files.reader.spread._MOST_BYTES", 1000)
    files = tfsynth.write(SORTED, "a.tfrecord.gz", shards=8)
    np.testing.assert_allclose(shares(Like(files, label="label")), 0.25, atol=0.05)
