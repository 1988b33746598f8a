"""Timing that the benchmarks of training share."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras

from benchmarks.harness import Row


class Speed(NamedTuple):
    steps_per_second: float
    start_up: float  # the seconds by which the first epoch is longer than the others
    first_epoch: float  # the seconds from the call to the end of that epoch


def speed(fit: Callable[..., Any], steps: int, callbacks: Iterable[Any] = ()) -> Speed:
    """Train for four epochs of ``steps``. The first includes tracing and compiling."""
    ends = [time.perf_counter()]
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    fit(epochs=4, callbacks=[clock, *callbacks], verbose=0)
    first, *later = (end - start for start, end in itertools.pairwise(ends))
    steady = statistics.median(later)
    return Speed(steps / steady, max(0.0, first - steady), first)


def compared(
    work: str, against: str, ours: Speed, theirs: Speed, target: float, goal: float
) -> Row:
    note = (
        f"{ours.steps_per_second:,.0f} steps/s against {theirs.steps_per_second:,.0f}; the first "
        f"epoch ends after {ours.first_epoch:.1f} s against {theirs.first_epoch:.1f}, of which "
        f"{ours.start_up:.1f} and {theirs.start_up:.1f} are compiling"
    )
    ratio = ours.steps_per_second / theirs.steps_per_second
    return Row(f"`tfsynth.fit`, {work}", against, ratio, target, goal, note=note)
