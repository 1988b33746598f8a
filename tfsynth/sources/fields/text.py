"""Text, bytes and encoded images: drawn as numbers, which XLA can compile, and then joined."""

import math
import string
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfsynth.arguments import MAX_RECORD_BYTES
from tfsynth.random import Random
from tfsynth.schema import Field, types
from tfsynth.sources.fields.numbers import draw_choices, draw_numbers

_DEFAULT_BYTES = (8, 16)
_IMAGE_CELLS = 8


def draw_sizes(
    rng: Random, name: str, shape: Sequence[int], span: tuple[int, int], multiple: int = 1
) -> tuple[tf.Tensor, int]:
    """Uniform multiples of ``multiple`` within ``span``, and the greatest possible one."""
    least, most = -(-span[0] // multiple), span[1] // multiple
    if least > most:
        raise ValueError(f"its {name} must be a multiple of {multiple}, and none is in {[*span]}.")
    if span[1] >= 2**31:
        raise ValueError(f"its {name} of {span[1]:,} is more than a record of 1 GiB can hold.")
    sizes = rng.integers(name, shape, low=least, high=most + 1, dtype=tf.int32)
    return sizes * multiple, most * multiple


def draw_text(rng: Random, field: Field, shape: Sequence[int]) -> list[tf.Tensor]:
    """The numbers from which ``join_text`` makes strings of that shape."""
    if field.image_shape:
        return [_strips(rng, field, shape, *field.image_shape)]
    if field.words:
        counts, most = draw_sizes(rng, "words", shape, field.words)
        return [draw_choices(rng, [field], [*shape, most]), counts]
    if field.choices and isinstance(field.choices[0], tuple):
        width = shape[-1]
        return [draw_choices(rng, [field], shape)[..., None] * width + tf.range(width)]
    if field.choices:
        return [draw_choices(rng, [field], shape)]
    unit = types.numpy_type(field.holds or "uint8").itemsize
    multiple = math.lcm(unit, 1 if field.length or field.length_of else field.multiple)
    sizes, most = draw_sizes(rng, "nbytes", shape, field.nbytes or _DEFAULT_BYTES, multiple)
    padded = [*shape, most // unit]
    if field.holds:
        return [draw_numbers(rng, [field], padded), sizes]
    if field.type == "bytes" and not field.alphabet:
        return [rng.integers("values", padded, high=256, dtype=tf.uint8), sizes]
    letters = np.frombuffer((field.alphabet or string.ascii_lowercase).encode(), np.uint8)
    picks = rng.integers("values", padded, high=len(letters), dtype=tf.int32)
    return [tf.gather(letters, picks), sizes]


def join_text(field: Field, parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """The strings that some rows of what ``draw_text`` gave stand for."""
    if field.image_shape:
        encode = tf.io.encode_jpeg if field.image == "jpeg" else tf.io.encode_png
        strips, height = tf.reshape(parts[0], [-1, *parts[0].shape[-3:]]), field.image_shape[0]
        rows = np.arange(height) * strips.shape[1] // height
        images = tf.map_fn(
            lambda x: encode(tf.gather(x, rows)), strips, fn_output_signature=tf.string
        )
        return _shaped(images, parts[0], parts[0].shape.rank - 3)
    if field.choices:
        table = tf.constant(tf.nest.flatten(field.choices), tf.string)
        chosen = tf.gather(table, parts[0])
        if not field.words:
            return chosen
        spaced = tf.where(tf.sequence_mask(parts[1], chosen.shape[-1]), " " + chosen, "")
        return tf.strings.substr(
            tf.strings.reduce_join(spaced, -1), tf.minimum(parts[1], 1), 0 * parts[1] - 1
        )
    values, sizes = parts
    padded = _rows_as_bytes(values, tf.size(sizes, tf.int64))
    flat = tf.reshape(sizes, [-1])
    texts = _shaped(tf.strings.substr(padded, tf.zeros_like(flat), flat), sizes, sizes.shape.rank)
    return field.header + texts if field.header else texts


def _strips(
    rng: Random, field: Field, shape: Sequence[int], height: int, width: int, channels: int
) -> tf.Tensor:
    """The distinct rows of a patchwork of colours, which encodes faster and smaller than noise."""
    if height * width * channels > MAX_RECORD_BYTES:
        raise ValueError(f"an image of {height:,} x {width:,} pixels takes more than 1 GiB.")
    rows, columns = min(height, _IMAGE_CELLS), min(width, _IMAGE_CELLS)
    cells = draw_numbers(rng, [field], [*shape, rows, columns, channels])
    return tf.gather(cells, np.arange(width) * columns // width, axis=len(shape) + 2)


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


def _shaped(strings: tf.Tensor, like: tf.Tensor, rank: int) -> tf.Tensor:
    return tf.ensure_shape(tf.reshape(strings, tf.shape(like)[:rank]), like.shape[:rank])
