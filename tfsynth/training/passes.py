"""Takes a source's batches epoch by epoch, and tells the callbacks."""

import time
import warnings
from collections.abc import Callable, Iterable

import keras

from tfsynth.sources import Source
from tfsynth.training.steps import Logs, Steps

STEPS_PER_CALL = 100

# If no callback can tell, calls grow to about this long: short enough for the progress bar and
# Ctrl-C, and long enough to hide the cost of a call. The steps themselves are the same.
_SECONDS_PER_CALL = 0.2
_BATCH_HOOKS = [
    f"on{mode}_batch_{end}" for mode in ("", "_train", "_test") for end in ("begin", "end")
]


class Position:
    """The epoch of a source, and the batch in it, that comes next."""

    def __init__(self, source: Source, steps: int | None, rounds_done: int) -> None:
        """The position after ``rounds_done`` rounds of ``steps`` batches, or of whole epochs."""
        self._source, self._count = source, source._batching.count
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


class Rounds:
    """Runs the steps of one Keras epoch, or of one validation, in calls of many steps."""

    def __init__(self, steps: Steps, position: Position, steps_per_call: int | None) -> None:
        """With ``steps_per_call=None``, the length of a call follows the speed of the model."""
        self.position, self._steps = position, steps
        self._adapts, self._steps_per_call = steps_per_call is None, steps_per_call or 1

    def run(
        self,
        on_begin: Callable[[int], None],
        on_end: Callable[[int, Logs], None],
        should_stop: Callable[[], bool],
    ) -> Logs:
        """Run one round, and return the logs of its last step."""
        batches, epoch, done = self.position.next_round, self.position.epoch, 0
        while done < len(batches):
            call = batches[done : done + self._steps_per_call]
            on_begin(done)
            began = time.perf_counter()
            logs = self._steps.run(epoch, call.start, call.stop)
            if self._adapts:
                fitting = len(call) * _SECONDS_PER_CALL / (time.perf_counter() - began)
                self._steps_per_call = max(1, int(fitting))
            self.position.advance(len(call))
            done += len(call)
            on_end(done - 1, logs)
            if should_stop():
                return logs
        if done < self.position.steps:
            warnings.warn(
                f"Your input ran out of data after {done:,} of {self.position.steps:,} steps, "
                "because the source's epoch ended. Pass size=None to the source, or use a number "
                "of steps that divides its number of batches.",
                stacklevel=4,
            )
        return logs


def steps_per_call(model: keras.Model, callbacks: Iterable[keras.callbacks.Callback]) -> int | None:
    """The steps between two batch hooks, or None if only the progress bar has such a hook."""
    if model.steps_per_execution > 1:
        return model.steps_per_execution
    listens = any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for callback in callbacks
        if type(callback) is not keras.callbacks.ProgbarLogger
        for hook in _BATCH_HOOKS
    )
    return STEPS_PER_CALL if listens else None
