"""Bytes that ``tf.io.serialize_tensor`` made."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft, as_list, as_size
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Kind, Slot
from tfsynth.schema.kinds.choices import Choices
from tfsynth.schema.kinds.distributions import describe_range, widened
from tfsynth.schema.kinds.lengths import draw_sizes
from tfsynth.schema.kinds.observed import Keys, Observed
from tfsynth.schema.kinds.packed import check_holds, with_header
from tfsynth.schema.kinds.range_draws import draw_range
from tfsynth.schema.kinds.ranges import RANGE_KEYS, check_range
from tfsynth.schema.kinds.text import Text, cut_strings, describe_nbytes

_MOST_TENSORS = 2000
_STRING_KEYS = ("choices", "weights", "nbytes", "alphabet")
# The tags of a TensorProto's fields.
_TENSOR_TYPE, _TENSOR_SHAPE, _TENSOR_CONTENT, _STRING_VALUE = 0x08, b"\x12", b"\x22", b"\x42"


class Tensor(Kind):
    """A TensorProto message of numbers or strings, whose first size may vary."""

    called = "a serialized tensor"
    keys = ("tensor_shape", "holds", *RANGE_KEYS, *_STRING_KEYS)

    def check(self, field: Draft) -> None:
        if field.holds is None:
            raise ValueError(
                'tensor_shape needs the type of the tensor, such as "holds": "float32".'
            )
        sizes = tuple(
            as_size(tensor_shape=size) for size in as_list(tensor_shape=field.tensor_shape)
        )
        is_open = any(-1 in types.ends(size) for size in sizes)
        if is_open or any(isinstance(size, tuple) for size in sizes[1:]):
            raise ValueError(
                "tensor_shape lists fixed sizes, of which only the first may be a pair [min, max]; "
                f"got {types.to_json_value(sizes)}."
            )
        field.tensor_shape = sizes
        check_holds(field, (*types.NUMBERS, "string"))
        if field.holds == "string":
            field.refuse(RANGE_KEYS, "a serialized tensor of strings")
            element = _element(field)[1]
            vars(field).update({key: getattr(element, key) for key in _STRING_KEYS})
        else:
            field.refuse(_STRING_KEYS, "a serialized tensor of numbers")
            check_range(field, field.holds, sizes)

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        """The first size of each tensor, and the parts of its elements."""
        sizes, shape = field.tensor_shape or (1,), slot.shape
        rows, most = draw_sizes(slot.rng, "rows", shape, types.ends(sizes[0]))
        count = most * math.prod(sizes[1:])
        if field.holds == "string":
            kind, element = _element(field)
            return [rows, *kind.draw(element, slot._replace(shape=[*shape, count]))]
        values = draw_range(slot.rng, [field], [*shape, most, *sizes[1:]])
        return [rows, tf.reshape(values, [values.shape[0], *shape, count])]

    def join(self, field: Field, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        """TensorProto messages: the type, the shape, and then the memory or each of the strings."""
        (rows, *elements), sizes = parts, field.tensor_shape or ()
        dtype, (least, most) = tf.as_dtype(field.holds), types.ends(sizes[0] if sizes else 1)
        counts = rows * math.prod(sizes[1:])
        if field.holds == "string":
            kind, element = _element(field)
            texts = _delimited(_STRING_VALUE, kind.join(element, elements))
            content = tf.strings.reduce_join(
                tf.where(tf.sequence_mask(counts, texts.shape[-1]), texts, ""), -1
            )
        else:
            content = _delimited(_TENSOR_CONTENT, cut_strings(elements[0], counts * dtype.size))
        shapes = ([first, *sizes[1:]][: len(sizes)] for first in range(least, most + 1))
        protos = [tf.TensorShape(each).as_proto().SerializeToString() for each in shapes]
        shape = _delimited(_TENSOR_SHAPE, tf.gather(protos, rows - least))
        return tf.strings.join([bytes([_TENSOR_TYPE, dtype.as_datatype_enum]), shape, content])

    def infer(self, column: Observed) -> Keys | None:
        """The commonest type and shape."""
        tensors = []
        for value, owner in zip(column.values[:_MOST_TENSORS], column.owners):
            if column.type == "bytes" and (tensor := _parse_tensor(value)) is not None:
                tensors.append((tensor, owner))
            elif column.type != "bytes" or value:
                return None
        if not tensors:
            return None
        forms = [(tensor.dtype.name, tensor.shape.rank, *tensor.shape[1:]) for tensor, _ in tensors]
        commonest = Counter(forms).most_common(1)[0][0]
        kind, rank, *rest = commonest
        kept = [pair for pair, form in zip(tensors, forms) if form == commonest]
        arrays = [np.asarray(t.numpy(), object if kind == "string" else None) for t, _ in kept]
        if kind == "bool":  # which `holds` cannot say
            whole, size = tf.io.serialize_tensor(arrays[0]).numpy(), arrays[0].size
            return with_header(whole[: len(whole) - size], kind, [arrays[0].tobytes()])
        if kind not in (*types.NUMBERS, "string"):
            return None
        firsts = [len(array) for array in arrays] if rank else []
        keys = {"holds": kind, "tensor_shape": [(min(firsts), max(firsts)), *rest] if rank else []}
        values = np.concatenate([array.ravel() for array in arrays])
        if kind != "string" or not values.size:
            return keys | (describe_range(widened(values), kind) if values.size else {})
        counts = np.bincount([owner for _, owner in kept], [a.size for a in arrays]).astype(int)
        strings = dataclasses.replace(column, values=values, counts=counts, lengths=(counts,))
        described = Choices().infer(strings) or Text().infer(strings) or describe_nbytes(strings)
        return keys | described


def _element(field: Field | Draft) -> tuple[Kind, Field]:
    """One of the strings in a serialized tensor of strings."""
    keys = {key: getattr(field, key) for key in _STRING_KEYS}
    if field.choices is None:
        return Text(), Field("string", **keys)
    return Choices(), Field("bytes", **keys)


def _delimited(tag: bytes, texts: tf.Tensor) -> tf.Tensor:
    """Each text as a protobuf field: the tag, its length in groups of seven bits, and itself."""
    octets, left = tf.constant([b"", *(bytes([n]) for n in range(256))]), tf.strings.length(texts)
    pieces = [tag]
    for group in range(5):
        octet = left % 128 + 128 * tf.cast(left >= 128, tf.int32)
        pieces.append(tf.gather(octets, tf.where((left > 0) | (group == 0), octet + 1, 0)))
        left //= 128
    return tf.ensure_shape(tf.strings.join([*pieces, texts]), texts.shape)


def _parse_tensor(value: bytes) -> tf.Tensor | None:
    if value[:1] != b"\x08" or value[2:3] != b"\x12":
        return None
    try:
        return tf.io.parse_tensor(value, tf.as_dtype(value[1]))
    except (tf.errors.OpError, TypeError, ValueError):
        return None
