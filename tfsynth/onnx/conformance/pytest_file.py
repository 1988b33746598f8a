"""Writes the cases as one pytest file that needs no TensorFlow, Keras or tfsynth."""

import importlib.metadata
import inspect
import json
import os
import shlex
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tfsynth
from tfsynth.arguments import flag
from tfsynth.onnx.conformance import backends
from tfsynth.onnx.conformance.case import Case
from tfsynth.onnx.conformance.catalog import deviation, selected
from tfsynth.onnx.conformance.deviations import MEASURED_ON
from tfsynth.onnx.conformance.naming import backend_name
from tfsynth.storage import atomic

_WIDTH, _INDENT = 100, "    "
_PREAMBLE = '''\
"""Conformance tests of ONNX's LSTM, GRU and RNN operators, for the backend {backend}.

They need only numpy, onnx, pytest and the backend. The expected values of single nodes come from
a float64 implementation of the specification, and those of exported models from Keras.{deviations}
"""

# Written by {versions}.
# To write it again: {command}

import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import pytest
from numpy import inf, nan  # noqa: F401 (arrays may hold them)
from onnx import helper, numpy_helper
from onnx.helper import make_node as node

BACKEND = "{backend}"


{backends}

@pytest.fixture(scope="module")
def backend():
    return load_backend(BACKEND)[0]


@pytest.fixture(params=optimization_settings(BACKEND), ids="optimize={{}}".format)
def check(request, backend):
    def run_and_compare(graph, inputs, expected, tolerance, opsets=(("", 17),), ir_version=8):
        imports = [helper.make_opsetid(*pair) for pair in opsets]
        model = helper.make_model(graph, opset_imports=imports, ir_version=ir_version)
        problem = difference(backend(model, inputs, request.param), expected, tolerance)
        assert problem is None, problem

    return run_and_compare


def array(dtype, shape, values):
    return np.array(values, dtype).reshape(shape)


def tensor(name, dtype, shape=None):
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape)


def make_graph(nodes, inputs, outputs, weights=None):
    constants = [numpy_helper.from_array(x, name) for name, x in (weights or {{}}).items()]
    return helper.make_graph(nodes, "case", inputs, outputs, constants)


def lstm_activations(graph):
    """The activations of each LSTM node."""
    nodes = [each for each in graph.node if each.op_type == "LSTM"]
    found = [a.strings for each in nodes for a in each.attribute if a.name == "activations"]
    return [[name.decode() for name in names] for names in found]
'''


def write_pytest(
    path: str | os.PathLike[str],
    *,
    backend: Any = "onnxruntime",
    cases: Iterable[Case] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write one pytest file that runs every case on ``backend``, and can be copied anywhere.

    Known deviations of a named backend are strict expected failures, so the file passes until
    the backend changes, for better or worse.

    Args:
        path: The local file to write.
        backend: "onnxruntime", "openvino", "reference", or a module or class (or its name) that
            follows ``onnx.backend.base``.
        cases: The cases to use in place of the built-in ones. To add one of your own to those,
            pass ``[*tfsynth.onnx.cases(), Case.from_keras(...)]``.
        overwrite: Replace a file that holds something else.

    Returns:
        The file's path.

    Example:
        >>> "def test_gru_clip(check):" in write_pytest("test_rnn.py").read_text()
        True
    """
    target, name = atomic.local_path(path=atomic.file_path(path)), backend_name(backend)
    overwrite = flag(overwrite=overwrite)
    tests = [_test(case, deviation(name, case)) for case in selected(cases)]
    content = "\n\n".join([_preamble(name, target.name, cases is None), *tests]).encode()
    atomic.refuse_to_change(target, content, overwrite)
    atomic.save(target, content)
    return target


def _preamble(backend: str, file_name: str, built_in: bool) -> str:
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("keras", "onnx", "numpy")]
    # The name goes into a comment, which a line break in it would end.
    file_name = "".join(char if char.isprintable() else "_" for char in file_name)
    command = ["tfsynth", "onnx", "cases", "--backend", backend, "--overwrite", file_name]
    note = f"\nThe expected failures are those of version {MEASURED_ON.get(backend)}."
    source = inspect.getsource(backends)
    return _PREAMBLE.format(
        backend=backend,
        deviations=note if backend in MEASURED_ON else "",
        versions=f"tfsynth {tfsynth.__version__} with {', '.join(versions)}",
        command=shlex.join(command)
        if built_in
        else "call tfsynth.onnx.write_pytest with its cases",
        backends=source[source.index("def load_backend") :],
    )


def _test(case: Case, known: str | None) -> str:
    outputs = zip((output.name for output in case.model.graph.output), case.expected)
    lines = [
        f'""{_text(case.description)}""',
        f"graph = {_graph(case.model.graph)}",
        f"inputs = {_arrays(case.inputs.items())}",
        f"expected = {_arrays(outputs)}",
    ]
    if case.activations:
        lines.append(f"assert lstm_activations(graph) == {json.dumps([case.activations])}")
    elif case.activations is not None:
        lines.append('assert [each.op_type for each in graph.node].count("Scan") == 1')
    options = f"tolerance={float(case.tolerance)}"
    opsets = [(each.domain, each.version) for each in case.model.opset_import]
    if (opsets, case.model.ir_version) != ([("", 17)], 8):
        options += f", opsets={opsets!r}, ir_version={case.model.ir_version}"
    lines.append(f"check(graph, inputs, expected, {options})")
    mark = f"@pytest.mark.xfail(strict=True, reason={json.dumps(known)})\n" if known else ""
    body = textwrap.indent("\n".join(lines), _INDENT)
    return f"{mark}def test_{case.name}(check):\n{body}\n"


def _text(text: str) -> str:
    """A Python string literal in double quotes and in ASCII."""
    escaped = text.encode("unicode_escape").decode().replace('"', '\\"')
    return f'"{escaped}"'


def _bracketed(opening: str, items: Iterable[str], closing: str) -> str:
    """On one line if that is short, and else with an item on each line."""
    items = list(items)
    line = f"{opening}{', '.join(items)}{closing}"
    if "\n" not in line and len(line) <= _WIDTH - 20:
        return line
    body = textwrap.indent("".join(f"{item},\n" for item in items), _INDENT)
    return f"{opening}\n{body}{closing}"


def _graph(graph: onnx.GraphProto) -> str:
    parts = [
        _bracketed("nodes=[", map(_node, graph.node), "]"),
        _bracketed("inputs=[", map(_tensor, graph.input), "]"),
        _bracketed("outputs=[", map(_tensor, graph.output), "]"),
    ]
    if graph.initializer:
        weights = [(each.name, numpy_helper.to_array(each)) for each in graph.initializer]
        parts.append(f"weights={_arrays(weights)}")
    return _bracketed("make_graph(", parts, ")")


def _node(node: onnx.NodeProto) -> str:
    parts = [_literal(part) for part in (node.op_type, list(node.input), list(node.output))]
    parts += [f"domain={_text(node.domain)}"] if node.domain else []
    parts += [
        f"{each.name}={_literal(helper.get_attribute_value(each))}" for each in node.attribute
    ]
    return _bracketed("node(", parts, ")")


def _literal(value: Any) -> str:
    if isinstance(value, onnx.GraphProto):
        return _graph(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, onnx.TensorProto):
        return f"numpy_helper.from_array({_array(numpy_helper.to_array(value))})"
    if isinstance(value, bytes | str):
        return _text(value.decode() if isinstance(value, bytes) else value)
    return str(np.float32(value) if isinstance(value, float) else value)


def _tensor(info: onnx.ValueInfoProto) -> str:
    kind = info.type.tensor_type
    parts: list[Any] = [info.name, helper.tensor_dtype_to_np_dtype(kind.elem_type).name]
    if kind.HasField("shape"):
        fields = [(axis, axis.WhichOneof("value")) for axis in kind.shape.dim]
        parts.append([field and getattr(axis, field) for axis, field in fields])
    return f"tensor({_literal(parts)[1:-1]})"


def _arrays(named: Iterable[tuple[str, np.ndarray]]) -> str:
    return _bracketed("{", (f"{_text(name)}: {_array(x)}" for name, x in named), "}")


def _array(x: np.ndarray) -> str:
    if x.dtype.kind in "OSU":
        return _bracketed(f'array("object", {list(x.shape)}, [', map(_literal, x.flat), "])")
    # NumPy prints the shortest digits that give back the same number in the array's type.
    opening, numbers = f'array("{x.dtype}", {list(x.shape)}, [', ", ".join(map(str, x.flat))
    if len(numbers) <= 30:
        return f"{opening}{numbers}])"
    lines = textwrap.wrap(numbers, _WIDTH - 20, break_on_hyphens=False)
    return "\n".join([opening, *(_INDENT + line for line in lines), "])"])
