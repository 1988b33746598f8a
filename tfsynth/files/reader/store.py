"""Record files that can seek, as a store."""

import functools
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from tfsynth.columns.block import Block, Column
from tfsynth.columns.field import Fields
from tfsynth.files.reader.decoder import Decoder
from tfsynth.files.reader.discovery import Finder
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.indexed import IndexedFiles
from tfsynth.formats.layout import RAW_LAYOUT, Layout
from tfsynth.sources.info import Info
from tfsynth.stored.holdout import Holdout, StoredFile
from tfsynth.stored.rows import Rows
from tfsynth.stored.store import Store


class RecordStore(Store):
    """The store behind ``Records``, and behind ``read`` where that needs random access."""

    def __init__(
        self, indexed: IndexedFiles, decoder: Decoder, written: Fields | None, densify: bool
    ) -> None:
        """``written`` are the fields as the files hold them, unless an option changes those.

        ``densify`` is whether a batch will have the sparse fields dense.
        """
        self._indexed, self._decoder, self._reader = indexed, decoder, decoder.files
        self._written = written
        self.count, self.layout, self.info = len(indexed), decoder.layout, decoder.info
        sparse = (field for field in self.layout.fields.values() if field.has_indices)
        dense = Layout.flat({f.key: replace(f, shape=f.dense_shape or ()) for f in sparse})
        self.record_bytes = max(
            indexed.record_bytes, decoder.record_bytes + densify * dense.record_bytes
        )

    def take(self, rows: np.ndarray) -> Block:
        return self._indexed.take(rows, self._reader, self._decoder.blocks)

    def finished(self, block: Block) -> Block:
        return self._decoder.finish(block)

    def take_field(self, name: str, rows: np.ndarray) -> Column:
        if name in self._decoder.images or name in self._decoder.paddings:
            return super().take_field(name, rows)
        return self._indexed.take(rows, self._reader, self._reader.only(name).blocks)[name]

    @functools.cached_property
    def files(self) -> Sequence[StoredFile]:
        finder = Finder()
        return [
            StoredFile(shard.path, len(rows), finder.unit(shard.location), rows.start)
            for shard, rows in zip(self._reader.shards, self._indexed.ranges)
        ]

    def rows_of(self, split: str, holdout: Holdout) -> Rows:
        if not (dataset := self._reader.split):
            return super().rows_of(split, holdout)
        if holdout.share:
            raise ValueError(
                f"{dataset.folder} is a TFDS dataset, which has splits of its own. Leave holdout "
                'out, and pick one with split, such as "train[:80%]".'
            )
        return Rows(range(self.count))

    def for_sink(self, payloads: Container[str | None]) -> Store:
        payload = self._reader.payload
        if self._written and payload in payloads:
            return _Payloads(
                self._indexed, self._reader, Layout(self.layout.structure, self._written)
            )
        other = RecordStore(self._indexed, self._decoder, None, densify=False)
        fields = {name: field.unplanned(payload) for name, field in self.layout.fields.items()}
        other.layout = Layout(self.layout.structure, fields)
        return other


class _Payloads(Store):
    """The records' own bytes."""

    layout = RAW_LAYOUT

    def __init__(self, indexed: IndexedFiles, reader: FileReader, contents: Layout) -> None:
        self._indexed, self._reader = indexed, reader
        self.count, self.info, self.record_bytes = len(indexed), Info(), indexed.record_bytes
        self.payload, self.contents = reader.payload, contents

    def take(self, rows: np.ndarray) -> Block:
        return self._indexed.take(rows, self._reader, self._reader.payload_blocks)
