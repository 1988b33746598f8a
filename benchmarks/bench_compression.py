"""Writing and reading gzip TFRecord files."""

import os
import tempfile
from collections.abc import Iterator

import tensorflow as tf

import tfsynth
from benchmarks.draining import drain
from benchmarks.harness import Row, Scratch, race


def _tensorflow_writer(payloads: list[bytes], path: str) -> None:
    with tf.io.TFRecordWriter(path, "GZIP") as writer:
        for payload in payloads:
            writer.write(payload)


def _writing(out: Scratch, kind: str, source: tfsynth.Source, targets: bool) -> Iterator[Row]:
    payloads = list(tfsynth.payloads(tfsynth.write(source, out("plain.tfrecord"))))
    seconds = race(
        2,
        ours=lambda: tfsynth.write(source, out("ours.tfrecord.gz"), overwrite=True),
        peer=lambda: _tensorflow_writer(payloads, out("peer.gz")),
    )
    against = "TensorFlow's gzip writer on ready bytes"
    speed = f"{sum(map(len, payloads)) / seconds['ours'] / 1e6:,.0f} MB/s before compression"
    target, goal, most = (3.5, 8, 1.02) if targets else (None, None, None)
    ratio = seconds["peer"] / seconds["ours"]
    yield Row(f"Generate and write gzip, {kind}", against, ratio, target, goal, note=speed)
    size = os.path.getsize(out("ours.tfrecord.gz")) / os.path.getsize(out("peer.gz"))
    yield Row(f"Size of the gzip file, {kind}", against, size, most, at_most=True)


def _reading(out: Scratch, kind: str) -> Row:
    """Both sides read the file that TensorFlow wrote."""
    spec = tfsynth.inspect(out("peer.gz")).feature_spec
    records = tf.data.TFRecordDataset(out("peer.gz"), "GZIP", buffer_size=4 << 20).batch(256)
    theirs = records.map(lambda batch: tf.io.parse_example(batch, spec), tf.data.AUTOTUNE)
    ours = tfsynth.read(out("peer.gz"), batch_size=256)
    seconds = race(3, ours=lambda: drain(ours), peer=lambda: drain(theirs))
    against = "`TFRecordDataset.batch.map(parse_example)`"
    return Row(f"`read` gzip, {kind}", against, seconds["peer"] / seconds["ours"], goal=2)


def rows() -> Iterator[Row]:
    tokens = {"ids": {"type": "int32", "shape": [512], "high": 32_000}}
    sources = {
        "float32[784]": tfsynth.Gaussian(784, 10, size=16_000),
        "512 token ids": tfsynth.FromSchema(tokens, size=16_000),
    }
    with tempfile.TemporaryDirectory() as folder:
        out = Scratch(folder)
        for kind, source in sources.items():
            out.tidy()
            yield from _writing(out, kind, source, targets=kind == "float32[784]")
            yield _reading(out, kind)
