"""The options of read, in each of the ways in which it can work."""

import warnings
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import numbered, rows
from tfsynth.files.reader import scan


def ids(dataset):
    return [int(n) for batch in dataset for n in batch["id"].numpy()]


def test_shuffled_shards_divide_each_epoch_anew(written):
    read = partial(written(numbered(103), shards=4), shuffle=True, batch_size=10)
    whole = ids(read(epoch=1))
    assert sorted(whole) == list(range(103)) != whole
    shares = [ids(read(epoch=1, shard=(n, 3))) for n in range(3)]
    assert sorted(n for share in shares for n in share) == list(range(103))
    assert written.native or shares[1] == whole[10:20] + whole[40:50] + whole[70:80] + whole[100:]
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


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("path", ["a.mindrecord", "a.tfrecord.gz"])
def test_skip_resumes_on_other_workers_at_another_batch_size(path, shuffle):
    tfsynth.write(numbered(50) | {"r": [[1] * (n % 3) for n in range(50)]}, path, shards=3)
    read = partial(tfsynth.read, path, shuffle=shuffle, seed=3)
    dataset = read(epoch=2)
    second, third = ids(dataset), ids(dataset)
    workers = [read(epoch=2, skip=37, batch_size=8, shard=(n, 3)) for n in range(3)]
    assert [ids(worker) for worker in workers] == [
        second[37:45],
        second[45:],
        third[16:24] + third[40:48],  # No batch is left for it, so it begins the next epoch.
    ]
    assert ids(workers[0]) == third[:8] + third[24:32] + third[48:]
    with pytest.raises(ValueError, match="skip=51 is more than the 50 records"):
        read(skip=51)


@pytest.mark.parametrize("path", ["a.rec", "a.mindrecord", "a.array_record"])
def test_files_that_can_seek_are_shuffled_as_records_does(path):
    tfsynth.write(numbered(70), path, shards=2)
    options = {"shuffle": True, "seed": 5, "epoch": 1, "shard": (1, 2), "batch_size": 8}
    assert ids(tfsynth.read(path, **options)) == ids(tfsynth.Records(path, **options).dataset())


def test_the_short_last_batch_of_ragged_and_dense_fields_is_whole():
    data = {"id": np.arange(11), "r": [[[n] * n] * (n % 3) for n in range(11)], "s": ["é"] * 11}
    tfsynth.write(data, "a.tfrecord", shards=4)
    for drop_remainder, lengths in ((False, [4, 4, 3]), (True, [4, 4])):
        dataset = tfsynth.read("a.tfrecord", batch_size=4, drop_remainder=drop_remainder)
        assert [batch["r"].nrows() for batch in dataset] == lengths
        assert rows(dataset.map(lambda batch: batch["r"] + 0)) == data["r"][: sum(lengths)]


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
    assert len(scans) < 1.5 * 10 * 20
