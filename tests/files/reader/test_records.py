import functools
import gzip
import io
import json
import os
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import TARGETS, numbered, rows
from tests.files.test_damage import flipped
from tfsynth import CorruptRecordError, Records
from tfsynth.formats import offsets
from tfsynth.storage import gather
from tfsynth.testing import assert_same_records, check_source


def varying(count):
    return numbered(count) | {"r": [[n] * (n % 4) for n in range(count)]}


def ids(source):
    return source.records(0, source.size)["id"].tolist()


def write_payloads(path, lengths):
    """Raw records of these lengths, by TensorFlow's own writer."""
    payloads = [bytes([255, n % 256]).ljust(length, b"\xff") for n, length in enumerate(lengths)]
    with tf.io.TFRecordWriter(path) as writer:
        for payload in payloads:
            writer.write(payload)
    return payloads


def test_records_keeps_the_contracts_of_a_source():
    tfsynth.write(varying(40) | {"s": ["é"] * 40}, "a.tfrecord", shards=3)
    check_source(Records("a.tfrecord", shuffle=True, label="id", holdout=0.25))


@pytest.mark.parametrize("data", [numbered, varying])
@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("target", TARGETS)
def test_any_format_gives_what_was_written_in_any_order(target, manifest, data):
    written = data(700)
    options = {"page_size": 32768} if "mind" in target else {"index": not manifest}
    written["x"] = np.tile(written["x"], 40)
    tfsynth.write(written, target, shards=3, manifest=manifest, **options)
    source = Records(target, shuffle=True, batch_size=700, shard=(0, 1))
    found = source[0]
    assert sorted(found["id"]) == list(range(700)) != found["id"].tolist()
    np.testing.assert_array_equal(found["x"], written["x"][found["id"]])
    if "r" in written:
        assert found["r"].to_list() == [written["r"][n] for n in found["id"]]


def test_each_epoch_is_a_new_permutation_that_shards_divide():
    tfsynth.write(numbered(100), "a.tfrecord", shards=4)
    source = Records("a.tfrecord", shuffle=True, batch_size=10)
    dataset = source.dataset()
    first, second = rows(dataset)["id"], rows(dataset)["id"]
    assert first == ids(source) != second == ids(source.replace(epoch=1))
    assert sorted(first) == sorted(second) == list(range(100))
    assert source.replace(shard=(1, 3))[1]["id"].tolist() == first[40:50]
    assert ids(source.replace(shuffle=False, size=150)) == [*range(100), *range(50)]


def test_a_holdout_is_disjoint_whatever_the_seed_and_is_written_by_a_sink():
    tfsynth.write(numbered(50), "a.rec")
    train = Records("a.rec", holdout=0.2, shuffle=True, seed=4)
    test = train.replace(split="test", shuffle=False, seed=5)
    assert (train.size, sorted(ids(train) + ids(test))) == (40, list(range(50)))
    assert ids(Records(tfsynth.write(test, "test.mindrecord", shards=2))) == ids(test)
    with pytest.raises(ValueError, match="Pass the same holdout"):
        Records("a.rec", split="test")


def test_a_sink_keeps_the_names_of_a_tuples_parts():
    files = tfsynth.write((np.ones((4, 2), "f4"), np.arange(4)), "a.rec", names=("data", "kind"))
    source = Records(files, shuffle=True)
    assert tfsynth.write(source, "b.tfrecord").schema == files.schema
    assert tfsynth.write(source.dataset(), "c.tfrecord").schema == files.schema


@pytest.mark.parametrize("target", ["b.tfrecord", "b.mindrecord"])
@pytest.mark.parametrize(
    "options", [{"shard": (1, 3), "epoch": 2}, {"drop_remainder": True, "size": 70, "seed": 1}]
)
def test_a_sink_writes_the_records_of_the_sources_batches(target, options):
    source = Records(tfsynth.write(varying(50), "a.rec"), shuffle=True, batch_size=4, **options)
    assert rows(tfsynth.read(tfsynth.write(source, target, shards=2))) == rows(source.dataset())


@pytest.mark.parametrize("options", [{}, {"floats": "float32"}])
def test_a_copy_keeps_how_each_field_is_stored(options):
    data = {"pixels": np.ones((3, 4), "u1"), "gap": [1, None, 3], "wide": tf.sparse.eye(3, 1000)}
    files = tfsynth.write(data, "a.tfrecord", encoding={"pixels": "raw"})
    copy = tfsynth.write(Records(files), "b.tfrecord", **options)
    assert list(tfsynth.payloads(copy)) == list(tfsynth.payloads(files))
    assert copy.feature_spec == files.feature_spec


def test_a_copy_keeps_image_files_and_the_kind_of_payload():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), "u1")
    files = tfsynth.write((pixels, np.arange(3)), "a.rec", payload="mxnet", encoding={"x": "jpeg"})
    copy = tfsynth.write(Records(files, shuffle=True), "b.rec")
    assert sorted(tfsynth.payloads(copy)) == sorted(tfsynth.payloads(files))
    assert (copy.payload, copy.schema) == ("mxnet", files.schema)


def test_a_copy_has_the_padding_that_the_source_asks_for():
    copy = tfsynth.write(Records(tfsynth.write(varying(3), "a.rec"), pad=2), "b.rec")
    assert rows(tfsynth.read(copy))["r"] == [[0, 0], [1, 0], [2, 2]]


def test_a_pickle_and_a_live_source_survive_a_change_of_folder(monkeypatch, tmp_path):
    tfsynth.write(varying(9), "data/a.tfrecord", shards=2)
    source = Records("data/a.tfrecord", schema={"id": "int64"})
    recipe = json.dumps(source.get_config())
    assert ids(tfsynth.from_config(json.loads(recipe))) == list(range(9))
    monkeypatch.chdir(tmp_path / "data")
    assert ids(pickle.loads(pickle.dumps(source))) == ids(source.replace(seed=1)) == list(range(9))


def test_a_list_may_mix_formats_and_a_url_works(tmp_path):
    files = [
        tfsynth.write(numbered(5, 5 * n), target, manifest=False).paths[0]
        for n, target in enumerate([*TARGETS, f"memory://{tmp_path.name}/a.tfrecord"])
    ]
    found = Records(files, shuffle=True).records(0, 20)
    assert sorted(found["id"]) == list(range(20))
    np.testing.assert_array_equal(found["x"][:, 0], found["id"])


@pytest.mark.parametrize("options", [{"parts": 3}, {"dialect": "dmlc", "index": True}])
def test_recordio_records_of_several_parts_are_joined(options):
    payloads = [bytes([n] * 4) + b"\x0a\x23\xd7\xce" * (n % 3) + b"end" for n in range(40)]
    tfsynth.write_recordio(payloads, "a.rec", **options)
    found = Records("a.rec", shuffle=True).records(0, 40)["payload"]
    assert sorted(found) == payloads


def test_other_peoples_files_give_what_read_gives(outside_data):
    listed = json.loads((outside_data / "manifest.json").read_text())["files"]
    for entry in listed:
        if "payload_sha256" in entry and not entry["file"].endswith(".gz"):
            path, count = [outside_data / entry["file"]], entry["records"]
            dialect = "dmlc" if entry.get("dialect") == "dmlc" else None
            (expected,) = tfsynth.read(path, dialect=dialect, batch_size=count)
            assert_same_records(Records(path, dialect=dialect).records(0, count), expected)


def test_what_cannot_seek_or_is_empty_is_refused_with_the_fix():
    tfsynth.write(numbered(3), "a.tfrecord", manifest=False)
    Path("b.gz").write_bytes(gzip.compress(Path("a.tfrecord").read_bytes()))
    Path("empty.tfrecord").touch()
    with pytest.raises(ValueError, match=r"tfsynth convert b\.gz plain\.tfrecord"):
        Records("b.gz")
    with pytest.raises(ValueError, match="tfsynth convert - "):
        Records(io.BytesIO(b""))
    with pytest.raises(ValueError, match="holds no records"):
        Records("empty.tfrecord")


@pytest.mark.parametrize("place", [0, 9, 20, -1])
def test_a_flipped_bit_names_its_file_and_record(place):
    path = Path(tfsynth.write(numbered(120), "a.tfrecord", shards=2).paths[1])
    size = path.stat().st_size // 60
    source = Records("a.tfrecord", shuffle=True)
    stamp = path.stat().st_mtime_ns
    path.write_bytes(flipped(path.read_bytes(), 5 * size + place % size))
    os.utime(path, ns=(stamp, stamp))  # as when a disk decays
    with pytest.raises(CorruptRecordError, match=f"{path}: record 5 at byte {5 * size} "):
        ids(source)


@pytest.mark.parametrize("change", ["cut", "replace", "remove"])
def test_a_file_that_changes_underneath_is_an_error(change):
    tfsynth.write(numbered(5000), "a.rec")
    source = Records("a.rec", shuffle=True)
    source.records(0, 100)
    if change == "replace":
        tfsynth.write(numbered(5000) | {"id": np.arange(5000)[::-1]}, "a.rec", overwrite=True)
    else:
        os.truncate("a.rec", 0) if change == "cut" else os.remove("a.rec")
    with pytest.raises(CorruptRecordError, match=r"a\.rec: has been changed or removed"):
        source.records(0, 100)


def test_lengths_that_only_seem_equal_are_read_right_or_refused(monkeypatch):
    monkeypatch.setattr(offsets, "_QUICK_SCAN_BYTES", 0)
    payloads = write_payloads("a.tfrecord", [20, 19, 21] + [20] * 197)
    assert Records("a.tfrecord").records(0, 200)["payload"].tolist() == payloads
    write_payloads("b.tfrecord", [20, 56] + [20] * 197)
    with pytest.raises(ValueError, match=r"tfsynth convert b\.tfrecord copy\.tfrecord --index"):
        Records("b.tfrecord").records(0, 199)


@pytest.mark.parametrize("index", ["0 36\n36 37\n", "no index", "", "5 1\n"])
def test_an_index_that_does_not_fit_is_not_used(index):
    payloads = write_payloads("a.tfrecord", range(20, 60))
    Path("a.tfrecord.idx").write_text(index)
    assert Records("a.tfrecord", shard=(0, 1)).records(0, 40)["payload"].tolist() == payloads


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="Linux counts the bytes")
@pytest.mark.parametrize("kind", ["equal", "indexed", "long"])
def test_a_worker_reads_only_its_share(kind, monkeypatch):
    monkeypatch.setattr(gather, "_CAN_MAP", False)  # Linux does not count mapped bytes.
    count, width = (320, 8000) if kind == "long" else (3200, 784)
    data = {"x": np.ones((count, width), "float32")}
    if kind != "equal":
        data["r"] = varying(count)["r"]
    files = tfsynth.write(data, "a.tfrecord", shards=2, index=kind == "indexed")
    rows(tfsynth.read(files, shard=(3, 16), batch_size=10))  # This imports modules.
    before = bytes_read()
    found = rows(tfsynth.read(files, shard=(3, 16), batch_size=10, shuffle=kind == "indexed"))
    assert len(found["x"]) == count // 16
    assert 1 / 17 < (bytes_read() - before) / files.bytes < 0.08


def test_offsets_take_eight_bytes_a_record_and_no_file_stays_open():
    write_payloads("one", [10 + n % 7 for n in range(300)])
    paths = [f"part-{n}.tfrecord" for n in range(300)]
    for path in paths:
        os.link("one", path)
    Records(paths[:1])  # This imports modules.
    opened = len(os.listdir("/dev/fd"))
    tracemalloc.start()
    source = Records(paths, shuffle=True)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(source.records(0, 5000)["payload"]) == 5000
    assert kept < 16 * source.size
    assert len(os.listdir("/dev/fd")) <= opened


def test_a_copy_is_not_resumed_from_files_that_were_written_again():
    tfsynth.write({"id": np.arange(10)}, "a.tfrecord")
    tfsynth.write(Records("a.tfrecord"), "copy/a.tfrecord", shards=2, only=0)
    tfsynth.write({"id": np.arange(10, 20)}, "a.tfrecord", overwrite=True)
    with pytest.raises(FileExistsError, match="another recipe"):
        tfsynth.write(Records("a.tfrecord"), "copy/a.tfrecord", shards=2, resume=True)


@pytest.mark.parametrize("manifest", [True, False])
def test_a_pickle_notices_files_that_were_written_again(manifest):
    tfsynth.write(numbered(10), "a.tfrecord", manifest=manifest)
    pickled = pickle.dumps(Records("a.tfrecord").select([1, 2]))
    assert ids(pickle.loads(pickled)) == [1, 2]
    tfsynth.write(numbered(10, first=10), "a.tfrecord", manifest=manifest, overwrite=True)
    with pytest.raises(ValueError, match="have changed since it was pickled"):
        pickle.loads(pickled)


@pytest.mark.parametrize("target", ["a.rec", "a.mindrecord"])
def test_a_changed_value_without_a_checksum_reaches_no_copy_and_no_model(target):
    tfsynth.write({"s": [b"value%d" % n for n in range(9)]}, target)
    Records(target)
    Path("new").write_bytes(Path(target).read_bytes().replace(b"value5", b"valuE5"))
    os.replace("new", target)
    for opening in (Records, functools.partial(tfsynth.read, shuffle=True)):
        with pytest.raises(CorruptRecordError, match=f"{target}: does not match the checksum"):
            opening(target)
    with pytest.raises(tf.errors.OpError, match="does not match the checksum"):
        next(iter(tfsynth.read(target, batch_size=1)))
    assert Records(target, verify=False).records(5, 6)["s"] == [b"valuE5"]


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="Linux counts the bytes")
def test_a_file_is_verified_only_once():
    files = tfsynth.write({"x": np.ones((2000, 1000), "float32")}, "a.rec")
    Records(files)
    before = bytes_read()
    Records(files, shuffle=True)
    assert bytes_read() - before < files.bytes / 2


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("target", ["a.tfrecord", "a.rec"])
def test_an_index_that_lacks_any_line_shifts_no_record(target, large, monkeypatch):
    if large:
        monkeypatch.setattr(offsets, "_QUICK_SCAN_BYTES", 0)
    tfsynth.write(varying(40), target, index=True, manifest=False)
    (index,) = Path().glob("*.idx")
    lines = index.read_text().splitlines(keepends=True)
    for lost in (0, 1, 23, 39):
        index.write_text("".join(lines[:lost] + lines[lost + 1 :]))
        assert Records(target, shard=(1, 2), batch_size=20)[0]["id"].tolist() == [*range(20, 40)]


def test_an_index_of_shuffled_keys_that_lacks_the_highest_shifts_no_record(monkeypatch):
    monkeypatch.setattr(offsets, "_QUICK_SCAN_BYTES", 0)
    tfsynth.write(varying(40), "a.rec", index=True, manifest=False)
    places = np.loadtxt("a.idx", int)[:, 1]
    np.savetxt("a.idx", np.c_[np.arange(39)[::-1], np.delete(places, 4)], "%d", "\t")
    assert Records("a.rec", shard=(1, 2), batch_size=20)[0]["id"].tolist() == [*range(20, 40)]


def test_origins_and_holdouts_know_the_sets():
    first = tfsynth.write(numbered(20), "one.tfrecord", shards=2)
    second = tfsynth.write(numbered(20, first=20), "two.mindrecord", manifest=False)
    source = Records([second, first], shuffle=True)
    starts = dict(zip(first.paths + second.paths, (0, 10, 20)))
    assert [starts[path] + number for path, number in source.origins(0, 40)] == ids(source)
    alone = ids(Records(first, holdout=0.3, split="test"))
    assert set(alone) == {n for n in ids(source.replace(holdout=0.3, split="test")) if n < 20}
