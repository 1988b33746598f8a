"""Keras layers that simulate a radio channel or a cable, and one that sets the power sent."""

import cmath
import contextlib
import contextvars
import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from tfsynth.arguments import flag, integer, real

# Keras lists a model's weights at any depth, but not its layers, so AWGN is found by this name.
EBNO_WEIGHT = "awgn_ebno_db"
_LEAST_POWER = 1e-12

_arrivals: contextvars.ContextVar[list[tuple[Any, Any]]] = contextvars.ContextVar("arrivals")


@contextlib.contextmanager
def recorded_arrivals() -> Iterator[list[tuple[Any, Any]]]:
    """A list that gets each channel layer which is called, with the symbols that reach it."""
    token = _arrivals.set([])
    try:
        yield _arrivals.get()
    finally:
        _arrivals.reset(token)


def as_typed(weight: Any) -> list[float]:
    """The numbers in a float32 weight as they were typed: 0.1, not 0.10000000149."""
    return [float(str(number)) for number in np.asarray(weight.numpy(), np.float32).flat]


class _SymbolLayer(keras.layers.Layer):
    """Keeps the shape and the mask of its input, and keeps complex symbols complex."""

    def __init__(self, **layer_options: Any) -> None:
        super().__init__(**layer_options)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        """There is nothing to build."""

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def compute_output_spec(self, symbols: Any, **options: Any) -> Any:
        return keras.KerasTensor(symbols.shape, self._output_type(symbols))

    def _output_type(self, symbols: Any) -> str:
        dtype = keras.backend.standardize_dtype(symbols.dtype)
        return dtype if _is_complex(dtype) else self.compute_dtype


class _Channel(_SymbolLayer):
    simulates_channel = True  # which makes ONNX export refuse it, and explain why

    def call(self, symbols: Any) -> Any:
        _arrivals.get([]).append((self, symbols))
        dtype = self._output_type(symbols)
        return self._transmit(ops.cast(symbols, dtype), dtype)

    def _transmit(self, symbols: Any, dtype: str) -> Any:
        raise NotImplementedError


@keras.saving.register_keras_serializable(package="tfsynth")
class AWGN(_Channel):
    """Adds white Gaussian noise to real or complex symbols of unit power, in evaluation too.

    The variance is ``1 / (2 * rate * Eb/N0)``. For complex symbols, the real part and the
    imaginary part each have that variance.

    Args:
        ebno_db: Eb/N0 in decibels, or a range ``(low, high)`` from which each record draws its own.
        rate: Information bits per symbol, such as 4 / 7. QPSK in complex symbols has 2.
        seed: Makes the noise repeatable.
        **layer_options: The options of every Keras layer, such as ``name``.

    Example:
        >>> channel = AWGN(0.0, rate=1 / 2, seed=0)
        >>> round(float(np.var(channel(np.zeros((1000, 100))))), 1)
        1.0
        >>> channel.ebno_db = 10
        >>> round(float(np.var(channel(np.zeros((1000, 100))))), 2)
        0.1
    """

    def __init__(
        self,
        ebno_db: float | tuple[float, float],
        rate: float = 1.0,
        *,
        seed: int | None = None,
        **layer_options: Any,
    ) -> None:
        super().__init__(**layer_options)
        if real(0, rate=rate) == 0:
            raise ValueError("rate must be above 0: it is bits per symbol, such as 4 / 7.")
        self.rate = float(rate)
        self.seed = _checked_seed(seed)
        self._seeds = keras.random.SeedGenerator(self.seed)
        self._ebno_db = self.add_weight(
            name=EBNO_WEIGHT,
            shape=_checked_levels(ebno_db).shape,
            initializer="zeros",
            dtype="float32",
            trainable=False,
            autocast=False,
        )
        self.ebno_db = ebno_db
        self.built = True

    @property
    def ebno_db(self) -> float | tuple[float, float]:
        """Energy per information bit over the noise density in decibels, or its range.

        Assigning to it takes effect at once, also in a compiled model. Only a layer that was made
        with a range can be given another range.
        """
        levels = as_typed(self._ebno_db)
        return levels[0] if levels[0] == levels[-1] else (levels[0], levels[1])

    @ebno_db.setter
    def ebno_db(self, value: float | tuple[float, float]) -> None:
        levels = _checked_levels(value)
        if levels.ndim > len(self._ebno_db.shape):
            raise ValueError(
                "This layer was made with one ebno_db, so it cannot take a range. Make it with a "
                f"range, such as AWGN(({self.ebno_db}, {self.ebno_db}))."
            )
        self._ebno_db.assign(np.full(self._ebno_db.shape, levels))

    def get_config(self) -> dict[str, Any]:
        """The arguments, which Keras saves."""
        levels = as_typed(self._ebno_db)
        ebno_db = levels if len(levels) > 1 else levels[0]
        return super().get_config() | {"ebno_db": ebno_db, "rate": self.rate, "seed": self.seed}

    def _transmit(self, symbols: Any, dtype: str) -> Any:
        level = ops.convert_to_tensor(self._ebno_db)
        if len(level.shape):
            share = keras.random.uniform(
                _one_per_record(symbols), dtype="float32", seed=self._seeds
            )
            level = level[0] + share * (level[1] - level[0])
        deviation = ops.rsqrt(2 * self.rate * ops.power(10.0, level / 10))

        def noise() -> Any:
            drawn = keras.random.normal(ops.shape(symbols), dtype="float32", seed=self._seeds)
            return ops.cast(drawn * deviation, dtype)

        return symbols + (noise() + 1j * noise() if _is_complex(dtype) else noise())


@keras.saving.register_keras_serializable(package="tfsynth")
class RayleighFading(_Channel):
    """Multiplies symbols by random gains of mean power 1, in evaluation too. It adds no noise.

    A gain ``h`` is complex and normal. Real symbols are multiplied by ``abs(h)``, which is what a
    receiver sees if it knows the phase. Put ``AWGN`` after this layer.

    Args:
        block_fading: Draw one gain for each record, and not one for each symbol.
        coherent: Multiply complex symbols by ``abs(h)`` too, so that their phase stays.
        seed: Makes the gains repeatable.
        **layer_options: The options of every Keras layer, such as ``name``.

    Example:
        >>> gains = RayleighFading(seed=0)(np.ones((1000, 100)))
        >>> round(float(np.mean(np.square(gains))), 1)
        1.0
    """

    def __init__(
        self,
        *,
        block_fading: bool = False,
        coherent: bool = False,
        seed: int | None = None,
        **layer_options: Any,
    ) -> None:
        super().__init__(**layer_options)
        self.block_fading = flag(block_fading=block_fading)
        self.coherent = flag(coherent=coherent)
        self.seed = _checked_seed(seed)
        # With the same seed as an AWGN, the gains would otherwise be the very noise that it adds.
        self._seeds = keras.random.SeedGenerator(None if self.seed is None else self.seed ^ 2**30)
        self.built = True

    def get_config(self) -> dict[str, Any]:
        """The arguments, which Keras saves."""
        own = {"block_fading": self.block_fading, "coherent": self.coherent, "seed": self.seed}
        return super().get_config() | own

    def _transmit(self, symbols: Any, dtype: str) -> Any:
        shape = _one_per_record(symbols) if self.block_fading else ops.shape(symbols)
        parts = keras.random.normal((2, *shape), 0, 0.5**0.5, "float32", self._seeds)
        if _is_complex(dtype) and not self.coherent:
            return symbols * (ops.cast(parts[0], dtype) + 1j * ops.cast(parts[1], dtype))
        return symbols * ops.cast(ops.sqrt(ops.sum(parts * parts, axis=0)), dtype)


@keras.saving.register_keras_serializable(package="tfsynth")
class ISI(_Channel):
    """Interference between symbols: ``y[n] = taps[0] * x[n] + taps[1] * x[n - 1] + ...``.

    The symbols of a record are sent one after another, in row-major order, with silence before
    them. So in a record ``[blocks, symbols]`` each block reaches into the next. The shape stays.

    Args:
        taps: The channel's impulse response, real or complex. Complex taps give complex outputs.
            The power stays the same if the squares of the taps' sizes add up to 1.
        **layer_options: The options of every Keras layer, such as ``name``.

    Example:
        >>> np.asarray(ISI([1, 0.5])(np.array([[1.0, 0, -1, 1]]))).tolist()
        [[1.0, 0.5, -1.0, 0.5]]
    """

    def __init__(self, taps: Iterable[complex], **layer_options: Any) -> None:
        super().__init__(**layer_options)
        given = np.asarray(taps if hasattr(taps, "__array__") or not np.iterable(taps) else [*taps])
        listed = given.tolist() if given.ndim == 1 else []
        if not listed or not all(
            isinstance(x, numbers.Complex) and cmath.isfinite(x) for x in listed
        ):
            raise ValueError(
                f"taps must be a list of finite numbers, such as [0.8, 0.6]; got {taps!r}."
            )
        self.taps = tuple(tap if isinstance(tap, complex) else float(tap) for tap in listed)
        self.built = True

    def get_config(self) -> dict[str, Any]:
        """The arguments, which Keras saves. A complex tap is a pair of numbers there."""
        taps = [[tap.real, tap.imag] if isinstance(tap, complex) else tap for tap in self.taps]
        return super().get_config() | {"taps": taps}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ISI":
        """The layer that a configuration describes.

        Args:
            config: The result of ``get_config``.
        """
        taps = [complex(*tap) if np.iterable(tap) else tap for tap in config["taps"]]
        return super().from_config(config | {"taps": taps})

    def _output_type(self, symbols: Any) -> str:
        dtype = super()._output_type(symbols)
        if isinstance(self.taps[0], complex) and not _is_complex(dtype):
            return "complex128" if dtype == "float64" else "complex64"
        return dtype

    def _transmit(self, symbols: Any, dtype: str) -> Any:
        if len(symbols.shape) < 2:
            raise ValueError(
                "ISI acts within each record, and the first axis counts the records. To send one "
                "row of symbols, give it a batch axis: symbols[None]."
            )
        shape, memory = ops.shape(symbols), len(self.taps) - 1
        stream = ops.pad(ops.reshape(symbols, (shape[0], -1)), ((0, 0), (memory, 0)))
        echoes = (stream[:, memory - lag : -lag or None] * tap for lag, tap in enumerate(self.taps))
        return ops.reshape(sum(echoes), shape)


@keras.saving.register_keras_serializable(package="tfsynth")
class PowerNormalization(_SymbolLayer):
    """Scales real or complex symbols to a mean power of 1, which ``AWGN`` assumes.

    Args:
        axis: The axis or axes to take the mean over. None is all but the batch, so that every
            record has power 1. With ``(0, 1)`` only a batch of vectors as a whole has it, and so
            an encoder can learn points of different power, as in QAM.
        **layer_options: The options of every Keras layer, such as ``name``.

    Example:
        >>> np.asarray(PowerNormalization()(np.array([[4.0, -4.0], [0.5, 0.5]]))).tolist()
        [[1.0, -1.0], [1.0, 1.0]]
    """

    def __init__(self, axis: int | Iterable[int] | None = None, **layer_options: Any) -> None:
        super().__init__(**layer_options)
        listed: Any = axis if np.iterable(axis) else [axis]
        self.axis = None if axis is None else tuple(integer(axis=each) for each in listed)
        self.built = True

    def call(self, symbols: Any) -> Any:
        """Scale a batch.

        Args:
            symbols: Real or complex symbols. Those that are all zero stay zero.
        """
        dtype = self._output_type(symbols)
        symbols = ops.cast(symbols, dtype)
        parts = [ops.real(symbols), ops.imag(symbols)] if _is_complex(dtype) else [symbols]
        wide = "float64" if dtype in ("float64", "complex128") else "float32"
        squares = sum(ops.square(ops.cast(part, wide)) for part in parts)
        axes = self.axis or tuple(range(1, len(symbols.shape)))
        power = ops.mean(squares, axis=axes, keepdims=True)
        gain = ops.rsqrt(ops.maximum(power, _LEAST_POWER))
        if _is_complex(dtype):
            return symbols * ops.cast(gain, dtype)
        return ops.cast(ops.cast(symbols, wide) * gain, dtype)

    def get_config(self) -> dict[str, Any]:
        """The arguments, which Keras saves."""
        return super().get_config() | {"axis": self.axis}


def _is_complex(dtype: str) -> bool:
    return dtype.startswith("complex")


def _one_per_record(symbols: Any) -> tuple[Any, ...]:
    return (ops.shape(symbols)[0], *[1] * (len(symbols.shape) - 1))


def _checked_seed(seed: int | None) -> int | None:
    return None if seed is None else integer(0, 2**31 - 1, seed=seed)


def _checked_levels(ebno_db: Any) -> np.ndarray:
    if isinstance(ebno_db, str) or not np.iterable(ebno_db):
        return np.array(real(ebno_db=ebno_db), np.float32)
    levels = np.array([real(ebno_db=level) for level in ebno_db], np.float32)
    if len(levels) != 2 or levels[0] > levels[1]:
        raise ValueError(f"ebno_db must be a number or a range (low, high); got {ebno_db!r}.")
    return levels
