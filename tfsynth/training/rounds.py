"""Runs the steps of one Keras epoch or one validation, and tells the callbacks."""

import time

import keras

from tfsynth.errors import warn
from tfsynth.training.feeds.feed import Feed
from tfsynth.training.loop import Logs
from tfsynth.training.pace import Pace
from tfsynth.training.steps import Mode, Steps, flat_logs


class Rounds:
    """Rounds of ``length`` steps, or of whole passes, over one feed."""

    def __init__(
        self,
        model: keras.Model,
        hooks: keras.callbacks.CallbackList,
        mode: Mode,
        feed: Feed,
        length: int | None,
        steps: Steps,
        pace: Pace,
    ) -> None:
        self._model, self._feed, self._length = model, feed, length
        self._steps, self._pace = steps, pace
        self._on_begin = getattr(hooks, f"on_{mode}_batch_begin")
        self._on_end = getattr(hooks, f"on_{mode}_batch_end")
        self._is_training = mode == "train"
        self._logs: Logs = {}
        self.done, self.ran_out = 0, False

    def run(self, done: int = 0) -> Logs:
        """Run a round, of which ``done`` steps were taken by an earlier run. Give its results."""
        self.done = done
        if done:
            self._pace.resume(done)
        is_whole = self._take_steps()
        self.ran_out = is_whole and (not self._length or self.done < self._length)
        if self.ran_out and self._length:
            warn(
                f"Your input ran out of data after {self.done:,} of {self._length:,} steps. Make "
                "it endless (size=None for a source), or use a number of steps that divides its "
                "number of batches."
            )
        # A custom step may report other values than the model's metrics.
        metrics = self._model.get_metrics_result()
        return flat_logs(metrics if set(self._logs) == set(metrics) else self._logs)

    def _take_steps(self) -> bool:
        """False if a callback stopped them."""
        pace, execution = self._pace, self._model.steps_per_execution
        wanted = whole_executions(self._model, self._length)
        may_stop = bool(pace.fixed) or pace.stops_at_nan or self._is_stopped()
        stepwise = may_stop if self._feed.once else pace.fixed == 1
        due = 0  # steps until the callbacks' next call, if that is fixed
        for batches in self._feed.stacks(wanted and wanted - self.done, stepwise):
            at = 0
            while at < batches.count:
                if not due:
                    self._on_begin(self.done)
                    # Keras looks at the flag only after a step.
                    due = pace.fixed or (execution if self._is_stopped() else 0)
                stop = min(batches.count, at + (due or pace.next_call(self.done)))
                began = time.perf_counter()
                steps, self._logs = self._steps.run(batches, at, stop, pace.stops_at_nan)
                pace.record(steps, time.perf_counter() - began)
                if self._is_training:
                    self._feed.advance(steps)
                at, self.done, due = at + steps, self.done + steps, max(0, due - steps)
                if not due:
                    self._on_end(self.done - 1, flat_logs(self._logs))
                    if self._is_stopped():
                        return False
        if due:
            self._on_end(self.done - 1, flat_logs(self._logs))
        return True

    def _is_stopped(self) -> bool:
        return self._model.stop_training if self._is_training else self._model.stop_evaluating


def whole_executions(model: keras.Model, steps: int | None) -> int | None:
    """The steps that Keras takes when it is asked for ``steps``, as it never cuts an execution."""
    return steps and steps + -steps % model.steps_per_execution
