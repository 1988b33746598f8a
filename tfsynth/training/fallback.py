"""Hands to ``model.fit`` what only that can train."""

import copy
import dataclasses
from typing import Any

import keras
import tensorflow as tf

from tfsynth.sources import Source
from tfsynth.sources.dataset import epochs_dataset
from tfsynth.training.backups import Backup, first_epoch
from tfsynth.training.feeds.feed import Feed
from tfsynth.training.job import Job
from tfsynth.training.rounds import whole_executions

_NOT_FOR_KERAS = {"data", "validation", "jit_compile"}


def is_needed(model: keras.Model) -> bool:
    """Whether the model's steps cannot run in our loop, or it has a loop of its own."""
    return (
        keras.backend.backend() != "tensorflow"
        or tf.distribute.has_strategy()
        # Outside any scope, `get_strategy` gives the default strategy.
        or model.distribute_strategy is not tf.distribute.get_strategy()
        or model.run_eagerly
        or tf.config.functions_run_eagerly()
        or has_own(model, "fit", "make_train_function")
    )


def has_own(model: keras.Model, *methods: str) -> bool:
    """Whether the model or its class replaces any of these methods of Keras."""
    return any(
        getattr(getattr(model, name), "__func__", None) is not getattr(keras.Model, name)
        for name in methods
    )


def as_keras_validates(x: Any) -> Any:
    """The data, or for a source a Dataset that does not move."""
    return x.dataset(fresh=False) if isinstance(x, Source) else x


def keras_fit(model: keras.Model, job: Job, feed: Feed | None) -> keras.callbacks.History:
    """``model.fit``, where a source begins and ends at the same records as in our loop."""
    options = {name: value for name, value in vars(job).items() if name not in _NOT_FOR_KERAS}
    options |= job.data._asdict()
    if job.validation:
        x, *labels = job.validation
        is_batched = job.validation.is_batched
        options["validation_data"] = as_keras_validates(x) if is_batched else (x, *labels)
    if isinstance(job.data.x, Source) and feed:
        options |= _source_options(model, job, feed)
    return model.fit(**{name: value for name, value in options.items() if value is not None})


def _source_options(model: keras.Model, job: Job, feed: Feed) -> dict[str, Any]:
    source, steps, backup = job.data.x, job.steps_per_epoch, Backup(job.callback_list)
    first = backup.saved_epoch() or first_epoch(model, job.initial_epoch)
    backup.go_to_epoch(model, feed, first, whole_executions(model, steps))
    backup.announce(first)
    # Keras would take the length of a first, shorter pass for that of all.
    repeats = bool(feed.position.skip and source.size)
    if repeats:
        # A strategy reads ahead even for an iterator that Keras drops, which could end that pass.
        dataset = epochs_dataset(source.record_kernel, source.batching, feed.position, source.fresh)
        steps = steps or feed.count
    else:
        position = dataclasses.asdict(feed.position)
        moved = source if position == source.position else source.replace(**position)
        dataset = moved.dataset(fresh=source.fresh)
    counter = _StepCounter(feed, model.steps_per_execution, repeats)
    callbacks: Any = [*job.callback_list, counter]
    if isinstance(job.callbacks, keras.callbacks.CallbackList):
        whole = copy.copy(job.callbacks)
        whole.callbacks, callbacks = callbacks, whole
    return {"x": dataset, "steps_per_epoch": steps, "callbacks": callbacks}


class _StepCounter(keras.callbacks.Callback):
    """Moves a feed on by the steps that Keras takes."""

    def __init__(self, feed: Feed, execution: int, repeats: bool) -> None:
        super().__init__()
        self._feed, self._execution, self._repeats = feed, execution, repeats
        self._steps = 0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._steps = batch + self._execution

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        taken = self._steps if self._repeats else self._feed.round_length(self._steps)
        self._feed.advance(taken or 0)
