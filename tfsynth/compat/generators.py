"""Stand-ins for the generator classes of a script for autoencoders in communications."""

import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth import arguments


class _Generator(keras.utils.Sequence):
    """Has ``size`` items, each of which is all of the data, as the script's classes do."""

    x: Any

    def __init__(self, size: int, seed: int | None) -> None:
        super().__init__()
        self.size = size
        self.seed = None if seed is None else arguments.integer(0, seed=seed)
        self._rng = np.random.default_rng(self.seed)
        self.on_epoch_end()

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.x, self.x

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return (self[index] for index in range(self.size))

    def _one_hot(self, shape: tuple[int, ...], classes: int) -> np.ndarray:
        if 4 * classes * int(np.prod(shape, dtype=object)) > arguments.MAX_BATCH_BYTES:
            raise ValueError(
                f"One-hot vectors of shape {(*shape, classes)} would take over 8 GiB. Use a "
                "smaller size, or tfsynth.OneHot, which makes one batch at a time."
            )
        x = np.zeros((*shape, classes), np.float32)
        np.put_along_axis(x, self._rng.integers(classes, size=(*shape, 1)), 1, axis=-1)
        return x


class BinaryGenerator(_Generator):
    """Fair bits in the tensor ``x``, of shape ``[size / shape, shape]``. Each item is ``(x, x)``.

    For real batches, use ``tfsynth.Bits``.

    Args:
        size: The number of bits. It is rounded up to a multiple of ``shape``.
        shape: Bits in a row.
        dtype: The TensorFlow type of ``x``.
        seed: Makes the draws repeatable. With None they differ each time.

    Example:
        >>> generator = BinaryGenerator(size=10, shape=4)
        >>> generator.size, generator.x.shape
        (12, TensorShape([3, 4]))
    """

    def __init__(
        self, size: float = 1e5, shape: int = 2, dtype: Any = tf.bool, *, seed: int | None = None
    ) -> None:
        self.shape = arguments.positive(shape=shape)
        self.dtype = tf.as_dtype(dtype)
        super().__init__(_rounded_up(size, self.shape), seed)

    def on_epoch_end(self) -> None:
        """Draw a new ``x``."""
        bits = self._rng.integers(2, size=(self.size // self.shape, self.shape), dtype=np.uint8)
        self.x = tf.cast(bits, self.dtype)


class BinaryOneHotGenerator(_Generator):
    """One-hot messages in the array ``x``, ``[size / shape, 2 ** shape]``. Each item is ``(x, x)``.

    For real batches, use ``tfsynth.OneHot``.

    Args:
        size: The number of bits. It is rounded up to a multiple of ``shape``.
        shape: Bits in a message.
        seed: Makes the draws repeatable. With None they differ each time.

    Example:
        >>> BinaryOneHotGenerator(size=12, shape=3).x.shape
        (4, 8)
    """

    def __init__(self, size: float = 1e5, shape: int = 2, *, seed: int | None = None) -> None:
        self.shape = arguments.integer(1, 62, shape=shape)
        super().__init__(_rounded_up(size, self.shape), seed)

    def on_epoch_end(self) -> None:
        """Draw a new ``x``."""
        self.x = self._one_hot((self.size // self.shape,), 2**self.shape)


class BinaryTimeDistributedOneHotGenerator(_Generator):
    """One-hot sequences in the array ``x``, ``[size, blocks, cardinality]``.

    Each item is ``(x, y)``, where ``y`` is ``x[:, middle]`` and ``middle`` is
    ``(blocks - 1) // 2``. For real batches, use ``tfsynth.OneHotSequence``.

    Args:
        size: The number of sequences.
        cardinality: The number of different messages.
        blocks: Messages in a sequence.
        seed: Makes the draws repeatable. With None they differ each time.

    Example:
        >>> generator = BinaryTimeDistributedOneHotGenerator(size=5, cardinality=4, blocks=3)
        >>> generator.x.shape, generator.y.shape, generator.middle
        ((5, 3, 4), (5, 4), 1)
    """

    def __init__(
        self, size: float = 1e5, cardinality: int = 32, blocks: int = 9, *, seed: int | None = None
    ) -> None:
        self.cardinality = arguments.positive(cardinality=cardinality)
        self.blocks = arguments.positive(blocks=blocks)
        self.middle = (self.blocks - 1) // 2
        super().__init__(arguments.positive(size=size), seed)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.x, self.y

    @functools.cached_property
    def encoder(self) -> Any:
        """scikit-learn's ``OneHotEncoder``, fitted to the classes. It needs that package."""
        try:
            from sklearn.preprocessing import OneHotEncoder
        except ModuleNotFoundError as error:
            raise AttributeError(
                "The encoder needs scikit-learn: pip install scikit-learn"
            ) from error
        return OneHotEncoder().fit(np.arange(self.cardinality)[:, None])

    def on_epoch_end(self) -> None:
        """Draw a new ``x`` and ``y``."""
        self.x = self._one_hot((self.size, self.blocks), self.cardinality)
        self.y = self.x[:, self.middle]


def _rounded_up(size: float, multiple: int) -> int:
    whole = arguments.positive(size=size)
    return whole + -whole % multiple
