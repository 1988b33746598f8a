"""The list of all cases."""

import copy
import fnmatch
import functools

from tfsynth.arguments import suggestion
from tfsynth.onnx.conformance.case import Case
from tfsynth.onnx.conformance.operator_cases import operator_cases


def cases(only: str | None = None) -> list[Case]:
    """The conformance cases, or those whose names match the pattern ``only``.

    They are the same on every call. Those named ``keras_*`` are exported Keras models; the
    ``lstm_*``, ``gru_*`` and ``rnn_*`` ones are single nodes, and need no TensorFlow.

    >>> [case.name for case in cases("*_clip")]
    ['lstm_clip', 'gru_clip', 'rnn_clip']
    """
    if only is not None and not isinstance(only, str):
        raise TypeError(f"only must be a pattern such as 'gru_*', got {only!r}.")
    known = _single_nodes()
    if not (only or "").startswith(("lstm", "gru", "rnn")):
        known = _from_keras() + known
    found = [case for case in known if only is None or fnmatch.fnmatchcase(case.name, only)]
    if not found:
        raise ValueError(f"No case matches {only!r}.{suggestion(only, (c.name for c in known))}")
    return copy.deepcopy(found)


@functools.cache
def _single_nodes() -> list[Case]:
    return list(operator_cases())


@functools.cache
def _from_keras() -> list[Case]:
    from tfsynth.onnx.conformance.keras_cases import keras_cases  # it imports TensorFlow

    return list(keras_cases())
