import itertools
import math
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers
from scipy import stats

import tfsynth
from tfsynth.channels import AWGN, ErrorRates, block_error_rate

MESSAGES = np.array(list(itertools.product([0, 1], repeat=4)))
PARITY = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]])
HAMMING = 2.0 * np.hstack([MESSAGES, MESSAGES @ PARITY % 2]) - 1


def flip_probability(ebno_db, rate=1.0):
    return stats.norm.sf(np.sqrt(2 * rate * 10 ** (np.asarray(ebno_db) / 10)))


def bpsk(*ending):
    return keras.Sequential([layers.Rescaling(2, -1), AWGN(3.0, seed=1), *ending])


def hamming(*decision):
    """Sends a codeword, and scores each codeword by its correlation with what arrives."""
    encode, decode = layers.Dense(7, use_bias=False), layers.Dense(16, use_bias=False)
    channel = keras.Sequential([AWGN(0.0, 4 / 7, seed=1), *decision])
    model = keras.Sequential([keras.Input([16]), encode, channel, decode])
    encode.set_weights([HAMMING])
    decode.set_weights([HAMMING.T])
    return model


def assert_covers(rates, expected):
    assert (rates.low < expected).all() and (expected < rates.high).all(), (rates, expected)


def test_noise_is_normal_with_the_stated_variance_in_training_and_out():
    channel = AWGN(3.0, rate=4 / 7, seed=0)
    deviation = math.sqrt(1 / (2 * 4 / 7 * 10**0.3))
    draws = [channel(np.ones((5000, 7)), training=mode).numpy() for mode in (True, False)]
    for received in draws:
        assert stats.kstest(received.ravel(), stats.norm(1, deviation).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(draws[0].ravel(), draws[1].ravel())[0, 1]) < 0.02


def test_a_seed_fixes_the_noise():
    first, again, other = (AWGN(0.0, seed=seed)(np.zeros((2, 3))).numpy() for seed in (5, 5, 6))
    assert (first == again).all() and (first != other).all()


@pytest.mark.parametrize("policy", ["float64", "mixed_float16"])
def test_it_keeps_the_precision_of_its_policy(policy):
    channel = AWGN(0.0, dtype=policy)
    assert channel(np.ones((2, 3), "int32")).dtype == channel.compute_dtype


def test_a_compiled_model_follows_ebno_db():
    model = keras.Sequential([keras.Input([100]), AWGN(0.0, seed=0)])
    model.compile(loss="mse", jit_compile=True)
    zeros = np.zeros((500, 100))
    for ebno_db, variance in [(0, 0.5), (10, 0.05)]:
        model.layers[0].ebno_db = ebno_db
        loss = model.evaluate(zeros, zeros, batch_size=500, verbose=0)
        assert loss == pytest.approx(variance, rel=0.03)


def test_a_saved_model_loads_in_a_new_process():
    model = keras.Sequential([keras.Input([7]), AWGN(0.0, 0.5, seed=3)])
    model.layers[0].ebno_db = 4.1
    model.save("model.keras")
    code = (
        "import keras; from tfsynth import AWGN\n"
        "layer = keras.models.load_model('model.keras').layers[0]\n"
        "print(layer.ebno_db, layer.rate, layer.seed)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "4.1 0.5 3\n"


def test_uncoded_bpsk_matches_theory():
    data, levels = tfsynth.Bits(4, batch_size=1000), [0, 2, 4, 6]
    expected = 1 - (1 - flip_probability(levels)) ** 4
    soft = block_error_rate(bpsk(layers.Activation("sigmoid")), data, levels, confidence=0.999)
    assert_covers(soft, expected)
    logits = block_error_rate(bpsk(), data, levels, from_logits=True)
    np.testing.assert_array_equal(logits.errors, soft.errors)
    assert logits.blocks == 100_000


def test_hamming_codes_match_theory():
    data, levels = tfsynth.onehot(16, size=200_000, batch_size=1000), [0, 2, 4, 6]
    hard = block_error_rate(hamming(layers.Lambda(keras.ops.sign)), data, levels, confidence=0.999)
    assert_covers(hard, stats.binom.sf(1, 7, flip_probability(levels, 4 / 7)))
    assert_covers(block_error_rate(hamming(), data, 4, confidence=0.999), 0.0119)


def test_class_indices_count_like_one_hot_labels():
    sent = np.arange(2000) % 16
    x = np.eye(16)[sent]
    errors = [block_error_rate(hamming(), (x, y)).errors[0] for y in (x, sent, sent[:, None])]
    assert errors[0] == errors[1] == errors[2] > 0


def test_an_autoencoder_learns_a_code_as_good_as_hamming():
    keras.utils.set_random_seed(0)
    encoder = [layers.Dense(7), layers.UnitNormalization(), layers.Rescaling(math.sqrt(7))]
    decoder = [layers.Dense(32, "relu"), layers.Dense(16, "softmax")]
    model = keras.Sequential([keras.Input([16]), *encoder, AWGN(4.0, 4 / 7), *decoder])
    schedule = keras.optimizers.schedules.CosineDecay(0.01, 4000)
    model.compile(keras.optimizers.Adam(schedule), "categorical_crossentropy")
    model.fit(tfsynth.onehot(16, batch_size=512, size=512 * 4000), shuffle=False, verbose=0)
    assert block_error_rate(model, tfsynth.onehot(16, split="test", batch_size=1000)).high < 0.015


@pytest.mark.parametrize("errors", [0, 1, 37, 200])
def test_intervals_are_wilsons(errors):
    rates = ErrorRates(np.zeros(1), np.array([errors]), 200, confidence=0.9)
    expected = stats.binomtest(errors, 200).proportion_ci(0.9, "wilson")
    assert (rates.low[0], rates.high[0]) == pytest.approx(tuple(expected))
    assert "90% interval" in rates._repr_html_()


BITS = (MESSAGES, MESSAGES)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (BITS, {"ebno_db": [9]}, "from_logits=True"),
        ((MESSAGES, 2 * MESSAGES - 1), {"from_logits": True}, "a 0 or 1 for each output"),
        ((MESSAGES * np.nan, MESSAGES), {"ebno_db": 1}, "NaN at 1 dB"),
        ([MESSAGES], {}, r"batches of \(x, y\)"),
        (BITS, {"ebno_db": []}, "empty"),
        (BITS, {"ebno_db": "4"}, "ebno_db must be a number"),
        (BITS, {"confidence": 95}, "such as 0.95"),
    ],
)
def test_bad_input_is_named_and_the_channel_is_set_back(data, options, message):
    model = bpsk()
    with pytest.raises((TypeError, ValueError), match=message):
        block_error_rate(model, data, **options)
    assert model.layers[1].ebno_db == 3.0


def test_a_missing_channel_endless_data_and_a_zero_rate_are_refused():
    with pytest.raises(ValueError, match=r"no tfsynth\.AWGN layer"):
        block_error_rate(keras.Sequential([layers.Dense(4)]), BITS)
    with pytest.raises(ValueError, match="endless"):
        block_error_rate(bpsk(), tfsynth.bits(4, size=None))
    with pytest.raises(ValueError, match="rate must be above 0"):
        AWGN(4.0, rate=0)
