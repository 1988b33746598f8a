import gc
import gzip
import io
import os
import threading
import weakref
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import TARGETS, contents, ids_in, numbered, rows
from tfsynth.adapters import blocks
from tfsynth.files.reader.reader import first_block

Dataset = tf.data.Dataset


class Batches(keras.utils.Sequence):
    def __len__(self):
        return 15

    def __getitem__(self, index):
        return numbered(min(7, 100 - 7 * index), 7 * index)


@pytest.mark.parametrize("target", TARGETS)
def test_the_same_rows_give_the_same_bytes_in_any_form(target):
    rows = Dataset.from_tensor_slices(numbered(100))
    forms = {
        "arrays": (numbered(100), {}),
        "ones": (rows.batch(1), {}),
        "static": (rows.batch(10, drop_remainder=True), {}),
        "unknown": (rows.batch(33).filter(lambda _: True), {}),
        "unbatched": (rows, {"batched": False}),
    }
    if "mindrecord" not in target:  # whose header shows that a Sequence declares no shapes
        forms["sequence"] = (Batches(), {})
    for name, (data, options) in forms.items():
        tfsynth.write(data, f"{name}/{target}", shards=3, **options)
        assert contents(name) == contents("arrays"), name


@pytest.mark.parametrize("known", [True, False])
def test_a_stream_too_long_to_look_ahead_in_still_gives_consecutive_shards(known, monkeypatch):
    monkeypatch.setattr(blocks, "_PREVIEW_BYTES", 1)
    data = Dataset.range(200_001).batch(1000).map(lambda ids: {"id": ids})
    files = tfsynth.write(data if known else data.filter(lambda _: True), "a.rec", shards=4)
    shards = [ids_in([path]) for path in files.paths]
    assert [id for shard in shards for id in shard] == list(range(200_001))
    assert max(map(len, shards)) - min(map(len, shards)) <= 1000


@pytest.mark.parametrize("batch_size", [3, 300])
def test_wide_records_give_the_same_bytes_in_small_and_large_batches(batch_size):
    data = np.random.default_rng(0).integers(0, 32000, (1000, 300)), np.arange(1000)
    tfsynth.write(data, "arrays/a.rec")
    tfsynth.write(Dataset.from_tensor_slices(data).batch(batch_size), "dataset/a.rec")
    assert contents("dataset") == contents("arrays")
    assert rows(tfsynth.read("dataset")) == (data[0].tolist(), data[1].tolist())


@pytest.mark.parametrize("batches", [30, 3000])
def test_batches_of_any_lengths_are_joined_in_order_and_checked(batches):
    def batch(n, extra=0):
        ids = n * 10 + tf.range(n % 4)
        return {"b": tf.stack([ids, -ids], 1), "a": tf.pad(ids, [[0, extra]])}

    tfsynth.write(Dataset.range(batches).map(batch), "a.rec")
    ids = [n * 10 + k for n in range(batches) for k in range(n % 4)]
    assert rows(tfsynth.read("a.rec", batch_size=5000)) == {"a": ids, "b": [[i, -i] for i in ids]}
    late = Dataset.range(batches).map(lambda n: batch(n, tf.cast(n == batches - 2, tf.int32)))
    with pytest.raises(ValueError, match="different numbers of rows"):
        tfsynth.write(late, "b.rec")


def test_growing_batches_are_counted_and_not_estimated(monkeypatch):
    monkeypatch.setattr(blocks, "_PREVIEW_BYTES", 3 << 20)
    data = Dataset.range(1, 40).map(lambda n: {"id": tf.range(1000 * n)})
    files = tfsynth.write(data, "a.rec", shards=4, batched=True)
    assert [len(ids_in([path])) for path in files.paths] == [195_000] * 4


@pytest.mark.parametrize("size", [(4 << 20) - 17, 9_000_000])
def test_a_large_file_is_whole(size):
    payload = np.random.default_rng(0).bytes(size)
    files = tfsynth.write([payload], "a.tfrecord")
    assert list(tf.data.TFRecordDataset(files.paths).as_numpy_iterator()) == [payload]
    assert tfsynth.validate(files).bytes == size + 16


def test_a_dataset_is_iterated_once():
    passes = []

    def generate():
        passes.append(1)
        yield from ([[n] * n] for n in range(1, 5))

    data = Dataset.from_generator(generate, output_signature=tf.TensorSpec([None, None], "int32"))
    tfsynth.write(data, "a.mindrecord", shards=2)
    assert rows(tfsynth.read("a.mindrecord")) == [[n] * n for n in range(1, 5)]
    assert len(passes) == 1


@pytest.mark.parametrize("target", TARGETS)
def test_structure_text_and_deep_raggedness_come_back(target):
    deep = tf.ragged.constant([[[1, 2], []], [], [[3]], [[4]]], "int16")
    text = tf.constant([b"", b"a\0", b"\xff", "é".encode()])
    data = (({"deep": deep, "text": text}, np.eye(4)), np.array([True, False, True, True]))
    dataset = Dataset.from_tensor_slices(data).batch(3)
    tfsynth.write(dataset, target)
    found = tfsynth.read(target, batch_size=3)
    assert found.element_spec == dataset.element_spec
    assert rows(found) == rows(dataset)


def test_a_source_writes_its_current_epoch_and_its_own_shard():
    source = tfsynth.Gaussian(2, size=103, batch_size=10, epoch=2, shard=(1, 3))
    tfsynth.write(source, "a.tfrecord", shards=2)
    expected = np.concatenate([source[n][0] for n in range(len(source))])
    np.testing.assert_array_equal(first_block("a.tfrecord", 999)[1]["x"].values, expected)
    assert source.epoch == 2


@pytest.mark.parametrize(("name", "compression"), [("a.gz", None), ("a", "GZIP"), ("a", "zlib")])
def test_tensorflow_reads_compressed_files(name, compression):
    files = tfsynth.write_tfrecord(numbered(5), name, compression=compression)
    dataset = tf.data.TFRecordDataset(name, (compression or "gzip").upper()).batch(5)
    assert tf.io.parse_example(next(iter(dataset)), files.feature_spec)["id"].numpy().tolist() == [
        *range(5)
    ]


def test_images_decode_in_tensorflow_under_their_names():
    images = np.random.default_rng(0).integers(0, 256, (3, 8, 6, 3), "uint8")
    for kind in ("png", "jpeg"):
        names = ("image/encoded", "image/class/label")
        files = tfsynth.write(
            (images, [1, 2, 3]), f"{kind}.tfrecord", names=names, encoding={"x": kind}
        )
        parsed = tf.io.parse_example(list(tfsynth.payloads(files)), files.feature_spec)
        decoded = np.stack([tf.io.decode_image(file) for file in parsed["image/encoded"]])
        assert decoded.shape == images.shape
        assert rows(tfsynth.read(files))[0] == (images if kind == "png" else decoded).tolist()


@pytest.mark.parametrize("target", TARGETS)
def test_shard_size_picks_the_count(target):
    files = tfsynth.write({"x": np.ones((5000, 250), "float32")}, target, shard_size="1MB")
    assert len(files.paths) == 6
    assert max(map(os.path.getsize, files.paths)) < 1_000_000 * (1.15 if "mind" in target else 1)


@pytest.mark.parametrize("target", TARGETS)
def test_no_records_and_empty_shards_are_valid(target):
    for count in (0, 2):
        tfsynth.write(numbered(count), target, shards=3, overwrite=True)
        assert ids_in(tfsynth.validate(target)) == list(range(count))


def test_the_index_gives_each_records_offset_and_size():
    tfsynth.write_tfrecord([b"abc", b""], "a.tfrecord", index=True)
    assert Path("a.tfrecord.idx").read_text() == "0 19\n19 16\n"


def test_examples_that_were_written_as_bytes_are_read_as_examples():
    tfsynth.write(numbered(3), "a.tfrecord")
    tfsynth.write(tfsynth.payloads("a.tfrecord"), "b.rec")
    assert ids_in("b.rec") == [0, 1, 2]


def test_other_bytes_are_read_as_they_are():
    tfsynth.write([bytes(100), bytes(24)], "a.rec")
    assert rows(tfsynth.read("a.rec")) == {"payload": [bytes(100), bytes(24)]}


def test_a_file_object_gets_the_same_bytes_and_stays_open():
    tfsynth.write(numbered(5), "a.rec")
    assert tfsynth.write_recordio(numbered(5), file := io.BytesIO()).records == 5
    assert file.getvalue() == Path("a.rec").read_bytes()
    with gzip.open("b.gz", "wb") as file:
        tfsynth.write_recordio(numbered(5), file)
    assert ids_in("b.gz") == [*range(5)]


def test_an_endless_source_feeds_a_fifo_until_the_reader_leaves():
    os.mkfifo("pipe")
    taken = []

    def consume():
        with open("pipe", "rb") as pipe:
            taken.extend(payload for payload, _ in zip(tfsynth.payloads(pipe), range(3)))

    (reader := threading.Thread(target=consume)).start()
    tfsynth.write_recordio(tfsynth.Bits(64, size=None), "pipe")
    reader.join()
    assert len(taken) == 3


def uneven():
    return Dataset.range(1, 4).map(lambda n: (tf.zeros([n, 2]), tf.zeros([2 * n - 1])))


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (lambda: Dataset.range(5), {}, ValueError, "batched=False"),
        (lambda: Dataset.from_tensors((np.ones(3), np.ones(2))), {}, ValueError, "batched=False"),
        (uneven, {}, ValueError, "different numbers of rows"),
        (lambda: Dataset.range(5).batch(2).repeat(), {}, ValueError, "endless"),
        (lambda: Dataset.range(5).batch(2), {"only": [0]}, TypeError, "class form"),
        (lambda: np.broadcast_to(0.0, (1, 2**28)), {}, ValueError, "limit is 1 GiB"),
        (lambda: "a.tfrecord", {}, TypeError, "data first"),
        (lambda: {"a": [1, "b"]}, {}, ValueError, "record 1, field 'a' holds int and str"),
        (lambda: {"a": [1, 2], "b": [1]}, {}, ValueError, "different numbers of rows"),
        (lambda: numbered(2), {"shards": 1.5}, ValueError, "shards must be a whole"),
        (lambda: numbered(2), {"shards": 2, "shard_size": "1MB"}, ValueError, "not both"),
        (lambda: numbered(2), {"shard": 2}, TypeError, "Did you mean 'shards'"),
        (lambda: numbered(2), {"encoding": {"idd": "raw"}}, ValueError, "Did you mean 'id'"),
        (lambda: numbered(2), {"encoding": {"x": "jpeg"}}, ValueError, "needs uint8"),
        (lambda: numbered(2), {"compression": "gzp"}, ValueError, "Did you mean 'gzip'"),
        (lambda: numbered(2), {"compression": "gzip", "index": True}, ValueError, "cannot seek"),
        (lambda: ([1], [2]), {"names": ("a", "a")}, ValueError, "several fields the name 'a'"),
    ],
)
def test_bad_input_names_the_fix_and_leaves_no_file(data, options, error, message):
    with pytest.raises(error, match=message):
        tfsynth.write(data(), "a.tfrecord", **options)
    assert os.listdir() == []


def test_a_batch_is_freed_once_it_is_written_without_waiting_for_the_collector():
    alive = []

    def batches():
        for _ in range(40):
            alive.append(weakref.ref(batch := np.zeros((2, 1 << 18), "float32")))
            yield batch
        assert sum(each() is not None for each in alive) < 10

    gc.disable()
    try:
        assert tfsynth.write(batches(), "a.rec").records == 80
    finally:
        gc.enable()
