"""Seeded random graphs of the supported layers, with branches, sharing and nesting."""

import random

import keras
import pytest
from keras import layers as L

from tests.onnx.comparison import FEATURES, VOCABULARY, assert_matches_keras

WIDTH = 4


def recurrent(pick, backwards=None, **options):
    kind = pick([L.LSTM, L.GRU, L.SimpleRNN, L.RNN])
    options["go_backwards"] = pick([False, True]) if backwards is None else backwards
    if kind is L.RNN:
        cells = [pick([L.LSTMCell, L.GRUCell, L.SimpleRNNCell])(n) for n in (3, WIDTH)]
        return L.RNN(pick([cells, cells[1]]), zero_output_for_mask=pick([False, True]), **options)
    if kind is not L.SimpleRNN:
        options["recurrent_activation"] = pick(["sigmoid", "sigmoid", "hard_sigmoid", "softmax"])
    if kind is L.GRU:
        options["reset_after"] = pick([False, True])
    activation = pick(["tanh", "tanh", "relu", "softsign", "elu", "silu"])
    return kind(WIDTH, activation, use_bias=pick([True, True, False]), **options)


def bidirectional(pick, **options):
    backward = pick([None, recurrent(pick, True, **options)])
    forward = recurrent(pick, False, **options)
    return L.Bidirectional(forward, pick(["sum", "mul", "ave"]), backward_layer=backward)


def block(pick):
    """A layer that keeps the shape (batch, time, WIDTH)."""
    return pick(
        [
            lambda: recurrent(pick, return_sequences=True),
            lambda: recurrent(pick, return_sequences=True),
            lambda: bidirectional(pick, return_sequences=True),
            lambda: L.Dense(WIDTH, pick([None, "gelu", "relu"])),
            lambda: L.TimeDistributed(L.Dense(WIDTH)),
            lambda: L.Conv1D(WIDTH, pick([1, 2, 3]), padding=pick(["same", "causal"])),
            lambda: pick([L.MaxPooling1D, L.AveragePooling1D])(2, 1, "same"),
            lambda: pick([L.LayerNormalization, L.BatchNormalization, L.LeakyReLU])(),
            lambda: L.Dropout(0.5),
            lambda: keras.Sequential([block(pick), block(pick)]),
        ]
    )()


def architecture(seed):
    pick = random.Random(seed).choice
    steps = pick([None, None, 5])
    if pick([False, True]):
        x = keras.Input((steps,), dtype="int32")
        y = L.Embedding(VOCABULARY, WIDTH, mask_zero=pick([True, True, False]))(x)
    else:
        x = keras.Input((steps, FEATURES))
        y = L.Dense(WIDTH)(pick([L.Masking, L.Masking, L.Identity])()(x))
    tensors, layers = [y], []
    for _ in range(pick([1, 2, 3])):
        layers.append(pick([block(pick), block(pick), *layers]))
        y = layers[-1](y)
        if pick([False, False, True]):
            y = pick([L.Add, L.Multiply, L.Maximum, L.Average])()([y, pick(tensors)])
        tensors.append(y)
    state = {"return_state": pick([False, True])}
    heads = [L.GlobalAveragePooling1D(), recurrent(pick, **state), bidirectional(pick)]
    return keras.Model(x, [y, *keras.tree.flatten(pick(heads)(y))])


@pytest.mark.usefixtures("without_tf2onnx")
@pytest.mark.parametrize("seed", range(16))
def test_a_random_architecture_matches_keras(seed):
    assert_matches_keras(architecture(seed), fuse_masks=seed % 4 > 0, opset=(17, 15, 19)[seed % 3])
