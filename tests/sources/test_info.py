"""What is known of records travels with them, for as long as it is true."""

import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tfsynth import Info, Joint, Mixture, OneHot, Records, Sample

TABLE = {"length": [5.1, 7.0, 6.3, 4.0], "kind": list("baba")}
DAYS = np.arange(4).astype("datetime64[s]")


@pytest.fixture
def pets():
    data = {"id": np.arange(4), "day": DAYS, "kind": np.arange(4) % 2}
    dataset = tf.data.Dataset.from_tensors(data | {"day": DAYS.astype(np.int64)})
    dataset.info = Info(classes={"kind": ("cat", "dog")}, units={"day": "datetime64[s]"})
    return Records(tfsynth.write(dataset, "pets.tfrecord"), label="kind")


def test_a_source_and_its_dataset_have_one_description(pets):
    assert pets.info.stored_names == {"id": "id", "day": "day", "y": "kind"}
    assert (pets.class_names, pets.info.units) == (["cat", "dog"], {"day": "datetime64[s]"})
    assert pets.info.inputs[0].location.endswith("pets.tfrecord")
    assert pets.dataset().info == pets.info == tfsynth.read("pets.tfrecord", label="kind").info
    assert OneHot(4).info == Info()


def test_a_map_that_changes_nothing_is_written_like_its_source(pets):
    copy = tfsynth.write(pets.map(lambda rng, x, y: (x, y)), "copy.tfrecord")
    found = Records(copy, label="kind").info
    assert (found.classes, found.units) == (pets.info.classes, pets.info.units)


@pytest.mark.parametrize(
    ("change", "keeps_classes", "stored_name"),
    [
        (lambda x, y: y, True, "kind"),
        (lambda x, y: tf.one_hot(y, 2), True, "kind"),
        (lambda x, y: tf.cast(y[:, None], tf.float32) * 2, False, "kind"),
        (lambda x, y: tf.cast(tf.expand_dims(y, 1), tf.float32), True, "kind"),
        (lambda x, y: 1 - y, False, "kind"),
        (lambda x, y: x["id"], False, "y"),
    ],
)
def test_class_names_last_while_the_numbers_mean_the_same(pets, change, keeps_classes, stored_name):
    mapped = pets.map(lambda rng, x, y: ({"id": x["id"]}, change(x, y)))
    assert mapped.class_names == (["cat", "dog"] if keeps_classes else None)
    assert set(mapped.schema) == {"id", stored_name}


def test_a_unit_follows_its_field_unless_the_values_change(pets):
    def move(rng, x, y):
        return {"when": x["day"], "day": x["day"] // 60, "rough": tf.cast(x["day"], tf.float32)}

    assert pets.map(move).info.units == {"when": "datetime64[s]"}


def test_an_encoder_lasts_only_while_the_features_do():
    source = Sample(TABLE)
    assert source.map(lambda rng, x, y: (x, y)).encoder is source.encoder
    scaled = source.map(lambda rng, x, y: (x / 10, y))
    assert (scaled.encoder, scaled.class_names) == (None, ["a", "b"])


def test_a_joint_keeps_class_names_in_their_new_places():
    assert Joint({"row": Sample(TABLE), "code": OneHot(2)}).info.classes == {"row/1": ("a", "b")}


def test_parts_with_other_class_names_or_units_are_refused():
    assert Mixture([Sample(TABLE), Sample(TABLE)]).class_names == ["a", "b"]
    with pytest.raises(ValueError, match=r"sources\[0\] has \['a', 'b'\].*has \['b', 'c'\]"):
        Mixture([Sample(TABLE), Sample(TABLE | {"kind": list("bcbc")})])
    seconds, days = (Info(units={"t": f"datetime64[{unit}]"}) for unit in "sD")
    with pytest.raises(ValueError, match="units of field 't' differ"):
        Info.joined({"train": seconds, "other": Info(), "test": days})
    assert Info.joined({"train": seconds, "other": Info()}).units == {}
