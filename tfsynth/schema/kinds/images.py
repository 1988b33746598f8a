"""Encoded images."""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfsynth.arguments import MAX_RECORD_BYTES, one_of
from tfsynth.image_headers import MAX_PIXELS, ImageHeader, image_format, image_header
from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft, as_list, as_size
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Kind, Slot, spread
from tfsynth.schema.kinds.lengths import draw_sizes
from tfsynth.schema.kinds.observed import Findings, Keys, Observed
from tfsynth.schema.kinds.range_draws import draw_range
from tfsynth.schema.kinds.ranges import RANGE_KEYS, check_range, ranges_of
from tfsynth.schema.kinds.text import shaped

_CELLS = 8
_LONGEST_SIDE = {"jpeg": 65_500, "png": 10**6}
_SIDE_NAMES = re.compile(r"height|rows|^h$", re.I), re.compile(r"width|cols|^w$", re.I)


class Image(Kind):
    """A patchwork of colours as JPEG or PNG, which encodes faster and smaller than noise."""

    called = "an image"
    keys = ("image", "image_shape", *RANGE_KEYS)

    def prepare(self, field: Draft) -> None:
        one_of(("jpeg", "png"), image=field.image)
        if field.type not in (*types.TEXT, "uint8"):
            raise ValueError(f"an encoded image has the type 'bytes', not {field.type!r}.")
        if field.image_shape is None and len(field.shape) > 1:
            field.image_shape, field.shape = field.shape, ()
        given = as_list(image_shape=(32, 32) if field.image_shape is None else field.image_shape)
        shape = tuple(
            side if isinstance(side, str) else as_size(image_shape=side) for side in given
        )
        shape = (*shape, 3) if len(shape) == 2 else shape
        channels = (1, 3) if field.image == "jpeg" else (1, 2, 3, 4)
        longest = _LONGEST_SIDE[field.image]
        sides = [end for side in shape if not isinstance(side, str) for end in types.ends(side)]
        if len(shape) != 3 or shape[2] not in channels or min(sides) < 1 or max(sides) > longest:
            raise ValueError(
                f"a {field.image} image is [height, width, channels], with sides of 1 to "
                f"{longest:,} and channels from {channels}; got {types.to_json_value(shape)}."
            )
        field.type, field.image_shape = "bytes", shape

    def check(self, field: Draft) -> None:
        check_range(field, "uint8", field.image_shape)

    def ties(self, field: Field) -> list[tuple[str, Any]]:
        return [("image_shape", side) for side in field.image_shape or ()]

    def unsuitable(self, field: Field, other: Field) -> str | None:
        is_single = other.type in types.INTEGERS and other.shape in ((), (1,))
        is_tied = (
            other.count_of or other.at_least or other.mask_of or other.index_of or other.copy_of
        )
        is_drawn = not (
            other.unique
            or other.ragged
            or other.pad is not None
            or other.one_hot
            or other.positions
        )
        return None if is_single and is_drawn and not is_tied else "is not a plain integer"

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        """The distinct rows of each image, and the heights and the widths."""
        (heights, height), (widths, width) = (_draw_side(field, slot, axis) for axis in (0, 1))
        channels = (field.image_shape or ())[2]
        if height * width * channels > MAX_RECORD_BYTES:
            raise ValueError(f"an image of {height:,} x {width:,} pixels takes more than 1 GiB.")
        rows, columns = min(height, _CELLS), min(width, _CELLS)
        cells = draw_range(slot.rng, [field], [*slot.shape, rows, columns, channels])
        picks = tf.minimum(tf.range(width) * columns // widths[..., None], columns - 1)
        axis = len(slot.shape) + 1
        return [tf.gather(cells, picks, axis=axis + 1, batch_dims=axis), heights, widths]

    def join(self, field: Field, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        strips, heights, widths = parts
        encode = tf.io.encode_jpeg if field.image == "jpeg" else tf.io.encode_png

        def encode_one(image: tuple[tf.Tensor, ...]) -> tf.Tensor:
            rows, height, width = image
            return encode(tf.gather(rows[:, :width], tf.range(height) * rows.shape[0] // height))

        flat = (
            tf.reshape(strips, [-1, *strips.shape[-3:]]),
            *(tf.reshape(s, [-1]) for s in (heights, widths)),
        )
        return shaped(tf.map_fn(encode_one, flat, fn_output_signature=tf.string), heights)

    def infer(self, column: Observed) -> Keys | None:
        files = [value for value in column.values if value] if column.type == "bytes" else []
        images = [(header, file) for file in files if (header := _header(file))]
        if 2 * len(images) <= len(files):
            return None
        is_jpeg = 2 * sum(header.format == "jpeg" for header, _ in images) > len(images)
        images = [image for image in images if (image[0].format == "jpeg") == is_jpeg]
        shapes = [(header.height, header.width, header.channels) for header, _ in images]
        size = Counter(shape[:2] for shape in shapes).most_common(1)[0][0]
        if math.prod(size) > MAX_PIXELS:
            return None
        channels = Counter(shape[2] for shape in shapes).most_common(1)[0][0]
        if is_jpeg:
            return {"image": "jpeg", "image_shape": (*size, 1 if channels == 1 else 3)}
        # A PNG with small values is a mask of classes, and other values would be invalid labels.
        usual = [file for (_, file), shape in zip(images, shapes) if shape[:2] == size]
        high = max(map(_brightest, usual[: min(8, 1 + (1 << 23) // math.prod(size))])) + 1
        return {
            "image": "png",
            "image_shape": (*size, channels),
            "high": high if high < 255 else None,
        }

    def relate(self, found: Findings) -> None:
        """Let images vary in size, in agreement with the integers that state it."""
        integers = found.stated_sizes()
        sides = {
            name: np.array([(h.height, h.width) if h else (0, 0) for h in map(_header, c.values)])
            for name, c in found.columns.items()
            if "image" in found.keys[name]
        }
        for name in sides:
            _size_image(found, name, sides, integers)
            for other in integers if found.columns[name].shape in ((), (1,)) else ():
                if re.search("channel|depth", other, re.I):
                    found.pin(other, found.keys[name]["image_shape"][2])


def _draw_side(field: Field, slot: Slot, axis: int) -> tuple[tf.Tensor, int]:
    """The height or the width of each image, and the most that it can be."""
    side, which = (field.image_shape or ())[axis], ("height", "width")[axis]
    if not isinstance(side, str):
        return draw_sizes(slot.rng, which, slot.shape, types.ends(side))
    stated = slot.drawing.schema[side]
    if stated.choices:
        least, most = np.min(stated.choices), np.max(stated.choices)
    else:
        least, beyond = ranges_of(stated)[0].bounds
        most = beyond - 1
    longest = _LONGEST_SIDE[field.image or ""]
    if not 1 <= least <= most <= longest:
        raise ValueError(
            f"its {which} is {side!r}, which may be {least} to {most}; give that field a low "
            f"of 1 or more, and a high of at most {longest + 1:,}."
        )
    sizes = tf.reshape(tf.cast(slot.drawing.values(side)[0], tf.int32), [-1])
    return spread(tf.clip_by_value(sizes, int(least), int(most)), slot.shape), int(most)


def _header(file: bytes) -> ImageHeader | None:
    with contextlib.suppress(ValueError):
        return image_header(file, whole=False) if image_format(file) else None
    return None


def _brightest(file: bytes) -> int:
    try:
        return int(tf.io.decode_image(file, expand_animations=False).numpy().max())
    except tf.errors.OpError:
        return 255


def _size_image(
    found: Findings,
    name: str,
    sides: Mapping[str, np.ndarray],
    integers: Mapping[str, np.ndarray],
) -> None:
    """Replace the commonest size with the fields that state the sides, or with their ranges."""
    columns, keys = found.columns, found.keys
    own, owners = sides[name], columns[name].owners
    shape, seen = list(keys[name]["image_shape"]), own[own[:, 0] > 0]
    # Where sizes agree in a way that a schema cannot say, they all stay at the commonest one.
    has_twin = any(other != name and np.array_equal(own, sides[other]) for other in sides)
    is_huge = seen.max(0).prod() > MAX_PIXELS or seen.max() > _LONGEST_SIDE["jpeg"]
    lists = [other for other, column in columns.items() if _lists_sides(column, own, owners)]
    for other in lists:
        found.pin(other, shape[: columns[other].shape[0]])
    for axis in (0, 1):
        stating = [n for n in integers if np.mean(integers[n][owners] == own[:, axis]) > 0.9]
        stating = [n for n in stating if not _SIDE_NAMES[1 - axis].search(n)] or stating
        is_valid = (
            len(stating) == 1 and np.isin(integers[stating[0]], range(1, seen.max() + 1)).all()
        )
        if is_valid and not (lists or is_huge):
            shape[axis] = stating[0]
        elif stating or has_twin or lists or is_huge:
            for other in stating:
                found.pin(other, shape[axis])
        else:
            # Sides are drawn uniformly, so one giant would make most of the mock's images large.
            most = min(seen[:, axis].max(), 2 * np.quantile(seen[:, axis], 0.95))
            shape[axis] = int(seen[:, axis].min()), int(most)
    keys[name]["image_shape"] = shape


def _lists_sides(column: Observed, sides: np.ndarray, owners: np.ndarray) -> bool:
    """Whether the column is ``[height, width]``, perhaps with the channels, of these images."""
    is_list = column.type in types.INTEGERS and column.shape in ((2,), (3,))
    if not is_list or np.ptp(column.counts):
        return False
    rows = column.values.reshape(len(column.counts), -1)
    return bool(np.mean(rows[owners, :2] == sides) > 0.9)
