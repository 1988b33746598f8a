"""Text, bytes and encoded images: drawn as numbers, which XLA can compile, and then joined."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.arguments import MAX_RECORD_BYTES
from tfsynth.random import Random
from tfsynth.schema import Field, types
from tfsynth.sources.fields.numbers import draw_choices, draw_numbers
from tfsynth.sources.fields.skew import interpolated

_DEFAULT_BYTES = (8, 16)
_IMAGE_CELLS = 8
# The tags of a TensorProto's fields.
_TENSOR_TYPE, _TENSOR_SHAPE, _TENSOR_CONTENT, _STRING_VALUE = 0x08, b"\x12", b"\x22", b"\x42"


def draw_sizes(
    rng: Random,
    name: str,
    shape: Sequence[int],
    span: tuple[int, int],
    multiple: int = 1,
    quantiles: Sequence[int] | None = None,
) -> tuple[tf.Tensor, int]:
    """Multiples of ``multiple`` within ``span``, and the greatest possible one."""
    least, most = -(-span[0] // multiple), span[1] // multiple
    if least > most:
        raise ValueError(f"its {name} must be a multiple of {multiple}, and none is in {[*span]}.")
    if span[1] >= 2**31:
        raise ValueError(f"its {name} of {span[1]:,} is more than a record of 1 GiB can hold.")
    if quantiles is None:
        sizes = rng.integers(name, shape, low=least, high=most + 1, dtype=tf.int32)
    else:
        counts = [max(size // multiple, least) for size in quantiles]
        sizes = tf.cast(interpolated(rng.words(name, shape), [counts], 0, whole=True), tf.int32)
    return sizes * multiple, most * multiple


def draw_text(rng: Random, field: Field, shape: Sequence[int]) -> list[tf.Tensor]:
    """The numbers from which ``join_text`` makes strings of that shape."""
    if field.tensor_shape is not None:
        return _draw_tensor(rng, field, shape, field.tensor_shape)
    if field.words:
        counts, most = draw_sizes(rng, "words", shape, field.words)
        return [draw_choices(rng, [field], [*shape, most]), counts]
    if field.choices and isinstance(field.choices[0], tuple):
        width = shape[-1]
        return [draw_choices(rng, [field], shape)[..., None] * width + tf.range(width)]
    if field.choices:
        return [draw_choices(rng, [field], shape)]
    unit = types.numpy_type(field.holds or "uint8").itemsize
    is_list = field.length or field.length_of
    multiple = math.lcm(unit, 1 if is_list else field.multiple)
    quantiles = None if is_list else field.length_quantiles
    span = field.nbytes or _DEFAULT_BYTES
    sizes, most = draw_sizes(rng, "nbytes", shape, span, multiple, quantiles)
    padded = [*shape, most // unit]
    if field.holds:
        return [draw_numbers(rng, [field], padded), sizes]
    if field.type == "bytes" and not field.alphabet:
        return [rng.integers("values", padded, high=256, dtype=tf.uint8), sizes]
    letters = np.frombuffer((field.alphabet or string.ascii_lowercase).encode(), np.uint8)
    picks = rng.integers("values", padded, high=len(letters), dtype=tf.int32)
    return [tf.gather(letters, picks), sizes]


def join_text(field: Field, parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """The strings that some rows of what ``draw_text`` or ``draw_image`` gave stand for."""
    if field.image:
        return _encode_images(field, *parts)
    if field.tensor_shape is not None:
        return _serialize_tensors(field, parts, field.tensor_shape)
    if field.choices:
        table = tf.constant(tf.nest.flatten(field.choices), tf.string)
        chosen = tf.gather(table, parts[0])
        if not field.words:
            return chosen
        spaced = tf.where(tf.sequence_mask(parts[1], chosen.shape[-1]), " " + chosen, "")
        return tf.strings.substr(
            tf.strings.reduce_join(spaced, -1), tf.minimum(parts[1], 1), 0 * parts[1] - 1
        )
    texts = _cut_strings(*parts)
    return field.header + texts if field.header else texts


def draw_image(
    rng: Random, field: Field, shape: Sequence[int], sides: Sequence[tuple[tf.Tensor, int]]
) -> list[tf.Tensor]:
    """The distinct rows of a patchwork of colours, which encodes faster and smaller than noise.

    ``sides`` has the heights and the widths, each with the most that it can be.
    """
    (heights, height), (widths, width) = sides
    channels = (field.image_shape or ())[2]
    if height * width * channels > MAX_RECORD_BYTES:
        raise ValueError(f"an image of {height:,} x {width:,} pixels takes more than 1 GiB.")
    rows, columns = min(height, _IMAGE_CELLS), min(width, _IMAGE_CELLS)
    cells = draw_numbers(rng, [field], [*shape, rows, columns, channels])
    picks = tf.minimum(tf.range(width) * columns // widths[..., None], columns - 1)
    axis = len(shape) + 1
    return [tf.gather(cells, picks, axis=axis + 1, batch_dims=axis), heights, widths]


def _encode_images(
    field: Field, strips: tf.Tensor, heights: tf.Tensor, widths: tf.Tensor
) -> tf.Tensor:
    encode = tf.io.encode_jpeg if field.image == "jpeg" else tf.io.encode_png

    def encode_one(image: tuple[tf.Tensor, ...]) -> tf.Tensor:
        rows, height, width = image
        return encode(tf.gather(rows[:, :width], tf.range(height) * rows.shape[0] // height))

    flat = (
        tf.reshape(strips, [-1, *strips.shape[-3:]]),
        *(tf.reshape(s, [-1]) for s in (heights, widths)),
    )
    return _shaped(tf.map_fn(encode_one, flat, fn_output_signature=tf.string), heights)


def _element(field: Field) -> Field:
    """One of the strings in a serialized tensor of strings."""
    keys = {key: getattr(field, key) for key in ("choices", "weights", "nbytes", "alphabet")}
    if field.choices:
        return Field("bytes", **keys)
    return Field("string", **keys)


def _draw_tensor(
    rng: Random, field: Field, shape: Sequence[int], sizes: Sequence[Any]
) -> list[tf.Tensor]:
    """The first size of each tensor, and the parts of its elements."""
    rows, most = draw_sizes(rng, "rows", shape, types.ends(sizes[0] if sizes else 1))
    count = most * math.prod(sizes[1:])
    if field.holds == "string":
        return [rows, *draw_text(rng, _element(field), [*shape, count])]
    values = draw_numbers(rng, [field], [*shape, most, *sizes[1:]])
    return [rows, tf.reshape(values, [values.shape[0], *shape, count])]


def _serialize_tensors(field: Field, parts: Sequence[tf.Tensor], sizes: Sequence[Any]) -> tf.Tensor:
    """TensorProto messages: the type, the shape, and then the memory or each of the strings."""
    rows, *elements = parts
    dtype, (least, most) = tf.as_dtype(field.holds), types.ends(sizes[0] if sizes else 1)
    counts = rows * math.prod(sizes[1:])
    if field.holds == "string":
        texts = _delimited(_STRING_VALUE, join_text(_element(field), elements))
        content = tf.strings.reduce_join(
            tf.where(tf.sequence_mask(counts, texts.shape[-1]), texts, ""), -1
        )
    else:
        content = _delimited(_TENSOR_CONTENT, _cut_strings(elements[0], counts * dtype.size))
    shapes = ([first, *sizes[1:]][: len(sizes)] for first in range(least, most + 1))
    protos = [tf.TensorShape(each).as_proto().SerializeToString() for each in shapes]
    shape = _delimited(_TENSOR_SHAPE, tf.gather(protos, rows - least))
    return tf.strings.join([bytes([_TENSOR_TYPE, dtype.as_datatype_enum]), shape, content])


def _delimited(tag: bytes, texts: tf.Tensor) -> tf.Tensor:
    """Each text as a protobuf field: the tag, its length in groups of seven bits, and itself."""
    octets, left = tf.constant([b"", *(bytes([n]) for n in range(256))]), tf.strings.length(texts)
    pieces = [tag]
    for group in range(5):
        octet = left % 128 + 128 * tf.cast(left >= 128, tf.int32)
        pieces.append(tf.gather(octets, tf.where((left > 0) | (group == 0), octet + 1, 0)))
        left //= 128
    return tf.ensure_shape(tf.strings.join([*pieces, texts]), texts.shape)


def _cut_strings(values: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """The first ``sizes`` bytes of each run along the last axis."""
    padded = _rows_as_bytes(values, tf.size(sizes, tf.int64))
    flat = tf.reshape(sizes, [-1])
    return _shaped(tf.strings.substr(padded, tf.zeros_like(flat), flat), sizes)


def _rows_as_bytes(values: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """The memory of each run along the last axis, as a string.

    TensorFlow has no inverse of ``decode_raw``, but a serialized tensor ends with its memory.
    Halving that again and again is much faster than joining single bytes or looping over rows.
    """
    width = values.shape[-1] * values.dtype.size
    whole = tf.io.serialize_tensor(values)[None]
    total = count * width
    start = tf.cast(tf.strings.length(whole[0]), tf.int64) - total

    def halve(pieces: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        half = rows // 2 * width
        middle = tf.minimum(tf.cast(tf.strings.length(pieces), tf.int64), half)
        halves = [tf.strings.substr(pieces, at, 0 * middle + half) for at in (0 * middle, middle)]
        return tf.reshape(tf.stack(halves, 1), [-1]), rows // 2

    powers = tf.constant([2**n for n in range(62)], tf.int64)
    pieces, _ = tf.while_loop(
        lambda _, rows: rows > 1,
        halve,
        (tf.strings.substr(whole, start, total), tf.reduce_min(powers[powers >= count])),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([])),
    )
    return pieces[:count]


def _shaped(strings: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.reshape(strings, tf.shape(like)), like.shape)
