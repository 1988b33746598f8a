"""Our gzip and zlib against Python's and TensorFlow's."""

import gzip
import io
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfsynth

PYTHON = {"gzip": gzip, "zlib": zlib}
each_compression = pytest.mark.parametrize("compression", PYTHON)


class Trickle(io.BytesIO):
    """A stream that gives a few bytes at a time, as a socket may."""

    def __init__(self, data, most):
        super().__init__(data)
        self.most = most

    def read(self, size):
        return super().read(min(size, self.most))


def framed(payloads):
    file = io.BytesIO()
    tfsynth.write_tfrecord(payloads, file)
    return file.getvalue()


@each_compression
def test_the_same_records_give_the_same_bytes_however_they_are_batched(compression):
    values = np.random.default_rng(0).normal(size=(3000, 500)).round(1).astype("float32")
    tfsynth.write({"x": values}, "plain.tfrecord")
    written = set()
    for size in (7, 1000, 3000):
        batches = ({"x": values[first : first + size]} for first in range(0, 3000, size))
        tfsynth.write_tfrecord(batches, "a", compression=compression, overwrite=True)
        written.add(Path("a").read_bytes())
    (data,) = written
    assert PYTHON[compression].decompress(data) == Path("plain.tfrecord").read_bytes()
    theirs = tf.data.TFRecordDataset("a", compression.upper()).batch(3000).get_single_element()
    assert theirs.numpy().tolist() == list(tfsynth.payloads("plain.tfrecord"))


@each_compression
def test_we_read_what_tensorflow_compresses(compression):
    payloads = [bytes(6_000_000), np.random.default_rng(0).bytes(300_000), b"", b"end"]
    with tf.io.TFRecordWriter("a", compression.upper()) as writer:
        for payload in payloads:
            writer.write(payload)
    assert list(tfsynth.payloads("a")) == payloads


@pytest.mark.parametrize("most", [1, 7, 1 << 20])
@each_compression
def test_joined_streams_read_wherever_their_headers_are_cut(compression, most):
    random = np.random.default_rng(0)
    payloads = [random.bytes(5000), *(bytes([n]) * n for n in range(20))]
    members = [PYTHON[compression].compress(framed([each])) for each in payloads]
    if compression == "gzip":  # The flags 8 and 16 announce a name and a comment.
        members = [m[:3] + b"\x18" + m[4:10] + b"name\0comment\0" + m[10:] for m in members]
    assert list(tfsynth.payloads(Trickle(b"".join(members), most))) == payloads


@each_compression
def test_a_wrong_checksum_at_the_end_of_the_stream_is_an_error(compression):
    data = bytearray(PYTHON[compression].compress(framed([b"abc"])))
    data[-2] ^= 1
    Path("a.tfrecord").write_bytes(data)
    with pytest.raises(tfsynth.CorruptRecordError, match=f"damaged {compression} data"):
        tfsynth.validate("a.tfrecord")


def test_zeros_after_a_gzip_member_are_no_damage():
    tfsynth.write([b"record"] * 3, "a.tfrecord.gz", manifest=False)
    member = Path("a.tfrecord.gz").read_bytes()
    Path("b.gz").write_bytes(member + bytes(3) + member + bytes(200_000))
    assert list(tfsynth.payloads("b.gz")) == [b"record"] * 6
    Path("b.gz").write_bytes(member + bytes(512) + b"junk")
    with pytest.raises(tfsynth.CorruptRecordError, match=r"b\.gz: record 3 "):
        list(tfsynth.payloads("b.gz"))
