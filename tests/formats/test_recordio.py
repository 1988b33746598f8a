import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfsynth
from tfsynth.files.reader.reader import first_block

MAGIC = bytes.fromhex("0a23d7ce")
PAYLOADS = st.lists(st.lists(st.just(MAGIC) | st.binary(max_size=5)).map(b"".join), min_size=1)


@given(PAYLOADS, st.sampled_from([("dmlc", 1), ("sagemaker", 1), ("sagemaker", 3)]))
def test_payloads_full_of_magic_numbers_come_back(payloads, options):
    dialect, parts = options
    tfsynth.write_recordio(payloads, "a.rec", dialect=dialect, parts=parts, overwrite=True)
    assert list(tfsynth.payloads("a.rec")) == payloads


def test_dmlc_leaves_out_an_aligned_magic_number():
    tfsynth.write_recordio([b"abcd" + MAGIC + b"e"], "a.rec", dialect="dmlc")
    first, last = struct.pack("<I", 1 << 29 | 4), struct.pack("<I", 3 << 29 | 1)
    assert Path("a.rec").read_bytes() == MAGIC + first + b"abcd" + MAGIC + last + b"e\0\0\0"


def test_parts_that_suit_both_dialects_ask_for_one():
    tfsynth.write_recordio([b"abcdefgh"], "a.rec", parts=2, manifest=False)
    with pytest.raises(ValueError, match='dialect="dmlc"'):
        list(tfsynth.payloads("a.rec"))
    assert list(tfsynth.payloads("a.rec", dialect="sagemaker")) == [b"abcdefgh"]
    assert list(tfsynth.payloads("a.rec", dialect="dmlc")) == [b"abcd" + MAGIC + b"efgh"]


def test_one_uneven_part_proves_sagemaker_for_the_file():
    payloads = [b"abcdefgh", b"abcdef"]
    tfsynth.write_recordio(payloads, "a.rec", parts=2, manifest=False)
    assert list(tfsynth.payloads("a.rec")) == payloads


@pytest.mark.parametrize("parts", [1, 3])
def test_records_larger_than_the_read_buffer_come_back(parts):
    payloads = [np.random.default_rng(n).bytes(n * 2_500_001) for n in (1, 0, 2)]
    tfsynth.write_recordio(payloads, "a.rec", parts=parts)
    assert list(tfsynth.payloads("a.rec")) == payloads


def test_the_index_gives_each_records_first_magic_number():
    tfsynth.write_recordio([b"a", b"abcde", b""], "a.rec", index=True)
    assert Path("a.idx").read_text() == "0\t0\n1\t12\n2\t28\n"


@pytest.mark.parametrize("payload", ["protobuf", "mxnet"])
def test_the_manifest_restores_what_other_payloads_flatten(payload):
    x, y = np.arange(24, dtype="int16").reshape(4, 2, 3), np.array([0, 1, 2, -1])
    tfsynth.write_recordio((x, y), "a.rec", payload=payload)
    block = first_block("a.rec", 9)[1]
    for found, expected in ((block["x"].values, x), (block["y"].values, y)):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("payload", "label", "message"),
    [("protobuf", 2**31, "'y' holds 2,147,483,648"), ("mxnet", 2**24 + 1, "'y' is empty or not")],
)
def test_a_label_that_the_payload_would_change_is_refused(payload, label, message):
    with pytest.raises(ValueError, match=message):
        tfsynth.write_recordio((np.zeros((1, 2)), np.array([label])), "a.rec", payload=payload)
    assert not list(Path().iterdir())
