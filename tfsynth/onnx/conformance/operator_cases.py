"""Cases of one node each, which cover every attribute and optional input of the three operators."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from tfsynth.onnx.builder import Value, declaration
from tfsynth.onnx.conformance.case import Case, Draws
from tfsynth.onnx.specification import (
    ACTIVATIONS,
    DEFAULT_ACTIVATIONS,
    GATES,
    INPUTS,
    OUTPUTS,
    evaluate,
)

_DIRECTIONS = ("forward", "reverse", "bidirectional")
_FEATURES = 2
# A case is its name, what it shows, and the arguments of `_case`.
_Recipe = tuple[str, str, dict[str, Any]]


def operator_cases() -> Iterator[Case]:
    for operator in GATES:
        for family in (_inputs_and_outputs, _activation_choices, _forms, _own_features):
            for name, description, options in family(operator):
                yield _case(operator, f"{operator.lower()}_{name}", description, **options)


def _states(operator: str) -> list[str]:
    return ["initial_h", "initial_c"] if operator == "LSTM" else ["initial_h"]


def _inputs_and_outputs(operator: str) -> Iterator[_Recipe]:
    states, lengths = _states(operator), ["sequence_lens"]
    dynamic = {"extra": lengths, "dynamic": True}
    yield "no_bias", "Only the required inputs.", {"bias": False}
    yield "weights_as_inputs", "The weights arrive at run time.", {"constant_weights": False}
    yield "dynamic", "Batch and time are dynamic.", {"dynamic": True}
    for direction in _DIRECTIONS:
        for suffix, description, options in (
            ("", "from zeros", {}),
            ("_initial_state", "from a given state", {"extra": states}),
            ("_sequence_lens", "over rows of different lengths", {"extra": lengths}),
            ("_sequence_lens_state", "with lengths and a state", {"extra": lengths + states}),
            ("_sequence_lens_dynamic", "with lengths and dynamic shapes", dynamic),
        ):
            text = f"Runs {direction}, {description}."
            yield direction + suffix, text, {"direction": direction, **options}
    for output in OUTPUTS[: 1 + len(states)]:
        yield f"only_{output.lower()}", f"{output} is the only output.", {"outputs": [output]}


def _activation_choices(operator: str) -> Iterator[_Recipe]:
    usual = DEFAULT_ACTIVATIONS[operator]
    gate, slots = usual[:1] * (len(usual) > 1), max(1, len(usual) - 1)
    for name, (_, defaults) in ACTIVATIONS.items():
        snake, chosen = re.sub("(?<=.)([A-Z])", r"_\1", name).lower(), gate + [name] * slots
        # Each slot has other parameters, so that they must be consumed in order.
        values = {"activation_alpha": [0.3, 0.6][:slots], "activation_beta": [0.45, 0.15][:slots]}
        options = {"activations": chosen, **dict(list(values.items())[: len(defaults)])}
        yield f"activation_{snake}", f"The activations are {', '.join(chosen)}.", options
        if defaults and None not in defaults:
            text = f"{name} takes the defaults of the operator of that name."
            yield f"default_alpha_{snake}", text, {"activations": chosen}
    mixed = ["Tanh", "Sigmoid", "Relu"][: len(usual)]
    if operator != "RNN":
        yield "activation_order", "Each activation has its own role.", {"activations": mixed}
    both = {"direction": "bidirectional"}
    text = "Each direction has its own activations."
    yield "bidirectional_activations", text, {"activations": [*usual, *usual[:-1], "Relu"], **both}
    text = "The only alpha belongs to the last activation, the only one that takes one."
    options = {"activations": [*usual, *usual[:-1], "LeakyRelu"], "activation_alpha": [0.4]}
    yield "bidirectional_one_alpha", text, options | both


def _forms(operator: str) -> Iterator[_Recipe]:
    # After two steps an LSTM's cell is within the limit, so clipping it too changes nothing.
    yield "clip", "The inputs of the activations are clipped.", {"clip": 0.5, "steps": 2}
    yield "layout", "The batch axis comes first.", {"layout": 1}
    options = {"layout": 1, "direction": "bidirectional", "extra": _states(operator)}
    yield "layout_bidirectional", "The batch axis comes first, in the states too.", options
    for dtype in ("float16", "float64"):
        yield dtype, f"Every tensor is {dtype}.", {"dtype": dtype}
    yield "one_step", "One step of one row.", {"steps": 1, "batch": 1, "extra": _states(operator)}
    yield "long", "Forty steps.", {"steps": 40, "batch": 1, "outputs": ["Y_h"]}
    yield "wide", "A width that no vector register divides.", {"hidden": 17, "outputs": ["Y_h"]}


def _own_features(operator: str) -> Iterator[_Recipe]:
    both = {"direction": "bidirectional"}
    options: dict[str, Any]
    if operator == "LSTM":
        for state in _states(operator):
            yield f"only_{state}", f"{state} is given, the other state is not.", {"extra": [state]}
        yield "peepholes", "The gates see the cell.", {"extra": ["P"]}
        options = {"extra": ["P", *_states(operator)], **both}
        yield "peepholes_bidirectional", "Each direction has its own peepholes.", options
        yield "input_forget", "The forget gate is one minus the input gate.", {"input_forget": 1}
    if operator == "GRU":
        for suffix, options in (
            ("", {}),
            ("_no_bias", {"bias": False}),
            ("_bidirectional", {"extra": ["initial_h"], **both}),
            ("_sequence_lens", {"extra": ["sequence_lens"]}),
        ):
            text = "The reset gate scales the recurrent product and its bias."
            yield f"linear_before_reset{suffix}", text, {"linear_before_reset": 1, **options}


def _case(
    operator: str,
    name: str,
    description: str,
    *,
    extra: Sequence[str] = (),
    outputs: Sequence[str] = OUTPUTS,
    bias: bool = True,
    constant_weights: bool = True,
    dynamic: bool = False,
    steps: int = 5,
    batch: int = 3,
    hidden: int = 4,
    dtype: str = "float32",
    **attributes: Any,
) -> Case:
    draw, width = Draws(name), GATES[operator] * hidden
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    order = -1 if attributes.get("layout") else 1
    state, limit = (*(directions, batch)[::order], hidden), 1.6 / hidden**0.5
    arrays = {
        "X": draw((*(steps, batch)[::order], _FEATURES), 2, dtype),
        "W": draw((directions, width, _FEATURES), 0.8, dtype),
        "R": draw((directions, width, hidden), limit, dtype),
        "B": draw((directions, 2 * width), 0.5, dtype),
        "sequence_lens": np.array([3, steps, 1], "int32"),
        "initial_h": draw(state, 1, dtype),
        "initial_c": draw(state, 1, dtype),
        "P": draw((directions, 3 * hidden), 0.8, dtype),
    }
    used = {"X", "W", "R", *["B"] * bias, *extra}
    arrays = {key: array for key, array in arrays.items() if key in used}
    results = evaluate(operator, arrays, attributes)
    expected = {key: y.astype(dtype) for key, y in results.items() if key in outputs}
    weights = [key for key in arrays if constant_weights and key in ("W", "R", "B", "P")]
    inputs = {key: array for key, array in arrays.items() if key not in weights}

    def declared(key: str, array: np.ndarray) -> Any:
        shape: list[Any] = list(array.shape)
        if dynamic:  # no other axis has either of these lengths
            shape = [{steps: "steps", batch: "batch"}.get(size, size) for size in shape]
        return declaration(Value(key, array.dtype.name, tuple(shape)))

    slots = _slots(INPUTS, arrays), _slots(OUTPUTS, expected)
    graph = helper.make_graph(
        [helper.make_node(operator, *slots, hidden_size=hidden, **attributes)],
        name,
        [declared(*pair) for pair in inputs.items()],
        [declared(*pair) for pair in expected.items()],
        [numpy_helper.from_array(arrays[key], key) for key in weights],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    tolerance = 1e-2 if dtype == "float16" else 1e-4
    return Case(name, description, model, inputs, list(expected.values()), tolerance)


def _slots(names: Sequence[str], present: Any) -> list[str]:
    """Positional inputs or outputs, with an empty name for each that is skipped."""
    last = max(index for index, name in enumerate(names) if name in present)
    return [name if name in present else "" for name in names[: last + 1]]
