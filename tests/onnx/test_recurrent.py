import itertools

import keras
import numpy as np
import pytest
from keras import layers as L
from onnx.reference import ReferenceEvaluator

import tfsynth
from tests.onnx.comparison import (
    FEATURES,
    UNITS,
    VOCABULARY,
    assert_matches_keras,
    batch_for,
    chain,
    is_fused,
    operators,
    session,
)

KINDS = {
    "lstm": L.LSTM,
    "gru": L.GRU,
    "gru_reset_before": lambda *a, **k: L.GRU(*a, reset_after=False, **k),
    "simple_rnn": L.SimpleRNN,
}
EVERYTHING = {"return_sequences": True, "return_state": True}
TWO_SIZES = ((5, 5), (2, 7))


def embedding():
    return L.Embedding(VOCABULARY, FEATURES, mask_zero=True)


def stack():
    return [L.LSTMCell(2), L.GRUCell(5), L.SimpleRNNCell(UNITS)]


FUSED = {
    "no_bias": lambda: [L.LSTM(2, use_bias=False, return_sequences=True), L.GRU(2, use_bias=False)],
    "dropout": lambda: [L.LSTM(UNITS, dropout=0.3, recurrent_dropout=0.3)],
    "go_backwards": lambda: [L.LSTM(UNITS, go_backwards=True, **EVERYTHING)],
    "cell": lambda: [L.RNN(L.GRUCell(UNITS), **EVERYTHING)],
    "stacked_cells": lambda: [L.Masking(), L.RNN(stack(), go_backwards=True, **EVERYTHING)],
    "stacked_layers": lambda: [L.Masking(), L.LSTM(2, return_sequences=True), L.GRU(UNITS)],
    "mask_value": lambda: [L.Rescaling(1, -1), L.Masking(-1), L.SimpleRNN(UNITS)],
    "activation_layer": lambda: [L.LSTM(UNITS, activation=L.LeakyReLU(0.1))],
    "bidirectional_last_step": lambda: [L.Masking(), L.Bidirectional(L.GRU(2, return_state=True))],
    "bidirectional_then_masked": lambda: [
        L.Masking(),
        L.Bidirectional(L.SimpleRNN(2, return_sequences=True)),
        L.SimpleRNN(2),
    ],
    "other_backward_layer": lambda: [
        L.Masking(),
        L.Bidirectional(
            L.LSTM(2, return_sequences=True),
            backward_layer=L.GRU(5, "relu", go_backwards=True, return_sequences=True),
        ),
    ],
    "backward_layer_first": lambda: [
        L.Bidirectional(
            L.GRU(2, go_backwards=True, return_sequences=True),
            backward_layer=L.GRU(2, return_sequences=True),
        )
    ],
}


@pytest.mark.parametrize("name", FUSED)
def test_options_stay_fused(name):
    assert is_fused(assert_matches_keras(chain(*FUSED[name]())))


@pytest.mark.parametrize("kind", KINDS)
def test_batch_and_time_are_dynamic(kind):
    model = chain(KINDS[kind](UNITS, **EVERYTHING))
    assert is_fused(assert_matches_keras(model, sizes=(*TWO_SIZES, (1, 1))))


@pytest.mark.parametrize("mode", ["concat", "sum", "mul", "ave", None])
def test_bidirectional_merges(mode):
    model = chain(
        embedding(),
        L.Bidirectional(L.SimpleRNN(2, return_sequences=True), mode),
        shape=(None,),
        dtype="int32",
    )
    assert operators(assert_matches_keras(model)).count("RNN") == 2


@pytest.mark.parametrize(
    ("activation", "gate"),
    [
        ("softsign", "hard_sigmoid"),
        ("elu", "leaky_relu"),
        ("linear", "hard_sigmoid"),
        ("leaky_relu", "sigmoid"),
        ("softplus", "linear"),
    ],
)
def test_activation_parameters_reach_the_right_gates(activation, gate):
    options = {"activation": activation, "return_sequences": True}
    gated = [kind(2, recurrent_activation=gate, **options) for kind in (L.LSTM, L.GRU)]
    x = keras.Input((3, FEATURES))
    model = keras.Model(x, [layer(x) for layer in (*gated, L.SimpleRNN(2, **options))])
    assert is_fused(assert_matches_keras(model))


@pytest.mark.parametrize(
    ("kind", "activation"), list(zip(KINDS, ["softmax", "silu", "gelu", "selu"]))
)
def test_other_activations_go_through_scan(kind, activation):
    model = chain(KINDS[kind](UNITS, activation=activation, **EVERYTHING))
    assert operators(assert_matches_keras(model, sizes=TWO_SIZES)).count("Scan") == 1


def test_only_the_stacked_cell_that_needs_it_becomes_a_scan():
    model = chain(L.Masking(), L.RNN([L.LSTMCell(2), L.GRUCell(2, "silu")], **EVERYTHING))
    found = operators(assert_matches_keras(model))
    assert (found.count("LSTM"), found.count("Scan")) == (1, 1)


@pytest.mark.parametrize("fuse_masks", [True, False])
@pytest.mark.parametrize(
    ("kind", "sequences", "backwards", "zero_output"),
    [
        (kind, *flags)
        for kind, flags in zip(itertools.cycle(KINDS), itertools.product([True, False], repeat=3))
    ],
)
def test_any_mask_holds_with_an_initial_state(kind, sequences, backwards, zero_output, fuse_masks):
    x, ids = keras.Input((None, FEATURES)), keras.Input((None,), dtype="int32")
    states = [keras.Input((UNITS,)) for _ in range(1 + (kind == "lstm"))]
    layer = KINDS[kind](
        UNITS,
        return_sequences=sequences,
        return_state=True,
        go_backwards=backwards,
        zero_output_for_mask=zero_output,
    )
    y = layer(x, initial_state=states, mask=keras.ops.not_equal(ids, 0))
    proto = assert_matches_keras(keras.Model([x, ids, *states], y), fuse_masks=fuse_masks)
    assert is_fused(proto) == (fuse_masks and kind != "lstm")  # whose cell state needs a Scan


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
@pytest.mark.parametrize("outputs", [2, 3])
def test_a_masked_lstm_needs_a_scan_only_for_a_cell_state_that_padding_moves(activation, outputs):
    model = chain(L.Masking(), L.LSTM(UNITS, activation, **EVERYTHING), lambda y: y[:outputs])
    proto = assert_matches_keras(model, sizes=TWO_SIZES)
    assert is_fused(proto) == (activation == "tanh" or outputs == 2)


@pytest.mark.parametrize("kind", [L.LSTM, L.GRU])
def test_masks_hold_on_a_backend_that_ignores_sequence_lens(kind):
    x = keras.Input((None, FEATURES), name="x")
    layers = [kind(2), L.Bidirectional(kind(2, **EVERYTHING))]
    model = keras.Model(x, keras.tree.flatten([layer(L.Masking()(x)) for layer in layers]))
    proto = assert_matches_keras(model)
    batch = batch_for(x, np.random.default_rng(1), 5, 5)
    for got, wanted in zip(ReferenceEvaluator(proto).run(None, {"x": batch}), model(batch)):
        np.testing.assert_allclose(got, wanted, atol=1e-5)
    assert is_fused(proto)


def test_a_constant_initial_state_hides_the_mask_as_a_symbolic_one_does():
    layer, start = L.GRU(2), keras.ops.ones((5, 2))
    assert_matches_keras(chain(L.Masking(), lambda x: layer(x, initial_state=start), batch=5))


def test_without_fuse_masks_an_unmasked_layer_stays_fused():
    assert is_fused(assert_matches_keras(chain(L.GRU(UNITS)), fuse_masks=False))


@pytest.mark.parametrize("both_ways", [False, True])
def test_a_decoder_starts_from_the_state_of_an_encoder(both_ways):
    source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
    shared, wrap = embedding(), L.Bidirectional if both_ways else lambda layer: layer
    _, *state = wrap(L.LSTM(2, return_state=True))(shared(source))
    y = wrap(L.LSTM(2, return_sequences=True))(shared(target), initial_state=state)
    assert is_fused(assert_matches_keras(keras.Model([source, target], y)))


STATEFUL = {
    "lstm": lambda: [L.LSTM(UNITS, stateful=True, return_sequences=True)],
    "masked": lambda: [L.Masking(), L.GRU(UNITS, stateful=True)],
    "scan": lambda: [L.SimpleRNN(UNITS, "silu", stateful=True)],
    "bidirectional": lambda: [L.Bidirectional(L.GRU(2, stateful=True))],
    "stacked_cells": lambda: [L.RNN([L.LSTMCell(2), L.LSTMCell(3)], stateful=True)],
    "called_twice": lambda: [L.SimpleRNN(FEATURES, stateful=True, return_sequences=True)] * 2,
}


@pytest.mark.parametrize("name", STATEFUL)
def test_state_is_carried_from_call_to_call(name):
    assert_matches_keras(chain(*STATEFUL[name](), batch=5), sizes=((5, 3), (5, 2)))


def test_a_masked_stateful_lstm_of_one_row_stays_fused():
    model = chain(L.Masking(), L.LSTM(2, stateful=True, return_sequences=True), batch=1)
    for row in batch_for(keras.Input((5, FEATURES)), np.random.default_rng(0), 5, 5):
        model(row[None])  # so that the next export is verified from another state
        assert is_fused(tfsynth.onnx.export(model, example=row[None]))


def test_states_follow_the_model_s_own_inputs_and_outputs():
    proto = assert_matches_keras(chain(L.LSTM(2, stateful=True, name="memory"), batch=1))
    assert [x.name for x in proto.graph.input] == ["x", "memory_h", "memory_c"]
    assert [y.name for y in proto.graph.output] == ["memory", "next_memory_h", "next_memory_c"]


@pytest.mark.parametrize("batch", [None, 3])
def test_a_signature_changes_the_batch_of_a_stateful_layer(batch):
    model = chain(L.GRU(2, stateful=True, name="gru"), batch=1)
    run = session(tfsynth.onnx.export(model, input_signature=keras.Input((None, FEATURES), batch)))
    x = batch_for(keras.Input((4, FEATURES)), np.random.default_rng(0), 3, 4)
    y, _ = run.run(None, {"x": x, "gru_h": np.zeros((3, 2), "float32")})
    np.testing.assert_allclose(y[2:], model(x[2:]), atol=1e-5)


def test_an_unrolled_layer_is_fused_too():
    model = chain(L.Masking(), L.GRU(UNITS, unroll=True, **EVERYTHING), shape=(5, FEATURES))
    assert is_fused(assert_matches_keras(model))


@pytest.mark.parametrize(
    ("policy", "tolerance"),
    [("float64", 1e-9), ("float16", 2e-2), ("mixed_float16", 2e-2), ("mixed_bfloat16", 5e-2)],
)
def test_other_precisions_run(policy, tolerance):
    layers = [L.Masking(dtype=policy), L.LSTM(UNITS, dtype=policy), L.Dense(2, dtype=policy)]
    proto = assert_matches_keras(chain(*layers), tolerance=tolerance)
    assert is_fused(proto) == (policy != "float64")
