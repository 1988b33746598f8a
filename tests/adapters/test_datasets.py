import os
import signal
import threading
import time

import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import numbered, rows

Dataset = tf.data.Dataset


def test_the_advice_for_serialized_examples_leads_to_a_copy():
    files = tfsynth.write(numbered(3), "a.tfrecord")
    serialized = tf.data.TFRecordDataset(files.paths)
    with pytest.raises(ValueError, match="to copy them, pass batched=False"):
        tfsynth.write(serialized, "b.tfrecord")
    for data, batched in (serialized, False), (serialized.batch(2), True):
        copy = tfsynth.write(data, "b.tfrecord", batched=batched, overwrite=True)
        assert list(tfsynth.payloads(copy)) == list(tfsynth.payloads(files))
        assert list(tfsynth.inspect("b.tfrecord").schema) == ["id", "x"]


def test_other_strings_are_copied_or_stored_as_the_advice_says():
    lines = Dataset.from_tensor_slices([b"one", b"two"])
    with pytest.raises(ValueError, match=r"as_numpy_iterator\(\).*batched=False"):
        tfsynth.write(lines, "a.tfrecord")
    copy = tfsynth.write(lines.as_numpy_iterator(), "a.tfrecord")
    assert list(tfsynth.payloads(copy)) == [b"one", b"two"]
    assert rows(tfsynth.read(tfsynth.write(lines, "b.tfrecord", batched=False))) == [b"one", b"two"]


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("finish", [tf.identity, tf.strings.as_string])
def test_ctrl_c_stops_a_slow_dataset_within_a_few_elements(finish, batched):
    made = []

    def slow(number):
        made.append(number)
        if len(made) == 100:
            os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.005)
        return number

    numbers = Dataset.range(5000).map(lambda n: tf.numpy_function(slow, [n], tf.int64))
    data = numbers.map(lambda n: finish(tf.reshape(n, [])))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tfsynth.write(data.batch(2) if batched else data, "a.tfrecord", batched=batched)
    finally:
        signal.signal(signal.SIGINT, before)
    for thread in threading.enumerate():
        if thread.name.startswith("tfsynth-prefetch"):
            thread.join(2)
    assert len(made) < 300
    assert os.listdir() == []
