import io
import struct
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import tfsynth
from tests.files.reader.test_options import ids
from tests.files.records import rows

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)


def image_file(mode, size, format, shade):
    image, file = Image.new("L", size, shade).convert(mode), io.BytesIO()
    image.save(file, format)
    return file.getvalue()


def imagenet(count):
    kinds = [("RGB", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG"), ("CMYK", "JPEG"), ("P", "PNG")]
    files = [image_file(kinds[n % 5][0], (5 + n, 9), kinds[n % 5][1], 20 * n) for n in range(count)]
    return {"image/encoded": files, "image/format": ["JPEG"] * count, "id": np.arange(count)}


def test_mixed_images_are_decoded_and_resized(written):
    read = partial(written(imagenet(10), manifest=False), shuffle=True, batch_size=4)
    found = rows(read(decode_images=(6, 8)))
    pixels = np.array(found["image/encoded"])
    assert pixels.shape == (10, 6, 8, 3)
    assert abs(pixels - 20 * np.array(found["id"])[:, None, None, None]).max() <= 2
    assert found["image/format"] == [b"JPEG"] * 10
    found = rows(read(decode_images=True))
    assert [np.shape(x) for x in found["image/encoded"]] == [(9, 5 + n, 3) for n in found["id"]]


def test_decoded_images_are_pillows_and_train_a_model():
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)
    files = [io.BytesIO() for _ in pixels]
    for image, file in zip(pixels, files):
        Image.fromarray(image).save(file, "PNG")
    tfsynth.write((np.array([f.getvalue() for f in files], object), np.arange(6) % 2), "a.rec")
    source = tfsynth.Records("a.rec", decode_images=True, batch_size=6)
    np.testing.assert_array_equal(source[0][0], pixels)
    small = source.replace(decode_images=(4, 4))
    assert abs(small[0][0] - pixels.reshape(6, 4, 2, 4, 2, 3).mean((2, 4))).max() <= 0.5
    model = keras.Sequential(
        [keras.Input([4, 4, 3]), keras.layers.Flatten(), keras.layers.Dense(1)]
    )
    model.compile("adam", "mae")
    assert np.isfinite(model.fit(small, verbose=0).history["loss"][0])


def test_a_broken_image_is_named_or_skipped_and_another_size_is_explained(monkeypatch):
    data = imagenet(5)
    data["image/encoded"][3] = b"\xff\xd8\xff broken"
    tfsynth.write(data, "a.rec")
    read = partial(tfsynth.read, "a.rec", shuffle=True, decode_images=(4, 4))
    with pytest.raises(tf.errors.OpError, match=r"a\.rec: record 3 .* does not decode"):
        list(read())
    with pytest.warns(UserWarning, match="record 3 "):
        assert sorted(ids(read(on_error="skip"))) == [0, 1, 2, 4]
    monkeypatch.setattr("tfsynth.files.reader.decoder._SAMPLE_RECORDS", 1)
    with pytest.raises(ValueError, match=r"record 1 .* \[9, 6, 3\] .* decode_images=\(height"):
        tfsynth.Records("a.rec", decode_images=True).records(0, 3)
    with pytest.raises(ValueError, match="no field of image files"):
        read(schema={"id": "int64"})


def saved(format, mode="RGB", **options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def test_bmp_gif_and_webp_files_give_pillows_pixels():
    files = [saved("bmp"), saved("bmp", "P"), saved("bmp", "1"), saved("gif"), saved("webp")]
    tfsynth.write({"x": np.array(files, object)}, "a.tfrecord")
    expected = [np.asarray(Image.open(io.BytesIO(file)).convert("RGB")) for file in files]
    np.testing.assert_array_equal(
        tfsynth.Records("a.tfrecord", decode_images=True)[0]["x"], expected
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="BMP with a palette"):
        list(tfsynth.read("a.tfrecord", decode_images=True, native=True))


@pytest.mark.parametrize("native", [False, True])
def test_photos_from_a_folder_are_upright_and_other_records_stay_as_stored(native, tmp_path):
    (tmp_path / "photos/a").mkdir(parents=True)
    files = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[274], exif.endian = orientation, "<>"[orientation // 3 % 2]
        files.append(saved("png", exif=exif))
        (tmp_path / f"photos/a/{orientation}.png").write_bytes(files[-1])
    read = partial(tfsynth.read, decode_images=True, native=native)
    found = rows(read(tfsynth.convert("photos", "photos.tfrecord")))[0]
    upright = (ImageOps.exif_transpose(Image.open(io.BytesIO(file))) for file in files)
    assert found == [np.asarray(image).tolist() for image in upright]
    found = rows(read(tfsynth.write({"x": np.array(files, object)}, "a.tfrecord")))
    assert found["x"] == [PIXELS.tolist()] * 8


def test_one_frame_in_each_step_stays_one_frame():
    with tf.io.TFRecordWriter("video.tfrecord") as writer:
        for steps in (1, 3):
            record = tf.train.SequenceExample()
            for _ in range(steps):
                step = record.feature_lists.feature_list["frames"].feature.add()
                step.bytes_list.value.append(saved("png"))
            writer.write(record.SerializeToString())
    frames = tfsynth.Records("video.tfrecord", pad=2, truncate=True, decode_images=True)[0]
    np.testing.assert_array_equal(frames["frames"], [[[PIXELS], [0 * PIXELS]], [[PIXELS]] * 2])


def test_a_record_without_an_image_is_not_corrupt_and_can_be_left_out():
    bodies = [b"", saved("png"), saved("png"), b""]
    payloads = [struct.pack("<IfQQ", 0, 0, n, 0) + body for n, body in enumerate(bodies)]
    tfsynth.write(payloads, "a.rec", manifest=False)
    source = tfsynth.Records("a.rec", decode_images=True)
    with pytest.raises(ValueError, match="record 0 at byte 0 has no image in 'data'") as refusal:
        source.records(0, 4)
    assert not isinstance(refusal.value, tfsynth.CorruptRecordError)
    np.testing.assert_array_equal(source.select([1, 2])[0]["data"], [PIXELS] * 2)
    with pytest.warns(UserWarning, match="has no image"):
        assert ids(tfsynth.read("a.rec", decode_images=True, on_error="skip")) == [1, 2]
