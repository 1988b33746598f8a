"""ONNX's LSTM, GRU and RNN in float64, written from the operators' documentation.

Where that is silent, this follows onnxruntime: a step past a row's length gives zeros, and
``input_forget`` makes the forget gate one minus the input gate.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

Activation = Callable[[np.ndarray], np.ndarray]

INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
OUTPUTS = ("Y", "Y_h", "Y_c")
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
DEFAULT_ACTIVATIONS = {
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "RNN": ["Tanh"],
}
# Each function, with the defaults of the alpha and beta that it takes (None where there is none).
ACTIVATIONS: dict[str, tuple[Callable[..., np.ndarray], tuple[float | None, ...]]] = {
    "Relu": (lambda x: np.maximum(x, 0), ()),
    "Tanh": (np.tanh, ()),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "Affine": (lambda x, a, b: a * x + b, (None, None)),
    "LeakyRelu": (lambda x, a: np.where(x >= 0, x, a * x), (0.01,)),
    "ThresholdedRelu": (lambda x, a: np.where(x >= a, x, 0), (1.0,)),
    "ScaledTanh": (lambda x, a, b: a * np.tanh(b * x), (None, None)),
    "HardSigmoid": (lambda x, a, b: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
    "Elu": (lambda x, a: np.where(x >= 0, x, a * np.expm1(np.minimum(x, 0))), (1.0,)),
    "Softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "Softplus": (lambda x: np.logaddexp(0, x), ()),
}


def evaluate(
    operator: str, inputs: Mapping[str, np.ndarray], attributes: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """All outputs of one node. Inputs and outputs go by their names in the documentation."""
    given = {name: np.asarray(array, "float64") for name, array in inputs.items()}
    batch_first = attributes.get("layout", 0)
    for name in {"X", "initial_h", "initial_c"} & given.keys() if batch_first else ():
        given[name] = given[name].swapaxes(0, 1)
    (steps, batch, _), (directions, width, hidden) = given["X"].shape, given["R"].shape
    lengths = given.get("sequence_lens", np.full(batch, steps)).astype(int)
    biases = given.get("B", np.zeros((directions, 2 * width))).reshape(directions, 2, width)
    peepholes = given.get("P", np.zeros((directions, 3 * hidden))).reshape(directions, 3, hidden)
    zeros = np.zeros((directions, batch, hidden))
    y_h, y_c = given.get("initial_h", zeros).copy(), given.get("initial_c", zeros).copy()
    y = np.zeros((steps, directions, batch, hidden))
    functions = _activations(attributes, DEFAULT_ACTIVATIONS[operator] * directions)
    for d in range(directions):
        own = [next(functions) for _ in DEFAULT_ACTIVATIONS[operator]]
        backwards = d == 1 or attributes.get("direction") == "reverse"
        r, (w_bias, r_bias) = given["R"][d], biases[d]
        for row, length in enumerate(lengths):
            h, c = y_h[d, row], y_c[d, row]
            for t in range(length)[:: -1 if backwards else 1]:
                x = given["W"][d] @ given["X"][t, row] + w_bias
                if operator == "LSTM":
                    coupled = attributes.get("input_forget", 0)
                    h, c = _lstm(x + r @ h + r_bias, c, peepholes[d], coupled, *own)
                elif operator == "GRU":
                    h = _gru(x, h, r, r_bias, attributes.get("linear_before_reset", 0), *own)
                else:
                    h = own[0](x + r @ h + r_bias)
                y[t, d, row] = h
            y_h[d, row], y_c[d, row] = h, c
    if batch_first:
        y, y_h, y_c = y.transpose(2, 0, 1, 3), y_h.swapaxes(0, 1), y_c.swapaxes(0, 1)
    return dict(zip(OUTPUTS, (y, y_h, y_c) if operator == "LSTM" else (y, y_h)))


def _activations(attributes: Mapping[str, Any], defaults: list[str]) -> Iterator[Activation]:
    queues = [iter(attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    clip = attributes.get("clip", np.inf)

    def bound(name: str) -> Activation:
        function, fallbacks = ACTIVATIONS[name]
        parameters = [next(queue, fallback) for queue, fallback in zip(queues, fallbacks)]
        return lambda x: function(np.clip(x, -clip, clip), *parameters)

    return map(bound, attributes.get("activations", defaults))


def _lstm(
    gates: np.ndarray, c: np.ndarray, peepholes: np.ndarray, coupled: int, *functions: Activation
) -> tuple[np.ndarray, np.ndarray]:
    (f, g, h), (p_i, p_o, p_f) = functions, peepholes
    into_i, into_o, into_f, into_c = np.split(gates, 4)
    i = f(into_i + p_i * c)
    c = (1 - i if coupled else f(into_f + p_f * c)) * c + i * g(into_c)
    return f(into_o + p_o * c) * h(c), c


def _gru(
    x: np.ndarray,
    h: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    linear_before_reset: int,
    *functions: Activation,
) -> np.ndarray:
    f, g = functions
    (x_z, x_r, x_h), (r_z, r_r, r_h), (b_z, b_r, b_h) = (np.split(a, 3) for a in (x, weights, bias))
    z, r = f(x_z + r_z @ h + b_z), f(x_r + r_r @ h + b_r)
    recurrent = r * (r_h @ h + b_h) if linear_before_reset else r_h @ (r * h) + b_h
    return (1 - z) * g(x_h + recurrent) + z * h
