"""How a field of any type and shape becomes the flat lists that formats store."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfsynth.columns.block import Block, Column
from tfsynth.formats.buffers import Counts, Spans, as_bytes
from tfsynth.formats.payloads import images
from tfsynth.schema.types import TEXT

ENCODINGS = ("raw", "jpeg", "png")
# TFDS has two more encodings: "zlib" is compressed raw bytes, and this suffix on that or on "raw"
# says that the key NAME/value has the array's shape beside it, in NAME/shape.
WITH_SHAPE = "+shape"
FLAT_VALUES = "/ragged_flat_values"  # ends the key of nested lists whose row lengths TFDS named
NO_KIND = np.empty(0, "V1")  # the values of a list that is empty and has no type


@dataclass(frozen=True)
class StoredField:
    """A field, and how a file holds it."""

    type: str
    shape: tuple[int, ...] = ()  # -1 where records differ
    encoding: str = ""  # the type in the file, or one of ENCODINGS
    key: str = ""  # the name in the file
    optional: bool = False  # left out of a record where it is empty
    feature_list: bool = False  # its first dimension is the steps of a SequenceExample
    default: Any = None  # from a schema: the value, or all values, of a record that has none
    class_names: tuple[str, ...] | None = None  # what a label's numbers stand for
    origin: str | None = None  # "PAYLOAD:NAME", if `convert` took it out of another kind of payload
    filled: bool = False  # an absent string is stored as an empty one, with 0 in KEY_present
    unit: str | None = None  # the NumPy type that integers of time count in: "datetime64[us]"
    # A sparse field is a list of values, so its `shape` is (-1,). This is a record's real shape, or
    # (-1,) if the values fill the first places and so need no indices.
    dense_shape: tuple[int, ...] | None = None
    index_keys: tuple[str, ...] | None = None  # if they are not KEY_index_0 and so on
    upright: bool = False  # it holds photos, which are turned by their EXIF when they are decoded
    pad: Any = None  # from a schema: the value that pads a row, if that is not zero

    @property
    def ragged_rank(self) -> int:
        return max((axis + 1 for axis, size in enumerate(self.shape) if size < 0), default=0)

    @property
    def varies(self) -> bool:
        """Whether it can take many more bytes in one record than in another."""
        return self.type in TEXT or -1 in self.shape or self.encoding in images.KINDS

    @property
    def has_indices(self) -> bool:
        """Whether it is sparse, and each value is stored with its place."""
        return self.dense_shape not in (None, (-1,))

    @property
    def extra_keys(self) -> list[str]:
        """The extra lists of integers: row lengths if several dimensions vary, or indices."""
        if self.has_indices:
            axes = range(len(self.dense_shape or ()))
            return list(self.index_keys or (f"{self.key}_index_{axis}" for axis in axes))
        if self.filled:
            return [f"{self.key}_present"]
        if self.shape.count(-1) < 2 or self.feature_list or self.encoding in images.KINDS:
            return []
        if self.encoding.endswith(WITH_SHAPE):
            return [f"{self.key.removesuffix('/value')}/shape"]
        if (name := self.key.removesuffix(FLAT_VALUES)) != self.key:
            return [f"{name}/ragged_row_lengths_{level}" for level in range(self.ragged_rank - 1)]
        return [f"{self.key}_lengths_{level}" for level in range(1, self.ragged_rank)]

    def undecoded(self) -> "StoredField":
        """For images, the field of their files; a video has a list of them. Otherwise itself."""
        if self.encoding not in images.KINDS:
            return self
        return replace(self, type="bytes", shape=self.shape[:-3], encoding="bytes")

    def unplanned(self, payload: str | None) -> "StoredField":
        """The field without the choices that its old format made. Raw bytes by choice stay raw."""
        stays_raw = self.encoding == "raw" and payload != "mxnet"
        if self.origin and self.type in ("float64", "uint64"):  # An Example had no other way.
            stays_raw = False
        encoding, optional = "raw" if stays_raw else "", self.optional or self.filled
        return replace(self, encoding=encoding, optional=optional, filled=False, default=None)


Fields = dict[str, StoredField]


@dataclass(frozen=True)
class Lists:
    """A list of values per record or, with ``steps`` per record, per step."""

    values: Any  # a flat array, or Spans for byte strings
    counts: Counts
    steps: np.ndarray | None = None
    type: str | None = None  # in the file, where small integers are held in a narrower one

    @property
    def kind(self) -> str | None:
        if isinstance(self.values, Spans):
            return "bytes"
        return None if self.values is NO_KIND else self.type or self.values.dtype.name

    def each_count(self, records: int) -> np.ndarray:
        return np.full(records, self.counts) if isinstance(self.counts, int) else self.counts

    def per_record(self, records: int) -> np.ndarray:
        """How many values, or steps, each record has."""
        return self.each_count(records) if self.steps is None else self.steps


def flatten(fields: Fields, block: Block) -> dict[str, Lists]:
    """The lists that store a block, by key."""
    lists = {}
    for name, field in fields.items():
        column = block[name]
        if field.filled:
            lists[field.key], lists[field.extra_keys[0]] = _filled(name, column)
            continue
        lists[field.key] = _flatten(name, field, column)
        if field.has_indices and column.indices is not None:
            for key, places in zip(field.extra_keys, column.indices.T):
                lists[key] = Lists(np.ascontiguousarray(places), column.counts())
            continue
        for level, key in enumerate(field.extra_keys, start=1):
            lists[key] = Lists(np.diff(column.splits[level]), column.counts(0, level))
    return lists


def _filled(name: str, column: Column) -> tuple[Lists, Lists]:
    counts = column.counts()
    if counts.max() > 1:
        raise ValueError(
            f"Field {name!r} is a list of strings in a later record, and this format allows one "
            "string per field. Pass a schema= of the other fields, or use another format."
        )
    strings = np.full(len(counts), b"", object)
    strings[counts > 0] = column.values
    return Lists(Spans.of(strings.tolist()), 1), Lists(counts, 1)


def _flatten(name: str, field: StoredField, column: Column) -> Lists:
    if field.encoding in images.KINDS:
        return Lists(Spans.of(images.encode(name, column, field.encoding)), 1)
    counts: Counts = math.prod(column.values.shape[1:])
    steps = np.diff(column.splits[0]) if field.feature_list else None
    if len(column.splits) > field.feature_list:
        counts = counts * column.counts(field.feature_list)
    values = column.values.reshape(-1)
    if field.type in TEXT:
        return Lists(Spans.of(values.tolist()), counts, steps)
    if field.encoding == "raw":
        rows = len(column) if steps is None else int(steps.sum())
        lengths = np.zeros(rows, np.int64) + counts * values.itemsize
        return Lists(Spans.consecutive(as_bytes(values), lengths), 1, steps)
    stored = np.dtype(field.encoding)
    if stored.kind == "f":
        return Lists(values.astype(stored, copy=False), counts, steps)
    if values.size and not np.can_cast(values.dtype, stored):
        for extreme in (int(values.min()), int(values.max())):
            if not np.iinfo(stored).min <= extreme <= np.iinfo(stored).max:
                raise ValueError(
                    f"Field {name!r} holds {extreme:,}, and this format stores it as {stored}. "
                    f"Pass encoding={{{name!r}: 'raw'}} to store its bytes instead."
                )
    return Lists(values, counts, steps)
