"""Keras layers that simulate a radio channel or a cable."""

from typing import Any

import keras
import numpy as np

from tfsynth.arguments import integer, real

# Keras lists a model's weights at any depth, but not its layers, so channels are found by this.
_WEIGHT_NAME = "awgn_ebno_db"


@keras.saving.register_keras_serializable(package="tfsynth")
class AWGN(keras.layers.Layer):
    """Adds white Gaussian noise to real symbols of unit power, in evaluation too.

    The variance is ``1 / (2 * rate * Eb/N0)``. ``rate`` is information bits per symbol.
    Assigning to ``ebno_db`` takes effect at once, also in a compiled model.

    >>> channel = AWGN(0.0, rate=1 / 2, seed=0)
    >>> round(float(np.var(channel(np.zeros((1000, 100))))), 1)
    1.0
    >>> channel.ebno_db = 10
    >>> round(float(np.var(channel(np.zeros((1000, 100))))), 2)
    0.1
    """

    def __init__(
        self, ebno_db: float, rate: float = 1.0, *, seed: int | None = None, **layer_options: Any
    ) -> None:
        super().__init__(**layer_options)
        if real(0, rate=rate) == 0:
            raise ValueError("rate must be above 0: it is bits per symbol, such as 4 / 7.")
        self.rate = float(rate)
        self.seed = None if seed is None else integer(0, 2**31 - 1, seed=seed)
        self.supports_masking = True
        self._seeds = keras.random.SeedGenerator(self.seed)
        self._ebno_db = self.add_weight(
            name=_WEIGHT_NAME,
            shape=(),
            initializer=keras.initializers.Constant(real(ebno_db=ebno_db)),
            dtype="float32",
            trainable=False,
            autocast=False,
        )
        self.built = True

    @property
    def ebno_db(self) -> float:
        """Energy per information bit over the noise density, in decibels."""
        return _shortest(self._ebno_db)

    @ebno_db.setter
    def ebno_db(self, value: float) -> None:
        self._ebno_db.assign(real(ebno_db=value))

    def call(self, symbols: Any) -> Any:
        ops, dtype = keras.ops, self.compute_dtype
        deviation = ops.rsqrt(2 * self.rate * ops.power(10.0, self._ebno_db / 10))
        noise = keras.random.normal(ops.shape(symbols), dtype="float32", seed=self._seeds)
        return ops.cast(symbols, dtype) + ops.cast(noise * deviation, dtype)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"ebno_db": self.ebno_db, "rate": self.rate, "seed": self.seed}
        return super().get_config() | own


def _shortest(weight: Any) -> float:
    """A float32 weight as the number that was typed: 0.1, not 0.10000000149."""
    return float(str(np.float32(weight.numpy())))
