"""Our Examples against protobuf and TensorFlow's parser, in both directions."""

import struct

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tfsynth
from tests.files.records import rows
from tfsynth.files.reader.reader import first_block
from tfsynth.formats.buffers import Spans
from tfsynth.formats.payloads.example import Example
from tfsynth.schema.types import TEXT, TYPES, numpy_type

NUMBER_TYPES = [name for name in TYPES if name not in TEXT]


def delimited(number, body):
    assert len(body) < 128
    return bytes([number << 3 | 2, len(body)]) + body


def entry(key, feature):
    return delimited(1, delimited(1, key) + delimited(2, feature))


def by_protobuf(payload):
    features = tf.train.Example.FromString(payload).features.feature
    kinds = {key: feature.WhichOneof("kind") for key, feature in features.items()}
    return {k: list(getattr(features[k], kind).value) if kind else [] for k, kind in kinds.items()}


def by_us(payloads):
    found = [{} for _ in payloads]
    for key, lists in Example().decode(Spans.of(payloads)).items():
        values = iter(lists.values.to_list() if lists.kind == "bytes" else lists.values.tolist())
        for record, count in zip(found, lists.each_count(len(payloads))):
            record[key] = [next(values) for _ in range(count)]
    return found


def filled(record):
    return {key: values for key, values in record.items() if values}


@pytest.mark.parametrize("type", NUMBER_TYPES)
@settings(max_examples=10)
@given(data=st.data(), shape=arrays.array_shapes(min_dims=1, max_dims=3, max_side=5))
def test_every_bit_of_every_type_survives_tensorflows_parser_and_ours(type, data, shape):
    dtype = numpy_type(type)
    bits = data.draw(arrays.arrays("uint8", (*shape, dtype.itemsize)))
    values = (bits % 2 if type == "bool" else bits).view(dtype)[..., 0]
    if type in ("float16", "bfloat16"):  # widening may quieten a signalling NaN
        values = np.where(np.isnan(values), dtype.type("nan"), values)
    files = tfsynth.write_tfrecord({"v": values}, "a.tfrecord", overwrite=True)

    payloads = [payload.numpy() for payload in tf.data.TFRecordDataset(files.paths)]
    parsed = tf.io.parse_example(payloads, files.feature_spec)["v"].numpy()
    theirs = b"".join(parsed) if parsed.dtype == object else parsed.astype(dtype).tobytes()
    assert theirs == values.tobytes()
    ours = first_block("a.tfrecord", 99)[1]["v"].values
    assert (ours.dtype, ours.shape, ours.tobytes()) == (dtype, values.shape, values.tobytes())


INTEGERS = st.sampled_from([7, 14, 21, 28, 35, 56, 63]).flatmap(
    lambda bits: st.lists(st.integers(-(2**63) * (bits == 63), 2**bits - 1), max_size=40)
)
RECORDS = st.fixed_dictionaries(
    {
        "i": INTEGERS,
        "é/f": st.lists(st.floats(width=32, allow_nan=False), max_size=40),
        "s": st.lists(st.binary(max_size=150), max_size=3),
    }
)


@given(st.lists(RECORDS, min_size=1, max_size=6), st.sampled_from([1, 40]))
def test_protobuf_reads_our_ragged_records(records, copies):
    records = [{"i": [1], "é/f": [1.0], "s": [b""]}, *records] * copies
    columns = {key: [record[key] for record in records] for key in records[0]}
    columns["é/f"] = [np.array(row, "float32") for row in columns["é/f"]]
    tfsynth.write_tfrecord(columns, "a.tfrecord", overwrite=True)
    assert list(map(by_protobuf, tfsynth.payloads("a.tfrecord"))) == records


@given(st.lists(RECORDS, min_size=1, max_size=6), st.sampled_from([1, 40]), st.randoms())
def test_we_read_protobufs_records_with_any_features_absent(records, copies, random):
    payloads = []
    for record in records * copies:
        example = tf.train.Example()
        for key, kind in random.sample([("i", "int64"), ("é/f", "float"), ("s", "bytes")], 2):
            getattr(example.features.feature[key], f"{kind}_list").value.extend(record[key])
        payloads.append(example.SerializeToString())
    assert list(map(filled, by_us(payloads))) == [filled(by_protobuf(p)) for p in payloads]


ONE = struct.pack("<f", 1.0)
INTS = delimited(3, delimited(1, b"\x01\x02"))
WIRE_FORMS = {
    "unpacked integers": delimited(1, entry(b"a", delimited(3, b"\x08\x01\x08\xac\x02"))),
    "unpacked then packed": delimited(
        1, entry(b"a", delimited(2, b"\r" + ONE + delimited(1, ONE)))
    ),
    "two packed runs": delimited(1, entry(b"a", delimited(3, delimited(1, b"\x01") * 2))),
    "value before key": delimited(1, delimited(1, delimited(2, INTS) + delimited(1, b"a"))),
    "duplicate key": delimited(1, entry(b"a", delimited(3, b"\x08\x09")) + entry(b"a", INTS)),
    "two examples joined": delimited(1, entry(b"a", INTS)) + delimited(1, entry(b"b", INTS)),
    "unknown fields": b"\x78\x05\x79" + bytes(8) + delimited(1, entry(b"a", INTS)),
    "last kind wins": delimited(1, entry(b"a", delimited(2, delimited(1, ONE)) + INTS)),
    "no kind": delimited(1, entry(b"a", b"")),
    "no value": delimited(1, delimited(1, delimited(1, b"a"))),
    "padded varints": delimited(1, entry(b"a", delimited(3, delimited(1, b"\x81\x80\x00")))),
    "empty": b"",
}


@pytest.mark.parametrize("copies", [1, 50])
@pytest.mark.parametrize("payload", WIRE_FORMS.values(), ids=WIRE_FORMS)
def test_unusual_wire_forms_read_as_protobuf_reads_them(payload, copies):
    assert by_us([payload] * copies) == [by_protobuf(payload)] * copies


def test_token_files_are_at_most_a_quarter_larger_than_protobufs():
    random = np.random.default_rng(0)
    for tokens in (random.integers(0, 32000, (50, 512)), random.zipf(1.3, (50, 512)) % 32000):
        tfsynth.write_tfrecord({"t": tokens}, "a.tfrecord", overwrite=True)
        for payload in tfsynth.payloads("a.tfrecord"):
            assert len(payload) <= 1.25 * tf.train.Example.FromString(payload).ByteSize()


def test_feature_lists_suit_tensorflows_sequence_parser():
    source = tfsynth.FromSchema(
        {"n": "int64", "s": {"type": "float32", "length": [0, 2], "steps": [0, 3]}}, size=40
    )
    files = tfsynth.write_tfrecord(source, "a.tfrecord")
    payloads = list(tfsynth.payloads(files))
    context, steps, _ = tf.io.parse_sequence_example(
        payloads, files.feature_spec, files.sequence_feature_spec
    )
    expected = source.records(0, 40)
    assert files.payload == "sequence_example"
    np.testing.assert_array_equal(context["n"], expected["n"])
    assert rows([steps["s"]]) == rows([expected["s"]])


def test_the_framing_matches_the_known_vectors():
    tfsynth.write_tfrecord([b"abc", b""], "a.tfrecord")
    expected = "0300000000000000 b099490e 616263 6e57f121 0000000000000000 29039807 d8ea82a2"
    with open("a.tfrecord", "rb") as file:
        assert file.read() == bytes.fromhex(expected)
