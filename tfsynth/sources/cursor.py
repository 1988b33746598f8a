"""A source's one piece of state: its position, and what moves it."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tfsynth.sources import keras_calls
from tfsynth.sources.batching import Batching
from tfsynth.sources.position import Position


class Cursor:
    """Holds the position, and follows ``model.fit`` through its epochs."""

    def __init__(self, batching: Batching, position: Position, fresh: bool) -> None:
        self.batching, self._fresh = batching, fresh
        # Keras' adapter for the call of `fit` that is under way, and its steps in this pass.
        self._adapter: Callable[[], Any] = lambda: None
        self._steps = 0
        self.go_to(position)

    def go_to(self, position: Position) -> None:
        """Move, also backwards."""
        self.position, self._steps = position, 0
        # A finite source shows its whole epoch, and an endless one what lies ahead.
        if self.batching.size is None:
            self.batching = replace(self.batching, skip=position.skip)
        self.count = self.batching.count

    def on_epoch_begin(self, moves_in_validation: bool) -> None:
        """Take note of a call of Keras that trains, and of no other."""
        call = keras_calls.current_call()
        if call is None:
            return
        is_inside_epoch = self.position.skip and self.batching.size is not None
        if call.purpose == "validate":
            is_whole_pass = call.steps is None or call.steps >= self.count
            if not (moves_in_validation and is_whole_pass) or is_inside_epoch:
                return
        elif call.purpose != "fit":
            return
        if is_inside_epoch:
            raise ValueError(
                f"This source has skip={self.position.skip:,}, so its first epoch is shorter than "
                "the others, which model.fit cannot do with a Sequence. Use "
                "tfsynth.fit(model, source) or model.fit(source.dataset()), or begin the epoch "
                "again with replace(skip=0)."
            )
        if self._adapter() is not call.adapter:
            self._leave_pass()  # The call before may have stopped early.
            self._adapter = weakref.ref(call.adapter)

    def on_epoch_end(self) -> None:
        """Go on to the next epoch, at the user's word or when Keras has trained on a whole pass."""
        call = keras_calls.current_call()
        if not self._fresh or (call and (call.is_reset or call.adapter is not self._adapter())):
            return
        if self._ends_pass(call) if call else self.batching.size is not None:
            self.go_to(Position(self.position.epoch + 1))
        elif call and call.is_last_epoch:
            self._leave_pass()

    def _ends_pass(self, call: keras_calls.Call) -> bool:
        """Count a Keras epoch, and say whether Keras will read from the first batch again."""
        batches = call.adapter.num_batches
        if call.steps is None:
            return batches is not None
        if call.ran_out:
            # Keras 3.5 runs out once more after a pass that ended with one of its epochs.
            return batches is not None and (self._steps > 0 or call.steps > batches)
        self._steps += call.steps
        return batches is not None and self._steps >= batches

    def _leave_pass(self) -> None:
        """Move past a pass that was only begun, so that the next call does not repeat it."""
        if not self._steps:
            return
        if self.batching.size is None:
            steps = self._steps * keras_calls.processes()
            self.go_to(self.position.after(steps, self.batching, fresh=True))
        else:  # Keras shuffles batches, so no skip could say which are done.
            self.go_to(Position(self.position.epoch + 1))
