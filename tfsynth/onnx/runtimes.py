"""What runs a graph for verification: onnxruntime, or without it the evaluator of ``onnx``."""

import importlib.util
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from tfsynth.onnx import specification
from tfsynth.onnx.errors import VerificationError, summary

ONNXRUNTIME, REFERENCE = "onnxruntime", "onnx.reference"
INSTALL = "install the extra tfsynth[onnxruntime]"


class CannotRunError(VerificationError):
    """The runtime fails on the graph."""


def best_runtime() -> str:
    return ONNXRUNTIME if importlib.util.find_spec("onnxruntime") else REFERENCE


class Session:
    """The serialized model ``content`` in one of the two runtimes."""

    def __init__(self, runtime: str, content: bytes) -> None:
        self.runtime = runtime
        start = _onnxruntime if runtime == ONNXRUNTIME else _reference
        self._session = self._guarded(start, content)

    def run(self, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        return [np.asarray(y) for y in self._guarded(self._session.run, None, feed)]

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):  # of NumPy, about NaN and overflow
                return function(*arguments)
        except Exception as error:  # the runtimes' errors share no narrower base
            advice = "If the opset is too new, lower it. For another backend, pass verify=False."
            if self.runtime == REFERENCE:
                advice = f"To verify it in onnxruntime, {INSTALL}."
            message = f"{self.runtime} cannot run the graph: {summary(error)}. {advice}"
            raise CannotRunError(message) from error


def _onnxruntime(content: bytes) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class _Recurrent(OpRun):
    """The evaluator's own recurrent operators ignore their activations."""

    op_domain = ""

    def _run(self, *inputs: Any, **defaults: Any) -> tuple[np.ndarray, ...]:
        node = self.onnx_node
        arrays = {name: x for name, x in zip(specification.INPUTS, inputs) if x is not None}
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if "activations" in attributes:
            attributes["activations"] = [name.decode() for name in attributes["activations"]]
        outputs = specification.evaluate(node.op_type, arrays, attributes)
        return tuple(y.astype(inputs[0].dtype) for y in outputs.values())


class MaxPool(OpRun):
    """The evaluator's own pooling loses the padding of a sequence, and is slow."""

    op_domain = ""

    def _run(self, x: np.ndarray, **given: Any) -> tuple[np.ndarray]:
        window, count = given["kernel_shape"], x.ndim - 2
        pads, strides = given["pads"] or [0] * 2 * count, given["strides"] or [1] * count
        x = np.pad(x, [(0, 0), (0, 0), *zip(pads, pads[count:])], constant_values=-np.inf)
        windows = np.lib.stride_tricks.sliding_window_view(x, window, tuple(range(2, x.ndim)))
        picked = windows[:, :, *(slice(None, None, step) for step in strides)]
        return (picked.max(axis=tuple(range(-count, 0))),)


def _reference(content: bytes) -> Any:
    # It knows an operator by the name of its class.
    operators = [type(name, (_Recurrent,), {}) for name in specification.GATES]
    return ReferenceEvaluator(content, new_ops=[*operators, MaxPool])
