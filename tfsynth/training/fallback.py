"""Hands to ``model.fit`` what cannot be trained inside one compiled call."""

from typing import Any

import keras
import tensorflow as tf

from tfsynth.sources import Source
from tfsynth.training.passes import Position


def obstacle(model: keras.Model, data: Any) -> str | None:
    """Why the training step cannot generate its own batches, or None if it can."""
    if isinstance(data, tf.data.Dataset):
        return (
            "a Dataset cannot run inside the training step; pass a Source, such as "
            "tfsynth.OneHot(16) instead of tfsynth.onehot(16)"
        )
    if not isinstance(data, Source):
        return f"the data is a {type(data).__name__} and not a tfsynth.Source"
    if data.fetches:
        return f"this {type(data).__name__} fetches its records in Python"
    if keras.backend.backend() != "tensorflow":
        return f"the Keras backend is {keras.backend.backend()} and not tensorflow"
    if _has_strategy(model):
        return "the model runs under a tf.distribute strategy"
    if model.run_eagerly or tf.config.functions_run_eagerly():
        return "the model runs eagerly"
    for method in ("fit", "make_train_function"):
        if getattr(type(model), method) is not getattr(keras.Model, method):
            return f"{type(model).__name__} has its own {method}()"
    return None


def _has_strategy(model: keras.Model) -> bool:
    # Outside any scope, `get_strategy` gives the default strategy.
    return (
        tf.distribute.has_strategy()
        or model.distribute_strategy is not tf.distribute.get_strategy()
    )


def first_epoch(model: keras.Model, initial_epoch: int) -> int:
    """The first epoch that Keras runs, once the callbacks have seen the training begin."""
    # BackupAndRestore reports the epoch that it restored in no other way.
    return getattr(model, "_initial_epoch", None) or initial_epoch


def keras_fit(model: keras.Model, data: Any, **options: Any) -> keras.callbacks.History:
    """``model.fit``, where a source begins and ends at the same epochs as in ``tfsynth.fit``."""
    sources = {"x": data, "validation_data": options["validation_data"]}
    sources = {name: each for name, each in sources.items() if isinstance(each, Source)}
    options["x"] = data
    if isinstance(data, tuple):
        options |= dict(zip(["x", "y", "sample_weight"], data))
    options |= {name: source.dataset() for name, source in sources.items()}
    steps, initial_epoch = options["steps_per_epoch"], options["initial_epoch"]
    if "x" in sources and data.size is None and initial_epoch:
        options["x"] = data.replace(start=data.start + initial_epoch * steps).dataset()
    counters = {
        name: options[name].epoch_counter
        for name in sources
        if hasattr(options[name], "epoch_counter")
    }
    if "x" in counters and not isinstance(options["callbacks"], keras.callbacks.CallbackList):

        def move_to_first_epoch(_: Any) -> None:
            counters["x"].assign([Position(data, steps, first_epoch(model, initial_epoch)).epoch])

        last = keras.callbacks.LambdaCallback(on_train_begin=move_to_first_epoch)
        options["callbacks"] = [*tf.nest.flatten(options["callbacks"] or []), last]
    try:
        return model.fit(shuffle=False, **options)
    finally:
        for name, counter in counters.items():
            sources[name].epoch = max(sources[name].epoch, int(counter[0]))
