import ast
import json
import re
import shlex
import struct

import numpy as np
import pytest
import tensorflow as tf
from scipy import sparse, stats

import tfsynth
from tests.files.records import TARGETS, ids_in, numbered, rows
from tfsynth.adapters import shuffle
from tfsynth.cli import main


def save_examples(path, records):
    payloads = []
    for record in records:
        example = tf.train.Example()
        for key, values in record.items():
            kind = "bytes_list" if isinstance(values[0], bytes) else "int64_list"
            getattr(example.features.feature[key], kind).value.extend(values)
        payloads.append(example.SerializeToString())
    tfsynth.write(payloads, path, manifest=False)


DETECTION = [
    {"image/id": [1], "image_id": [5], "it's": [0], "object/text": [b"cat"]},
    {"image/id": [2], "image_id": [6], "it's": [0], "object/text": [b"cat", b"dog"]},
]
KEPT = {"image/id": [1, 2], "image_id": [5, 6], "it's": [0, 0]}


@pytest.mark.parametrize("listed", [False, True])
def test_a_refusal_for_mindrecord_gives_the_options_that_get_past_it(listed):
    save_examples("a.tfrecord", DETECTION)
    source = tfsynth.convert("a.tfrecord", "b.tfrecord") if listed else "a.tfrecord"
    with pytest.raises(ValueError, match=r"'image/id'.*'object/text', which is a list") as error:
        tfsynth.convert(source, "a.mindrecord")
    advice = re.findall(r"^  (\w+)=(.*)", str(error.value), re.M)
    tfsynth.convert(source, "a.mindrecord", **{k: ast.literal_eval(v) for k, v in advice})
    assert rows(tfsynth.read("a.mindrecord")) == KEPT


def test_the_command_gives_those_options_as_flags(capsys):
    save_examples("a.tfrecord", DETECTION)
    command = ["convert", "a.tfrecord", "a.mindrecord"]
    with pytest.raises(SystemExit, match="1"):
        main(command)
    flags = shlex.split(capsys.readouterr().err.partition("pass:")[2])
    with pytest.raises(SystemExit, match="0"):
        main(command + flags)
    assert rows(tfsynth.read("a.mindrecord")) == KEPT


def test_write_and_convert_describe_their_files_as_json(capsys):
    for command, paths, finished in [
        ("write bits --size 6 --shards 2 --only 1 a.rec", ["a-00001-of-00002.rec"], False),
        ("write bits --size 3 b.rec", ["b.rec"], True),
        ("convert b.rec c.tfrecord", ["c.tfrecord"], True),
    ]:
        with pytest.raises(SystemExit, match="0"):
            main([*command.split(), "--json"])
        found = json.loads(capsys.readouterr().out)
        assert (found["paths"], found["records"], found["finished"]) == (paths, 3, finished)


def test_a_string_that_some_records_lack_passes_through_mindrecord():
    records = [{"id": [0], "text": [b"north"]}, {"id": [1]}, {"id": [2], "text": [b""]}]
    save_examples("a.tfrecord", records)
    tfsynth.convert("a.tfrecord", "a.mindrecord")
    tfsynth.convert("a.mindrecord", "b.tfrecord")
    assert rows(tfsynth.read("a.mindrecord"))["text"] == [[b"north"], [], [b""]]
    before, after = (
        list(map(tf.train.Example.FromString, tfsynth.payloads(name)))
        for name in ("a.tfrecord", "b.tfrecord")
    )
    assert after == before
    tfsynth.convert("a.tfrecord", "bare.mindrecord", manifest=False)
    bare = rows(tfsynth.read("bare.mindrecord"))
    assert (bare["text"], bare["text_present"]) == ([b"north", b"", b""], [1, 0, 1])


OPAQUE = [b"\x09" + struct.pack("<d", 1.5 + number) for number in range(3)]
MXNET = [struct.pack("<IfQQ", 0, n, 2**62 + n, 7) + b"\xff\xd8\xff\xe0body" for n in range(3)]
MXNET_LISTS = [struct.pack(f"<IfQQ{n}f", n, 0, n, 0, *range(n)) + b"body" for n in (2, 3, 4)]


def assert_comes_back(source, other):
    renames = {"features/values": "x", "label/values": "y"}
    is_renamed = other == "mindrecord" and "label/values" in tfsynth.inspect(source).schema
    tfsynth.convert(source, f"via.{other}", names=renames if is_renamed else None)
    back = tfsynth.convert(f"via.{other}", "back.rec")
    assert list(tfsynth.payloads(back)) == list(tfsynth.payloads(source))


@pytest.mark.parametrize("other", ["tfrecord", "mindrecord"])
@pytest.mark.parametrize("payloads", [OPAQUE, MXNET, MXNET_LISTS], ids=["opaque", "mxnet", "lists"])
def test_foreign_payloads_come_back_from_another_format_as_they_were(payloads, other):
    tfsynth.write(payloads, "a.rec", manifest=False)
    assert_comes_back("a.rec", other)


@pytest.mark.parametrize("other", ["tfrecord", "mindrecord"])
@pytest.mark.parametrize("manifest", [False, True])
@pytest.mark.parametrize("payload", ["protobuf", "mxnet"])
def test_our_own_payloads_come_back_too(payload, manifest, other):
    data = np.arange(12.0).reshape(4, 3) / 7, np.arange(4, dtype="int32")
    tfsynth.write(data, "a.rec", payload=payload, manifest=manifest)
    assert_comes_back("a.rec", other)


@pytest.mark.parametrize("manifest", [False, True])
def test_sparse_tensors_come_back_sparse(manifest):
    matrix = sparse.csr_array(np.float32([[0, 2, 0, 3], [0, 0, 0, 0], [1, 0, 0, 0]]))
    tfsynth.write((matrix, np.float32([0, 1, 0])), "a.rec", payload="protobuf", manifest=manifest)
    assert_comes_back("a.rec", "tfrecord")


@pytest.mark.parametrize("target", TARGETS)
def test_a_shuffle_is_the_same_permutation_whatever_fits_in_memory(monkeypatch, target):
    tfsynth.write(numbered(3000), "a.tfrecord.gz", shards=3)
    order = ids_in(tfsynth.convert("a.tfrecord.gz", target, shuffle=True, seed=5))
    assert sorted(order) == list(range(3000))
    assert abs(stats.spearmanr(order, range(3000)).statistic) < 0.06
    monkeypatch.setattr(shuffle, "MEMORY_BYTES", 1000)
    options = {"shuffle": True, "overwrite": True, "shards": 2}
    assert ids_in(tfsynth.convert("a.tfrecord.gz", target, seed=5, **options)) == order
    assert ids_in(tfsynth.convert("a.tfrecord.gz", target, seed=6, **options)) != order


def test_a_schema_gives_raw_bytes_their_type():
    values = np.arange(6, dtype="<u2").reshape(2, 3)
    save_examples("a.tfrecord", [{"x": [row.tobytes()], "other": [1]} for row in values])
    schema = {"x": {"type": "uint16", "shape": [3]}}
    files = tfsynth.convert("a.tfrecord", "b.tfrecord", schema=schema)
    assert rows(tfsynth.read(files)) == {"x": values.tolist()}


def test_a_list_of_files_in_several_formats_is_converted_by_its_fields():
    paths = ["a.tfrecord", "b.mindrecord"]
    for number, path in enumerate(paths):
        tfsynth.write(numbered(3, 3 * number), path, manifest=False)
    assert ids_in(tfsynth.convert(paths, "all.tfrecord")) == list(range(6))
