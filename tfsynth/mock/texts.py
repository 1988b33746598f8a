"""What a sample of byte strings is like: images, categories, text or packed numbers."""

import math
import re
import string
import struct
from collections import Counter
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.image_headers import JPEG_START, PNG_START
from tfsynth.mock.distributions import describe_lengths, describe_range, widened
from tfsynth.mock.numbers import recurring
from tfsynth.mock.observed import Observed
from tfsynth.schema import types

MOST_PIXELS = 1 << 27
_LONGEST_CHOICE = 64
_MOST_TENSORS = 2000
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
    if column.type == "bytes" and (found := _image(values) or _tensors(column)):
        return found
    if column.type == "bytes" and (found := _with_header(values)):
        return found
    is_text = column.type == "string" or all(map(_is_text, values))
    keys: dict[str, Any] = {"type": "string" if is_text and not keep_type else column.type}
    if not column.values.size:
        return keys
    sizes = np.array([len(value) for value in column.values])
    if sizes.max() <= _LONGEST_CHOICE and (choices := recurring(column.values, column.owners())):
        return keys | choices
    keys["nbytes"] = (int(sizes.min()), int(sizes.max()))
    # For a list of texts, the key would describe the length of the list.
    if not column.lengths and np.ptp(sizes) >= 8:
        keys |= describe_lengths(sizes)
    if is_text:
        fitting = (name for name, form in _ALPHABETS.items() if all(map(form.fullmatch, values)))
        alphabet = next(fitting, _PROSE)
        is_default = alphabet == string.ascii_lowercase and keys["type"] == "string"
        return keys | {"alphabet": None if is_default else alphabet}
    unit = int(np.gcd.reduce(sizes))
    if np.ptp(sizes) and not column.lengths:
        keys["multiple"] = unit
    return keys | _packed_numbers(_excerpt(values), unit)


def is_short_text(value: bytes) -> bool:
    """Whether the value could be a category, as opposed to free text or data."""
    return len(value) <= _LONGEST_CHOICE and _is_text(value)


def image_shapes(values: list[bytes]) -> list[tuple[int, ...] | None]:
    """Height and width of each value that is an image, from the header where that is simple."""
    shapes: list[tuple[int, ...] | None] = []
    for value in values:
        try:
            if value.startswith(PNG_START):
                shapes.append(struct.unpack_from(">II", value, 16)[::-1])
            elif value.startswith(JPEG_START):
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
    is_jpeg = 2 * sum(image.startswith(JPEG_START) for image in images) > len(images)
    images = [image for image in images if image.startswith(JPEG_START) == is_jpeg]
    shapes = image_shapes(images)
    commonest = Counter(filter(None, shapes)).most_common(1)
    if not commonest or math.prod(commonest[0][0]) > MOST_PIXELS:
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


def _tensors(column: Observed) -> dict[str, Any] | None:
    """For what ``tf.io.serialize_tensor`` made: the commonest shape, whose first size may vary."""
    tensors = []
    for value, owner in zip(column.values[:_MOST_TENSORS], column.owners()):
        if (tensor := _parse_tensor(value)) is not None:
            tensors.append((tensor, owner))
        elif value:
            return None
    if not tensors:
        return None
    forms = [(tensor.dtype.name, tensor.shape.rank, *tensor.shape[1:]) for tensor, _ in tensors]
    commonest = Counter(forms).most_common(1)[0][0]
    kind, rank, *rest = commonest
    if kind not in (*types.NUMBERS, "string"):
        return None
    kept = [
        (np.asarray(t.numpy(), object if kind == "string" else None), owner)
        for (t, owner), form in zip(tensors, forms)
        if form == commonest
    ]
    firsts = [len(array) for array, _ in kept] if rank else []
    keys = {"holds": kind, "tensor_shape": [(min(firsts), max(firsts)), *rest] if rank else []}
    values = np.concatenate([array.ravel() for array, _ in kept])
    if kind != "string":
        return keys | _finite_range(values, kind)
    owners, sizes = [owner for _, owner in kept], [array.size for array, _ in kept]
    counts = np.bincount(owners, sizes).astype(int)
    strings = describe_texts(Observed("bytes", (-1,), values, counts, (counts,)), keep_type=True)
    return keys | {key: strings.get(key) for key in ("choices", "weights", "nbytes", "alphabet")}


def _parse_tensor(value: bytes) -> tf.Tensor | None:
    if value[:1] != b"\x08" or value[2:3] != b"\x12":
        return None
    try:
        return tf.io.parse_tensor(value, tf.as_dtype(value[1]))
    except (tf.errors.OpError, TypeError, ValueError):
        return None


def _finite_range(numbers: np.ndarray, kind: str) -> dict[str, Any]:
    numbers = widened(numbers)
    numbers = numbers[np.isfinite(numbers)]
    return describe_range(numbers, kind) if numbers.size else {}


def _with_header(values: list[bytes]) -> dict[str, Any] | None:
    """For NumPy files, WAV sound and tensors of bools: the commonest header, and new numbers."""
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
    return keys | {"holds": kind} | _finite_range(numbers, kind)


def _split_header(value: bytes) -> tuple[bytes, str, int] | None:
    """The header, the type of the numbers after it, and their size in bytes."""
    try:
        if value.startswith(b"\x93NUMPY\x01"):
            start = 10 + int.from_bytes(value[8:10], "little")
            kind = np.dtype(value[10:start].split(b"'")[3].decode()).name
        elif value.startswith(b"RIFF") and value[36:40] == b"data" and value[34] == 16:
            start, kind = 44, "int16"
        elif (tensor := _parse_tensor(value)) is not None and tensor.dtype == tf.bool:
            start, kind = len(value) - tensor.shape.num_elements(), "bool"
        else:
            return None
    except (IndexError, TypeError, ValueError):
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
