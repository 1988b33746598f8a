"""ArrayRecord, beside Google's own reader and writer. Grain and TFDS are in tests/interop."""

import io
import pickle
from pathlib import Path

import pytest
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

import tfsynth
from tests.files.records import contents, ids_in, numbered, rows
from tfsynth import CorruptRecordError


def save(path, payloads, options):
    writer = ArrayRecordWriter(path, options)
    for payload in payloads:
        writer.write(payload)
    writer.close()


def test_the_packages_reader_gets_the_examples_and_every_write_the_same_bytes():
    expected = list(tfsynth.payloads(tfsynth.write(numbered(50), "a.tfrecord")))
    files = tfsynth.write(numbered(50), "one/a.array_record", shards=2)
    readers = list(map(ArrayRecordReader, files.paths))
    assert [payload for reader in readers for payload in reader.read_all()] == expected
    assert "group_size:1," in readers[0].writer_options_string()
    tfsynth.write(numbered(50), "two/a.array_record", shards=2)
    assert contents("one") == contents("two")
    assert (tfsynth.validate("one").format, ids_in("one")) == ("arrayrecord", list(range(50)))


@pytest.mark.parametrize("options", ["", "group_size:1,uncompressed", "group_size:7,brotli"])
def test_the_packages_files_are_read_in_any_order_whatever_their_name(options):
    payloads = list(tfsynth.payloads(tfsynth.write(numbered(90), "a.tfrecord")))
    for name, own in (("one", payloads[:60]), ("empty", []), ("two", payloads[60:])):
        save(name, own, options)
    paths = ["one", "empty", "two"]
    assert list(tfsynth.payloads(tfsynth.convert(paths, "copy.rec"))) == payloads
    source = pickle.loads(pickle.dumps(tfsynth.Records(paths).select([88, 3, 3, 60, 59])))
    assert source[0]["id"].tolist() == [88, 3, 3, 60, 59]


def test_pipes_and_urls_pass_through_a_local_copy(tmp_path):
    tfsynth.write([b"a", b"", b"c"], pipe := io.BytesIO(), format="arrayrecord")
    assert list(tfsynth.payloads(io.BytesIO(pipe.getvalue()))) == [b"a", b"", b"c"]
    url = f"memory://{tmp_path.name}/a.array_record"
    tfsynth.write(numbered(5), url)
    assert sorted(rows(tfsynth.read(url, shuffle=True))["id"]) == list(range(5))
    with pytest.raises(ValueError, match=r"Use read\(\), or make a plain copy"):
        tfsynth.Records(url)


def test_a_changed_record_is_named_or_skipped_and_a_cut_file_is_noticed():
    payloads = [b"\xffvalue%02d" % n for n in range(40)]
    save("a.array_record", payloads, "group_size:1,uncompressed")
    data = Path("a.array_record").read_bytes()
    Path("a.array_record").write_bytes(data.replace(b"value17", b"valuE17"))
    for reading in (
        tfsynth.validate,
        lambda path: tfsynth.Records(path, schema={"payload": "bytes"})[0],
    ):
        with pytest.raises(CorruptRecordError, match=r"^a\.array_record: record 17 is damaged"):
            reading("a.array_record")
    with pytest.warns(UserWarning, match="Skipped 1 "):
        found = list(tfsynth.payloads("a.array_record", on_error="skip"))
    assert found == payloads[:17] + payloads[18:]
    for size in (20, len(data) // 2, len(data) - 1):
        Path("a.array_record").write_bytes(data[:size])
        for reading in (tfsynth.validate, tfsynth.Records):
            with pytest.raises(CorruptRecordError, match=r"^a\.array_record: is cut short"):
                reading("a.array_record")
