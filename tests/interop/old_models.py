"""Run by an old Keras: saves a table of models, each with inputs and its predictions for them.

Usage: python old_models.py tf_keras|keras FOLDER
"""

import importlib
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

keras = importlib.import_module(sys.argv[1])
L = keras.layers
RNG = np.random.default_rng(0)
# Rows are padded on the right, on the left, in between and nowhere.
IDS = np.int32([[3, 1, 4, 0, 0], [0, 0, 5, 2, 6], [7, 0, 2, 0, 1], [1, 2, 3, 4, 5]])
STEPS = RNG.normal(size=(*IDS.shape, 3)).astype("float32") * (IDS != 0)[..., None]


def chain(*layers, x=STEPS, batch_size=None):
    start = keras.Input(x.shape[1:], batch_size, dtype=x.dtype.name)
    return keras.Sequential([start, *layers]), [x]


def embedded():
    ids = keras.Input((None,), dtype="int32")
    return ids, L.Embedding(8, 3, mask_zero=True)(ids)


def encoder_decoder():
    (source, x), (target, y) = embedded(), embedded()
    _, *states = L.LSTM(4, return_state=True)(x)
    y = L.LSTM(4, return_sequences=True)(y, initial_state=states)
    return keras.Model([source, target], L.Dense(2)(y)), [IDS, IDS[::-1]]


def merged(merge):
    (ids, x), steps = embedded(), keras.Input((None, 3))
    return keras.Model([ids, steps], L.GRU(2)(merge([x, steps]))), [IDS, STEPS[::-1]]


def nested():
    (ids, x), steps = embedded(), keras.Input((None, 3))
    inner = keras.Model(steps, L.BatchNormalization()(L.GRU(3, return_sequences=True)(steps)))
    shared = keras.Sequential([keras.Input((None, 3)), L.LSTM(2)])
    return keras.Model(ids, L.Subtract()([shared(inner(x)), shared(x)])), [IDS]


def attention():
    steps = keras.Input((5, 3))
    x = L.LSTM(4, return_sequences=True)(steps)
    x = L.LayerNormalization()(L.Add()([x, L.MultiHeadAttention(2, 2)(x, x)]))
    return keras.Model(steps, L.GlobalAveragePooling1D()(L.Attention()([x, x]))), [STEPS]


def masked_attention(attend):
    ids, x = embedded()
    return keras.Model(ids, L.GRU(2)(attend(L.LSTM(4, return_sequences=True)(x)))), [IDS]


MODELS = {
    "lstm": lambda: chain(L.LSTM(4, dropout=0.1), L.Dropout(0.5), L.Dense(2, "softmax")),
    "hard_sigmoid": lambda: chain(
        L.LSTM(4, recurrent_activation="hard_sigmoid"), L.Activation("hard_sigmoid")
    ),
    "gru_and_rnn": lambda: chain(
        L.GRU(4, reset_after=False, return_sequences=True, go_backwards=True),
        L.SimpleRNN(2, recurrent_initializer="identity"),
    ),
    "cells": lambda: chain(L.RNN([L.LSTMCell(3), L.GRUCell(2)])),
    "stateful": lambda: chain(L.LSTM(2, stateful=True), batch_size=len(STEPS)),
    "convolution": lambda: chain(
        L.SpatialDropout1D(0.1),
        L.SeparableConv1D(4, 2),
        L.BatchNormalization(),
        L.LeakyReLU(0.1),
        L.GRU(2),
    ),
    "masked_stack": lambda: chain(
        L.Embedding(8, 3, mask_zero=True),
        L.Bidirectional(L.LSTM(3, return_sequences=True)),
        L.TimeDistributed(L.Dense(3)),
        L.GRU(3, return_sequences=True),
        L.LSTM(2),
        x=IDS,
    ),
    "masked_mean": lambda: chain(
        L.Masking(), L.LSTM(2, return_sequences=True), L.GlobalAveragePooling1D()
    ),
    "encoder_decoder": encoder_decoder,
    "masked_concatenate": lambda: merged(L.Concatenate()),
    "masked_add": lambda: merged(L.Add()),
    "masked_multiply": lambda: merged(L.Multiply()),
    "nested": nested,
    "attention": attention,
    "masked_attention": lambda: masked_attention(lambda x: L.Attention()([x, x])),
    "masked_heads": lambda: masked_attention(lambda x: L.MultiHeadAttention(2, 2)(x, x)),
}
if sys.argv[1] == "keras":
    del MODELS["masked_attention"]  # early Keras 3 cannot run it

for name, build in MODELS.items():
    model, inputs = build()
    model.set_weights(
        [
            RNG.uniform(0.5 if "variance" in weight.name else -1, 1, weight.shape)
            for weight in model.weights
        ]
    )
    path = Path(sys.argv[2], name)
    model.save(f"{path}.h5")
    model.save(f"{path}.keras")
    tensors = [tf.constant(x) for x in inputs]
    np.savez(path, *inputs, expected=model(tensors if len(tensors) > 1 else tensors[0]))
