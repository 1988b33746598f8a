"""The options of read, in each of the three ways in which it can work."""

import io
import warnings
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfsynth
from tests.files.records import numbered, rows
from tfsynth.files.reader import scan

WAYS = {
    "random access": ("a.tfrecord", {}),
    "stream": ("a.tfrecord.gz", {}),
    "native": ("a.tfrecord", {"native": True}),
}


@pytest.fixture(params=WAYS)
def written(request):
    """``written(data, ...)`` gives ``read`` for those files."""
    path, options = WAYS[request.param]

    def write(data, **sink_options):
        tfsynth.write(data, path, **sink_options)
        return partial(tfsynth.read, path, **options)

    write.native = bool(options)
    return write


def ids(dataset):
    return [int(n) for batch in dataset for n in batch["id"].numpy()]


def test_shuffled_shards_divide_each_epoch_anew(written):
    read = partial(written(numbered(103), shards=4), shuffle=True, batch_size=10)
    whole = ids(read(epoch=1))
    assert sorted(whole) == list(range(103)) != whole
    assert (
        ids(read(epoch=1, shard=(1, 3))) == whole[10:20] + whole[40:50] + whole[70:80] + whole[100:]
    )
    assert set(ids(read(shard=(1, 3)))) != set(ids(read(epoch=1, shard=(1, 3))))


def test_only_a_whole_pass_ends_an_epoch(written):
    read = partial(written(numbered(25), manifest=False), shuffle=True, batch_size=10)
    dataset = read()
    if not written.native:  # where TensorFlow counts the iterators
        next(iter(dataset))
        assert len(ids(dataset.take(2))) == 20
    first, second = ids(dataset.take(3)), ids(dataset)
    tf.random.set_seed(9)
    again = read()
    assert first == ids(again) != second == ids(again)
    tf.random.set_seed(None)
    assert written.native or second == ids(read(epoch=1))


@pytest.mark.parametrize("shuffle", [False, True])
def test_drop_remainder_gives_every_worker_equally_many_full_batches(written, shuffle):
    read = written(numbered(59), manifest=False, shards=2)
    options = {"batch_size": 10, "drop_remainder": True, "shuffle": shuffle}
    parts = [read(shard=(n, 2), schema={"id": "int64"}, **options) for n in range(2)]
    assert parts[0].element_spec["id"].shape == [10]
    first, second = map(ids, parts)
    assert len(first) == len(second) == 20 == len(set(first) - set(second))
    assert shuffle or first == [*range(10), *range(20, 30)]


def test_a_worker_that_would_get_no_batch_is_refused(written):
    read = written(numbered(20))
    with pytest.raises(ValueError, match=r"20 records, which leaves no batch for shard=\(3, 4\)"):
        read(shard=(3, 4), batch_size=10, shuffle=True)


def test_a_stream_of_unknown_length_is_refused_at_its_end():
    tfsynth.write(numbered(20), "a.tfrecord.gz", manifest=False)
    dataset = tfsynth.read("a.tfrecord.gz", schema={"id": "int64"}, shard=(3, 4))
    with pytest.raises(tf.errors.OpError, match="leaves no batch"):
        ids(dataset)


def test_pad_fills_with_zeros_and_refuses_a_longer_row(written):
    data = {"r": [[1], [], [2, 3], [4]], "t": [["a"], ["b", "c"], [], []], "y": [0, 1, 2, 3]}
    read = partial(written(data), label="y", batch_size=2, shard=(0, 2))
    ((fixed, _),) = read(pad=3)
    assert fixed["r"].numpy().tolist() == [[1, 0, 0], [0, 0, 0]]
    assert fixed["t"].numpy().tolist() == [[b"a", b"", b""], [b"b", b"c", b""]]
    ((longest, _),) = read(pad=True)
    assert longest["r"].numpy().tolist() == [[1], [0]]
    where = "A record" if written.native else r"a\.tfrecord.*: record 2 at byte \d+"
    with pytest.raises(tf.errors.OpError, match=rf"{where} is too long in '?r'?, .* to \[1\]"):
        list(read(pad=1, shard=(1, 2), label=None, schema={"r": {"type": "int64", "shape": [-1]}}))


def test_padded_feature_lists_keep_their_width_and_train_an_lstm():
    schema = {"x": {"type": "float32", "shape": [3], "steps": [1, 5]}, "y": "float32"}
    tfsynth.write(tfsynth.FromSchema(schema, size=12), "a.tfrecord", manifest=False)
    source = tfsynth.Records("a.tfrecord", pad=6, label="y")
    assert source[0][0]["x"].shape == (12, 6, 3)
    dataset = tfsynth.read("a.tfrecord", pad=True, label="y", batch_size=4, shuffle=True)
    assert dataset.element_spec[0]["x"].shape.as_list()[1:] == [None, 3]
    steps = keras.Input([None, 3], name="x")
    model = keras.Model({"x": steps}, keras.layers.LSTM(1)(steps))
    model.compile("sgd", "mse")
    assert np.isfinite(model.fit(dataset, shuffle=False, verbose=0).history["loss"][0])


def image_file(mode, size, format, shade):
    image, file = Image.new("L", size, shade).convert(mode), io.BytesIO()
    image.save(file, format)
    return file.getvalue()


def imagenet(count):
    kinds = [("RGB", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG"), ("CMYK", "JPEG"), ("P", "PNG")]
    files = [image_file(kinds[n % 5][0], (5 + n, 9), kinds[n % 5][1], 20 * n) for n in range(count)]
    return {"image/encoded": files, "image/format": ["JPEG"] * count, "id": np.arange(count)}


def test_mixed_images_are_decoded_and_resized(written):
    read = partial(written(imagenet(10), manifest=False), shuffle=True, batch_size=4)
    found = rows(read(decode_images=(6, 8)))
    pixels = np.array(found["image/encoded"])
    assert pixels.shape == (10, 6, 8, 3)
    assert abs(pixels - 20 * np.array(found["id"])[:, None, None, None]).max() <= 2
    assert found["image/format"] == [b"JPEG"] * 10
    found = rows(read(decode_images=True))
    assert [np.shape(x) for x in found["image/encoded"]] == [(9, 5 + n, 3) for n in found["id"]]


def test_decoded_images_are_pillows_and_train_a_model():
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)
    files = [io.BytesIO() for _ in pixels]
    for image, file in zip(pixels, files):
        Image.fromarray(image).save(file, "PNG")
    tfsynth.write((np.array([f.getvalue() for f in files], object), np.arange(6) % 2), "a.rec")
    source = tfsynth.Records("a.rec", decode_images=True, batch_size=6)
    np.testing.assert_array_equal(source[0][0], pixels)
    small = source.replace(decode_images=(4, 4))
    assert abs(small[0][0] - pixels.reshape(6, 4, 2, 4, 2, 3).mean((2, 4))).max() <= 0.5
    model = keras.Sequential(
        [keras.Input([4, 4, 3]), keras.layers.Flatten(), keras.layers.Dense(1)]
    )
    model.compile("adam", "mae")
    assert np.isfinite(model.fit(small, verbose=0).history["loss"][0])


def test_a_broken_image_is_named_or_skipped_and_another_size_is_explained(monkeypatch):
    data = imagenet(5)
    data["image/encoded"][3] = b"\xff\xd8\xff broken"
    tfsynth.write(data, "a.rec")
    read = partial(tfsynth.read, "a.rec", shuffle=True, decode_images=(4, 4))
    with pytest.raises(tf.errors.OpError, match=r"a\.rec: record 3 .* does not decode"):
        list(read())
    with pytest.warns(UserWarning, match="record 3 "):
        assert sorted(ids(read(on_error="skip"))) == [0, 1, 2, 4]
    monkeypatch.setattr("tfsynth.files.reader.decoder._SAMPLE_RECORDS", 1)
    with pytest.raises(ValueError, match=r"record 1 .* \[9, 6, 3\] .* decode_images=\(height"):
        tfsynth.Records("a.rec", decode_images=True).records(0, 3)
    with pytest.raises(ValueError, match="no field of image files"):
        read(schema={"id": "int64"})


@pytest.mark.parametrize(("shards", "buffer"), [(50, "16MB"), (1, "4MB")])
def test_a_stream_mixes_sorted_classes_as_well_as_interleave_and_shuffle(shards, buffer):
    data = {"x": np.zeros((40_000, 100), "float32"), "y": np.arange(40_000) // 800}
    files = tfsynth.write(data, "a.tfrecord.gz", shards=shards)
    capacity = tfsynth.arguments.byte_count(buffer=buffer) // 408
    plain = tf.data.Dataset.from_tensor_slices(data["y"].reshape(shards, -1))
    plain = plain.interleave(tf.data.Dataset.from_tensor_slices, shards).shuffle(capacity, 1)
    ours = tfsynth.read(files, shuffle=True, buffer=buffer, batch_size=64).map(lambda b: b["y"])
    ours, plain = (
        np.mean([len(set(y)) for y in d.as_numpy_iterator()]) for d in (ours, plain.batch(64))
    )
    assert ours > 0.9 * plain


def test_many_iterators_at_once_each_read_the_files_about_once(monkeypatch):
    tfsynth.write(numbered(40) | {"x": np.zeros((40, 40_000), "float32")}, "a.rec", shards=20)
    dataset, scans, real = tfsynth.read("a.rec", batch_size=2), [], scan.scan
    monkeypatch.setattr(scan, "scan", lambda *given: scans.append(1) or real(*given))
    with warnings.catch_warnings(action="error"):
        found = [ids(batches) for batches in zip(*zip(*[dataset] * 10))]
    assert found == [[*range(40)]] * 10
    assert len(scans) < 1.2 * 10 * 20
