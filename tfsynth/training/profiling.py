"""``tfsynth.profile_input``"""

import itertools
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tfsynth import arguments
from tfsynth.adapters import adapt
from tfsynth.display import html_table, text_table
from tfsynth.sources import Source
from tfsynth.training.job import require_compiled
from tfsynth.training.restoring import restored

_BOTTLENECK_SHARE = 0.25
_WARM_UP_STEPS = 3
_TOO_FEW = "data ran out. A generator needs a little over 2 * steps batches; use fewer steps."
_KERAS_BATCH_SIZE = 32
# A short timing is easily disturbed, so it is repeated while that takes little time.
_MOST_ROUNDS, _SECONDS_FOR_ROUNDS = 5, 3.0


@dataclass(frozen=True, repr=False)
class InputProfile:
    """What `profile_input` measured. It prints as a table, and `tfsynth.plot` draws it.

    Args:
        steps_per_second: The speed of `model.fit` on the data.
        limit: Its speed on one cached batch, which no input can beat.
        input_only: The batches per second that the data gives with no model.
    """

    steps_per_second: float
    limit: float
    input_only: float

    @property
    def input_share(self) -> float:
        """The share of a step that is spent waiting for input, from 0 to 1."""
        return max(0.0, 1 - self.steps_per_second / self.limit)

    @property
    def rates(self) -> dict[str, float]:
        """The three speeds, by their descriptions."""
        return {
            "training on the data": self.steps_per_second,
            "training on a cached batch": self.limit,
            "the data alone": self.input_only,
        }

    @property
    def verdict(self) -> str:
        """Whether input is the bottleneck, and by how much, in words."""
        share = f"it takes {self.input_share:.0%} of each step"
        if self.input_share < _BOTTLENECK_SHARE:
            return f"Input is not the bottleneck: {share}."
        gain = self.limit / self.steps_per_second
        return f"Input is the bottleneck: {share}. Training could be {gain:.1f} times as fast."

    def __repr__(self) -> str:
        return f"{text_table(self._rows(), ('', 'steps per second'))}\n{self.verdict}"

    def _repr_html_(self) -> str:
        return html_table(self.verdict, self._rows(), ("", "steps per second"))

    def _rows(self) -> list[tuple[str, str]]:
        return [(name, f"{rate:,.1f}") for name, rate in self.rates.items()]


def profile_input(model: keras.Model, data: Any, *, steps: int = 100) -> InputProfile:
    """Measure whether `model.fit` waits for its input, and how long.

    This trains on the data, trains on one cached batch of it, and reads the data alone. Afterwards
    the model's weights, optimizer, metrics and seeds are as they were.

    Args:
        model: A compiled Keras model.
        data: A Dataset, a Source, a Sequence, a generator of batches, or a tuple of arrays, which
            is cut into batches of 32. Short data is repeated. A generator must have a little more
            than `2 * steps` batches, and loses them.
        steps: The steps in each timing.

    Returns:
        An `InputProfile`, with `steps_per_second`, `limit`, `input_only` and `input_share`.

    Raises:
        ValueError: If the model is not compiled, or the data has too few batches.

    Example:
        >>> import tfsynth
        >>> model = keras.Sequential([keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> 0 <= profile_input(model, tfsynth.Regression(8), steps=10).input_share < 1
        True
    """
    require_compiled(model)
    steps = arguments.positive(steps=steps)
    data = _as_keras_takes_it(data)
    batches = _endless_batches(data)
    batch = next(batches)
    rates = {"input_only": _drain(batches, steps)}
    del batches  # Its threads would go on reading ahead.
    cached = tf.data.Dataset.from_tensors(batch).repeat()
    sides = {"limit": cached, "steps_per_second": data}
    repeats = not isinstance(data, Iterator)
    with restored(model, next(iter(cached))), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Your input ran out of data")
        if repeats:  # While the step is traced, the data would fill its buffers for free.
            _train(model, data, 1)
        began = time.perf_counter()
        for _ in range(_MOST_ROUNDS if repeats else 1):
            for name, side in sides.items():
                rates[name] = max(rates.get(name, 0.0), _train(model, side, steps))
            if time.perf_counter() - began > _SECONDS_FOR_ROUNDS:
                break
    return InputProfile(**rates)


def _as_keras_takes_it(data: Any) -> Any:
    if isinstance(data, Source):
        # A copy, so that the user's source stays where it is. Keras takes only whole epochs.
        return data.replace(skip=0) if data.size else data.replace()
    if isinstance(data, tuple | dict) or hasattr(data, "shape"):
        whole = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *adapt(data).batches())
        return tf.data.Dataset.from_tensor_slices(whole).batch(_KERAS_BATCH_SIZE)
    if isinstance(data, tf.data.Dataset | keras.utils.Sequence):
        return data
    batches = _endless_batches(data) if not isinstance(data, Iterator) else adapt(data).batches()
    return (batch for batch in batches)


def _endless_batches(data: Any) -> Iterator[Any]:
    if not isinstance(data, tf.data.Dataset):
        adapter = adapt(data)
        while True:
            yield from adapter.batches()
            if adapter.once:
                raise ValueError(_TOO_FEW)
    yield from data.repeat()
    raise ValueError("data gave no batches. It is empty.")


def _drain(batches: Iterator[Any], steps: int) -> float:
    """Batches per second."""
    began = time.perf_counter()
    for _ in itertools.islice(batches, steps):
        pass
    return steps / (time.perf_counter() - began)


def _train(model: keras.Model, data: Any, steps: int) -> float:
    """Steps per second of ``model.fit``."""
    timer = _Timer(steps)
    epochs = 1 if isinstance(data, Iterator) else steps + _WARM_UP_STEPS
    model.fit(data, epochs=epochs, verbose=0, shuffle=False, callbacks=[timer])
    if not timer.steps:
        raise ValueError(_TOO_FEW)
    return timer.steps / timer.seconds


class _Timer(keras.callbacks.Callback):
    """Times the steps after a warm-up, without Keras' work between epochs, and then stops."""

    def __init__(self, wanted: int) -> None:
        super().__init__()
        self._wanted, self._warm_up = wanted, float(_WARM_UP_STEPS)
        self.steps = self.seconds = 0.0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._left_in_epoch = self.params["steps"] or float("inf")
        self._mark = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        steps = min(self.model.steps_per_execution, self._left_in_epoch)
        self._left_in_epoch -= steps
        now = time.perf_counter()
        if self._warm_up > 0:
            self._warm_up -= steps
        else:
            self.steps += steps
            self.seconds += now - self._mark
        self._mark = now
        if self.steps >= self._wanted:
            self.model.stop_training = True
