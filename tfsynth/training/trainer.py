"""``tfsynth.fit``"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import keras
import tensorflow as tf

from tfsynth import arguments
from tfsynth.sources import Source
from tfsynth.sources.calls import python_errors
from tfsynth.training import fallback, job, validation
from tfsynth.training.epochs import train
from tfsynth.training.feeds.kinds import feed_for
from tfsynth.training.rounds import whole_executions


def fit(
    model: keras.Model,
    source: Any,
    y: Any = None,
    *,
    batch_size: int | None = None,
    sample_weight: Any = None,
    shuffle: bool | None = None,
    epochs: int = 1,
    steps_per_epoch: int | None = None,
    initial_epoch: int = 0,
    validation_split: float = 0.0,
    validation_data: Any = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | Sequence[int] = 1,
    class_weight: Mapping[int, float] | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    verbose: int | Literal["auto"] = "auto",
    jit_compile: bool | Literal["auto"] = "auto",
) -> keras.callbacks.History:
    """Train as `model.fit` does, but with many steps in one call, so small models train faster.

    The outcome is that of `model.fit`, apart from rounding, dropout masks and the order of shuffled
    arrays. What only `model.fit` can run, such as a model under a strategy, is handed to it.

    Args:
        model: A compiled Keras model.
        source: What `model.fit` takes as `x`: arrays, a table, a Dataset, a Sequence, a generator
            or a `Source`. A source begins at its `position` or at `initial_epoch`, whichever is
            later, and training moves it on.
        y: The labels, if `source` is arrays.
        batch_size: Records in a batch of arrays. By default 32.
        sample_weight: The weight in the loss of each row of the arrays.
        shuffle: Whether arrays, and the batches of a Sequence, get a new order in each epoch. By
            default they do. A source or a Dataset keeps its own order.
        epochs: The epoch at which to stop, as in Keras.
        steps_per_epoch: Batches in an epoch. By default all; an endless source needs a number.
        initial_epoch: The epoch at which to begin.
        validation_split: The share of the arrays, at their end, that is kept for validation.
        validation_data: A tuple `(x, y)` or `(x, y, sample_weight)`, or any other kind of `source`.
        validation_steps: Batches in a validation. By default all.
        validation_batch_size: Records in a batch of validation arrays. By default `batch_size`.
        validation_freq: Validate after every so many epochs, or after the listed ones, from 1.
        class_weight: The weight in the loss of each class, by its number. Others have weight 1.
        callbacks: Keras callbacks. One of your own with batch methods is called at every step,
            which is slower, unless the model was compiled with `steps_per_execution`.
        verbose: 0 for no output, 1 or "auto" for a progress bar, 2 for one line an epoch.
        jit_compile: Whether XLA compiles the steps. "auto" compiles where that is faster and
            changes nothing but rounding and dropout masks.

    Returns:
        The Keras `History`.

    Raises:
        ValueError: If the model is not compiled, an endless source has no number of steps, or the
            validation data has other classes or columns, or the very records of a synthetic source.

    Example:
        >>> import numpy as np
        >>> x = np.random.default_rng(0).normal(size=(3200, 2))
        >>> model = keras.Sequential([keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> history = fit(model, x, x.sum(axis=1), epochs=4, validation_split=0.1, verbose=0)
        >>> history.history["val_loss"][-1] < 0.01
        True
    """
    job.require_compiled(model)
    given = job.training_data(model, source, y, sample_weight)
    data, held_out, left_to_split = job.with_validation(given, validation_data, validation_split)
    if jit_compile != "auto":
        jit_compile = bool(arguments.one_of(["auto", True, False], jit_compile=jit_compile))
    checked = job.Job(
        data=data,
        validation=held_out,
        batch_size=job.checked_batch_size(data, batch_size=batch_size),
        shuffle=job.checked_shuffle(data, shuffle),
        validation_split=left_to_split,
        epochs=job.limited("epochs", arguments.integer(0, epochs=epochs)),
        initial_epoch=arguments.integer(0, initial_epoch=initial_epoch),
        steps_per_epoch=job.checked_steps(data, steps_per_epoch=steps_per_epoch),
        validation_steps=job.checked_steps(held_out, validation_steps=validation_steps),
        validation_batch_size=job.checked_batch_size(
            held_out, validation_batch_size=validation_batch_size
        ),
        validation_freq=job.checked_frequency(validation_freq),
        class_weight=job.checked_class_weight(class_weight),
        callbacks=callbacks,
        verbose=arguments.one_of(["auto", 0, 1, 2], verbose=verbose),
        jit_compile=jit_compile,
    )
    steps = checked.steps_per_epoch
    if held_out:
        for ours, theirs in zip(tf.nest.flatten(data.x), tf.nest.flatten(held_out.x)):
            validation.check_same_meaning(ours, theirs, "validation_data")
        validation.check_other_records(data.x, held_out.x, "validation_data", checked.epochs, steps)
    most = whole_executions(model, steps)
    feed = feed_for(
        data, checked.batch_size, steps, most and most * checked.epochs, checked.shuffle
    )
    with python_errors():
        if feed is None or fallback.is_needed(model):
            history = fallback.keras_fit(model, checked, feed)
        else:
            history = train(model, checked, feed)
    if isinstance(data.x, Source) and history is not None:
        history.source = data.x  # `plot` draws its baseline.
    return history
