"""How many steps may pass between two calls of the callbacks' batch methods."""

from collections.abc import Collection

import keras

from tfsynth.training.steps import Mode

# Short enough for the progress bar and Ctrl-C, and long enough to hide the cost of a call.
_SECONDS_PER_CALL = 0.2

_callbacks = keras.callbacks
_SAVERS = _callbacks.BackupAndRestore, _callbacks.ModelCheckpoint
# Given a call at the steps that `Pace` picks, these do what they do with a call at every step.
_GROUPED = _callbacks.Callback, _callbacks.ProgbarLogger, _callbacks.TerminateOnNaN, *_SAVERS
_HOOKS = {
    "train": ["on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end"],
    "test": ["on_test_batch_begin", "on_test_batch_end"],
}


class Pace:
    """Chooses the number of steps in a call. The steps are the same, however they are grouped.

    Attributes:
        fixed: The steps between two calls of the batch methods, or 0 if any number will do.
        stops_at_nan: Whether a call must end with the first loss that is not finite.
    """

    def __init__(
        self,
        model: keras.Model,
        hooks: keras.callbacks.CallbackList,
        mode: Mode,
        used_before: Collection[keras.callbacks.Callback] = (),
    ) -> None:
        acting = hooks.callbacks if mode == "train" else []
        savers = [c for c in acting if isinstance(c, _SAVERS) and c.save_freq != "epoch"]
        watches_loss = any(isinstance(c, _callbacks.TerminateOnNaN) for c in acting)
        needs_each = (
            type(hooks) is not _callbacks.CallbackList
            or any(_has_own_hook(callback, mode) for callback in hooks.callbacks)
            # Its count of steps goes on from a value that it does not show.
            or any(isinstance(c, _callbacks.ModelCheckpoint) and c in used_before for c in savers)
            or (model.steps_per_execution > 1 and bool(savers or watches_loss))
        )
        self.fixed = model.steps_per_execution if needs_each else 0
        self.stops_at_nan = watches_loss and not needs_each
        self._periods = [saver.save_freq for saver in savers]
        self._since_saving = [0] * len(savers)
        self._steps = 1

    def next_call(self, done: int) -> int:
        """The most steps in the call that follows ``done`` steps of a round."""
        if self._periods and not done:
            return 1  # Savers know a new epoch by its step 0.
        to_saving = [period - since for period, since in zip(self._periods, self._since_saving)]
        return max(1, min([self._steps, *to_saving]))

    def resume(self, done: int) -> None:
        """Begin inside an epoch, where savers count the earlier steps too."""
        self._since_saving = [done] * len(self._periods)

    def record(self, steps: int, seconds: float) -> None:
        """Adapt to the time that a call took."""
        self._steps = max(1, int(steps * _SECONDS_PER_CALL / max(seconds, 1e-6)))
        self._since_saving = [
            since + steps if since + steps < period else 0
            for period, since in zip(self._periods, self._since_saving)
        ]


def _has_own_hook(callback: keras.callbacks.Callback, mode: Mode) -> bool:
    grouped = [*_GROUPED]
    if getattr(callback, "update_freq", None) == "epoch":
        grouped.append(_callbacks.TensorBoard)
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        not in [getattr(known, hook) for known in grouped]
        for hook in _HOOKS[mode]
    )
