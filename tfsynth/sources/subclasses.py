"""Holds a user's subclass to the rule that a record follows from the arguments and its index."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.random import Random
from tfsynth.sources import tracing, trial
from tfsynth.sources.definition import EpochRandom
from tfsynth.sources.kernel import Kernel


def is_users(cls: type, *methods: str) -> bool:
    """Whether a class from outside this package wrote one of these methods."""
    written = (vars(base).get(name) for base in cls.__mro__ for name in methods)
    modules = (method.__module__ or "" for method in written if inspect.isfunction(method))
    return any(not module.startswith(("tfsynth.", "keras.")) for module in modules)


def check_generate(kernel: Kernel, index: np.ndarray) -> None:
    """Refuse a ``generate`` or ``finish`` that is random, or that mixes these records."""
    source = kernel.source
    subject = f"{type(source).__name__}.generate" + (" or finish" if source.finishes else "")
    for traced in kernel.traced_steps():
        trial.check_stateless(subject, traced)

    def compute(rows: slice) -> Any:
        rng = Random.for_records(index[rows])
        in_epoch = EpochRandom(rng.key, rng.index, tf.constant(0, tf.int64))
        return source.finish(source.generate(in_epoch, tf.constant(index[rows])))

    trial.check_rows(subject, compute, len(index))
    kernel.function()  # Now, while the globals that it reads are what they were at the call.


def holds_only(source: Any, given: Mapping[str, Any]) -> bool:
    """Whether the constructor did nothing but keep its arguments."""
    kept = tracing.own_attributes(source).values()
    return all(any(value is argument for argument in given.values()) for value in kept)


def check_twins(kernel: Kernel, twin: Kernel, index: np.ndarray) -> None:
    """Refuse a class if two instances with the same arguments give other records."""

    def evidence(kernel: Kernel) -> list[Any]:
        # Fetching may be dear, so the arrays that `fetch` could read stand in for it.
        held = tracing.own_attributes(kernel.source).values() if kernel.source.fetches else ()
        arrays = [value.ravel() for value in held if isinstance(value, np.ndarray)]
        return [kernel.uncompiled(index, fetch=False), arrays]

    ours, theirs = trial.attempt(evidence, kernel), trial.attempt(evidence, twin)
    if ours and theirs and not trial.are_close(ours, theirs):
        name = type(kernel.source).__name__
        raise TypeError(
            f"This {name} cannot be copied, because the same arguments now give other records: its "
            "constructor draws random numbers, or reads something that has changed. Pass hidden "
            "parameters as arguments, or draw them from tfsynth.random.Random.for_task(task_seed)."
        )


def check_assignment(source: Any, name: str, is_argument: bool) -> None:
    """Refuse a public attribute after construction, unless the source's own steps keep a note."""
    if is_argument:
        raise AttributeError(f"A source does not change; use source.replace({name}=...).")
    if not name.startswith("_") and not _is_running(source):
        raise AttributeError(
            f"A source does not change, and its records and copies would not know of {name!r}. "
            "Set it in the constructor of a subclass, from an argument."
        )


def _is_running(source: Any) -> bool:
    """Whether this thread is inside the source's own ``generate``, ``finish`` or ``fetch``."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_step = frame.f_code.co_name in ("generate", "finish", "fetch")
        if is_step and frame.f_locals.get("self") is source:
            return True
    return False
