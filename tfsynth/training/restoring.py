"""Undoes training, since many models cannot be cloned."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tfsynth.sources import Batch


@contextlib.contextmanager
def restored(model: keras.Model, batch: Batch) -> Iterator[None]:
    """Let a block train a compiled model, and then put all its variables back.

    These are the weights, the optimizer's state, the metrics and the seeds. Variables that do not
    exist yet are first created for ``batch``, so that they go back to their initial values.
    """
    touched = _build(model, batch)
    optimizer = model.optimizer.variables if model.optimizer else []
    history, stop_training = getattr(model, "history", None), model.stop_training
    had_history, known_metrics = hasattr(model, "history"), set(map(id, model.metrics_variables))
    try:
        with preserved([*model.variables, *optimizer, *model.metrics_variables, *touched]):
            yield
    finally:
        for metric in model.metrics:
            if not known_metrics.issuperset(map(id, metric.variables)):
                metric.reset_state()
        model.stop_training = stop_training
        if had_history:
            model.history = history
        elif hasattr(model, "history"):
            del model.history


@contextlib.contextmanager
def preserved(variables: Iterable[Any]) -> Iterator[None]:
    """Put the values of Keras or TensorFlow variables back after a block."""
    saved = [(variable, variable.numpy()) for variable in variables]
    try:
        yield
    finally:
        for variable, value in saved:
            variable.assign(value)


def _build(model: keras.Model, batch: Batch) -> Iterable[Any]:
    """Create the variables of a training step without taking one. Return those that it uses."""
    if keras.backend.backend() == "tensorflow" and not model.run_eagerly:
        # A trace also finds what the model does not list, such as a GAN's second optimizer.
        def step(batch: Batch) -> None:
            model.distribute_strategy.run(model.train_step, args=(batch,))

        specs = tf.nest.map_structure(
            lambda f: f if f is None else tf.type_spec_from_value(f), batch
        )
        return tf.function(step, autograph=False).get_concrete_function(specs).variables
    if not model.built:
        model(keras.utils.unpack_x_y_sample_weight(batch)[0])
    if model.optimizer and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    return []
