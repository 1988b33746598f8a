"""Messages for autoencoders: the target is the input, or a part of it."""

from typing import Unpack

import tensorflow as tf

from tfsynth import arguments
from tfsynth.random import Random
from tfsynth.schema.types import FLOATS, INTEGERS
from tfsynth.sources.baseline import Baseline
from tfsynth.sources.construction import dataset_function
from tfsynth.sources.options import Options, checked_dtype
from tfsynth.sources.source import Batch, Source

# A one-hot float32 vector of 2**28 classes is the largest record that is allowed.
_MOST_BITS = 28


class OneHot(Source, self_contained=True):
    """Uniform messages as one-hot vectors: `(x, x)`, with x float32 `[classes]`.

    Args:
        classes: The number of messages.
        bits: Another way to give `classes`, as `2**bits`.
        **options: The options of every `Source`.

    Example:
        >>> source = OneHot(bits=4, batch_size=8)
        >>> x, y = source[0]
        >>> x.shape, float(x.sum())
        ((8, 16), 8.0)
    """

    def __init__(
        self, classes: int | None = None, *, bits: int | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(**options)
        if (classes is None) == (bits is None):
            raise TypeError("Give either classes or bits: classes=16 is the same as bits=4.")
        if bits is not None and (bits := arguments.positive(bits=bits)) > _MOST_BITS:
            raise ValueError(
                f"bits={bits} would make one-hot records of over 1 GiB; use at most {_MOST_BITS}, "
                f"or tfsynth.bits({bits}) for vectors of {bits} bits."
            )
        self.classes = 2**bits if bits else arguments.integer(1, 2**_MOST_BITS, classes=classes)

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        x = _one_hot(rng, [], self.classes)
        return x, x

    @property
    def baseline(self) -> Baseline:
        return Baseline("accuracy", 1 / self.classes, 1.0)


class Bits(Source, self_contained=True):
    """Fair bits: `(x, x)`, with x `[width]`.

    Args:
        width: Bits in a record.
        dtype: "bool", or any integer or float type.
        **options: The options of every `Source`.

    Example:
        >>> source = Bits(3, dtype="uint8", batch_size=2)
        >>> source.element_spec[0]
        TensorSpec(shape=(2, 3), dtype=tf.uint8, name=None)
    """

    def __init__(
        self, width: int = 2, *, dtype: str = "float32", **options: Unpack[Options]
    ) -> None:
        super().__init__(**options)
        self.width = arguments.positive(width=width)
        self.dtype = checked_dtype(dtype, ["bool", *INTEGERS, *FLOATS])
        self.check_record_bytes(self.width * tf.as_dtype(self.dtype).size, "a smaller width")

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        x = rng.bits("bits", [self.width], dtype=self.dtype)
        return x, x

    @property
    def baseline(self) -> Baseline:
        return Baseline("accuracy", 0.5, 1.0)


class OneHotSequence(Source, self_contained=True):
    """Sequences of one-hot messages, x float32 `[blocks, classes]`, labelled by the middle one.

    Args:
        classes: The number of different messages.
        blocks: Messages in a record. The target is `x[(blocks - 1) // 2]`.
        **options: The options of every `Source`.

    Example:
        >>> source = OneHotSequence(4, blocks=3)
        >>> x, y = source[0]
        >>> bool((x[:, 1] == y).all())
        True
    """

    def __init__(self, classes: int = 32, blocks: int = 9, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.classes = arguments.positive(classes=classes)
        self.blocks = arguments.positive(blocks=blocks)
        self.check_record_bytes(4 * self.classes * self.blocks, "fewer classes or blocks")

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        x = _one_hot(rng, [self.blocks], self.classes)
        return x, x[:, (self.blocks - 1) // 2]

    @property
    def baseline(self) -> Baseline:
        return Baseline("accuracy", 1 / self.classes, 1.0)


def _one_hot(rng: Random, shape: list[int], classes: int) -> tf.Tensor:
    return tf.one_hot(rng.integers("message", shape, high=classes, dtype=tf.int32), classes)


onehot = dataset_function(OneHot, "onehot")
bits = dataset_function(Bits, "bits")
onehot_sequence = dataset_function(OneHotSequence, "onehot_sequence")
