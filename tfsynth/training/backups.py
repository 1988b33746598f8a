"""Finds the step and the record at which ``BackupAndRestore`` left off.

Keras saves the epoch and the batch. Where the data stood when the run began is saved beside them,
once, so it cannot fall out of step with the weights. The rest is arithmetic.
"""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

import keras

from tfsynth import storage
from tfsynth.sources.position import Position
from tfsynth.training.feeds.feed import Feed

_METADATA, _START = "training_metadata.json", "tfsynth_start.json"


class Backup:
    """The backup of one call of ``fit``. Without such a callback there is nothing to restore."""

    def __init__(self, callbacks: Iterable[keras.callbacks.Callback]) -> None:
        found = (each for each in callbacks if isinstance(each, keras.callbacks.BackupAndRestore))
        self._callback = next(found, None)

    def saved_epoch(self) -> int | None:
        """The epoch that Keras is going to restore."""
        return self._read(_METADATA).get("epoch")

    def steps_done(self) -> int:
        """How many steps of that epoch the saved weights have taken."""
        metadata = self._read(_METADATA)
        if not (self._callback and metadata):
            return 0
        # The end of an epoch is saved as batch 0 of the next.
        is_between_epochs = self._callback.save_freq == "epoch" and not metadata["batch"]
        return 0 if is_between_epochs else metadata["batch"] + 1

    def go_to_epoch(self, model: keras.Model, feed: Feed, epoch: int, steps: int | None) -> None:
        """Put the feed where this Keras epoch begins, in rounds of ``steps``."""
        feed.begin(epoch, steps, _steps_so_far(model))
        if self._callback is None:
            return
        if not self._read(_METADATA):
            start = {"epoch": epoch, "position": dataclasses.asdict(feed.position)}
            storage.save(self._path(_START), json.dumps(start).encode())
        elif saved := self._read(_START):
            feed.position = Position(**saved["position"])
            feed.skip_rounds(epoch - saved["epoch"], steps)

    def announce(self, epoch: int) -> None:
        """Tell the callback the first epoch, which it would save as epoch 0."""
        if self._callback and self._callback.save_freq != "epoch":
            keras.callbacks.BackupAndRestore.on_epoch_end(self._callback, epoch - 1)

    def _path(self, name: str) -> str:
        return storage.join(self._callback and self._callback.backup_dir, name)

    def _read(self, name: str) -> dict[str, Any]:
        content = self._callback and storage.read_bytes(self._path(name))
        return json.loads(content) if content else {}


def first_epoch(model: keras.Model, initial_epoch: int) -> int:
    """The first epoch that Keras runs, once the callbacks have seen the training begin."""
    # BackupAndRestore reports the epoch that it restored in no other way.
    return getattr(model, "_initial_epoch", None) or initial_epoch


def _steps_so_far(model: keras.Model) -> int:
    iterations = getattr(model.optimizer, "iterations", 0)
    return int(keras.ops.convert_to_numpy(iterations))
