"""Takes a source's batches epoch by epoch, and tells the callbacks."""

import time
from collections.abc import Callable, Iterable

import keras

from tfsynth.errors import warn
from tfsynth.sources import Source
from tfsynth.training.steps import Logs, Steps

_STEPS_BETWEEN_HOOKS = 100
# Short enough for the progress bar and Ctrl-C, and long enough to hide the cost of a call.
_SECONDS_PER_CALL = 0.2
# A call generates at least one block of records, however few steps it takes. So that this never
# takes most of the time, a call lasts at least this many times as long as a call of one step.
_LEAST_CALL_RATIO = 5
_BATCH_HOOKS = [
    f"on{mode}_batch_{end}" for mode in ("", "_train", "_test") for end in ("begin", "end")
]


class Position:
    """The epoch of a source, and the batch in it, that comes next."""

    def __init__(self, source: Source, steps: int | None, rounds_done: int) -> None:
        """The position after ``rounds_done`` rounds of ``steps`` batches, or of whole epochs."""
        self._source, self._count = source, source.batching.count
        self.steps = steps or self._count
        self._counts_epochs = source.fresh and source.size is not None
        epochs_done, rounds = divmod(rounds_done, -(-self._count // self.steps))
        self.epoch, self.batch = source.epoch, rounds * self.steps
        if self._counts_epochs and epochs_done < source.epoch:
            self.batch = 0
        elif self._counts_epochs:
            self.epoch = epochs_done

    @property
    def next_round(self) -> range:
        """The batches of the next round, which does not go past the end of the epoch."""
        return range(self.batch, min(self.batch + self.steps, self._count))

    def advance(self, batches: int) -> None:
        """Count batches as delivered."""
        self.batch += batches
        if self.batch == self._count:
            self.batch = 0
            if self._counts_epochs:
                self.epoch += 1
                self._source.epoch = max(self.epoch, self._source.epoch)


class Pace:
    """Chooses the number of steps in a call. The steps are the same, however they are grouped."""

    def __init__(self, model: keras.Model, callbacks: Iterable[keras.callbacks.Callback]) -> None:
        self._is_fixed = any(map(_has_batch_hook, callbacks))
        self._one_step_seconds: list[float] = []
        self.steps = 1
        if self._is_fixed:
            own = model.steps_per_execution
            self.steps = own if own > 1 else _STEPS_BETWEEN_HOOKS

    def record(self, steps: int, seconds: float) -> None:
        """Adapt to the time that a call took, unless a callback would notice."""
        if self._is_fixed:
            return
        # One step is timed twice, because the first call may compile.
        if len(self._one_step_seconds) < 2:
            self._one_step_seconds.append(seconds)
        if len(self._one_step_seconds) == 2:
            wanted = max(_SECONDS_PER_CALL, _LEAST_CALL_RATIO * min(self._one_step_seconds))
            self.steps = max(1, int(steps * wanted / seconds))


class Rounds:
    """Runs the steps of one Keras epoch, or of one validation, in calls of many steps."""

    def __init__(self, steps: Steps, position: Position, pace: Pace) -> None:
        self._steps, self.position, self._pace = steps, position, pace

    def run(
        self,
        on_begin: Callable[[int], None],
        on_end: Callable[[int, Logs], None],
        should_stop: Callable[[], bool],
    ) -> Logs:
        """Run one round, and return the logs of its last step."""
        batches, epoch, done = self.position.next_round, self.position.epoch, 0
        while done < len(batches):
            call = batches[done : done + self._pace.steps]
            on_begin(done)
            began = time.perf_counter()
            logs = self._steps.run(epoch, call.start, call.stop)
            self._pace.record(len(call), time.perf_counter() - began)
            self.position.advance(len(call))
            done += len(call)
            on_end(done - 1, logs)
            if should_stop():
                return logs
        if done < self.position.steps:
            warn(
                f"Your input ran out of data after {done:,} of {self.position.steps:,} steps, "
                "because the source's epoch ended. Pass size=None to the source, or use a number "
                "of steps that divides its number of batches."
            )
        return logs


def _has_batch_hook(callback: keras.callbacks.Callback) -> bool:
    """The progress bar does not count, since it can take calls of any length."""
    return type(callback) is not keras.callbacks.ProgbarLogger and any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for hook in _BATCH_HOOKS
    )
