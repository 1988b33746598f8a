"""What would exhaust memory, or hang, in a process with a cap on its memory and its time."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfsynth
from tests.files.records import numbered

PROGRAM = """
import multiprocessing, resource
import tensorflow as tf, tfsynth
from tfsynth import Records, read

list(read("lists.tfrecord", pad=2))  # which starts TensorFlow's threads
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1500 << 20),) * 2)
for call in [
    lambda: Records("png.tfrecord", decode_images=(8, 8))[0],
    lambda: list(read("png.tfrecord", decode_images=True)),
    lambda: list(read("png.tfrecord", decode_images=(8, 8), native=True)),
    lambda: Records("lists.tfrecord", pad=10**9),
    lambda: read("lists.tfrecord", pad={"ids": 10**7}),
    lambda: list(read("nested.tfrecord", pad=True)),
    lambda: Records("sparse.tfrecord"),
    lambda: tfsynth.files.preview("sparse.tfrecord"),
]:
    try:
        print("no error", call())
    except (ValueError, tf.errors.OpError) as error:
        print(" ".join(str(error).split()))

print(Records("wide.tfrecord", batch_size=2)[7]["x"].shape)

def in_child():
    photos = Records("photos.tfrecord", decode_images=(224, 224))
    print("child", shuffled[1]["id"].tolist(), photos[0]["x"].mean(), flush=True)

shuffled = Records("ids.rec", shuffle=True, batch_size=4)
child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
child.start()
child.join(60)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Linux enforces the cap")
def test_what_would_be_gigabytes_is_refused_and_a_forked_child_reads():
    Image.new("1", (14_000, 14_000)).save("huge.png")
    with open("huge.png", "rb") as file:
        tfsynth.write({"x": [file.read()] * 8}, "png.tfrecord")
    tfsynth.write({"ids": [[1], [2, 3]] * 16}, "lists.tfrecord")
    tfsynth.write({"ids": [[[1] * 20_000], [[]] * 20_000]}, "nested.tfrecord")
    tfsynth.write({"x": tf.SparseTensor([[0, 5]], [1.0], [2, 10**10])}, "sparse.tfrecord")
    tfsynth.write({"x": tf.sparse.eye(2000, 10**6)}, "wide.tfrecord")
    tfsynth.write(numbered(20), "ids.rec")
    tfsynth.write({"x": np.full((8, 300, 300, 3), 7, "uint8")}, "photos.tfrecord", encoding="png")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    *refusals, wide, child = done.stdout.splitlines()
    assert wide == "(2, 1000000)"
    assert all("the limit is 134,217,728 pixels" in line for line in refusals[:3]), refusals
    assert ["2 GiB" in line for line in refusals[3:]] == [True] * 5, refusals
    expected = tfsynth.Records("ids.rec", shuffle=True, batch_size=4)[1]["id"].tolist()
    assert child == f"child {expected} 7.0"
