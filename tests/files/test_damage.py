"""Damaged files give all their data or an error that says where."""

import contextlib
import gzip
import struct
import subprocess
import sys
import warnings
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import TARGETS, ids_in, numbered, rows
from tfsynth import CorruptRecordError

ALL = [*TARGETS, "data/a.tfrecord.gz"]


def places(data):
    """Every offset, but only a few within long runs of padding or of JSON."""
    busy = np.convolve(np.frombuffer(data, "uint8"), np.ones(19), "same") > 0
    return [
        n
        for n in range(len(data))
        if (busy[n] and (n < 16 or len(data) - n < 40_000 or n % 37 == 0)) or n % 997 == 0
    ]


def flipped(data, place, bit=0):
    return data[:place] + bytes([data[place] ^ 1 << bit]) + data[place + 1 :]


def skipping(path):
    with pytest.warns(UserWarning, match=r"Skipped \d+ damaged"):
        return rows(tfsynth.read(path, on_error="skip"))["id"]


@pytest.mark.parametrize("target", ALL)
def test_with_a_manifest_a_cut_at_any_offset_names_file_record_and_offset(target):
    tfsynth.write(numbered(3), target)
    data = Path(target).read_bytes()
    for size in places(data):
        Path(target).write_bytes(data[:size])
        with pytest.raises(CorruptRecordError, match=rf"^{target}: record \d at byte [\d,]+ "):
            tfsynth.read(target)


@pytest.mark.parametrize("target", ALL)
def test_without_one_only_a_cut_between_plain_records_goes_unseen(target):
    tfsynth.write(numbered(3), target, manifest=False)
    data, unseen = Path(target).read_bytes(), []
    for size in places(data)[1:]:
        Path(target).write_bytes(data[:size])
        with contextlib.suppress(CorruptRecordError):
            unseen.append(ids_in(target))
    assert unseen == ([[0], [0, 1]] if target in TARGETS[:2] else [])


@pytest.mark.parametrize("target", ALL)
def test_with_a_manifest_validate_finds_any_changed_bit_in_any_file(target):
    tfsynth.write(numbered(2), target, **({"index": True} if target in TARGETS[:2] else {}))
    for path in Path("data").iterdir():
        data = path.read_bytes()
        for place in places(data)[:: 1 if path == Path(target) else 7]:
            path.write_bytes(flipped(data, place, place % 8))
            with pytest.raises(CorruptRecordError, match=path.name):
                tfsynth.validate(target)
        path.write_bytes(data)


@pytest.mark.parametrize("target", TARGETS[:2])
def test_skipping_loses_only_the_record_with_the_flipped_bit(target):
    payloads = [bytes([n + 1]) * 12 for n in range(5)]
    size = tfsynth.write(payloads, target, manifest=False).bytes // 5
    data = Path(target).read_bytes()
    # RecordIO has no checksum, so a flip in a payload cannot be seen.
    for place in range(2 * size, 2 * size + (size if target == TARGETS[0] else 8)):
        for bit in (2, 7):
            Path(target).write_bytes(flipped(data, place, bit))
            with pytest.raises(CorruptRecordError, match=f"record 2 at byte {2 * size} "):
                list(tfsynth.payloads(target))
            with pytest.warns(UserWarning, match=f"record 2 at byte {2 * size} "):
                assert (
                    list(tfsynth.payloads(target, on_error="skip")) == payloads[:2] + payloads[3:]
                )


@pytest.mark.parametrize("target", TARGETS[:2])
def test_skipping_finds_the_records_after_a_long_stretch_of_junk(target):
    size = tfsynth.write(numbered(100), target).bytes // 100
    data = Path(target).read_bytes()
    junk = np.random.default_rng(0).bytes(5_000_001)
    Path(target).write_bytes(data[: 10 * size + 9] + junk + data[20 * size :])
    assert skipping(target) == [*range(10), *range(20, 100)]


def test_skipping_in_mindrecord_goes_on_at_the_next_page():
    tfsynth.write_mindrecord(
        {**numbered(200), "x": np.ones((200, 250), "float32")}, "a", page_size=32768
    )
    Path("a").write_bytes(flipped(Path("a").read_bytes(), 16384 + 32768 + 5 * 1008, 6))
    found = skipping("a")
    assert found[:5] == [*range(5)]
    assert found[-168:] == [*range(32, 200)]
    assert 5 not in found


def test_a_payload_that_is_no_example_is_named_or_skipped():
    tfsynth.write(numbered(40), "good.tfrecord")
    payloads = list(tfsynth.payloads("good.tfrecord"))
    payloads[30] = payloads[7] = b"\x0a\x7f"
    tfsynth.write(payloads, "a.tfrecord")
    with pytest.raises(CorruptRecordError, match=r"record 7 .* not a well-formed protobuf"):
        tfsynth.validate("a.tfrecord")
    assert skipping("a.tfrecord") == sorted(set(range(40)) - {7, 30})


def test_inside_a_dataset_damage_is_an_op_error_with_the_same_message():
    tfsynth.write(numbered(5), "a.tfrecord")
    Path("a.tfrecord").write_bytes(flipped(Path("a.tfrecord").read_bytes(), 80))
    with pytest.raises(CorruptRecordError) as direct:
        tfsynth.validate("a.tfrecord")
    with pytest.raises(tf.errors.OpError) as inside:
        list(tfsynth.read("a.tfrecord"))
    assert str(direct.value) in inside.value.message


def test_a_set_that_is_replaced_during_a_read_is_an_error_not_a_mix():
    tfsynth.write(numbered(4), "a.rec", shards=2)
    reader = tfsynth.payloads("a.rec")
    next(reader)
    tfsynth.write(numbered(4, first=4), "a.rec", shards=2, overwrite=True)
    with pytest.raises(CorruptRecordError, match="checksum"):
        list(reader)


def test_gzip_is_found_without_its_suffix():
    for target in TARGETS:
        tfsynth.write(numbered(3), target, manifest=False)
        Path(target).write_bytes(gzip.compress(Path(target).read_bytes()))
    with warnings.catch_warnings(action="error"):
        assert ids_in(TARGETS[0]) == ids_in(TARGETS[1]) == [0, 1, 2]
    with pytest.raises(ValueError, match="decompress it first"):
        ids_in(TARGETS[2])


def test_a_huge_length_is_refused_without_being_allocated():
    for name, length in (("a.tfrecord", 2**40), ("b.tfrecord", 2**30 - 1)):
        crc = google_crc32c.value(struct.pack("<Q", length))
        masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
        Path(name).write_bytes(struct.pack("<QI", length, masked) + bytes(50))
    Path("c.rec").write_bytes(struct.pack("<II", 0xCED7230A, 2**29 - 1) + bytes(50))
    tfsynth.write(numbered(2), "d.mindrecord", manifest=False)
    Path("d.mindrecord").write_bytes(flipped(Path("d.mindrecord").read_bytes(), 16384 + 32768 + 5))
    code = """
import resource, sys, tfsynth
validate = tfsynth.validate
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)
for path in sys.argv[1:]:
    try:
        validate(path)
    except tfsynth.CorruptRecordError as error:
        print(error.path, error.record)
"""
    names = ["a.tfrecord", "b.tfrecord", "c.rec", "d.mindrecord"]
    output = subprocess.check_output([sys.executable, "-c", code, *names], text=True)
    assert output.splitlines() == [f"{name} 0" for name in names]


def test_a_manifest_from_a_later_release_asks_for_an_upgrade():
    tfsynth.write(numbered(1), "a.rec")
    path = Path("_a.rec.json")
    path.write_text(path.read_text().replace('"version": 1', '"version": 2', 1))
    with pytest.raises(CorruptRecordError, match="upgrade tfsynth"):
        tfsynth.inspect("a.rec")
