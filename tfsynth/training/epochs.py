"""The epochs of ``fit``. They follow the ``fit`` of Keras' TensorFlow trainer line by line."""

from typing import Any

import keras

from tfsynth.errors import warn
from tfsynth.training import fallback
from tfsynth.training.backups import Backup, first_epoch
from tfsynth.training.feeds.feed import Feed
from tfsynth.training.feeds.kinds import feed_for
from tfsynth.training.job import Job
from tfsynth.training.loop import Logs
from tfsynth.training.pace import Pace
from tfsynth.training.restoring import preserved
from tfsynth.training.rounds import Rounds, whole_executions
from tfsynth.training.steps import Steps


def train(model: keras.Model, job: Job, feed: Feed) -> keras.callbacks.History:
    """Run a job on the feed of its training data."""
    is_list = isinstance(job.callbacks, keras.callbacks.CallbackList)
    used_before = [callback for callback in job.callback_list if callback.model is not None]
    hooks = job.callbacks if is_list else _callback_list(model, job, feed)
    length = whole_executions(model, job.steps_per_epoch)
    planned = (job.epochs - job.initial_epoch) * (feed.round_length(length) or 0)
    steps = Steps(model, "train", job.jit_compile, planned, job.class_weight)
    pace = Pace(model, hooks, "train", used_before)
    training = Rounds(model, hooks, "train", feed, job.steps_per_epoch, steps, pace)
    validation = _Validation(model, job, hooks)

    model.stop_training = False
    hooks.on_train_begin()
    first, done = _resume(model, job, feed, Backup(hooks.callbacks))
    logs = None
    for epoch in range(first, job.epochs):
        model.reset_metrics()
        _begin_epoch(model, hooks, epoch, is_resumed=done > 0)
        results, done = training.run(done), 0
        if not training.done and epoch == first:
            raise ValueError("source gave no batches. It is empty, or an iterator that is used up.")
        if training.done or not feed.once:
            logs = results | (validation.run() if job.validates(epoch) else {})
            hooks.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
        if feed.once and training.ran_out:
            if not job.steps_per_epoch and epoch + 1 < job.epochs:
                warn("An iterator lasts for one epoch, so training ends. Pass steps_per_epoch.")
            break
    if isinstance(model.optimizer, keras.optimizers.Optimizer) and job.epochs > 0:
        model.optimizer.finalize_variable_values(model.trainable_weights)
    hooks.on_train_end(logs)
    return model.history


def _callback_list(model: keras.Model, job: Job, feed: Feed) -> keras.callbacks.CallbackList:
    return keras.callbacks.CallbackList(
        job.callbacks,
        add_history=True,
        add_progbar=job.verbose != 0,
        model=model,
        verbose=job.verbose,
        epochs=job.epochs,
        steps=job.steps_per_epoch or feed.count,
    )


def _resume(model: keras.Model, job: Job, feed: Feed, backup: Backup) -> tuple[int, int]:
    """Move the feed to the first step. Give its epoch, and the steps of it that are done."""
    length = whole_executions(model, job.steps_per_epoch)
    first, done = first_epoch(model, job.initial_epoch), backup.steps_done()
    backup.go_to_epoch(model, feed, first, length)
    if done and done >= (feed.round_length(length) or done + 1):
        feed.skip_rounds(1, length)
        first, done = first + 1, 0
    feed.skip(done)
    backup.announce(first)
    return first, done


def _begin_epoch(
    model: keras.Model, hooks: keras.callbacks.CallbackList, epoch: int, is_resumed: bool
) -> None:
    # A backup from inside this epoch holds what a schedule did to the learning rate at its begin.
    with preserved(model.optimizer.variables if is_resumed and model.optimizer else []):
        hooks.on_epoch_begin(epoch)


class _Validation:
    """Evaluates in the loop of ``fit``, or with ``model.evaluate`` where only that can serve."""

    def __init__(self, model: keras.Model, job: Job, hooks: keras.callbacks.CallbackList) -> None:
        self._model, self._job, self._hooks = model, job, hooks
        self._batch_size = job.validation_batch_size or job.batch_size
        self._feed, length = None, job.validation_steps
        if job.validation and not fallback.has_own(model, "evaluate", "make_test_function"):
            most = whole_executions(model, length)
            self._feed = feed_for(job.validation, self._batch_size, length, most, shuffle=False)
        if self._feed:
            rounds = sum(map(job.validates, range(job.initial_epoch, job.epochs)))
            planned = rounds * (length or self._feed.count or 0)
            steps, pace = Steps(model, "test", job.jit_compile, planned), Pace(model, hooks, "test")
            self._rounds = Rounds(model, hooks, "test", self._feed, length, steps, pace)

    def run(self) -> Logs:
        """Validate once, and give the logs under their names in the history."""
        logs = self._run(self._feed) if self._feed else self._evaluate(self._job.validation)
        return {f"val_{name}": value for name, value in logs.items()}

    def _run(self, feed: Feed) -> Logs:
        feed.rewind()
        self._model.stop_evaluating = False
        self._hooks.on_test_begin()
        self._model.reset_metrics()
        logs = self._rounds.run()
        if not self._rounds.done:
            raise ValueError(
                "validation_data gave no batches. It is empty, or an iterator that is used up; "
                "pass arrays, a Dataset or a Sequence, which can be read again."
            )
        self._hooks.on_test_end(logs)
        return logs

    def _evaluate(self, data: Any) -> Logs:
        x, y, sample_weight = data
        return self._model.evaluate(
            x=fallback.as_keras_validates(x),
            y=y,
            sample_weight=sample_weight,
            batch_size=self._batch_size,
            steps=self._job.validation_steps,
            callbacks=self._hooks,
            return_dict=True,
        )
