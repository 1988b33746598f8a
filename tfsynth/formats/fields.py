"""How a field of any type and shape becomes the flat lists that formats store, and comes back."""

import contextlib
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfsynth.arguments import MAX_RECORD_BYTES
from tfsynth.formats.buffers import Counts, Spans, as_bytes, bounds, cast, common, per_row
from tfsynth.formats.columns import Block, Column, objects
from tfsynth.formats.errors import BadRecords, Mismatch, mismatch
from tfsynth.formats.payloads import images, tensors
from tfsynth.schema.types import TEXT, numpy_type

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

    @property
    def ragged_rank(self) -> int:
        return max((axis + 1 for axis, size in enumerate(self.shape) if size < 0), default=0)

    @property
    def varies(self) -> bool:
        """Whether it can take many more bytes in one record than in another."""
        return self.type in TEXT or -1 in self.shape or self.encoding in images.KINDS

    @property
    def length_keys(self) -> list[str]:
        """The extra lists that hold row lengths, needed when several dimensions vary."""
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
            lists[field.key], lists[field.length_keys[0]] = _filled(name, column)
            continue
        lists[field.key] = _flatten(name, field, column)
        for level, key in enumerate(field.length_keys, start=1):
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


def restore(fields: Fields, lists: Mapping[str, Lists], records: int) -> Block:
    """The block that these lists store. Raises ``BadRecords`` for those that do not fit."""
    return {name: _restore(field, lists, records) for name, field in fields.items()}


def _restore(field: StoredField, lists: Mapping[str, Lists], records: int) -> Column:
    stored = lists.get(field.key)
    if stored is None:
        none = np.zeros(records, np.int64)
        stored = Lists(NO_KIND, none[:0], none) if field.feature_list else Lists(NO_KIND, none)
    if field.feature_list != (stored.steps is not None):
        kinds = ("a plain feature", "a feature list")[:: 1 if field.feature_list else -1]
        problem = f"has {field.key!r} as {kinds[0]}, not {kinds[1]}."
        mismatch(None, np.ones(records, bool), problem)
    if stored.steps is not None:
        owners = np.repeat(np.arange(records), stored.steps)
        inner = _restore_rows(replace(field, shape=field.shape[1:]), stored, owners, [])
        return Column(inner.values, (bounds(stored.steps), *inner.splits))
    lengths = [
        _restore(StoredField("int64", (-1,), "int64", key), lists, records)
        for key in field.length_keys
    ]
    if field.filled:
        kept = lengths[0].values > 0
        stored, lengths = Lists(stored.values[kept], kept.astype(np.int64)), []
    if field.default is not None and not (present := stored.each_count(records) > 0).all():
        return _with_default(field, stored, present)
    return _restore_rows(field, stored, np.arange(records), lengths)


def _with_default(field: StoredField, stored: Lists, present: np.ndarray) -> Column:
    given = field.default if isinstance(field.default, tuple) else (field.default,)
    if field.type in TEXT:
        default = objects([text.encode() if isinstance(text, str) else text for text in given])
    else:
        default = np.array(given, numpy_type(field.type))
    shape = [abs(size) for size in field.shape]
    absent = Column.from_array(np.resize(default, (1, *shape)), field.ragged_rank)
    counts = stored.each_count(len(present))[present]
    found = _restore_rows(field, replace(stored, counts=counts), np.flatnonzero(present), [])
    return Column.concatenate([absent, found]).take(np.cumsum(present) * present)


def _restore_rows(
    field: StoredField, stored: Lists, owners: np.ndarray, lengths: list[Column]
) -> Column:
    counts = stored.each_count(len(owners))
    if field.encoding in images.KINDS:
        return _images(field, stored, owners)
    if field.encoding.startswith("zlib") and stored.kind == "bytes":
        stored = replace(stored, values=_decompressed(field, stored.values, owners.repeat(counts)))
    if field.encoding.endswith(WITH_SHAPE):
        return _with_shapes(replace(field, encoding="raw"), stored, owners, lengths[0])
    if field.encoding == "zlib":
        field = replace(field, encoding="raw")
    if found := _serialized_tensors(field, stored, counts):
        return _of_tensors(field, found, owners, counts)
    values, counts = _typed(field, stored, owners, counts)
    rank, known = field.ragged_rank, math.prod(size for size in field.shape if size >= 0)
    if not rank:
        _require_counts(field, owners, counts, counts != known, f"{known:,}")
        return Column(values.reshape(len(owners), *field.shape))
    inner = field.shape[rank:]
    if lengths:
        splits = _nested_splits(field, lengths, counts // max(math.prod(inner), 1))
        known = math.prod(inner)
    uneven = counts % known != 0 if known else counts != 0
    _require_counts(field, owners, counts, uneven, f"a multiple of {known:,}")
    if not lengths:
        shape = np.array(field.shape)
        return _shaped(field, values, np.where(shape < 0, counts[:, None] // max(known, 1), shape))
    return Column(values.reshape(splits[-1][-1], *inner), tuple(splits))


def _images(field: StoredField, stored: Lists, owners: np.ndarray) -> Column:
    files, image = (
        _restore_rows(field.undecoded(), stored, owners, []),
        replace(field, shape=field.shape[-3:]),
    )
    counts = stored.each_count(len(owners))
    pixels = images.decode(
        field.key,
        files.values.ravel().tolist(),
        image.shape,
        image.ragged_rank,
        field.type,
        owners.repeat(counts),
    )
    if len(field.shape) < 4:
        return pixels
    if not field.ragged_rank:
        return Column(pixels.values.reshape(len(owners), *field.shape))
    return Column(pixels.values, (bounds(counts), *pixels.splits))


def _decompressed(field: StoredField, strings: Spans, owners: np.ndarray) -> Spans:
    found = []
    for owner, data in zip(owners, strings.to_list()):
        stream = zlib.decompressobj()
        with contextlib.suppress(zlib.error):
            found.append(stream.decompress(data, MAX_RECORD_BYTES))
        if not stream.eof:
            raise BadRecords(np.array([owner]), f"has damaged zlib data in {field.key!r}.")
    return Spans.of(found)


def _with_shapes(field: StoredField, stored: Lists, owners: np.ndarray, sizes: Column) -> Column:
    values, counts = _typed(field, stored, owners, stored.each_count(len(owners)))
    problem, expected = f"has a shape that does not fit {field.key!r}.", np.array(field.shape)
    mismatch(owners, sizes.counts() != len(expected), problem)
    shapes = sizes.values.reshape(-1, len(expected))
    mismatch(owners, ~_fitting(shapes, expected) | (shapes.prod(1, float) != counts), problem)
    return _shaped(field, values, shapes)


def _fitting(shapes: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Which shapes fit. An empty array may not claim more rows than memory holds."""
    fits = np.where(expected < 0, shapes >= 0, shapes == expected).all(axis=1)
    return fits & (np.maximum(shapes, 1).prod(1, float) <= MAX_RECORD_BYTES)


def _shaped(field: StoredField, values: np.ndarray, shapes: np.ndarray) -> Column:
    """Flat values as rows of these shapes, which fit the field's."""
    splits, rows = [], np.ones(len(shapes), np.int64)
    for sizes in shapes.T[: field.ragged_rank]:
        splits.append(bounds(np.repeat(sizes, rows)))
        rows = rows * sizes
    return Column(values.reshape(rows.sum(), *field.shape[field.ragged_rank :]), tuple(splits))


def _serialized_tensors(
    field: StoredField, stored: Lists, counts: np.ndarray
) -> tensors.Tensors | None:
    """The lists as tensors, if each is one, unless the schema suits their plain bytes."""
    if field.encoding or stored.kind != "bytes" or counts.max(initial=0) != 1:
        return None
    if field.type in TEXT:
        plain = field.shape in ((), (1,))
    else:
        size = math.prod(field.shape) * numpy_type(field.type).itemsize
        plain = -1 not in field.shape and bool((stored.values.lengths == size).all())
    found = None if plain else tensors.parse(stored.values)
    return None if found and field.type in TEXT and found.type != "string" else found


def _of_tensors(
    field: StoredField, found: tensors.Tensors, owners: np.ndarray, counts: np.ndarray
) -> Column:
    filled, expected = owners[counts > 0], np.array(field.shape, np.int64)
    given = tensors.shapes(found, len(field.shape))
    wrong = (found.ranks > len(expected)) | ~_fitting(given, expected)
    wrong |= found.type != ("string" if field.type in TEXT else field.type)
    if wrong.any():
        start = found.ranks[: wrong.argmax()].sum()
        shape = found.sizes[start : start + found.ranks[wrong.argmax()]].tolist()
        raise Mismatch(
            np.unique(filled[wrong]),
            f"has a serialized {found.type}{shape} tensor in {field.key!r}, not "
            f"{field.type}{list(field.shape)}.",
        )
    if not field.ragged_rank:
        _require_counts(field, owners, counts, counts != 1, "a tensor")
    shapes = np.tile(np.maximum(expected, 0), (len(owners), 1))
    shapes[counts > 0] = given
    return _shaped(field, found.values, shapes)


def _nested_splits(field: StoredField, lengths: list[Column], rows: np.ndarray) -> list[np.ndarray]:
    problem = f"has row lengths that do not add up for {field.key!r}."
    for level in reversed(lengths):
        owners = np.repeat(np.arange(len(level)), level.counts())
        mismatch(owners, (level.values < 0) | (level.values >= 1 << 31), problem)
        mismatch(None, np.diff(bounds(level.values)[level.splits[0]]) != rows, problem)
        rows = level.counts()
    return [lengths[0].splits[0], *(bounds(level.values) for level in lengths)]


def _typed(
    field: StoredField, stored: Lists, owners: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    dtype, values = numpy_type(field.type), stored.values
    if not len(values):
        return np.empty(0, dtype), counts
    if field.type in TEXT:
        _require_kind(field, stored.kind == "bytes", stored, owners, counts)
        return objects(values.to_list()), counts
    if stored.kind == "bytes":
        _require_kind(field, field.encoding in ("raw", ""), stored, owners, counts)
        sizes = (
            values.lengths
            if common(counts) == 1
            else np.diff(bounds(values.lengths)[bounds(counts)])
        )
        mismatch(
            owners, sizes % dtype.itemsize != 0, f"has bytes in {field.key!r} that are not {dtype}."
        )
        data = values.joined()
        return (data != 0 if dtype.kind == "b" else data.view(dtype)), sizes // dtype.itemsize
    whole = dtype.kind in "biu"
    _require_kind(field, field.encoding != "raw", stored, owners, counts)
    if not field.encoding:
        _require_kind(field, whole == (values.dtype.kind != "f"), stored, owners, counts)
    typed = cast(values, dtype)
    same_bits = (field.type, field.encoding) == ("uint64", "int64")  # as TFDS stores them
    if whole and not same_bits and not np.can_cast(values.dtype, dtype):
        ends = np.array([values.min(), values.max()])
        if values.dtype.kind == "f" or ends.tolist() != ends.astype(dtype).tolist():
            wrong = (typed.astype(values.dtype) != values) | ((typed < 0) != (values < 0))
            problem = f"has {values[wrong.argmax()]} in {field.key!r}, which {dtype} cannot hold."
            mismatch(owners, per_row(np.logical_or, wrong, counts), problem)
    return typed, counts


def _require_kind(
    field: StoredField, right: bool, stored: Lists, owners: np.ndarray, counts: np.ndarray
) -> None:
    if not right:
        mismatch(owners, counts > 0, f"has {stored.kind} in {field.key!r}, not {field.type}.")


def _require_counts(
    field: StoredField, owners: np.ndarray, counts: np.ndarray, wrong: np.ndarray, expected: str
) -> None:
    if wrong.any():
        found = counts[wrong][0]
        problem = (
            f"has {found:,} {'value' if found == 1 else 'values'} in {field.key!r}, not {expected}."
        )
        mismatch(owners, wrong, problem)
