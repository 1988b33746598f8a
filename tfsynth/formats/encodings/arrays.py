"""The encodings in which each array tells its own shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfsynth.columns.block import Column
from tfsynth.columns.field import StoredField
from tfsynth.formats import images, tensors
from tfsynth.formats.buffers import Spans
from tfsynth.formats.encodings.base import Encoding, fitting, require_counts, shaped
from tfsynth.formats.encodings.flat import Raw, Strings
from tfsynth.formats.errors import Mismatch, mismatch
from tfsynth.formats.fields import Lists
from tfsynth.schema.types import TEXT


@dataclass
class WithShape(Encoding):
    """The bytes of the values, and their shape in the field's extra key."""

    inner: Raw

    def restore(
        self, field: StoredField, stored: Lists, owners: np.ndarray, extras: list[Column]
    ) -> Column:
        flat, (sizes,) = self.inner.restore(_flat(field), stored, owners, []), extras
        problem = f"has a shape that does not fit {field.key!r}."
        mismatch(owners, sizes.counts() != len(field.shape), problem)
        shapes = sizes.values.reshape(-1, len(field.shape))
        wrong = ~fitting(field, shapes) | (shapes.prod(1, float) != flat.counts())
        mismatch(owners, wrong, problem)
        return shaped(field, flat.values, shapes)

    def parse(self, field: StoredField, rows: Any, extras: list[Any]) -> Any:
        import tensorflow as tf

        from tfsynth.formats import graph

        flat = self.inner.parse(_flat(field), rows, [])
        shapes = tf.reshape(extras[0].values, [-1, len(field.shape)])
        right = flat.row_lengths() == tf.reduce_prod(shapes, 1)
        values = graph.checked(flat.values, right, field, "a wrong shape")
        return graph.shaped(values, tf.unstack(shapes, axis=1), field.shape)


def _flat(field: StoredField) -> StoredField:
    return StoredField(field.type, (-1,), "raw", field.key)


class SerializedTensor(Encoding):
    """What ``tf.io.serialize_tensor`` gives."""

    def store(self, name: str, field: StoredField, column: Column) -> Lists:
        import tensorflow as tf

        rows = (column.cut(row, row + 1) for row in range(len(column)))
        arrays = (row.values.reshape(row.dimensions()) for row in rows)
        with tf.init_scope():
            return Lists(Spans.of([tf.io.serialize_tensor(each).numpy() for each in arrays]), 1)

    def restore(
        self, field: StoredField, stored: Lists, owners: np.ndarray, extras: list[Column]
    ) -> Column:
        counts = stored.each_count(len(owners))
        filled, found = owners[counts > 0], tensors.parse(stored.values)
        if found is None:
            each = (tensors.parse(stored.values[n : n + 1]) for n in range(len(filled)))
            types = np.array([str(one and one.type) for one in each])
            problem = f"has no serialized {types[0]} tensor in {field.key!r}, as others do."
            raise Mismatch(np.unique(filled[types != types[0]]), problem)
        given = tensors.shapes(found, len(field.shape))
        wrong = (found.ranks > len(field.shape)) | ~fitting(field, given)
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
            require_counts(field, owners, counts, counts != 1, "a tensor")
        shapes = np.tile(np.maximum(np.array(field.shape, np.int64), 0), (len(owners), 1))
        shapes[counts > 0] = given
        return shaped(field, found.values, shapes)

    def parse(self, field: StoredField, rows: Any, extras: list[Any]) -> Any:
        import tensorflow as tf

        from tfsynth.formats import graph

        if graph.is_ragged(rows):
            rows = graph.checked(rows.values, rows.row_lengths() == 1, field, "other than a tensor")
        dtype = tf.string if field.type in TEXT else tf.as_dtype(field.type)
        return graph.map_arrays(
            lambda text: tf.io.parse_tensor(text, dtype), rows, dtype, field.shape
        )


class ImageFiles(Encoding):
    """A JPEG or PNG file, or for a video a list of them."""

    def list_shape(self, field: StoredField) -> tuple[int, ...]:
        return field.undecoded().shape

    def store(self, name: str, field: StoredField, column: Column) -> Lists:
        return Lists(Spans.of(images.encode(name, column, field.encoding)), 1)

    def restore(
        self, field: StoredField, stored: Lists, owners: np.ndarray, extras: list[Column]
    ) -> Column:
        from tfsynth.formats.pixels import ImageDecoder

        files = Strings().restore(field.undecoded(), stored, owners, [])
        return ImageDecoder.for_field(field.key, field).column(files, owners)

    def parse(self, field: StoredField, rows: Any, extras: list[Any]) -> Any:
        from tfsynth.formats.pixels import ImageDecoder

        files = Strings().parse(field.undecoded(), rows, [])
        return ImageDecoder.for_field(field.key, field).in_graph(files)
