"""The options that shape a batch of file records: ``label``, ``pad`` and ``decode_images``."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfsynth import arguments, storage
from tfsynth.columns.block import Block, Column, block_length, cut_block, take_block
from tfsynth.columns.field import IMAGE_ENCODINGS, Fields, StoredField
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.padding import Padding, checked_lengths
from tfsynth.formats.errors import MAX_DENSE_BYTES, BadRecords
from tfsynth.formats.layout import Layout
from tfsynth.formats.pixels import ImageDecoder
from tfsynth.formats.records import RawRecords
from tfsynth.schema.structure import arrange, name_parts
from tfsynth.schema.types import TEXT, numpy_type
from tfsynth.sources.info import Info, Input
from tfsynth.stored.layouts import labelled, layout_info

# A further column until a block is finished: the file, number and offset of each record.
_ORIGIN = "\0origin"
_SAMPLE_RECORDS = 1000
_FINISHED_BYTES = 8 << 20
_USUAL_IMAGE_BYTES = 1 << 19


class Decoder:
    """Turns stored records into the fields that were asked for, in two steps.

    ``stored`` keeps the records small, for a shuffle buffer. ``finished`` decodes images and pads.
    """

    def __init__(
        self, files: FileReader, label: str | None, pad: Any, truncate: bool, decode_images: Any
    ) -> None:
        layout, size = labelled(files.layout, label), _checked_size(decode_images)
        names = name_parts(layout.structure)[1] | {name: name for name in layout.fields}
        lengths = checked_lengths(pad, arguments.flag(truncate=truncate), names)
        fields = {name: field.undecoded() for name, field in layout.fields.items()}
        self.images = {
            name: ImageDecoder.for_field(name, field, size or ())
            for name, field in layout.fields.items()
            if field.encoding in IMAGE_ENCODINGS
        }
        for name in lengths if isinstance(pad, Mapping) else ():
            # Its lists may all be equally long, or seem so in a sample.
            field, is_file = fields[name], name in self.images or size is not None
            if -1 not in field.shape and not (field.type in TEXT and is_file):
                fields[name] = replace(field, shape=(-1, *field.shape[1:]))
        self.files = files.with_layout(Layout(layout.structure, fields))
        if size is not None:
            self._find_images(size)
        fields = fields | {
            name: StoredField(image.type, fields[name].shape + image.shape, key=name)
            for name, image in self.images.items()
        }
        self.paddings = {
            name: Padding.of(
                name, self._measured(name, fields[name]), files.schema.get(name), length, truncate
            )
            for name, length in lengths.items()
            if -1 in fields[name].shape and not fields[name].dense_shape
        }
        self._fixed = {name: each for name, each in self.paddings.items() if each.is_fixed}
        #: What ``finished`` gives. Padding to the longest row has to wait for the batch.
        self.layout = Layout(layout.structure, fields | _padded(fields, self._fixed))

    @property
    def info(self) -> Info:
        """What the files say of the batches."""
        fields = self.layout.fields | _padded(self.layout.fields, self.paddings)
        inputs = (Input(storage.redacted(s.location), s.version) for s in self.files.shards)
        return replace(layout_info(Layout(self.layout.structure, fields)), inputs=tuple(inputs))

    @property
    def record_bytes(self) -> int:
        """About how much a finished record takes, but for its text and its lists."""
        varying = sum(-1 in self.layout.fields[name].shape for name in self.images)
        return self.layout.record_bytes + varying * _USUAL_IMAGE_BYTES

    def check_batch(self, records: int, densify: bool) -> None:
        """Refuse a batch that would exhaust memory. ``densify`` is for sparse fields."""
        fields = self.layout.fields
        grown = {name: fields[name].shape for name in (*self._fixed, *self.images)}
        if densify:
            grown |= {name: f.dense_shape or () for name, f in fields.items() if f.has_indices}
        for name, shape in grown.items():
            size = records * math.prod(shape) * numpy_type(fields[name].type).itemsize
            if size > MAX_DENSE_BYTES and -1 not in shape:
                fix = "Pass a smaller batch_size, pad or size of images."
                if fields[name].has_indices:
                    fix = "Use read(), which keeps it sparse, or a smaller batch_size."
                raise ValueError(
                    f"A batch of {name!r} would be {fields[name].type}{[records, *shape]}, which "
                    f"takes {size / 2**30:,.1f} GiB; the limit is 2 GiB. {fix}"
                )
        if records > (most := arguments.MAX_BATCH_BYTES // max(1, self.layout.record_bytes)):
            raise ValueError(
                f"A batch may take 8 GiB, so batch_size must be at most {most:,} here."
            )

    def blocks(self, runs: Iterable[RawRecords]) -> Iterator[Block]:
        """The records as they are stored."""
        for records, block in self.files.decoded(runs, self.files.block):
            if self.images or self._fixed:
                origin = np.stack([records.files, records.numbers, records.offsets], axis=1)
                block[_ORIGIN] = Column(origin)
            yield block

    def finished(self, block: Block) -> Iterator[Block]:
        """The same records with their images decoded and their rows padded, a few MB at a time."""
        if _ORIGIN not in block:
            yield block
            return
        step = max(1, _FINISHED_BYTES // max(1, self.record_bytes))
        for start in range(0, block_length(block), step):
            yield self.finish(cut_block(block, start, start + step))

    def finish(self, block: Block) -> Block:
        """The same for a whole block at once."""
        owners = np.arange(block_length(block))
        try:
            done = block | {n: image.column(block[n], owners) for n, image in self.images.items()}
            done |= {name: padding.column(done[name]) for name, padding in self._fixed.items()}
            return {name: done[name] for name in self.layout.fields}
        except BadRecords as bad:
            damage = self.files.damage("")
            for file, number, offset in block[_ORIGIN].values[bad.which].tolist():
                damage.reject(bad, self.files.paths[file], number, offset)
            damage.warn()
            others = np.delete(owners, bad.which)
        return self.finish(take_block(block, others))

    def in_graph(self, stored: dict[str, Any]) -> Any:
        """A batch out of the tensors of its stored fields, in TensorFlow operations."""
        done = stored | {name: image.in_graph(stored[name]) for name, image in self.images.items()}
        done |= {name: padding.in_graph(done[name]) for name, padding in self.paddings.items()}
        return arrange(self.layout.structure, done)

    @functools.cached_property
    def _sample(self) -> Block:
        return self.files.first(_SAMPLE_RECORDS, _FINISHED_BYTES)

    def _find_images(self, size: tuple[int, ...]) -> None:
        for name, field in self.files.layout.fields.items():
            if field.type in TEXT and name not in self.images:
                files = self._sample[name].values.ravel().tolist()
                if image := ImageDecoder.for_sample(name, field, files, size):
                    self.images[name] = image
        if not self.images:
            raise ValueError(
                f"decode_images found no field of image files in {self.files.paths[0]}. The "
                f"fields are {', '.join(map(repr, self.files.layout.fields))}."
            )

    def _measured(self, name: str, field: StoredField) -> StoredField:
        """The steps of a feature list have no stated width, but nearly always just one."""
        stored = self.files.layout.fields[name].shape
        if stored[:1] != (-1,) or -1 not in stored[1:]:
            return field
        widths = (size or -1 for size in self._sample[name].dimensions()[1:])
        return replace(field, shape=(-1, *widths, *field.shape[len(stored) :]))


def _padded(fields: Fields, paddings: dict[str, Padding]) -> Fields:
    return {
        name: StoredField(
            old.type, each.shape, "", name, class_names=old.class_names, unit=old.unit
        )
        for name, each in paddings.items()
        for old in [fields[name]]
    }


def _checked_size(decode_images: Any) -> tuple[int, ...] | None:
    """None to leave images as files, ``()`` to keep their sizes, or the size that was asked for."""
    if isinstance(decode_images, bool | np.bool_):
        return () if decode_images else None
    if not isinstance(decode_images, tuple | list) or len(decode_images) not in (2, 3):
        raise TypeError(
            "decode_images must be True, False, (height, width) or (height, width, channels); got "
            f"{decode_images!r}."
        )
    size = tuple(arguments.positive(decode_images=side) for side in decode_images)
    if size[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"The channels in decode_images must be 1, 3 or 4; got {size[2]}.")
    return size
