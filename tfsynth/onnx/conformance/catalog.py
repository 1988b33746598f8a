"""The list of all cases."""

import collections
import copy
import fnmatch
import functools
from collections.abc import Iterable

from tfsynth.arguments import suggestion
from tfsynth.onnx.conformance.case import Case
from tfsynth.onnx.conformance.deviations import known_deviation
from tfsynth.onnx.conformance.operator_cases import operator_cases


def cases(only: str | None = None) -> list[Case]:
    """The built-in conformance cases, which are the same on every call.

    Those named ``keras_*`` are exported Keras models. The ``lstm_*``, ``gru_*`` and ``rnn_*``
    ones are single nodes, and need no TensorFlow.

    Args:
        only: A pattern such as "gru_*" for the names of the wanted cases.

    Returns:
        A new list of cases.

    Example:
        >>> [case.name for case in cases("*_clip")]
        ['lstm_clip', 'gru_clip', 'rnn_clip']
    """
    return copy.deepcopy(selected(None, only))


def selected(given: Iterable[Case] | None, only: str | None = None) -> list[Case]:
    """Those of the ``given`` cases, or else of the built-in ones, whose names match ``only``."""
    if only is not None and not isinstance(only, str):
        raise TypeError(f"only must be a pattern such as 'gru_*', got {only!r}.")
    if given is not None:
        known = _checked(given)
    elif (only or "").startswith(("lstm", "gru", "rnn")):
        known = _single_nodes()
    else:
        known = _from_keras() + _single_nodes()
    found = [case for case in known if only is None or fnmatch.fnmatchcase(case.name, only)]
    if not found:
        raise ValueError(f"No case matches {only!r}.{suggestion(only, (c.name for c in known))}")
    return found


def deviation(backend: str, case: Case, verdict: str | None = None) -> str | None:
    """The known reason why ``backend`` fails a built-in ``case``. A user's case has none."""
    reason = known_deviation(backend, case.name, verdict)
    if reason is None:
        return None
    built_in = _from_keras() if case.name.startswith("keras_") else _single_nodes()
    is_ours = any((each.name, each.model) == (case.name, case.model) for each in built_in)
    return reason if is_ours else None


def _checked(given: Iterable[Case]) -> list[Case]:
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not listed or not all(isinstance(case, Case) for case in listed):
        raise TypeError(
            "cases must be a list of at least one Case. Make one with "
            "tfsynth.onnx.Case.from_keras(name, model, inputs)."
        )
    # Folders whose names differ only in case are one folder on some systems.
    name, count = collections.Counter(case.name.lower() for case in listed).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} cases are named {name!r}. Give each a name of its own.")
    return listed


@functools.cache
def _single_nodes() -> list[Case]:
    return list(operator_cases())


@functools.cache
def _from_keras() -> list[Case]:
    from tfsynth.onnx.conformance.keras_cases import keras_cases  # it imports TensorFlow

    return list(keras_cases())
