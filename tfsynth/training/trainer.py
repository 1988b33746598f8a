"""``tfsynth.fit``"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import keras

from tfsynth import arguments
from tfsynth.errors import warn
from tfsynth.sources import Source
from tfsynth.sources.kernel import is_dense
from tfsynth.training import fallback
from tfsynth.training.passes import Pace, Position, Rounds
from tfsynth.training.steps import Logs, Steps, as_floats


def fit(
    model: keras.Model,
    source: Source,
    *,
    epochs: int = 1,
    steps_per_epoch: int | None = None,
    initial_epoch: int = 0,
    validation_data: Any = None,
    validation_steps: int | None = None,
    validation_freq: int | Sequence[int] = 1,
    class_weight: Mapping[int, float] | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    verbose: int | Literal["auto"] = "auto",
    jit_compile: bool | Literal["auto"] = "auto",
) -> keras.callbacks.History:
    """Train as `model.fit(source.dataset(), shuffle=False)` does, with many steps in one call.

    The call generates its own batches, so small models train many times faster. What cannot run
    this way, such as a Dataset or a model under a strategy, goes to `model.fit` with a warning.

    Args:
        model: A compiled Keras model.
        source: A `Source`. A fresh one begins at its own `epoch` or at `initial_epoch`, whichever
            is later, and is at the next epoch afterwards. An endless one begins after
            `initial_epoch * steps_per_epoch` batches.
        epochs: The epoch at which to stop, as in Keras.
        steps_per_epoch: Batches in an epoch. By default all; an endless source needs a number.
        initial_epoch: The epoch at which to begin.
        validation_data: A `Source`, or anything else that `model.fit` takes for validation.
        validation_steps: Batches in a validation. By default all.
        validation_freq: Validate after every so many epochs, or after the listed ones, from 1.
        class_weight: The weight in the loss of each class, by its number. Others have weight 1.
        callbacks: Keras callbacks. Their batch hooks run once in 100 steps, or once in the model's
            `steps_per_execution` if that is more than 1.
        verbose: 0 for no output, 1 or "auto" for a progress bar, 2 for one line an epoch.
        jit_compile: Whether XLA compiles the steps. Dropout and noise then draw other numbers than
            without it. "auto" compiles the kinds of model that this makes faster.

    Returns:
        The Keras `History`.

    Raises:
        ValueError: If the model is not compiled, an endless source has no number of steps, or
            `jit_compile=True` meets text or ragged records.

    Example:
        >>> import tfsynth
        >>> model = keras.Sequential([keras.layers.Dense(4, "softmax")])
        >>> model.compile("adam", "categorical_crossentropy", metrics=["accuracy"])
        >>> fit(model, tfsynth.OneHot(4), epochs=2, verbose=0).history["accuracy"][-1]
        1.0
    """
    require_compiled(model)
    if source is None or isinstance(source, str | type):
        raise TypeError(f"source must be a Source, such as tfsynth.OneHot(16); got {source!r}.")
    epochs = arguments.integer(0, epochs=epochs)
    initial_epoch = arguments.integer(0, initial_epoch=initial_epoch)
    steps_per_epoch = _checked_steps(source, "steps_per_epoch", steps_per_epoch)
    validation_steps = _checked_steps(validation_data, "validation_steps", validation_steps)
    validation_freq = _checked_frequency(validation_freq)
    class_weight = _checked_class_weight(class_weight)
    arguments.one_of(["auto", 0, 1, 2], verbose=verbose)
    if jit_compile != "auto":
        jit_compile = bool(arguments.one_of(["auto", True, False], jit_compile=jit_compile))

    if reason := fallback.obstacle(model, source):
        warn(f"tfsynth.fit uses model.fit, which is slower: {reason}.")
        return fallback.keras_fit(
            model,
            source,
            epochs=epochs,
            steps_per_epoch=steps_per_epoch,
            initial_epoch=initial_epoch,
            validation_data=validation_data,
            validation_steps=validation_steps,
            validation_freq=validation_freq,
            class_weight=class_weight,
            callbacks=callbacks,
            verbose=verbose,
        )
    if jit_compile is True and not is_dense(source.element_spec):
        raise ValueError(
            f"jit_compile=True needs dense numbers, but this {type(source).__name__} has text or "
            "ragged fields, which XLA cannot compile. Leave jit_compile out, or pass False."
        )

    hooks: Any = callbacks
    if not isinstance(hooks, keras.callbacks.CallbackList):
        hooks = keras.callbacks.CallbackList(
            callbacks,
            add_history=True,
            add_progbar=verbose != 0,
            model=model,
            verbose=verbose,
            epochs=epochs,
            steps=steps_per_epoch or source.num_batches,
        )
    model.stop_training = False
    hooks.on_train_begin()
    first = fallback.first_epoch(model, initial_epoch)
    training = Rounds(
        Steps(model, source, "train", jit_compile, class_weight),
        Position(source, steps_per_epoch, first),
        Pace(model, hooks.callbacks),
    )
    validations_done = sum(_is_due(validation_freq, epoch) for epoch in range(first))
    validation = _Validation(
        model, validation_data, validation_steps, validations_done, jit_compile, hooks
    )
    logs = None
    for epoch in range(first, epochs):
        model.reset_metrics()
        hooks.on_epoch_begin(epoch)
        last = training.run(
            hooks.on_train_batch_begin, hooks.on_train_batch_end, lambda: model.stop_training
        )
        logs = _results(model, last)
        if validation_data is not None and _is_due(validation_freq, epoch):
            logs |= {f"val_{name}": value for name, value in validation.run().items()}
        hooks.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
    if isinstance(model.optimizer, keras.optimizers.Optimizer) and epochs > 0:
        model.optimizer.finalize_variable_values(model.trainable_weights)
    hooks.on_train_end(logs)
    return model.history


class _Validation:
    """Evaluates a source inside compiled calls, and any other data with ``model.evaluate``."""

    def __init__(
        self,
        model: keras.Model,
        data: Any,
        steps: int | None,
        validations_done: int,
        jit_compile: bool | Literal["auto"],
        hooks: keras.callbacks.CallbackList,
    ) -> None:
        self._model, self._data, self._steps, self._hooks = model, data, steps, hooks
        self._rounds: Rounds | None = None
        if not isinstance(data, Source):
            return
        if data.fetches or type(model).evaluate is not keras.Model.evaluate:
            self._data = data.dataset()
            return
        ends_epochs = steps is None or steps >= data.batching.count
        self._rounds = Rounds(
            Steps(model, data, "test", jit_compile),
            Position(data, steps, validations_done if ends_epochs else 0),
            Pace(model, hooks.callbacks),
        )

    def run(self) -> dict[str, Any]:
        """Validate once, and return the logs."""
        return self._run(self._rounds) if self._rounds else self._evaluate()

    def _run(self, rounds: Rounds) -> dict[str, Any]:
        model, hooks = self._model, self._hooks
        model.stop_evaluating = False
        hooks.on_test_begin()
        model.reset_metrics()
        # Each validation begins at the first batch, so that their scores can be compared.
        rounds.position.batch = 0
        last = rounds.run(
            hooks.on_test_batch_begin, hooks.on_test_batch_end, lambda: model.stop_evaluating
        )
        logs = _results(model, last)
        hooks.on_test_end(logs)
        return logs

    def _evaluate(self) -> dict[str, Any]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(self._data)
        return self._model.evaluate(
            x,
            y,
            sample_weight=sample_weight,
            steps=self._steps,
            callbacks=self._hooks,
            return_dict=True,
        )


def _is_due(frequency: int | list[int], epoch: int) -> bool:
    return epoch + 1 in frequency if isinstance(frequency, list) else (epoch + 1) % frequency == 0


def _results(model: keras.Model, logs: Logs) -> dict[str, Any]:
    """The model's metrics, or the last step's logs if a custom step reports other values."""
    metrics = as_floats(model.get_metrics_result())
    return dict(metrics if not logs or set(logs) == set(metrics) else logs)


def require_compiled(model: Any) -> None:
    """Refuse what is not a compiled Keras model."""
    if not isinstance(model, keras.Model):
        raise TypeError(f"model must be a Keras model, got {type(model).__name__}.")
    if not model.compiled:
        raise ValueError("The model is not compiled. Call model.compile(optimizer, loss) first.")


def _checked_steps(data: Any, name: str, steps: int | None) -> int | None:
    if steps is not None:
        return arguments.positive(**{name: steps})
    if isinstance(data, Source) and data.size is None:
        raise ValueError(f"A source with size=None is endless. Pass {name}, or give it a size.")
    return None


def _checked_frequency(frequency: Any) -> int | list[int]:
    if isinstance(frequency, list | tuple | range | set):
        return [arguments.positive(validation_freq=epoch) for epoch in frequency]
    return arguments.positive(validation_freq=frequency)


def _checked_class_weight(class_weight: Any) -> dict[int, float] | None:
    if class_weight is None:
        return None
    if not isinstance(class_weight, Mapping):
        raise TypeError(
            f"class_weight must be a dict such as {{0: 1.0, 1: 5.0}}, got {class_weight!r}."
        )
    checked = {}
    for label, weight in class_weight.items():
        number = int(label) if isinstance(label, str) and label.isdigit() else label
        number = arguments.integer(0, **{"each key of class_weight": number})
        checked[number] = arguments.real(**{"each value of class_weight": weight})
    return checked or None
