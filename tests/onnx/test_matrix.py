"""Forty-one common recurrent models, which general exporters often leave as loops."""

import keras
import pytest
from keras import layers as L

from tests.onnx.comparison import FEATURES, UNITS, VOCABULARY, assert_matches_keras, chain, is_fused

pytestmark = pytest.mark.usefixtures("without_tf2onnx")
FIXED = (5, FEATURES)
ACTIVATIONS = "relu_sigmoid sigmoid_tanh tanh_relu softmax_sigmoid tanh_softmax tanh_hard_sigmoid"


def lstm(*args, **options):
    return L.LSTM(UNITS, *args, **options)


def steps(kind=L.LSTM, **options):
    return kind(UNITS, return_sequences=True, **options)


def tokens(layer, order=1):
    embedding = L.Embedding(VOCABULARY, FEATURES, mask_zero=True)
    return chain(lambda x: x[:, ::order], embedding, layer, shape=(None,), dtype="int32")


def from_state(*before):
    inputs = x, *state = [
        keras.Input((None, FEATURES)),
        keras.Input((UNITS,)),
        keras.Input((UNITS,)),
    ]
    for layer in before:
        x = layer(x)
    return keras.Model(inputs, steps(return_state=True)(x, initial_state=state))


def sequential(*layers, shape=(None, FEATURES)):
    return keras.Sequential([keras.Input(shape), *layers])


MODELS = {
    "lstm_dynamic": lambda: chain(lstm()),
    "lstm_static": lambda: chain(lstm(), shape=FIXED, batch=5),
    "lstm_sequential": lambda: sequential(lstm(), L.Dense(1), shape=FIXED),
    **{f"lstm_{p}": lambda p=p: chain(lstm(*p.split("_", 1))) for p in ACTIVATIONS.split()},
    "lstm_return_sequences": lambda: chain(steps()),
    "lstm_return_state": lambda: chain(lstm(return_state=True)),
    "lstm_go_backwards": lambda: chain(steps(go_backwards=True)),
    "lstm_no_bias": lambda: chain(lstm(use_bias=False)),
    "lstm_initial_state": from_state,
    "lstm_stacked": lambda: chain(steps(), steps(), lstm()),
    "lstm_dropout": lambda: chain(steps(dropout=0.3, recurrent_dropout=0.3), L.Dropout(0.5)),
    "lstm_stateful": lambda: chain(steps(stateful=True), batch=5),
    **{
        f"bi_{mode}": lambda mode=mode: chain(L.Bidirectional(steps(), mode))
        for mode in ("concat", "sum", "mul", "ave", None)
    },
    "bi_gru_state": lambda: chain(L.Bidirectional(L.GRU(UNITS, return_state=True))),
    "gru_reset_after": lambda: chain(steps(L.GRU)),
    "gru_reset_before": lambda: chain(steps(L.GRU, reset_after=False)),
    "simple_rnn": lambda: chain(steps(L.SimpleRNN)),
    "embedding": lambda: tokens(lstm()),
    "embedding_mirrored": lambda: tokens(lstm(), -1),
    "embedding_bidirectional": lambda: tokens(L.Bidirectional(steps())),
    "masking_sequences": lambda: chain(L.Masking(), steps()),
    "masking_backwards": lambda: chain(L.Masking(), steps(L.GRU, go_backwards=True)),
    "masking_stacked": lambda: chain(L.Masking(), steps(), lstm()),
    "masking_initial_state": lambda: from_state(L.Masking()),
    "time_distributed": lambda: chain(
        steps(), L.TimeDistributed(L.Dense(2, "softmax")), shape=FIXED
    ),
    "time_distributed_dynamic": lambda: chain(steps(), L.TimeDistributed(L.Dense(2))),
    "layer_norm": lambda: chain(steps(), L.LayerNormalization(), lstm()),
    "batch_norm": lambda: chain(steps(), L.BatchNormalization(), lstm()),
    "conv1d_front": lambda: chain(L.Conv1D(4, 3, padding="causal", activation="relu"), lstm()),
    "repeat_vector": lambda: chain(lstm(), L.RepeatVector(4), steps(), L.Dense(FEATURES)),
    "rnn_lstm_cell": lambda: chain(L.RNN(L.LSTMCell(UNITS))),
    "nested": lambda: sequential(sequential(steps(), steps(L.GRU)), lstm(), L.Dense(2)),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_is_right_and_all_but_softmax_are_fused(name):
    proto = assert_matches_keras(MODELS[name](), sizes=((5, 5), (2, 3)))
    assert is_fused(proto) == ("softmax" not in name)
