"""What a sample of byte strings is like: images, categories, text or packed numbers."""

import math
import re
import string
import struct
from collections import Counter
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.mock.numbers import describe_range, recurring
from tfsynth.mock.observed import Observed
from tfsynth.schema import types

_LONGEST_CHOICE = 64
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f]")
_ALPHABETS = {
    string.digits: re.compile(rb"[-+]?\d+(\.\d*)?"),
    "0123456789abcdef": re.compile(rb"[0-9a-f]{8,}"),
    string.ascii_lowercase: re.compile(rb"\S*"),
}
_PROSE = string.ascii_lowercase + " " * 5
_IMAGE = re.compile(rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP", re.S)


def describe_texts(column: Observed, keep_type: bool) -> dict[str, Any]:
    """The keys of a field whose values are like the column's.

    Bytes that are all readable text get the type ``string``, unless ``keep_type``.
    """
    values = [value for value in column.values.tolist() if value]
    if column.type == "bytes" and (found := _image(values) or _with_header(values)):
        return found
    is_text = column.type == "string" or all(map(_is_text, values))
    keys: dict[str, Any] = {"type": "string" if is_text and not keep_type else column.type}
    if not column.values.size:
        return keys
    sizes = np.array([len(value) for value in column.values])
    if sizes.max() <= _LONGEST_CHOICE and (choices := recurring(column.values, column.owners())):
        return keys | choices
    keys["nbytes"] = (int(sizes.min()), int(sizes.max()))
    if is_text:
        fitting = (name for name, form in _ALPHABETS.items() if all(map(form.fullmatch, values)))
        alphabet = next(fitting, _PROSE)
        is_default = alphabet == string.ascii_lowercase and keys["type"] == "string"
        return keys | {"alphabet": None if is_default else alphabet}
    unit = int(np.gcd.reduce(sizes))
    if np.ptp(sizes) and not column.lengths:
        keys["multiple"] = unit
    return keys | _packed_numbers(_excerpt(values), unit)


def image_shapes(values: list[bytes]) -> list[tuple[int, ...] | None]:
    """Height and width of each value that is an image, from the header where that is simple."""
    shapes: list[tuple[int, ...] | None] = []
    for value in values:
        try:
            if value.startswith(b"\x89PNG"):
                shapes.append(struct.unpack_from(">II", value, 16)[::-1])
            elif value.startswith(b"\xff\xd8"):
                shapes.append(tuple(tf.io.extract_jpeg_shape(value).numpy()[:2].tolist()))
            else:
                shapes.append(_decode(value).shape[:2] if _IMAGE.match(value) else None)
        except (tf.errors.OpError, struct.error):
            shapes.append(None)
    return shapes


def _image(values: list[bytes]) -> dict[str, Any] | None:
    images = [value for value in values if _IMAGE.match(value)]
    if 2 * len(images) <= len(values):
        return None
    is_jpeg = 2 * sum(image.startswith(b"\xff\xd8") for image in images) > len(images)
    images = [image for image in images if image.startswith(b"\xff\xd8") == is_jpeg]
    shapes = image_shapes(images)
    commonest = Counter(filter(None, shapes)).most_common(1)
    if not commonest or math.prod(commonest[0][0]) > 1 << 27:
        return None
    size, pixels = commonest[0][0], []
    for image in [image for image, shape in zip(images, shapes) if shape == size][:8]:
        try:
            pixels.append(_decode(image))
        except tf.errors.OpError:
            continue
        if math.prod(size) * len(pixels) > 1 << 23:
            break
    if not pixels:
        return None
    channels = Counter(array.shape[2] for array in pixels).most_common(1)[0][0]
    if is_jpeg:
        return {"image": "jpeg", "image_shape": (*size, 1 if channels == 1 else 3)}
    # A PNG with small values is a mask of classes, and other values would be invalid labels.
    high = max(int(array.max()) for array in pixels) + 1
    return {"image": "png", "image_shape": (*size, channels), "high": high if high < 255 else None}


def _decode(image: bytes) -> np.ndarray:
    return tf.io.decode_image(image, expand_animations=False).numpy()


def _with_header(values: list[bytes]) -> dict[str, Any] | None:
    """For serialized tensors, NumPy files and WAV sound: the commonest header, and new numbers."""
    if not values or not _split_header(values[0]):
        return None
    splits = [_split_header(value) for value in values]
    if not all(splits):
        return None
    header, kind, size = Counter(splits).most_common(1)[0][0]  # type: ignore[misc]
    bodies = [value[len(header) :] for value in values if value.startswith(header)]
    keys = {"header": header, "nbytes": (size, size)}
    if kind == "bool":
        return keys | {"holds": "uint8", "high": 2}
    numbers = np.frombuffer(_excerpt(bodies), types.numpy_type(kind))
    numbers = numbers.astype(np.float32) if kind in ("float16", "bfloat16") else numbers
    numbers = numbers[np.isfinite(numbers)]
    return keys | {"holds": kind} | (describe_range(numbers, kind) if numbers.size else {})


def _split_header(value: bytes) -> tuple[bytes, str, int] | None:
    """The header, the type of the numbers after it, and their size in bytes."""
    try:
        if value.startswith(b"\x93NUMPY\x01"):
            start = 10 + int.from_bytes(value[8:10], "little")
            kind = np.dtype(value[10:start].split(b"'")[3].decode()).name
        elif value.startswith(b"RIFF") and value[36:40] == b"data" and value[34] == 16:
            start, kind = 44, "int16"
        elif value[:1] == b"\x08" and value[2:3] == b"\x12":
            dtype = tf.as_dtype(value[1])
            size = tf.io.parse_tensor(value, dtype).shape.num_elements() * dtype.size
            start, kind = len(value) - size, dtype.name
        else:
            return None
    except (tf.errors.OpError, IndexError, TypeError, ValueError):
        return None
    if kind not in ("bool", *types.NUMBERS) or not 0 < start <= min(len(value), 256):
        return None
    size = len(value) - start
    return None if size % types.numpy_type(kind).itemsize else (value[:start], kind, size)


def _packed_numbers(data: bytes, unit: int) -> dict[str, Any]:
    """The type that makes sense of raw bytes, so that a mock decodes to no NaN or huge id."""
    for kind in ("int64", "int32", "float32", "float64"):
        if unit % np.dtype(kind).itemsize == 0 and _is_plausible(data, kind, unit):
            return {"holds": kind} | describe_range(np.frombuffer(data, kind), kind)
    octets = np.frombuffer(data, np.uint8)
    if octets.min() == 0 and octets.max() == 255:
        return {}
    return {"holds": "uint8", "low": int(octets.min()), "high": int(octets.max()) + 1}


@np.errstate(invalid="ignore")
def _is_plausible(data: bytes, kind: str, unit: int) -> bool:
    numbers = np.frombuffer(data, kind)
    sizes = np.abs(numbers[numbers != 0].astype(np.float64))
    if not sizes.size:
        return False
    if kind in types.INTEGERS:
        return bool(sizes.max() < 1 << 23)
    # Round float64 numbers, read as float32, alternate with zeros.
    if kind == "float32" and unit % 8 == 0 and not numbers[::2].any():
        return False
    return bool(((sizes > 1e-30) & (sizes < 1e12)).all()) and not _looks_like_pixels(data)


def _looks_like_pixels(data: bytes) -> bool:
    """Whether all four bytes of a word have much the same range, as no float's bytes do."""
    greatest = np.frombuffer(data, np.uint8).reshape(-1, 4).max(0)
    return bool(greatest.min() > 0 and greatest.max() < 128)


def _excerpt(values: list[bytes]) -> bytes:
    """A megabyte or so, from all the values, cut between whole numbers."""
    share = max(64, (1 << 20) // len(values) // 8 * 8)
    return b"".join(value[:share] for value in values)


def _is_text(value: bytes) -> bool:
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return not _CONTROL.search(value)
