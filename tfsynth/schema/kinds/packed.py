"""Bytes that hold numbers, bare or after a header."""

from __future__ import annotations

import io
import wave
from collections import Counter

import numpy as np

from tfsynth.arguments import one_of
from tfsynth.schema import deferred_tf as tf
from tfsynth.schema import types
from tfsynth.schema.draft import Draft
from tfsynth.schema.field import Field
from tfsynth.schema.kinds.base import Slot
from tfsynth.schema.kinds.distributions import describe_range, widened
from tfsynth.schema.kinds.observed import Keys, Observed
from tfsynth.schema.kinds.range_draws import draw_range
from tfsynth.schema.kinds.ranges import RANGE_KEYS, check_range
from tfsynth.schema.kinds.text import Text, describe_nbytes, draw_nbytes


class Packed(Text):
    """Little-endian numbers, as ``decode_raw``, ``np.load`` or a player of WAV files reads them."""

    called = "bytes that hold numbers"
    keys = ("holds", "nbytes", "header", *RANGE_KEYS)

    def matches(self, field: Field | Draft) -> bool:
        return field.type in types.TEXT

    def check(self, field: Draft) -> None:
        check_holds(field, types.NUMBERS)
        super().check(field)
        check_range(field, field.holds, ())

    def draw(self, field: Field, slot: Slot) -> list[tf.Tensor]:
        unit = types.numpy_type(field.number_type).itemsize
        sizes, most = draw_nbytes(field, slot, unit)
        return [draw_range(slot.rng, [field], [*slot.shape, most // unit]), sizes]

    def infer(self, column: Observed) -> Keys | None:
        values = [value for value in column.values if value] if column.type == "bytes" else []
        if not values:
            return None
        if _split_header(values[0]) and all(splits := list(map(_split_header, values))):
            header, kind, size = Counter(splits).most_common(1)[0][0]  # type: ignore[misc]
            bodies = [
                v[len(v) - size :] for v, s in zip(values, splits) if s == (header, kind, size)
            ]
            return with_header(header, kind, bodies)
        keys, unit = describe_nbytes(column), int(np.gcd.reduce([len(value) for value in values]))
        if len(set(keys["nbytes"])) > 1 and not column.lengths:
            keys["multiple"] = unit
        return keys | _packed_numbers(_excerpt(values), unit)


def check_holds(field: Draft, known: tuple[str, ...]) -> None:
    """Check the type of what bytes hold."""
    field.holds = one_of(known, holds=types.type_name(field.holds))
    if field.type != "bytes":
        raise ValueError("holds needs the type 'bytes', since what it describes is not UTF-8.")


def with_header(header: bytes, kind: str, bodies: list[bytes]) -> Keys:
    """The keys for this header, and new numbers like those of these equally long bodies."""
    keys = {"header": header, "nbytes": len(bodies[0])}
    if kind == "bool":
        return keys | {"holds": "uint8", "high": 2}
    numbers = np.frombuffer(_excerpt(bodies), types.numpy_type(kind))
    return keys | {"holds": kind} | describe_range(widened(numbers), kind)


def _split_header(value: bytes) -> tuple[bytes, str, int] | None:
    """For NumPy files and WAV sound: the bare header, and the numbers' type and size."""
    saved = io.BytesIO()
    try:
        if value.startswith(np.lib.format.MAGIC_PREFIX):
            numbers = np.load(io.BytesIO(value), allow_pickle=False)
            np.save(saved, numbers)
        elif value.startswith(b"RIFF"):
            with wave.open(io.BytesIO(value)) as sound, wave.open(saved, "wb") as copy:
                copy.setparams(sound.getparams())
                copy.writeframes(frames := sound.readframes(sound.getnframes()))
            numbers = np.frombuffer(frames, "<i2" if sound.getsampwidth() == 2 else "u1")
        else:
            return None
    except (ValueError, EOFError, MemoryError, wave.Error):
        return None
    if numbers.dtype.name not in ("bool", *types.NUMBERS) or not numbers.dtype.isnative:
        return None
    return saved.getvalue()[: -numbers.nbytes or None], numbers.dtype.name, numbers.nbytes


def _packed_numbers(data: bytes, unit: int) -> Keys:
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
