"""A folder of JPEG files to TFRecord, beside the loop that people write."""

import io
import os
import tempfile

import tensorflow as tf
from PIL import Image

import tfsynth
from benchmarks.harness import Row, Scratch, race

FILES, CLASSES = 5000, 10


def make_folder(folder):
    images, _ = tfsynth.Images((224, 224, 3), CLASSES, noise=0.05).records(0, 100)
    contents = [tf.io.encode_jpeg(image, quality=90).numpy() for image in images]
    for number in range(FILES):
        os.makedirs(f"{folder}/class{number % CLASSES}", exist_ok=True)
        with open(f"{folder}/class{number % CLASSES}/{number}.jpg", "wb") as file:
            file.write(contents[number % len(contents)])
    return sum(map(len, contents)) / len(contents)


def loop(folder, path, with_sizes):
    with tf.io.TFRecordWriter(path) as writer:
        for label, kind in enumerate(sorted(os.listdir(folder))):
            for name in sorted(os.listdir(f"{folder}/{kind}")):
                with open(f"{folder}/{kind}/{name}", "rb") as file:
                    content = file.read()
                example = tf.train.Example()
                feature = example.features.feature
                feature["image/encoded"].bytes_list.value.append(content)
                feature["image/class/label"].int64_list.value.append(label)
                if with_sizes:
                    # Pillow reads the header several times as fast as extract_jpeg_shape.
                    image = Image.open(io.BytesIO(content))
                    shape = image.height, image.width, len(image.getbands())
                    for key, size in zip(("height", "width", "channels"), shape):
                        feature[f"image/{key}"].int64_list.value.append(size)
                    feature["image/format"].bytes_list.value.append(b"JPEG")
                    feature["image/class/text"].bytes_list.value.append(kind.encode())
                    feature["image/filename"].bytes_list.value.append(f"{kind}/{name}".encode())
                writer.write(example.SerializeToString())


def rows():
    with tempfile.TemporaryDirectory() as parent:
        photos, scratch = f"{parent}/photos", Scratch(parent)
        size = make_folder(photos)
        seconds = race(
            tidy=scratch.tidy,
            ours=lambda: tfsynth.convert(photos, scratch("a.tfrecord")),
            same=lambda: loop(photos, scratch("a.tfrecord"), with_sizes=True),
            least=lambda: loop(photos, scratch("a.tfrecord"), with_sizes=False),
        )
    work = f"{FILES:,} JPEG files of {size / 1e3:.0f} kB to TFRecord"
    yield Row(
        work,
        "a loop that reads each file and writes the same Example",
        seconds["same"] / seconds["ours"],
        target=1.5,
        goal=3,
        note=f"{FILES / seconds['ours']:,.0f} files/s, synced; the loop does not sync",
    )
    yield Row(work, "a loop that stores only bytes and label", seconds["least"] / seconds["ours"])
