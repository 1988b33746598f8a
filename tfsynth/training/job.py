"""The arguments of one call of ``fit``, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras

from tfsynth import arguments
from tfsynth.errors import warn
from tfsynth.sources import Source
from tfsynth.stored.source import stored_parts
from tfsynth.training.feeds.arrays import dense_arrays, split
from tfsynth.training.feeds.kinds import Data
from tfsynth.training.steps import JitCompile


@dataclass(frozen=True)
class Job:
    """Each field means what the argument of ``fit`` with its name means."""

    data: Data
    validation: Data | None
    batch_size: int | None
    shuffle: bool | str
    validation_split: float  # what is left for Keras to split off
    epochs: int
    initial_epoch: int
    steps_per_epoch: int | None
    validation_steps: int | None
    validation_batch_size: int | None
    validation_freq: int | list[int]
    class_weight: dict[int, float] | None
    callbacks: Any
    verbose: int | str
    jit_compile: JitCompile

    @property
    def callback_list(self) -> list[keras.callbacks.Callback]:
        """The callbacks, however they were given."""
        if isinstance(self.callbacks, keras.callbacks.CallbackList):
            return self.callbacks.callbacks
        return keras.tree.flatten(self.callbacks or [])

    def validates(self, epoch: int) -> bool:
        """Whether a validation follows this epoch."""
        each = self.validation_freq
        is_due = epoch + 1 in each if isinstance(each, list) else (epoch + 1) % each == 0
        return is_due and self.validation is not None


def require_compiled(model: Any) -> None:
    """Refuse what is not a compiled Keras model."""
    if not isinstance(model, keras.Model):
        raise TypeError(f"model must be a Keras model, got {type(model).__name__}.")
    if not model.compiled:
        raise ValueError("The model is not compiled. Call model.compile(optimizer, loss) first.")


def training_data(model: keras.Model, source: Any, y: Any, sample_weight: Any) -> Data:
    """The data, where a tuple is ``(x, y)`` if the model's loss would otherwise lack labels."""
    data = Data(source, y, sample_weight)
    if isinstance(source, tuple) and y is None and sample_weight is None and model.loss:
        data = Data(*keras.utils.unpack_x_y_sample_weight(source))
    data.check("source")
    return data


def with_validation(data: Data, given: Any, share: float) -> tuple[Data, Data | None, float]:
    """The training data, the validation data, and the share that Keras must split off itself."""
    if given is not None:
        validation = Data(*keras.utils.unpack_x_y_sample_weight(given))
        validation.check("validation_data")
        return data, validation, 0.0
    if not arguments.real(0, 1, validation_split=share):
        return data, None, 0.0
    if data.is_batched:
        raise ValueError(
            f"validation_split is for arrays, not for a {type(data.x).__name__}. Pass "
            'validation_data, such as source.replace(split="validation").'
        )
    if (arrays := dense_arrays(*data)) is None:
        return data, None, share
    first, last = (Data(*keras.utils.unpack_x_y_sample_weight(p)) for p in split(arrays, share))
    return first, last, 0.0


def checked_shuffle(data: Data, shuffle: Any) -> bool | str:
    """Whether to shuffle, which only arrays and Sequences other than sources can be."""
    arguments.one_of([None, True, False, "batch"], shuffle=shuffle)
    x = data.x
    if isinstance(x, Source):
        if shuffle and not all(part.shuffle for part in stored_parts(x)):
            raise ValueError("A source keeps its own order. Pass shuffle=True to it, not to fit.")
        return False
    if data.is_batched and not isinstance(x, keras.utils.Sequence):
        if shuffle:
            warn(f"A {type(x).__name__} keeps its own order, so shuffle=True is ignored.")
        return False
    return True if shuffle is None else shuffle


def checked_batch_size(data: Data | None, **subject: Any) -> int | None:
    """A batch size, which a source must not contradict."""
    ((name, size),) = subject.items()
    if size is None:
        return None
    size = arguments.positive(**subject)
    if data and isinstance(data.x, Source) and data.x.batch_size != size:
        raise ValueError(
            f"{name} is for arrays, and the source has batches of {data.x.batch_size:,}. Use "
            f"source.replace(batch_size={size})."
        )
    return size


def checked_steps(data: Data | None, **subject: Any) -> int | None:
    """The steps of a round, within the limit that Keras may have been given."""
    ((name, steps),) = subject.items()
    if data is None:
        return None
    steps = None if steps is None else arguments.positive(**subject)
    steps = limited("steps_per_epoch", steps)
    if steps is None and isinstance(data.x, Source) and data.x.size is None:
        raise ValueError(f"A source with size=None is endless. Pass {name}, or give it a size.")
    return steps


def limited(name: str, value: Any) -> Any:
    """The value within ``KERAS_MAX_EPOCHS`` or ``KERAS_MAX_STEPS_PER_EPOCH``, if Keras has them."""
    limit = getattr(keras.config, f"max_{name}", lambda: None)()
    if limit and (value is None or limit < value):
        warn(f"Limiting {name} to {limit}")
        return limit
    return value


def checked_frequency(frequency: Any) -> int | list[int]:
    """A number of epochs, or a list of them."""
    if isinstance(frequency, list | tuple | range | set):
        return [arguments.positive(validation_freq=epoch) for epoch in frequency]
    return arguments.positive(validation_freq=frequency)


def checked_class_weight(class_weight: Any) -> dict[int, float] | None:
    """The weights by class number, or None if there are none."""
    if class_weight is None:
        return None
    if not isinstance(class_weight, Mapping):
        raise TypeError(
            f"class_weight must be a dict such as {{0: 1.0, 1: 5.0}}, got {class_weight!r}."
        )
    checked = {}
    for label, weight in class_weight.items():
        is_digits = isinstance(label, str) and label.isdigit()
        is_whole = isinstance(label, float) and label.is_integer()
        number = int(label) if is_digits or is_whole else label
        number = arguments.integer(0, **{"each key of class_weight": number})
        checked[number] = arguments.real(**{"each value of class_weight": weight})
    return checked or None
