"""The options that shape a batch of file records: ``label``, ``pad`` and ``decode_images``."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tfsynth import arguments, storage
from tfsynth.columns.block import Block, Column, block_length, cut_block, take_block
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.images import ImageDecoder, checked_size, split_images
from tfsynth.files.reader.reader import first_records
from tfsynth.formats.base import Format, RawRecords
from tfsynth.formats.errors import BadRecords, Damage, Mismatch
from tfsynth.formats.fields import StoredField
from tfsynth.formats.layout import Layout
from tfsynth.formats.payloads.base import label_names
from tfsynth.formats.restoring import restore
from tfsynth.schema.structure import arrange, name_parts
from tfsynth.schema.types import TEXT
from tfsynth.sources.info import Info, Input

# A further column until a block is finished: the file, number and offset of each record.
_ORIGIN = "\0origin"
INDICES = "\0indices"  # after its name, the field that holds a sparse field's indices
_SAMPLE_RECORDS = 1000
_FINISHED_BYTES = 8 << 20
_USUAL_IMAGE_BYTES = 1 << 19


class Decoder:
    """Turns stored records into the fields that were asked for, in two steps.

    ``stored`` keeps the records small, for a shuffle buffer. ``finished`` decodes images and pads.
    """

    def __init__(
        self, files: FileReader, label: str | None, pad: Any, decode_images: Any, densify: bool
    ) -> None:
        """Without ``densify``, a sparse field comes as a pair of ragged values and indices."""
        layout, size = _labelled(files.layout, label), checked_size(decode_images)
        fields, self.images = split_images(layout.fields, size or ())
        self.files = files.with_layout(Layout(layout.structure, fields))
        self._paths = files.paths
        self._numbers = {
            storage.absolute(files.placed(shard).path): n for n, shard in enumerate(files.shards)
        }
        if size is not None:
            self._find_images(size)
        fields = fields | {
            name: StoredField(image.type, fields[name].shape + image.shape, key=name)
            for name, image in self.images.items()
        }
        #: The shape of each padded field, with -1 for the longest row of a batch.
        self.padded = self._padded_shapes(fields, pad)
        self._fixed = {} if pad is True else self.padded
        fields |= {
            name: StoredField(fields[name].type, shape, key=name)
            for name, shape in self._fixed.items()
        }
        #: Of the batches, for sinks. A padded field is no feature list any more.
        self.schema = Layout.flat(
            fields | {name: replace(fields[name], feature_list=False) for name in self.padded}
        ).schema
        self.sparse = {name: f.dense_shape for name, f in fields.items() if f.dense_shape}
        self._indexed = [name for name in self.sparse if fields[name].has_indices]
        self._densify, parts = densify, {name: name for name in fields}
        for name in self._indexed:
            shape = self.sparse[name]
            fields[name] = StoredField(fields[name].type, shape if densify else (-1,))
            if not densify:
                fields[name + INDICES] = StoredField("int64", (-1, len(shape)))
                parts[name] = (name, name + INDICES)  # type: ignore[assignment]
        #: What ``finished`` gives.
        self.layout = Layout(arrange(layout.structure, parts), fields)

    @property
    def info(self) -> Info:
        """What the files say of the batches."""
        layout = self.files.layout
        stored_names = name_parts(layout.structure)[1]
        fields = {name: layout.fields[stored] for name, stored in stored_names.items()}
        classes = {name: field.class_names for name, field in fields.items() if field.class_names}
        candidates = label_names(layout.structure) or layout.fields
        labels = [name for name in classes if stored_names[name] in candidates]
        inputs = (
            Input(storage.redacted(path), shard.info and f"crc32c {shard.info.crc32c:08x}")
            for shard in self.files.shards
            for path in [storage.absolute(self.files.placed(shard).path)]
        )
        return Info(
            self.schema,
            stored_names,
            classes,
            labels[0] if len(labels) == 1 else None,
            {name: field.unit for name, field in fields.items() if field.unit},
            inputs=tuple(inputs),
        )

    @property
    def record_bytes(self) -> int:
        """About how much a finished record takes, but for its text and its lists."""
        varying = sum(-1 in self.layout.fields[name].shape for name in self.images)
        return self.layout.record_bytes + varying * _USUAL_IMAGE_BYTES

    def nothing(self) -> Block:
        """A finished block of no records."""
        return restore(self.layout.fields, {}, 0)

    def stored(self, format: Format, records: RawRecords, file: int | np.ndarray) -> Block:
        """The records as they are stored. ``file`` is the number of their shard, or of each's."""
        block = self.files.block(format, records)
        if self.images or self._fixed or self._indexed:
            origin = np.broadcast_arrays(file, records.numbers, records.offsets)
            block[_ORIGIN] = Column(np.stack(origin, axis=1))
        return block

    def blocks(self, runs: Iterable[tuple[Format, RawRecords, Damage]]) -> Iterator[Block]:
        """``stored`` for each run, with errors that name the record."""
        for run in runs:
            file = self._numbers[storage.absolute(run[2].path)]
            decode = functools.partial(self.stored, file=file)
            yield from (block for _, block in self.files.decoded([run], decode))

    def finished(self, block: Block) -> Iterator[Block]:
        """The same records with their images decoded and their rows padded, a few MB at a time."""
        if _ORIGIN not in block:
            yield block
            return
        step = max(1, _FINISHED_BYTES // max(1, self.record_bytes))
        for start in range(0, block_length(block), step):
            yield self._finish(cut_block(block, start, start + step))

    def _finish(self, block: Block) -> Block:
        try:
            done = block | {name: image.column(block[name]) for name, image in self.images.items()}
            done |= {name: _pad(name, done[name], shape) for name, shape in self._fixed.items()}
            for name in self._indexed:
                column = block[name]
                if self._densify:
                    done[name] = densified(column, self.sparse[name])
                elif column.indices is not None:
                    done[name + INDICES] = Column(column.indices, column.splits)
            return {name: done[name] for name in self.layout.fields}
        except BadRecords as bad:
            for file, number, offset in block[_ORIGIN].values[bad.which].tolist():
                damage = self.files.damage(self._paths[file])
                if isinstance(bad, Mismatch):
                    raise damage.differs(bad.problem, number, offset) from None
                damage.report(bad.problem, number, offset)
                damage.warn()
            others = np.delete(np.arange(block_length(block)), bad.which)
        return self._finish(take_block(block, others))

    @functools.cached_property
    def _sample(self) -> Block:
        """The first records of the set."""
        return first_records(self.files, _SAMPLE_RECORDS, _FINISHED_BYTES)

    def _find_images(self, size: tuple[int, ...]) -> None:
        for name, field in self.files.layout.fields.items():
            if field.type in TEXT and name not in self.images:
                files = self._sample[name].values.ravel().tolist()
                if image := ImageDecoder.for_sample(name, files, size):
                    self.images[name] = image
        if not self.images:
            raise ValueError(
                f"decode_images found no field of JPEG or PNG files in {self._paths[0]}. The "
                f"fields are {', '.join(map(repr, self.files.layout.fields))}."
            )

    def _padded_shapes(self, fields: dict[str, StoredField], pad: Any) -> dict[str, tuple]:
        if pad is None or pad is False:
            return {}
        length = -1 if pad is True else arguments.positive(pad=pad)
        shapes = {}
        for name, field in fields.items():
            inner: Iterable[int] = field.shape[1:]
            if field.shape[:1] == (-1,) and -1 in inner and name not in self.images:
                # The steps of a feature list have no stated width, but nearly always just one.
                inner = [size or -1 for size in self._sample[name].dimensions()[1:]]
            if -1 in field.shape and not field.dense_shape:
                shapes[name] = tuple(length if n < 0 else n for n in (field.shape[0], *inner))
        return shapes


def _labelled(layout: Layout, label: str | None) -> Layout:
    if label is None or (isinstance(layout.structure, tuple) and layout.structure[1:] == (label,)):
        return layout
    if label not in layout.fields:
        near = arguments.suggestion(label, layout.fields)
        raise ValueError(f"Unknown field {label!r} for label.{near}")
    if len(layout.fields) == 1:
        raise ValueError(f"label={label!r} is the only field, which leaves no features.")
    return Layout(({name: name for name in layout.fields if name != label}, label), layout.fields)


def too_long(name: str, shape: tuple[int, ...]) -> str:
    """What is wrong with a record that ``pad`` cannot hold."""
    return (
        f"is too long in {name!r}, which is padded to {list(shape)}. Pass a larger pad, or a "
        "schema with the field's shape."
    )


def _pad(name: str, column: Column, shape: tuple[int, ...]) -> Column:
    records, values = len(column), column.values
    places = np.arange(records)  # of each row of the level, in the padded array
    for level, (edges, size) in enumerate(zip(column.splits, shape)):
        lengths = np.diff(edges)
        if (longer := lengths > size).any():
            owner = places[longer][:1] // int(np.prod(shape[:level]))
            raise Mismatch(owner, too_long(name, shape))
        places = np.repeat(places * size - edges[:-1], lengths) + np.arange(edges[-1])
    padded = _zeros((records, *shape), values.dtype)
    padded.reshape(-1, *values.shape[1:])[places] = values
    return Column(padded)


def densified(column: Column, shape: tuple[int, ...]) -> Column:
    """A sparse column as a dense one, with records of this shape."""
    assert column.indices is not None
    dense = _zeros((len(column), *shape), column.values.dtype)
    dense[np.repeat(np.arange(len(column)), column.counts()), *column.indices.T] = column.values
    return Column(dense)


def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.full(shape, b"", object) if dtype.kind == "O" else np.zeros(shape, dtype)
