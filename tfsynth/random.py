"""The random stream: every value is a hash of where it stands, so nothing has state.

The stream is defined in ``docs/random-stream.md``. It is made of integer operations of our own
because ``tf.random.stateless_*`` gives other numbers when it is compiled.
"""

import functools
import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfsynth import arguments

__all__ = ["STREAM_VERSION", "Random"]

STREAM_VERSION = 1

_GAMMA = 0x9E3779B97F4A7C15
_MIXING = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_LOW_HALF = 0xFFFFFFFF

# Minimax polynomials, highest power first, which are much faster than the library's functions.
_LOG = (0.28584424, -0.44112369, 0.50806617, -0.66516013, 0.99980431, -2.0000091)  # -2 ln(1+x) / x
# sin(pi x) / x and cos(pi x), in powers of x squared.
_SINE = (-0.0059918041, 0.080479229, -0.59828198, 2.5498807, -5.1676777, 3.1415914)
_COSINE = (-0.020582696, 0.22966399, -1.332381, 4.0580454, -4.9347456, 0.99999922)
# For float64, Taylor series in x squared: -4 atanh(x) / x, sin(x) / x and cos(x).
_LOG_SERIES = [-4 / (2 * n + 1) for n in reversed(range(10))]
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(11))]
_COSINE_SERIES = [(-1) ** n / math.factorial(2 * n) for n in reversed(range(11))]
_ROOT_HALF_PATTERN = 0x3F3504F3  # the bits of sqrt(1/2) in float32


@dataclass(frozen=True, eq=False)
class Random:
    """Named random draws for a set of records. `Source.generate` is given one.

    A draw has the shape of `index` followed by the `shape` asked for. Its values depend on the
    key, the draw's name and the record's index, and on nothing else: the same name gives the same
    values again, and a new draw changes no other. Bounds, means and deviations are numbers, or
    tensors that broadcast against the draw.

    Args:
        key: A uint64 tensor that picks the stream.
        index: The records' indices, as a uint64 tensor.

    Example:
        >>> rng = Random.for_records([0, 1, 2], seed=7)
        >>> rng.integers("dice", [2], low=1, high=7).shape
        TensorShape([3, 2])
    """

    key: tf.Tensor
    index: tf.Tensor

    @classmethod
    def for_records(
        cls, index: Any, *, seed: int = 0, split: str = "train", epoch: Any = 0
    ) -> Self:
        """Make the stream that a source with these options gets.

        Args:
            index: The records' indices.
            seed: The source's seed.
            split: The source's split.
            epoch: The epoch, as a number or a tensor.

        Returns:
            The stream.
        """
        seed = arguments.integer(0, 2**64 - 1, seed=seed)
        return cls(tf.constant(records_key(seed, split)), _u64(index)).fold(epoch)

    @classmethod
    def for_task(cls, task_seed: int = 0) -> Self:
        """Make the stream of a task's hidden parameters.

        Args:
            task_seed: Picks the stream.

        Returns:
            A stream whose draws have no axis of records.

        Example:
            >>> Random.for_task(0).normal("weights", [4, 2]).shape
            TensorShape([4, 2])
        """
        task_seed = arguments.integer(0, 2**64 - 1, task_seed=task_seed)
        return cls(_u64(_key("task", task_seed)), _u64(0))

    def at(self, index: Any) -> Self:
        """Move to other indices.

        Args:
            index: Integers of any shape, such as token ids.

        Returns:
            The same stream at those indices.
        """
        return type(self)(self.key, _u64(index))

    def fold(self, label: Any) -> Self:
        """Derive an independent stream.

        Args:
            label: A name, an integer, or integers with the shape of `index`.

        Returns:
            A stream that is the same for the same label.
        """
        return type(self)(_splitmix(self.key, label_number(label)), self.index)

    def words(self, name: str, shape: Sequence[int] = ()) -> tf.Tensor:
        """Draw uniform 64-bit words, from which all other draws are made.

        Args:
            name: The name of the draw.
            shape: The shape for one record.

        Returns:
            A uint64 tensor `[records, *shape]`.
        """
        shape = _checked_shape(shape)
        position = tf.reshape(tf.range(math.prod(shape), dtype=tf.int64), shape) if shape else 0
        return _splitmix(self._state(name, len(shape)), position)

    def integers(
        self,
        name: str,
        shape: Sequence[int] = (),
        *,
        low: Any = 0,
        high: Any,
        dtype: Any = tf.int64,
    ) -> tf.Tensor:
        """Draw uniform integers, in any 64-bit range.

        Args:
            name: The name of the draw.
            shape: The shape for one record.
            low: The lowest value.
            high: One more than the highest value.
            dtype: Any integer type.

        Returns:
            A tensor `[records, *shape]`.
        """
        dtype, words = tf.as_dtype(dtype), self.words(name, shape)
        if not dtype.is_integer:
            raise ValueError(f"dtype must be an integer type; use tf.cast for {dtype.name}.")
        if isinstance(low, int | np.integer) and isinstance(high, int | np.integer):
            low, high = int(low), int(high)
            if not int(dtype.min) <= low < high <= int(dtype.max) + 1:
                raise ValueError(
                    f"The draw {name!r} needs low < high within the range of {dtype.name}; "
                    f"got low={low}, high={high}."
                )
            offset = words if high - low == 2**64 else _below(words, high - low)
        else:
            offset = _below(words, _u64(high) - _u64(low))
        values = offset + _u64(low)
        return tf.cast(values if dtype.is_unsigned else tf.bitcast(values, tf.int64), dtype)

    def choice(
        self,
        name: str,
        shape: Sequence[int] = (),
        *,
        weights: Sequence[float],
        dtype: Any = tf.int64,
    ) -> tf.Tensor:
        """Draw integers from 0 to `len(weights) - 1`, each as often as its weight says.

        Args:
            name: The name of the draw.
            shape: The shape for one record.
            weights: Plain numbers that are not negative. They need not add up to 1.
            dtype: Any integer type.

        Returns:
            A tensor `[records, *shape]`.

        Example:
            >>> Random.for_records([0, 1]).choice("class", weights=[0, 0, 5]).numpy().tolist()
            [2, 2]
        """
        sums = list(itertools.accumulate(map(Fraction, arguments.weights(None, weights=weights))))
        if not tf.as_dtype(dtype).is_integer or len(sums) - 1 > tf.as_dtype(dtype).max:
            raise ValueError(f"dtype must be an integer type that holds {len(sums) - 1:,}.")
        # A binary search among exact integer bounds, which are the same on every machine.
        bits = (len(sums) - 1).bit_length()
        bounds = [0, *(2**62 * total // sums[-1] for total in sums[:-1])]
        table = tf.constant(bounds + [2**62] * (2**bits - len(bounds)), tf.int64)
        value = tf.bitcast(_right(self.words(name, shape), 2), tf.int64)
        place = tf.zeros_like(value)
        for bit in reversed(range(bits)):
            further = place + 2**bit
            place = tf.where(tf.gather(table, further) <= value, further, place)
        return tf.cast(place, dtype)

    def bits(self, name: str, shape: Sequence[int] = (), *, dtype: Any = tf.bool) -> tf.Tensor:
        """Draw fair bits.

        Args:
            name: The name of the draw.
            shape: The shape for one record.
            dtype: bool, or any integer or float type.

        Returns:
            A tensor `[records, *shape]`.
        """
        return tf.cast(tf.cast(_right(self.words(name, shape), 63), tf.int32), dtype)

    def uniform(
        self,
        name: str,
        shape: Sequence[int] = (),
        *,
        low: Any = 0.0,
        high: Any = 1.0,
        dtype: Any = tf.float32,
    ) -> tf.Tensor:
        """Draw `low + u * (high - low)`, with `u` uniform in [0, 1) and exact in `dtype`.

        Args:
            name: The name of the draw.
            shape: The shape for one record.
            low: The lower bound.
            high: The upper bound. Unless the bounds are 0 and 1, rounding can reach it.
            dtype: Any float type.

        Returns:
            A tensor `[records, *shape]`.
        """
        dtype, wide = _float_types(dtype)
        precision = {tf.float64: 53, tf.float32: 24, tf.float16: 11, tf.bfloat16: 8}[dtype]
        top = _right(self.words(name, shape), 64 - precision)
        unit = tf.cast(tf.cast(top, tf.int64 if precision > 31 else tf.int32), wide)
        low, high = _float(low, wide), _float(high, wide)
        return tf.cast(low + unit * 2.0**-precision * (high - low), dtype)

    def normal(
        self,
        name: str,
        shape: Sequence[int] = (),
        *,
        mean: Any = 0.0,
        std: Any = 1.0,
        dtype: Any = tf.float32,
    ) -> tf.Tensor:
        """Draw normal values, whose tails reach 6.66 standard deviations.

        Args:
            name: The name of the draw.
            shape: The shape for one record.
            mean: The mean.
            std: The standard deviation.
            dtype: Any float type.

        Returns:
            A tensor `[records, *shape]`.
        """
        dtype, wide = _float_types(dtype)
        shape = _checked_shape(shape)
        count = math.prod(shape)
        mean, std = _float(mean, wide), _float(std, wide)
        even, odd = _box_muller(self.words(name, [(count + 1) // 2]), wide)
        if shape and all(_is_one_per_record(value, len(shape)) for value in (mean, std)):
            # Scaled first, the pairs are the last step, which a source runs twice as fast.
            mean, std = (_without_last_axes(value, len(shape) - 1) for value in (mean, std))
            return tf.cast(_interleave(mean + std * even, mean + std * odd, shape), dtype)
        return tf.cast(mean + std * _interleave(even, odd, shape), dtype)

    def _state(self, name: str, new_axes: int) -> tf.Tensor:
        if not isinstance(name, str):
            raise TypeError(f"A draw starts with its name, as in normal('x', [3]); got {name!r}.")
        state = _splitmix(self.fold(name).key, self.index)
        for _ in range(new_axes):
            state = tf.expand_dims(state, -1)
        return state


def _splitmix(state: tf.Tensor, position: Any) -> tf.Tensor:
    """Output number ``position``, from 0, of a SplitMix64 generator that starts at ``state``."""
    if isinstance(position, int):
        z = state + _u64((position + 1) * _GAMMA)
    else:
        gamma = _u64(_GAMMA)
        z = state + (_u64(position) * gamma + gamma)
    for places, factor in _MIXING:
        z = (z ^ _right(z, places)) * _u64(factor)
    return z ^ _right(z, 31)


def records_key(seed: int, split: str, epoch: int | None = None) -> np.uint64:
    """The key of a source's records in an epoch, or before any epoch is folded in."""
    labels = () if epoch is None else (int(epoch),)
    return np.uint64(_key("records", seed, split, *labels))


def _key(*labels: int | str) -> int:
    """``_splitmix`` over constants, in Python, since each operation is slow to trace."""
    z = 0
    for label in labels:
        z = (z + (label_number(label) + 1) * _GAMMA) % 2**64
        for places, factor in _MIXING:
            z = (z ^ z >> places) * factor % 2**64
        z ^= z >> 31
    return z


def label_number(label: Any) -> Any:
    """The integer that a name stands for in a key. Any other label stands for itself."""
    if not isinstance(label, str):
        return label
    digest = hashlib.sha256(label.encode("utf-8", "surrogatepass")).digest()
    return int.from_bytes(digest[:8], "little")


def _below(words: tf.Tensor, count: Any) -> tf.Tensor:
    """Words scaled to ``range(count)``."""
    if isinstance(count, int) and count <= 2**32:
        high, low = _halves(words)
        return _right(high * _u64(count) + _right(low * _u64(count), 32), 32)
    # Scaling 64 bits to a range nearly as wide would favour some values, so 64 more follow them.
    count = _u64(count)
    fraction = words * count
    carry = fraction + _product_high(_splitmix(words, 0), count) < fraction
    return _product_high(words, count) + tf.cast(carry & (count > _u64(2**32)), tf.uint64)


def _box_muller(words: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    """Two independent normal values from each word."""
    # Both are rounded to float32 for float64 too, so that all types show the same values.
    unit = tf.cast(tf.cast(_right(words, 32) | _u64(1), tf.uint32), tf.float32) * 2.0**-32
    turn = tf.cast(tf.bitcast(tf.cast(words, tf.uint32), tf.int32), dtype) * 2.0**-31
    # unit = 2**exponent * (1 + rest), with 1 + rest between the square roots of 1/2 and 2.
    pattern = tf.bitcast(unit, tf.int32)
    exponent = tf.bitwise.right_shift(pattern - _ROOT_HALF_PATTERN, 23)
    rest = tf.bitcast(pattern - tf.bitwise.left_shift(exponent, 23), tf.float32) - 1
    whole = tf.cast(exponent, dtype) * (-2 * math.log(2))
    if dtype == tf.float64:
        rest, half = tf.cast(rest, dtype), turn * (math.pi / 2)
        ratio = rest / (2 + rest)
        radius = tf.sqrt(whole + ratio * _polynomial(_LOG_SERIES, ratio * ratio))
        sine = half * _polynomial(_SINE_SERIES, half * half)
        cosine = _polynomial(_COSINE_SERIES, half * half)
        return radius * (1 - 2 * sine * sine), radius * 2 * sine * cosine
    radius, square = tf.sqrt(whole + rest * _polynomial(_LOG, rest)), turn * turn
    return radius * _polynomial(_COSINE, square), radius * turn * _polynomial(_SINE, square)


def _polynomial(coefficients: Sequence[float], x: tf.Tensor) -> tf.Tensor:
    return functools.reduce(lambda total, next_: total * x + next_, coefficients)


def _interleave(even: tf.Tensor, odd: tf.Tensor, shape: list[int]) -> tf.Tensor:
    """Values from the last axes of the two in turn, as many as fill ``shape``."""
    outer, count = tf.shape(even)[:-1], math.prod(shape)
    if even.dtype == tf.float32:
        # In one word, the two values share the work that XLA would otherwise do for each.
        low, high = (tf.cast(tf.bitcast(half, tf.uint32), tf.uint64) for half in (even, odd))
        pairs = tf.bitcast(tf.bitwise.left_shift(high, _u64(32)) | low, tf.float32)
    else:
        pairs = tf.stack([even, odd], -1)
    if count % 2:
        pairs = tf.reshape(pairs, tf.concat([outer, [count + 1]], 0))[..., :count]
    return tf.reshape(pairs, tf.concat([outer, tf.constant(shape, tf.int32)], 0))


def _is_one_per_record(value: tf.Tensor, axes: int) -> bool:
    return all(axis == 1 for axis in value.shape[-axes:])


def _without_last_axes(value: tf.Tensor, axes: int) -> tf.Tensor:
    for _ in range(min(axes, value.shape.rank)):
        value = tf.squeeze(value, -1)
    return value


def _product_high(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """The upper 64 bits of a 128-bit product."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    carry, middle = _halves(a_high * b_low + _right(a_low * b_low, 32))
    return a_high * b_high + carry + _right(a_low * b_high + middle, 32)


def _halves(words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return _right(words, 32), tf.bitwise.bitwise_and(words, _u64(_LOW_HALF))


def _right(words: tf.Tensor, places: int) -> tf.Tensor:
    return tf.bitwise.right_shift(words, _u64(places))


def _u64(value: Any) -> tf.Tensor:
    """Integers modulo 2**64."""
    if isinstance(value, int):
        return tf.constant(np.uint64(value % 2**64))
    value = value if tf.is_tensor(value) else tf.constant(np.asarray(value))
    if not value.dtype.is_integer:
        raise TypeError(f"Indices and integer bounds must be integers, got {value.dtype.name}.")
    if value.dtype.is_unsigned:
        return tf.cast(value, tf.uint64)
    return tf.bitcast(tf.cast(value, tf.int64), tf.uint64)


def _float(value: Any, dtype: tf.DType) -> tf.Tensor:
    # tf.cast would take a Python float through float32.
    return tf.cast(value if tf.is_tensor(value) else np.asarray(value, np.float64), dtype)


def _float_types(dtype: Any) -> tuple[tf.DType, tf.DType]:
    """The type asked for, and the one to compute in."""
    dtype = tf.as_dtype(dtype)
    arguments.one_of(["float16", "bfloat16", "float32", "float64"], dtype=dtype.name)
    return dtype, tf.float64 if dtype == tf.float64 else tf.float32


def _checked_shape(shape: Sequence[int]) -> list[int]:
    if not isinstance(shape, Sequence | tf.TensorShape):
        raise TypeError(f"shape must be a list of whole numbers, such as [3]; got {shape!r}.")
    return [arguments.integer(0, **{"each axis of shape": axis}) for axis in shape]
