"""Cases that are exported Keras models, with the outputs that Keras gives."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import layers

from tfsynth.onnx import verification
from tfsynth.onnx.conformance.case import Case, Draws
from tfsynth.onnx.exporter import export
from tfsynth.onnx.walker import Graph

# The rows are padded on the right, on the left, and in between.
_PADDING = np.array([[0, 0, 1, 1], [1, 0, 0, 0], [0, 1, 0, 1]], bool)


def keras_cases() -> Iterator[Case]:
    def layer(kind: Any, **options: Any) -> Any:
        return kind(4, name="rnn", dtype="float32", **options)

    text = "Keras's LSTM(4) with its default options."
    yield _case("lstm_default", text, layer(layers.LSTM), ["Sigmoid", "Tanh", "Tanh"])
    for activation, gate in itertools.product(("relu", "sigmoid", "softmax", "tanh"), repeat=2):
        names = [gate.title(), activation.title(), activation.title()]
        yield _case(
            f"lstm_{activation}_{gate}",
            f"Keras's LSTM with activation={activation} and recurrent_activation={gate}.",
            layer(layers.LSTM, activation=activation, recurrent_activation=gate),
            [] if "Softmax" in names else names,
        )
    yield _case("gru_default", "Keras's GRU, which has two biases.", layer(layers.GRU))
    yield _case("gru_reset_before", "The original GRU.", layer(layers.GRU, reset_after=False))
    yield _case("rnn_default", "Keras's SimpleRNN.", layer(layers.SimpleRNN))
    both = layers.Bidirectional(
        layer(layers.LSTM, return_sequences=True), name="both", dtype="float32"
    )
    yield _case("lstm_bidirectional", "Two forward nodes, one on reversed time.", both)
    for kind in (layers.LSTM, layers.GRU):
        text = f"Keras's {kind.__name__} under a mask, with its real steps moved together."
        masked = layer(kind, return_sequences=True, return_state=True)
        yield _case(f"{kind.__name__.lower()}_masked", text, masked, masked=True)


def _case(
    name: str, text: str, layer: Any, activations: list[str] | None = None, masked: bool = False
) -> Case:
    name = f"keras_{name}"
    draw = Draws(name)
    array = draw((len(_PADDING) if masked else 1, 4, 4), 1.5)
    start = x = keras.Input(batch_shape=array.shape, dtype="float32", name="x")
    if masked:
        array[_PADDING] = 0
        x = layers.Masking(name="mask", dtype="float32")(x)
    with warnings.catch_warnings(action="ignore"):
        model = keras.Model(start, layer(x), name="keras")
        while True:  # relu gates often shut every unit, and an output of zeros tests nothing
            model.set_weights([draw(tuple(weight.shape), 0.7) for weight in model.weights])
            with verification.as_reference(model, Graph(opset=17)):
                expected = verification.predict(model, array)
            if np.mean(np.abs(expected[0]) > 0.01) >= 0.75:
                break
    proto = export(model, verify=False)
    return Case(name, text, proto, {"x": array}, expected, activations=activations)
