"""The encodings that hold a row's values one after another: as a list, or as their bytes."""

import contextlib
import functools
import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfsynth.arguments import MAX_RECORD_BYTES
from tfsynth.columns.block import Column, PackedText, bounds, objects
from tfsynth.columns.field import StoredField
from tfsynth.formats.buffers import Counts, Spans, as_bytes, cast, common, per_row
from tfsynth.formats.encodings.base import Encoding, arranged
from tfsynth.formats.errors import BadRecords, mismatch
from tfsynth.formats.fields import Lists
from tfsynth.schema.types import numpy_type

SIGNED = {"uint32": "int32", "uint64": "int64"}  # `tf.io.decode_raw` lacks these two.


class Flat(Encoding):
    def list_shape(self, field: StoredField) -> tuple[int, ...]:
        return field.shape

    def suits(self, field: StoredField, kind: str | None) -> bool:
        """Whether lists of this kind can hold the field."""
        return kind == "bytes"

    def restored_values(
        self, field: StoredField, stored: Any, counts: np.ndarray, owners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values in the field's type, and how many each row has."""
        raise NotImplementedError

    def parsed_values(self, field: StoredField, stored: Any) -> Any:
        """A tensor of stored values, in the field's type."""
        return stored

    def parsed_rows(self, field: StoredField, rows: Any) -> Any:
        """The same for ragged rows."""
        values = self.parsed_values(field, rows.values)
        return rows if values is rows.values else rows.with_values(values)

    def restore(
        self, field: StoredField, stored: Lists, owners: np.ndarray, extras: list[Column]
    ) -> Column:
        values, counts = np.empty(0, numpy_type(field.type)), stored.each_count(len(owners))
        if len(stored.values):
            if not self.suits(field, stored.kind):
                problem = f"has {stored.kind} in {field.key!r}, not {field.type}."
                mismatch(owners, counts > 0, problem)
            values, counts = self.restored_values(field, stored.values, counts, owners)
        return arranged(field, values, counts, owners, extras)

    def parse(self, field: StoredField, rows: Any, extras: list[Any]) -> Any:
        from tfsynth.formats import graph

        if graph.is_ragged(rows):
            return graph.arranged(field, self.parsed_rows(field, rows), extras)
        return graph.reshaped(self.parsed_values(field, rows), field.shape)


def _counts(column: Column) -> Counts:
    each = math.prod(column.values.shape[1:])
    return each * column.counts() if column.splits else each


class Strings(Flat):
    def store(self, name: str, field: StoredField, column: Column) -> Lists:
        if isinstance(column, PackedText):
            strings = Spans(column.data, column.edges[:-1], np.diff(column.edges))
            return Lists(strings, column.counts() if column.splits else 1)
        return Lists(Spans.of(column.values.reshape(-1).tolist()), _counts(column))

    def restored_values(
        self, field: StoredField, stored: Spans, counts: np.ndarray, owners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return objects(stored.to_list()), counts


@dataclass
class Numbers(Flat):
    """A list of the type that the field's ``encoding`` names."""

    list_type: str

    def store(self, name: str, field: StoredField, column: Column) -> Lists:
        values, stored = column.values.reshape(-1), np.dtype(field.encoding)
        if stored.kind == "f":
            return Lists(values.astype(stored, copy=False), _counts(column))
        if values.size and not np.can_cast(values.dtype, stored):
            for extreme in (int(values.min()), int(values.max())):
                if not np.iinfo(stored).min <= extreme <= np.iinfo(stored).max:
                    raise ValueError(
                        f"Field {name!r} holds {extreme:,}, and this format stores it as {stored}. "
                        f"Pass encoding={{{name!r}: 'raw'}} to store its bytes instead."
                    )
        return Lists(values, _counts(column))

    def suits(self, field: StoredField, kind: str | None) -> bool:
        # Only a manifest can say that floats hold integers, as MXNet's labels do.
        same = (numpy_type(field.type).kind in "biu") != ("float" in str(kind))
        return kind != "bytes" and (same or bool(field.encoding))

    def restored_values(
        self, field: StoredField, stored: np.ndarray, counts: np.ndarray, owners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        dtype = numpy_type(field.type)
        typed = cast(stored, dtype)
        same_bits = (field.type, field.encoding) == ("uint64", "int64")  # as TFDS stores them
        if dtype.kind in "biu" and not same_bits and not np.can_cast(stored.dtype, dtype):
            ends = np.array([stored.min(), stored.max()])
            if stored.dtype.kind == "f" or ends.tolist() != ends.astype(dtype).tolist():
                wrong = (typed.astype(stored.dtype) != stored) | ((typed < 0) != (stored < 0))
                first = stored[wrong.argmax()]
                problem = f"has {first} in {field.key!r}, which {dtype} cannot hold."
                mismatch(owners, per_row(np.logical_or, wrong, counts), problem)
        return typed, counts

    def parsed_values(self, field: StoredField, stored: Any) -> Any:
        import tensorflow as tf

        from tfsynth.formats import graph

        dtype = tf.as_dtype(field.type)
        if (stored.dtype, dtype) == (tf.int64, tf.uint64):
            return tf.bitcast(stored, dtype)
        typed = tf.cast(stored, dtype)
        if stored.dtype == dtype or dtype.is_floating:
            return typed
        exact = tf.cast(typed, stored.dtype) == stored
        exact = exact & (stored >= 0) if dtype.is_unsigned else exact
        return graph.checked(typed, exact, field, f"a value that {field.type} cannot hold")


class Raw(Flat):
    """The little-endian bytes of the values."""

    def list_shape(self, field: StoredField) -> tuple[int, ...]:
        return ()

    def store(self, name: str, field: StoredField, column: Column) -> Lists:
        lengths = np.zeros(len(column), np.int64) + _counts(column) * column.values.itemsize
        return Lists(Spans.consecutive(as_bytes(column.values), lengths), 1)

    def restored_values(
        self, field: StoredField, stored: Spans, counts: np.ndarray, owners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        dtype, sizes = numpy_type(field.type), stored.lengths
        if common(counts) != 1:
            sizes = np.diff(bounds(sizes)[bounds(counts)])
        problem = f"has bytes in {field.key!r} that are not a whole number of {dtype} values."
        mismatch(owners, sizes % dtype.itemsize != 0, problem)
        data = stored.joined()
        return (data != 0 if dtype.kind == "b" else data.view(dtype)), sizes // dtype.itemsize

    def parsed_values(self, field: StoredField, stored: Any) -> Any:
        import tensorflow as tf

        if field.type == "bool":
            return tf.io.decode_raw(stored, tf.uint8) != 0
        return tf.bitcast(tf.io.decode_raw(stored, SIGNED.get(field.type, field.type)), field.type)

    def parsed_rows(self, field: StoredField, rows: Any) -> Any:
        import tensorflow as tf

        from tfsynth.formats import graph

        lengths = tf.cast(tf.strings.length(rows.values), tf.int64)
        sizes = tf.math.unsorted_segment_sum(lengths, rows.value_rowids(), rows.nrows())
        item = tf.as_dtype(field.type).size
        strings = graph.checked(rows.values, sizes % item == 0, field, "odd bytes")
        values = self.parsed_values(field, tf.strings.reduce_join(strings))
        return tf.RaggedTensor.from_row_lengths(values, sizes // item, validate=False)


class Zlib(Raw):
    """Those bytes, compressed."""

    def restore(
        self, field: StoredField, stored: Lists, owners: np.ndarray, extras: list[Column]
    ) -> Column:
        if stored.kind == "bytes":
            each = zip(owners.repeat(stored.each_count(len(owners))), stored.values.to_list())
            stored = replace(stored, values=Spans.of([_inflated(field, *one) for one in each]))
        return super().restore(field, stored, owners, extras)

    def parse(self, field: StoredField, rows: Any, extras: list[Any]) -> Any:
        import tensorflow as tf

        decompress = functools.partial(tf.io.decode_compressed, compression_type="ZLIB")
        return super().parse(field, tf.ragged.map_flat_values(decompress, rows), extras)


def _inflated(field: StoredField, owner: int, data: bytes) -> bytes:
    stream = zlib.decompressobj()
    with contextlib.suppress(zlib.error):
        plain = stream.decompress(data, MAX_RECORD_BYTES)
        if stream.eof:
            return plain
    raise BadRecords(np.array([owner]), f"has damaged zlib data in {field.key!r}.")
