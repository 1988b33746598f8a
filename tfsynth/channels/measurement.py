"""Sends data through a model, and counts its errors at each noise level."""

import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth.adapters import adapt
from tfsynth.arguments import flag, positive, real
from tfsynth.channels.error_rates import ErrorRates
from tfsynth.channels.layers import AWGN, EBNO_WEIGHT, as_typed, recorded_arrivals

_VALUES_PER_CALL = 250_000
_POWER_TOLERANCE = 1.25  # a factor, which is about 1 dB


def block_error_rate(
    model: keras.Model,
    data: Any,
    ebno_db: float | Iterable[float] | None = None,
    *,
    from_logits: bool = False,
    confidence: float = 0.95,
    max_errors: int | None = None,
    power: float = 1.0,
) -> ErrorRates:
    """The share of records that a model gets wrong in any place, at each Eb/N0.

    Every ``AWGN`` layer in the model is set to each level in turn, and then set back.

    Args:
        model: A Keras model. To use ``ebno_db``, it needs an ``AWGN`` layer at any depth.
        data: Batches of ``(x, y)``, read once. If ``y`` is one-hot or a class index, the model's
            largest output is its answer. Otherwise ``y`` is bits, and an output above 0.5 is a 1.
            Sample weights are ignored.
        ebno_db: The levels to measure at, in decibels. None scores any model as it is.
        from_logits: The outputs for bits are logits, so that an output above 0 is a 1.
        confidence: The coverage of the intervals.
        max_errors: Stop once every level has this many errors. Then ``data`` may be endless.
        power: The mean power of the symbols that are sent. The noise is scaled to it.

    Returns:
        The rates with their confidence intervals. They print as a table, and ``plot`` draws them.

    Raises:
        ValueError: The labels and the outputs cannot be compared, an output is NaN, or the
            symbols' power is more than 1 dB from ``power``.

    Example:
        >>> bpsk = keras.Sequential([keras.layers.Rescaling(2, -1), AWGN(0.0, seed=0)])
        >>> sent = np.random.default_rng(0).integers(2, size=(50_000, 2))
        >>> block_error_rate(bpsk, (sent, sent), [0, 12], from_logits=True).rate.round(2)
        array([0.15, 0.  ])
    """
    return _measure(
        model, data, ebno_db, from_logits, confidence, max_errors, power, count_bits=False
    )


def bit_error_rate(
    model: keras.Model,
    data: Any,
    ebno_db: float | Iterable[float] | None = None,
    *,
    from_logits: bool = False,
    confidence: float = 0.95,
    max_errors: int | None = None,
    power: float = 1.0,
) -> ErrorRates:
    """The share of bits that a model gets wrong, at each Eb/N0.

    A class stands for the binary digits of its index, so the number of classes must be a power of
    two. The intervals assume independent errors, and are too narrow if errors come in bursts.

    Every ``AWGN`` layer in the model is set to each level in turn, and then set back.

    Args:
        model: A Keras model. To use ``ebno_db``, it needs an ``AWGN`` layer at any depth.
        data: Batches of ``(x, y)``, read once. If ``y`` is one-hot or a class index, the model's
            largest output is its answer. Otherwise ``y`` is bits, and an output above 0.5 is a 1.
            Sample weights are ignored.
        ebno_db: The levels to measure at, in decibels. None scores any model as it is.
        from_logits: The outputs for bits are logits, so that an output above 0 is a 1.
        confidence: The coverage of the intervals.
        max_errors: Stop once every level has this many errors. Then ``data`` may be endless.
        power: The mean power of the symbols that are sent. The noise is scaled to it.

    Returns:
        The rates with their confidence intervals. They print as a table, and ``plot`` draws them.

    Raises:
        ValueError: The labels and the outputs cannot be compared, an output is NaN, or the
            symbols' power is more than 1 dB from ``power``.

    Example:
        >>> bpsk = keras.Sequential([keras.layers.Rescaling(2, -1), AWGN(0.0, seed=0)])
        >>> sent = np.random.default_rng(0).integers(2, size=(50_000, 2))
        >>> bit_error_rate(bpsk, (sent, sent), [0, 12], from_logits=True).rate.round(2)
        array([0.08, 0.  ])
    """
    return _measure(
        model, data, ebno_db, from_logits, confidence, max_errors, power, count_bits=True
    )


class _Tally:
    """The errors at one level.

    Bits can look one-hot for a while, so both readings are counted until the labels rule one out.
    """

    def __init__(self, count_bits: bool, from_logits: bool) -> None:
        self._count_bits, self._from_logits = count_bits, from_logits
        self._may_be_classes = True
        self._as_classes = np.zeros(2, np.int64)
        self._as_bits = np.zeros(2, np.int64)

    @property
    def totals(self) -> np.ndarray:
        """The errors, and the bits that were sent."""
        return self._as_classes if self._may_be_classes else self._as_bits

    def add(self, y: np.ndarray, output: np.ndarray) -> None:
        sent = _classes(y, output) if self._may_be_classes else None
        if sent is None:
            self._may_be_classes = False
            _check_bits(y, output, self._from_logits)
        else:
            received = output.argmax(axis=-1)
            if self._count_bits:
                sent, received = (_digits(each, output.shape[-1]) for each in (sent, received))
            self._as_classes += self._count(sent, received)
        if y.size == output.size:
            self._as_bits += self._count(y, output > (0 if self._from_logits else 0.5))

    def _count(self, sent: np.ndarray, received: np.ndarray) -> tuple[int, int]:
        differs = sent.reshape(len(sent), -1) != received.reshape(len(sent), -1)
        wrong = differs if self._count_bits else differs.any(axis=1)
        return int(wrong.sum()), differs.size


def _measure(
    model: keras.Model,
    data: Any,
    ebno_db: Any,
    from_logits: bool,
    confidence: float,
    max_errors: int | None,
    power: float,
    count_bits: bool,
) -> ErrorRates:
    if not isinstance(model, keras.Model):
        raise TypeError(f"model must be a Keras model, got a {type(model).__name__}.")
    if not 0 < real(confidence=confidence) < 1:
        raise ValueError(f"confidence must lie between 0 and 1, such as 0.95; got {confidence}.")
    enough = math.inf if max_errors is None else positive(max_errors=max_errors)
    if real(0, power=power) == 0:
        raise ValueError("power must be above 0: it is the mean of the symbols' squares.")
    gain_db = 10 * math.log10(power)  # AWGN's own level is that for a power of 1.
    channels = [weight for weight in model.weights if weight.name == EBNO_WEIGHT]
    if ebno_db is None:
        levels = _present_level(channels) + gain_db
    else:
        levels = _checked_levels(ebno_db, channels)
    tallies = [_Tally(count_bits, flag(from_logits=from_logits)) for _ in levels]
    stream = adapt(data)
    if stream.endless and max_errors is None:
        raise ValueError("data is endless. Give it a size, or pass max_errors.")

    swept = [] if ebno_db is None else channels
    before, blocks = [channel.numpy() for channel in swept], 0
    try:
        for x, y in _merged(stream.batches(), model):
            for level, tally in zip(levels, tallies):
                for channel in swept:
                    channel.assign(np.full(channel.shape, level - gain_db, np.float32))
                tally.add(y, _predict(model, x, level))
            if channels and not blocks:
                _check_power(model, x, power)
            blocks += len(y)
            if all(tally.totals[0] >= enough for tally in tallies):
                break
    finally:
        for channel, level in zip(swept, before):
            channel.assign(level)
    errors, bits = np.array([tally.totals for tally in tallies]).T
    return ErrorRates(levels, errors, blocks, confidence, int(bits[0]) if count_bits else None)


def _present_level(channels: list[Any]) -> np.ndarray:
    levels = {level for channel in channels for level in as_typed(channel)}
    return np.array([levels.pop() if len(levels) == 1 else math.nan])


def _checked_levels(ebno_db: Any, channels: list[Any]) -> np.ndarray:
    if not channels:
        raise ValueError(
            "model has no tfsynth.AWGN layer, so ebno_db cannot be set. Put one between the "
            "encoder and the decoder, or leave ebno_db out to score the model as it is."
        )
    listed = list(ebno_db) if np.iterable(ebno_db) and not isinstance(ebno_db, str) else [ebno_db]
    if not listed:
        raise ValueError("ebno_db is empty; give at least one value, such as [0, 2, 4].")
    return np.array([real(ebno_db=level) for level in listed])


def _predict(model: keras.Model, x: Any, level: float) -> np.ndarray:
    output, *others = tf.nest.flatten(model.predict_on_batch(x))
    if others:
        raise ValueError(
            "The model has several outputs. Pass a model with only the one to score, "
            "such as keras.Model(model.input, model.outputs[0])."
        )
    if np.iscomplexobj(output):
        raise ValueError(
            "The model's output is complex. End it with a decision on bits or classes."
        )
    output = output.astype(np.float32)
    if np.isnan(output).any():
        where = "" if math.isnan(level) else f" at {level:g} dB"
        raise ValueError(f"The model's output is NaN{where}.")
    return output


def _check_power(model: keras.Model, x: Any, power: float) -> None:
    """Require about this power where the channel begins, or where its noise is added."""
    # The scope drops the updates of seeds, so this call leaves the later noise as it would be.
    quiet = warnings.catch_warnings(action="ignore")
    with recorded_arrivals() as arrivals, keras.StatelessScope(), quiet:
        model(tf.nest.map_structure(keras.ops.convert_to_tensor, x), training=False)
    noisy = [symbols for layer, symbols in arrivals if isinstance(layer, AWGN)]
    if not noisy or tf.is_symbolic_tensor(noisy[0]):  # inside a tf.function of the user's
        return
    powers = [_mean_power(symbols) for symbols in (arrivals[0][1], noisy[0])]
    if not any(1 / _POWER_TOLERANCE <= found / power <= _POWER_TOLERANCE for found in powers):
        raise ValueError(
            f"The symbols that reach the channel have a mean power of {powers[0]:.3g}, not "
            f"{power:g}, so Eb/N0 would be wrong by that factor. Pass power={powers[0]:.3g}, or "
            "put tfsynth.channels.PowerNormalization() before the channel."
        )


def _mean_power(symbols: Any) -> float:
    return float(np.mean(np.abs(keras.ops.convert_to_numpy(symbols).astype(complex)) ** 2))


def _merged(batches: Iterable[Any], model: keras.Model) -> Iterator[Any]:
    """Join small batches, since a call of the model costs more than 32 blocks do."""
    try:
        fixed_batch = any(tensor.shape[0] for tensor in model.inputs or [])
    except (AttributeError, ValueError):  # it has no keras.Input
        fixed_batch = False
    held: list[Any] = []
    values = 0

    def joined() -> Any:
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *held)

    for batch in batches:
        if not isinstance(batch, tuple) or len(batch) < 2 or tf.nest.is_nested(batch[1]):
            raise TypeError(
                "data must give batches of (x, y) with one array y, as tfsynth.onehot(16) does."
            )
        pair = tf.nest.map_structure(np.asarray, tuple(batch[:2]))
        if held and _record_shapes(pair) != _record_shapes(held[0]):
            yield joined()
            held, values = [], 0
        held.append(pair)
        values += sum(part.size for part in tf.nest.flatten(pair))
        if fixed_batch or values >= _VALUES_PER_CALL:
            yield joined()
            held, values = [], 0
    if held:
        yield joined()


def _record_shapes(batch: Any) -> list[tuple[int, ...]]:
    return [part.shape[1:] for part in tf.nest.flatten(batch)]


def _classes(y: np.ndarray, output: np.ndarray) -> np.ndarray | None:
    """The class indices that ``y`` stands for, or None if it cannot be classes."""
    if output.ndim < 2 or output.shape[-1] == 1:
        return None
    if y.shape == output.shape:
        one_hot = (np.count_nonzero(y, axis=-1) == 1).all() and (y.max(axis=-1) == 1).all()
        return y.argmax(axis=-1) if one_hot else None
    if y.size != math.prod(output.shape[:-1]):
        return None
    classes = output.shape[-1]
    if (unknown := y[~np.isin(y, np.arange(classes))]).size:
        raise ValueError(
            f"The model has {classes} classes, so each label must be a whole number from 0 to "
            f"{classes - 1}; got {unknown[:1].tolist()[0]!r}."
        )
    return y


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


def _digits(indices: np.ndarray, classes: int) -> np.ndarray:
    """The binary digits of class indices, on a new last axis."""
    if classes.bit_count() != 1:
        raise ValueError(
            f"The model has {classes} classes, which is not a power of two, so a class is not a "
            "whole number of bits. Use block_error_rate."
        )
    return indices.astype(np.int64)[..., None] >> np.arange(classes.bit_length() - 1) & 1
