import itertools

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops

from tests.onnx.comparison import (
    FEATURES,
    VOCABULARY,
    batch_for,
    chain,
    is_fused,
    randomize,
    session,
)
from tfsynth.onnx import UnsupportedLayerError, VerificationError, export


def steps(kind=L.GRU, units=FEATURES, **options):
    return kind(units, return_sequences=True, **options)


class Subclassed(keras.Model):
    def __init__(self, last):
        super().__init__()
        self.lstm, self.last = steps(L.LSTM), last

    def call(self, x):
        return self.last(self.lstm(2 * x) + x)


STREAMED = {
    "stack": lambda: chain(steps(L.LSTM), L.LayerNormalization(), steps(), L.Conv1D(2, 1)),
    "last_step_of_a_fixed_shape": lambda: chain(L.LSTM(2), L.Dense(1), shape=(5, 3), batch=5),
    "masked_lstm": lambda: chain(
        L.Embedding(VOCABULARY, 2, mask_zero=True), steps(L.LSTM), shape=(5,), dtype="int32"
    ),
    "masked_gru": lambda: chain(L.Masking(), steps(), L.TimeDistributed(L.Dense(2))),
    "masked_last_step": lambda: chain(L.Masking(), L.RNN([L.GRUCell(2), L.SimpleRNNCell(2)])),
    "shared": lambda: chain(*[steps(L.SimpleRNN)] * 2, lambda x: x[:, -1]),
    "stateful": lambda: chain(steps(stateful=True), batch=5),
    "decoder_of_the_last_step": lambda: chain(L.GRU(2), L.RepeatVector(2), steps(L.SimpleRNN)),
    "subclassed": lambda: chain(Subclassed(L.Dense(2))),
}


@pytest.mark.parametrize("name", STREAMED)
def test_chunks_give_what_the_model_gives_for_the_whole_sequence(name):
    model, rng = STREAMED[name](), np.random.default_rng(0)
    randomize(model, rng)
    run = session(export(model, streaming=True))
    x = batch_for(model.input, rng, 5, 5)
    wanted, x = np.asarray(model(x))[1:], x[1:]
    state = {each.name: np.zeros((4, each.shape[1]), "float32") for each in run.get_inputs()[1:]}
    outputs = []
    for start, stop in itertools.pairwise([0, 2, 3, 5]):
        y, *states = run.run(None, {"x": x[:, start:stop]} | state)
        outputs.append(y)
        state = dict(zip(state, states))
    got = np.concatenate(outputs, 1) if wanted.ndim == 3 and wanted.shape[1] == 5 else outputs[-1]
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_the_states_are_named_as_those_of_a_stateful_layer_and_other_inputs_stay_whole():
    x, extra = keras.Input((6, FEATURES), name="x"), keras.Input((6,), name="extra")
    y = L.Concatenate(name="y")([L.LSTM(2, name="memory")(x), extra])
    proto = export(keras.Model([x, extra], y), streaming=True)
    run = session(proto)
    assert {each.name: each.shape for each in run.get_inputs()} == {
        "x": ["batch", "x_axis_1", FEATURES],
        "extra": ["batch", 6],
        "memory_h": ["batch", 2],
        "memory_c": ["batch", 2],
    }
    assert [each.name for each in run.get_outputs()] == ["y", "next_memory_h", "next_memory_c"]
    assert is_fused(proto)


def test_a_signature_fixes_the_chunk():
    proto = export(chain(steps()), streaming=True, input_signature=keras.Input((1, FEATURES), 1))
    assert [each.shape for each in session(proto).get_inputs()] == [[1, 1, FEATURES], [1, FEATURES]]


ACROSS_TIME = {
    "both_ways": lambda **o: L.Bidirectional(steps(), **o),
    "backwards": lambda **o: steps(go_backwards=True, **o),
    "far_convolution": lambda **o: L.Conv1D(2, 2, padding="causal", dilation_rate=500, **o),
    "stride": lambda **o: L.Conv1D(2, 1, strides=2, **o),
    "pooling": lambda **o: L.MaxPooling1D(**o),
    "maximum": lambda **o: L.GlobalMaxPooling1D(**o),
    "flatten": lambda **o: L.Flatten(**o),
    "softmax": lambda **o: L.Softmax(axis=1, **o),
    "groups": lambda **o: L.GroupNormalization(1, **o),
    "weights_for_each_step": lambda **o: L.PReLU(**o),
    "running_sum": lambda **o: L.Lambda(lambda x: ops.cumsum(x, 1), **o),
}


@pytest.mark.parametrize("name", ACROSS_TIME)
def test_a_layer_that_looks_across_time_is_refused_by_name(name):
    model = chain(steps(), ACROSS_TIME[name](name=name), shape=(6, FEATURES))
    with pytest.raises(UnsupportedLayerError, match="in chunks") as caught:
        export(model, streaming=True, verify=False)
    assert caught.value.layers == [name]


def test_attention_an_initial_state_and_a_result_that_is_fed_back_are_refused():
    x = keras.Input((None, FEATURES))
    last = L.GRU(FEATURES)(x)
    outputs = [
        L.MultiHeadAttention(1, 2, name="attention")(x, x, use_causal_mask=True),
        L.GRU(FEATURES, name="decoder")(x, initial_state=last),
        L.Add(name="sum")([x, last]),
    ]
    with pytest.raises(UnsupportedLayerError) as caught:
        export(keras.Model(x, outputs), streaming=True)
    assert sorted(caught.value.layers) == ["attention", "decoder", "sum"]


def test_verification_finds_what_a_custom_model_does_across_time():
    with pytest.raises(VerificationError, match="looks across time"):
        export(chain(Subclassed(lambda x: ops.mean(x, 1))), streaming=True)
