"""What Keras means when it calls a Sequence.

It calls ``on_epoch_end`` from ``predict`` and ``evaluate`` as from ``fit``, and also before the
first step. Nor do the batches that were read tell: it reads ahead, and under its own sharding a
process reads only every n-th. So the call stack is the one place that says what is going on.
"""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import keras
import tensorflow as tf

_STEPS_ARGUMENT = {"fit": "steps_per_epoch", "evaluate": "steps", "predict": "steps"}


@dataclass(frozen=True)
class Call:
    """A call that Keras' adapter for Sequences makes."""

    adapter: Any
    purpose: str  # "fit", "validate", "evaluate" or "predict"
    steps: int | None  # in a Keras epoch, unless that is a whole pass
    is_last_epoch: bool
    is_reset: bool  # Keras drops an iterator that it has only looked at
    ran_out: bool


def current_call() -> Call | None:
    """The call from Keras' adapter that is under way in this thread, or None if there is none."""
    frames = list(_keras_frames())
    if not frames or not _is_adapter(frames[0]):
        return None
    names = [frame.f_code.co_name for frame in frames]
    at = next((at for at, name in enumerate(names) if name in _STEPS_ARGUMENT), len(names))
    purpose, local = (names[at], frames[at].f_locals) if at < len(names) else ("fit", {})
    steps = local.get(_STEPS_ARGUMENT[purpose])
    if steps and steps > 0:
        together = getattr(local.get("self"), "steps_per_execution", 1)
        steps += -steps % together
    # Between the two, Keras has only wrappers that filter tracebacks.
    outer = [name for name in names[at + 1 :] if name != "error_handler"]
    return Call(
        adapter=frames[0].f_locals.get("self"),
        purpose="validate" if purpose == "evaluate" and outer[:1] == ["fit"] else purpose,
        steps=steps if steps and steps > 0 else None,
        is_last_epoch="epoch" in local and local["epoch"] + 1 == local.get("epochs"),
        is_reset="reset" in names[:at],
        ran_out="catch_stop_iteration" in names[:at],
    )


def for_caller(batch: Any) -> Any:
    """The batch, with tensors for its text if Keras asked for it: it refuses text in an array."""
    caller = next(_keras_frames(), None)
    if caller is None or not _is_adapter(caller):
        return batch
    batch = tf.nest.map_structure(_text_as_tensor, batch)
    return batch if isinstance(batch, tuple | dict) else (batch,)


def processes() -> int:
    """Among how many processes Keras deals out the batches of a Sequence."""
    distribution = keras.distribution.distribution()
    is_sharded = getattr(distribution, "auto_shard_dataset", False)
    return getattr(distribution, "num_data_shards", 1) if is_sharded else 1


def _keras_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("keras."):
            yield frame


def _is_adapter(frame: FrameType) -> bool:
    return frame.f_globals["__name__"].endswith(".py_dataset_adapter")


def _text_as_tensor(field: Any) -> Any:
    is_text = not tf.is_tensor(field) and field.dtype.kind in "OSU"
    return tf.constant(field, tf.string) if is_text else field
