"""Sends data through a model, and counts its errors at each noise level."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth.adapters import adapt
from tfsynth.arguments import flag, real
from tfsynth.channels.error_rates import ErrorRates
from tfsynth.channels.layers import _WEIGHT_NAME, _shortest

_VALUES_PER_CALL = 250_000


def block_error_rate(
    model: keras.Model,
    data: Any,
    ebno_db: float | Iterable[float] | None = None,
    *,
    from_logits: bool = False,
    confidence: float = 0.95,
) -> ErrorRates:
    """The share of records that ``model`` gets wrong in any place, at each Eb/N0.

    Every ``AWGN`` layer in the model is set to each value in turn, and then set back.

    Args:
        model: A Keras model with an ``AWGN`` layer at any depth.
        data: Batches of ``(x, y)``, read once. If ``y`` is one-hot or a class index, the model's
            largest output is its answer. Otherwise ``y`` is bits, and an output above 0.5 is a 1.
        ebno_db: The values to measure at. None is the channel's present one.
        from_logits: The outputs for bits are logits, so that an output above 0 is a 1.
        confidence: The coverage of the intervals.

    >>> from tfsynth import AWGN
    >>> bpsk = keras.Sequential([keras.layers.Rescaling(2, -1), AWGN(0.0, seed=0)])
    >>> sent = np.arange(20_000).reshape(-1, 1) % 2
    >>> block_error_rate(bpsk, [(sent, sent)], [0, 12], from_logits=True).rate.round(2)
    array([0.08, 0.  ])
    """
    if not isinstance(model, keras.Model):
        raise TypeError(f"model must be a Keras model, got a {type(model).__name__}.")
    channels = [weight for weight in model.weights if weight.name == _WEIGHT_NAME]
    if not channels:
        raise ValueError("model has no tfsynth.AWGN layer; put one between encoder and decoder.")
    if not 0 < real(confidence=confidence) < 1:
        raise ValueError(f"confidence must lie between 0 and 1, such as 0.95; got {confidence}.")
    from_logits = flag(from_logits=from_logits)
    before = [_shortest(channel) for channel in channels]
    given: Any = before[0] if ebno_db is None else ebno_db
    listed = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    levels = np.array([real(ebno_db=level) for level in listed])
    if not listed:
        raise ValueError("ebno_db is empty; give at least one value, such as [0, 2, 4].")
    stream = adapt(data)
    if stream.endless:
        raise ValueError("data is endless; give it a size, which is the number of blocks to send.")

    # Bits can look one-hot for a while, so both readings are counted until the data has ended.
    as_classes, as_bits = np.zeros((2, len(levels)), np.int64)
    blocks, classes = 0, True
    try:
        for x, y in _merged(stream.batches(), model):
            blocks += len(y)
            for position, level in enumerate(levels):
                for channel in channels:
                    channel.assign(level)
                output = np.asarray(model.predict_on_batch(x), np.float32)
                if np.isnan(output).any():
                    raise ValueError(f"The model's output is NaN at {level:g} dB.")
                sent = _classes(y, output)
                classes = classes and sent is not None
                if classes:
                    as_classes[position] += _wrong_blocks(sent, output.argmax(axis=-1))
                else:
                    _check_bits(y, output, from_logits)
                if y.size == output.size:
                    as_bits[position] += _wrong_blocks(y, output > (0 if from_logits else 0.5))
    finally:
        for channel, level in zip(channels, before):
            channel.assign(level)
    return ErrorRates(levels, as_classes if classes else as_bits, blocks, confidence)


def _merged(batches: Iterable[Any], model: keras.Model) -> Iterator[Any]:
    """Join small batches, since a call of the model costs more than 32 blocks do."""
    fixed_batch = any(tensor.shape[0] for tensor in getattr(model, "inputs", None) or [])
    held: list[Any] = []
    values = 0

    def joined() -> Any:
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *held)

    for batch in batches:
        if not isinstance(batch, tuple) or len(batch) < 2:
            raise TypeError("data must give batches of (x, y), as tfsynth.onehot(16) does.")
        held.append(tf.nest.map_structure(np.asarray, tuple(batch[:2])))
        values += sum(part.size for part in tf.nest.flatten(held[-1]))
        if fixed_batch or values >= _VALUES_PER_CALL:
            yield joined()
            held, values = [], 0
    if held:
        yield joined()


def _classes(y: np.ndarray, output: np.ndarray) -> np.ndarray | None:
    """The class indices that ``y`` stands for, or None if it cannot be classes."""
    if output.ndim < 2 or output.shape[-1] == 1:
        return None
    if y.shape == output.shape:
        one_hot = (np.count_nonzero(y, axis=-1) == 1).all() and (y.max(axis=-1) == 1).all()
        return y.argmax(axis=-1) if one_hot else None
    return y if y.size == math.prod(output.shape[:-1]) else None


def _check_bits(y: np.ndarray, output: np.ndarray, from_logits: bool) -> None:
    if y.size != output.size or not ((y == 0) | (y == 1)).all():
        raise ValueError(
            f"Labels of shape {y.shape[1:]} and outputs of shape {output.shape[1:]} cannot be "
            "compared. y must be class indices, one-hot vectors, or a 0 or 1 for each output."
        )
    if not from_logits and (output.min() < 0 or output.max() > 1):
        raise ValueError(
            "The labels are bits, but the model's outputs are not probabilities. End it with a "
            "sigmoid, or pass from_logits=True to read an output above 0 as a 1."
        )


def _wrong_blocks(sent: Any, received: np.ndarray) -> int:
    differs = sent.reshape(len(sent), -1) != received.reshape(len(sent), -1)
    return int(differs.any(axis=1).sum())
