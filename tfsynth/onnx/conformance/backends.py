"""Runs a model on a backend.

This module imports only NumPy and onnx: a child process runs it without tfsynth, and everything
below the imports is copied into the generated pytest file.
"""

import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx


def load_backend(name: str) -> tuple[Callable[..., Any], str]:
    """The backend as a function ``run(model, inputs, optimize)``, and its version."""
    if name == "onnxruntime":
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        def run(model: onnx.ModelProto, inputs: dict[str, np.ndarray], optimize: bool) -> Any:
            options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
            level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
            options.graph_optimization_level = level
            options.log_severity_level, options.intra_op_num_threads = 4, 1
            content, providers = model.SerializeToString(), ["CPUExecutionProvider"]
            return onnxruntime.InferenceSession(content, options, providers).run(None, inputs)

        return run, onnxruntime.__version__

    if name == "openvino":
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        import openvino

        core = openvino.Core()

        def run(model: onnx.ModelProto, inputs: dict[str, np.ndarray], optimize: bool) -> Any:
            parsed = core.read_model(model.SerializeToString())
            compiled = core.compile_model(parsed, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
            return compiled(list(inputs.values())).to_tuple()

        return run, openvino.__version__.partition("-")[0]

    if name == "reference":
        from onnx.reference import ReferenceEvaluator

        def run(model: onnx.ModelProto, inputs: dict[str, np.ndarray], optimize: bool) -> Any:
            return ReferenceEvaluator(model).run(None, inputs)

        return run, onnx.__version__

    backend = pkgutil.resolve_name(name)
    if not hasattr(backend, "prepare"):
        raise TypeError(f"{name} has no prepare(model, device), as onnx.backend.base describes")

    def run_prepared(model: onnx.ModelProto, inputs: dict[str, np.ndarray], optimize: bool) -> Any:
        return backend.prepare(model, "CPU").run(list(inputs.values()))

    return run_prepared, str(getattr(backend, "__version__", ""))


def optimization_settings(name: str) -> tuple[bool, ...]:
    """On and off, for a backend that has the switch."""
    return (True, False) if name == "onnxruntime" else (True,)


def difference(outputs: Any, expected: dict[str, np.ndarray], tolerance: float) -> str | None:
    """How the outputs depart from the expected ones, or None if they do not."""
    if len(outputs) != len(expected):
        return f"gives {len(outputs)} outputs, not {len(expected)}"
    for output, (name, wanted) in zip(outputs, expected.items()):
        got = np.asarray(output)
        if got.dtype.kind == "U":
            got = got.astype(object)
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
        if wanted.dtype.kind != "f":
            if not np.array_equal(got, wanted):
                return f"{name} differs in {np.count_nonzero(got != wanted)} places"
        elif not np.allclose(got, wanted, rtol=tolerance, atol=tolerance):
            return f"{name} is off by {np.abs(got - wanted).max():.2g}"
    return None
