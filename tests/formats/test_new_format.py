"""The recipe in docs/architecture.md: a subclass of Format and an entry in FORMATS are enough."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import tfsynth
from tests.files.records import ids_in, rows
from tfsynth.columns.block import block_length
from tfsynth.formats import registry
from tfsynth.formats.base import Format
from tfsynth.formats.buffers import Spans
from tfsynth.formats.fields import Lists
from tfsynth.formats.records import RawRecords
from tfsynth.formats.storing import flatten


@dataclass(frozen=True)
class Toy(Format):
    """A magic word, a line of JSON with the keys, and then rows of int64."""

    name = "toy"
    suffixes = (".toy",)

    order: str = "<"
    keys: tuple = ()  # from the header of the file that is being read

    @staticmethod
    def recognises(head):
        return head.startswith(b"TOY!")

    def plan(self, fields, structure, preview):
        if any(field.type != "int64" or field.shape for field in fields.values()):
            raise ValueError("A toy file holds only single int64 values.")
        return {name: replace(field, key=name, encoding="int64") for name, field in fields.items()}

    def record_bytes(self, fields, block):
        return np.full(block_length(block), 8 * len(fields))

    def write(self, fields, blocks, destination):
        destination.file.write(b"TOY!" + json.dumps([self.order, *fields]).encode().ljust(60))
        for block in blocks:
            table = np.stack([each.values for each in flatten(fields, block).values()], axis=1)
            destination.file.write(table.astype(f"{self.order}i8").tobytes())

    def opened(self, stream, path):
        stream.seek(0)
        order, *keys = json.loads(stream.read(64)[4:])
        return Toy(order, tuple(keys))

    def scan(self, stream, damage):
        size, done = 8 * len(self.keys), 0
        while data := stream.read(1024 * size):
            places = np.arange(len(data) // size)
            if len(places):
                spans = Spans(data, places * size, np.full(len(places), size))
                yield RawRecords((spans,), done + places, 64 + (done + places) * size)
            done += len(places)
            if len(data) % size:
                damage.report("is cut short.", done, 64 + done * size)

    @property
    def codec(self):
        return Rows(self.order, self.keys)


@dataclass
class Rows:
    order: str
    keys: tuple

    @property
    def declared(self):
        return dict.fromkeys(self.keys, ("int64", ()))

    def recognises(self, rows):
        return True

    def decode(self, rows):
        values = np.frombuffer(b"".join(rows.to_list()), f"{self.order}i8")
        columns = values.astype(np.int64).reshape(len(rows), -1).T
        return {key: Lists(column, 1) for key, column in zip(self.keys, columns)}


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(registry.FORMATS, "toy", Toy)


DATA = {"id": np.arange(3000), "y": np.arange(3000) % 3}


@pytest.mark.parametrize("manifest", [True, False])
def test_it_is_sharded_found_read_and_validated(manifest):
    tfsynth.write(DATA, "data/a.toy", shard_size=20_000, order=">", manifest=manifest)
    files = tfsynth.validate("data")
    assert (files.format, files.records, len(files.paths)) == ("toy", 3000, 3)
    assert rows(tfsynth.read("data/a.toy")) == {key: value.tolist() for key, value in DATA.items()}


def test_it_converts_both_ways_and_is_known_by_its_content(cli):
    tfsynth.write(DATA, "a.mindrecord")
    assert cli("convert", "a.mindrecord", "b.toy", "--no-manifest")[0] == 0
    os.rename("b.toy", "unnamed")
    assert ids_in(tfsynth.convert("unnamed", "c.tfrecord")) == [*range(3000)]


def test_it_is_committed_and_checked_like_any_other():
    tfsynth.write(DATA, "a.toy")
    with pytest.raises(FileExistsError):
        tfsynth.write(DATA, "a.toy")
    with pytest.raises(ValueError, match="only single int64"):
        tfsynth.write({"x": [0.5]}, "a.toy", overwrite=True)
    Path("a.toy").write_bytes(Path("a.toy").read_bytes()[:-1] + b"\1")
    with pytest.raises(tfsynth.CorruptRecordError, match="checksum"):
        tfsynth.validate("a.toy")
