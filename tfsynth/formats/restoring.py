"""How the flat lists that formats store become fields again."""

import contextlib
import math
import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tfsynth.arguments import MAX_RECORD_BYTES
from tfsynth.columns.block import Block, Column, bounds, objects
from tfsynth.columns.field import WITH_SHAPE
from tfsynth.formats import images, tensors
from tfsynth.formats.buffers import Spans, cast, common, per_row
from tfsynth.formats.errors import BadRecords, Mismatch, mismatch
from tfsynth.formats.fields import NO_KIND, Fields, Lists, StoredField
from tfsynth.formats.payloads.base import LazyLists
from tfsynth.schema.types import TEXT, numpy_type


def restore(fields: Fields, lists: Mapping[str, Lists], records: int) -> Block:
    """The block that these lists store. Raises ``BadRecords`` for those that do not fit."""
    return {name: _restore(field, lists, records) for name, field in fields.items()}


def _restore(field: StoredField, lists: Mapping[str, Lists], records: int) -> Column:
    if field.has_indices:
        return _sparse(field, lists, records)
    stored = lists.get(field.key)
    if stored is None:
        none = np.zeros(records, np.int64)
        stored = Lists(NO_KIND, none[:0], none) if field.feature_list else Lists(NO_KIND, none)
    if field.feature_list != (stored.steps is not None):
        kinds = {False: "a plain feature", True: "a feature list"}
        found, wanted = kinds[stored.steps is not None], kinds[field.feature_list]
        problem = f"has {field.key!r} as {found}, not {wanted}."
        mismatch(None, np.ones(records, bool), problem)
    if stored.steps is not None:
        owners = np.repeat(np.arange(records), stored.steps)
        inner = _restore_rows(replace(field, shape=field.shape[1:]), stored, owners, [])
        return Column(inner.values, (bounds(stored.steps), *inner.splits))
    lengths = [
        _restore(StoredField("int64", (-1,), "int64", key), lists, records)
        for key in field.extra_keys
    ]
    if field.filled:
        kept = lengths[0].values > 0
        stored, lengths = Lists(stored.values[kept], kept.astype(np.int64)), []
    if field.default is not None and not (present := stored.each_count(records) > 0).all():
        return _with_default(field, stored, present)
    return _restore_rows(field, stored, np.arange(records), lengths)


def _sparse(field: StoredField, lists: Mapping[str, Lists], records: int) -> Column:
    shape, keys = field.dense_shape or (), field.extra_keys
    sizes = shape
    if isinstance(lists, LazyLists) and field.key in lists.sparse:  # one flat index for each value
        keys, sizes = keys[:1], (math.prod(shape),)
        lists = dict(zip((field.key, *keys), lists.sparse[field.key]()))
    column = _restore(replace(field, dense_shape=None), lists, records)
    owners, axes = np.repeat(np.arange(records), column.counts()), []
    for key, size in zip(keys, sizes):
        places = _restore(StoredField("int64", (-1,), "int64", key), lists, records)
        problem = f"does not have one index in {key!r} for each value in {field.key!r}."
        mismatch(None, places.counts() != column.counts(), problem)
        problem = f"has an index for {field.key!r} that is outside the shape {list(shape)}."
        mismatch(owners, (places.values < 0) | (places.values >= size), problem)
        axes.append(places.values)
    if len(axes) < len(shape):
        axes = list(np.unravel_index(axes[0], shape))
    order = np.lexsort((*axes[::-1], owners))  # TensorFlow's operations need row-major order.
    return Column(column.values[order], column.splits, indices=np.stack(axes, axis=1)[order])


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
    splits: list[np.ndarray] = []
    for level in reversed(lengths):
        if (wrong := (level.values < 0) | (level.values >= 1 << 31)).any():
            mismatch(None, per_row(np.logical_or, wrong, level.counts()), problem)
        splits.insert(0, bounds(level.values))
        mismatch(None, np.diff(splits[0][level.splits[0]]) != rows, problem)
        rows = level.counts()
    return [lengths[0].splits[0], *splits]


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
            owners,
            sizes % dtype.itemsize != 0,
            f"has bytes in {field.key!r} that are not a whole number of {dtype} values.",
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
