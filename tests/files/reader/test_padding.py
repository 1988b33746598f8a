import json
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfsynth
from tests.files.records import rows


def test_pad_fills_with_zeros_and_refuses_a_longer_row(written):
    data = {"r": [[1], [], [2, 3], [4]], "t": [["a"], ["b", "c"], [], []], "y": [0, 1, 2, 3]}
    read = partial(written(data), label="y", batch_size=2, shard=(0, 2))
    ((fixed, _),) = read(pad=3)
    assert fixed["r"].numpy().tolist() == [[1, 0, 0], [0, 0, 0]]
    assert fixed["t"].numpy().tolist() == [[b"a", b"", b""], [b"b", b"c", b""]]
    ((longest, _),) = read(pad=True)
    assert longest["r"].numpy().tolist() == [[1], [0]]
    where = "A record" if written.native else r"a\.tfrecord.*: record 2 at byte \d+"
    with pytest.raises(tf.errors.OpError, match=rf"{where} is too long in '?r'?, .* to \[1\]"):
        list(read(pad=1, shard=(1, 2), label=None, schema={"r": {"type": "int64", "shape": [-1]}}))


def test_padded_feature_lists_keep_their_width_and_train_an_lstm():
    schema = {"x": {"type": "float32", "shape": [3], "steps": [1, 5]}, "y": "float32"}
    tfsynth.write(tfsynth.FromSchema(schema, size=12), "a.tfrecord", manifest=False)
    source = tfsynth.Records("a.tfrecord", pad=6, label="y")
    assert source[0][0]["x"].shape == (12, 6, 3)
    dataset = tfsynth.read("a.tfrecord", pad=True, label="y", batch_size=4, shuffle=True)
    assert dataset.element_spec[0]["x"].shape.as_list()[1:] == [None, 3]
    steps = keras.Input([None, 3], name="x")
    model = keras.Model({"x": steps}, keras.layers.LSTM(1)(steps))
    model.compile("sgd", "mse")
    assert np.isfinite(model.fit(dataset, shuffle=False, verbose=0).history["loss"][0])


BOTH_WAYS = pytest.mark.parametrize("native", [False, True])


@BOTH_WAYS
@pytest.mark.parametrize("pad", [3, True])
def test_padding_is_the_value_that_tensorflows_parser_uses(native, pad):
    data = {"n": [[1, 0, 2], [4], []], "f": [[0.5], [], [1, 2, 3]], "t": [["a"], ["b"] * 3, []]}
    files = tfsynth.write(data, "a.tfrecord", manifest=False, floats="float32")
    feature = partial(tf.io.FixedLenSequenceFeature, [], allow_missing=True)
    spec = {
        "n": feature(tf.int64, default_value=-1),
        "f": feature(tf.float32, default_value=np.float32(-0.5)),
        "t": feature(tf.string, default_value=b"<pad>"),
    }
    expected = rows([tf.io.parse_example(list(tfsynth.payloads(files)), spec)])
    assert rows(tfsynth.read(files, schema=spec, pad=pad, native=native)) == expected
    if pad is not True and not native:
        recipe = json.dumps(tfsynth.Records(files.paths, schema=spec, pad=pad).get_config())
        assert rows(tfsynth.from_config(json.loads(recipe)).dataset()) == expected


@BOTH_WAYS
def test_a_schema_may_pad_on_the_left(native):
    tfsynth.write({"n": [[1, 2, 3, 4], [5], []]}, "a.tfrecord")
    schema = {"n": {"type": "int64", "length": [0, 4], "pad": 9, "pad_left": True}}
    dataset = tfsynth.read("a.tfrecord", schema=schema, pad=3, truncate=True, native=native)
    assert rows(dataset) == {"n": [[1, 2, 3], [9, 9, 5], [9, 9, 9]]}


@BOTH_WAYS
def test_a_dict_pads_only_its_fields_and_truncate_cuts_every_varying_axis(native):
    deep = [[[1, 2, 3], [4], [5]], [], [[6], []]]
    data = {"deep": deep, "equal": [[7, 8]] * 3, "other": [[1], [], [2, 3]]}
    tfsynth.write(data, "a.tfrecord")
    pad = {"deep": 2, "equal": 3}
    assert rows(tfsynth.read("a.tfrecord", pad=pad, truncate=True, native=native)) == {
        "deep": [[[1, 2], [4, 0]], [[0, 0], [0, 0]], [[6, 0], [0, 0]]],
        "equal": [[7, 8, 0]] * 3,
        "other": data["other"],
    }


def test_wrong_padding_options_are_refused():
    tfsynth.write({"ids": [[1], []]}, "a.tfrecord")
    with pytest.raises(ValueError, match=r"Unknown field 'idz' in pad\. Did you mean 'ids'"):
        tfsynth.read("a.tfrecord", pad={"idz": 4})
    for pad in (None, True):
        with pytest.raises(ValueError, match="truncate=True cuts rows to the length of pad"):
            tfsynth.read("a.tfrecord", pad=pad, truncate=True)
    with pytest.raises(ValueError, match="Records needs a length"):
        tfsynth.Records("a.tfrecord", pad={"ids": True})
