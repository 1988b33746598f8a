import itertools
import math
import re
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import stats

import tfsynth
from tfsynth.channels import (
    AWGN,
    ISI,
    ErrorRates,
    PowerNormalization,
    RayleighFading,
    bit_error_rate,
    block_error_rate,
)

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
    encoder = [layers.Dense(7), PowerNormalization()]
    decoder = [layers.Dense(32, "relu"), layers.Dense(16, "softmax")]
    model = keras.Sequential([keras.Input([16]), *encoder, AWGN(4.0, 4 / 7), *decoder])
    schedule = keras.optimizers.schedules.CosineDecay(0.01, 4000)
    model.compile(keras.optimizers.Adam(schedule), "categorical_crossentropy")
    tfsynth.fit(model, tfsynth.OneHot(16, batch_size=512, size=512 * 4000), verbose=0)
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
        ((MESSAGES, {"y": MESSAGES}), {}, "one array y"),
        ((MESSAGES, np.arange(16) % 4 + 1), {}, "from 0 to 3; got 4"),
        ((MESSAGES, np.full(16, 0.5)), {}, "from 0 to 3; got 0.5"),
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


def test_batches_of_different_lengths_are_all_counted():
    batches = [(np.ones((3, length)), np.zeros((3, length))) for length in (2, 2, 5)]
    rates = bit_error_rate(keras.Sequential([keras.Input([None]), layers.Identity()]), batches)
    assert (rates.blocks, rates.bits, rates.errors[0]) == (9, 27, 27)


def test_a_model_with_two_outputs_and_symbols_without_a_batch_axis_are_refused():
    x = keras.Input([4])
    with pytest.raises(ValueError, match="several outputs"):
        bit_error_rate(keras.Model(x, [x + 0, x * 1]), BITS)
    with pytest.raises(ValueError, match="batch axis"):
        ISI([1, 0.5])(np.ones(8))


def test_a_missing_channel_endless_data_and_a_zero_rate_are_refused():
    with pytest.raises(ValueError, match=r"no tfsynth\.AWGN layer"):
        block_error_rate(keras.Sequential([layers.Dense(4)]), BITS, 3)
    with pytest.raises(ValueError, match="endless"):
        block_error_rate(bpsk(), tfsynth.bits(4, size=None))
    with pytest.raises(ValueError, match="rate must be above 0"):
        AWGN(4.0, rate=0)


needs_complex = pytest.mark.skipif(
    keras.__version__.startswith("3.5."), reason="Keras 3.5 has no complex types"
)


def complex_link(*channel):
    """Sends two bits in each QPSK symbol, and gives the logits of the bits."""

    def modulate(bits):
        signs = (2 * bits - 1) / math.sqrt(2)
        return tf.complex(signs[:, :2], signs[:, 2:])

    ends = [
        layers.Lambda(modulate),
        layers.Lambda(lambda z: tf.concat([tf.math.real(z), tf.math.imag(z)], 1)),
    ]
    return keras.Sequential([keras.Input([4]), ends[0], *channel, ends[1]])


def rayleigh_flip_probability(ebno_db):
    ratio = 10 ** (np.asarray(ebno_db) / 10)
    return (1 - np.sqrt(ratio / (1 + ratio))) / 2


@pytest.mark.parametrize(
    ("make", "theory"),
    [
        (bpsk, flip_probability),
        (
            lambda: keras.Sequential(
                [layers.Rescaling(2, -1), RayleighFading(seed=1), AWGN(0, seed=1)]
            ),
            rayleigh_flip_probability,
        ),
        pytest.param(
            lambda: complex_link(AWGN(0, rate=2, seed=1)), flip_probability, marks=needs_complex
        ),
    ],
    ids=["bpsk", "bpsk-rayleigh", "qpsk"],
)
def test_bit_error_rates_match_theory_within_the_999_permille_interval(make, theory):
    data, levels = tfsynth.Bits(4, batch_size=1000), [0, 3, 6]
    rates = bit_error_rate(make(), data, levels, from_logits=True, confidence=0.999)
    assert (rates.blocks, rates.bits) == (100_000, 400_000)
    assert_covers(rates, theory(levels))


def test_a_class_stands_for_the_bits_of_its_index():
    model, sent = keras.Sequential([layers.Identity()]), np.array([0, 5, 7, 3])
    x = np.eye(8)[[0, 4, 0, 3]]
    for y in (sent, np.eye(8)[sent]):
        rates = bit_error_rate(model, (x, y))
        assert (rates.errors[0], rates.bits, np.isnan(rates.ebno_db[0])) == (4, 12, True)
    assert "bit error rate" in repr(rates)
    assert block_error_rate(model, (x, sent)).rate[0] == 0.5
    with pytest.raises(ValueError, match="not a power of two"):
        bit_error_rate(model, (np.eye(3), np.arange(3)))


def test_max_errors_ends_endless_data_once_every_level_has_enough():
    data = tfsynth.Bits(100, size=None, batch_size=1250)
    rates = bit_error_rate(bpsk(), data, [0, 8], from_logits=True, max_errors=100)
    assert 100 <= rates.errors[1] < 150  # each call adds about 24


def test_a_wrong_power_is_refused_and_measuring_it_leaves_the_noise_alone():
    model = keras.Sequential([layers.Rescaling(4, -2), AWGN(0.0, seed=1)])
    twin = keras.Sequential([layers.Rescaling(4, -2), AWGN(0.0, seed=1)])
    with pytest.raises(ValueError, match=r"mean power of 4,.*power=4"):
        block_error_rate(model, BITS, from_logits=True)
    twin.predict_on_batch(MESSAGES)
    np.testing.assert_allclose(model(MESSAGES), twin(MESSAGES), atol=1e-5)
    fixed = keras.Sequential([layers.Rescaling(4, -2), PowerNormalization(), ISI([1, 1]), AWGN(0)])
    block_error_rate(fixed, BITS, from_logits=True)


def test_symbols_of_a_stated_power_have_the_error_rate_of_theory():
    model = keras.Sequential([layers.Rescaling(4, -2), AWGN(0.0, seed=1)])
    bits = tfsynth.Bits(100, size=1000, batch_size=1000)
    rates = bit_error_rate(model, bits, 0, from_logits=True, power=4)
    assert rates.rate[0] == pytest.approx(stats.norm.sf(2**0.5), rel=0.05)
    as_it_is = bit_error_rate(model, bits, from_logits=True, power=4)
    assert as_it_is.ebno_db[0] == pytest.approx(6.02, abs=0.01)


def test_each_record_draws_its_level_from_the_range():
    model = keras.Sequential([keras.Input([2000]), AWGN((0, 20), seed=0)])
    levels = -10 * np.log10(2 * np.var(model(np.zeros((500, 2000))), axis=1))
    assert stats.kstest(levels, stats.uniform(0, 20).cdf).pvalue > 1e-3
    ones = np.ones((4, 2000))
    assert block_error_rate(model, (ones, ones), 30, from_logits=True).errors[0] == 0
    assert model.layers[0].ebno_db == (0, 20)
    with pytest.raises(ValueError, match="cannot take a range"):
        AWGN(3).ebno_db = (0, 5)


@needs_complex
def test_complex_symbols_keep_both_parts_and_get_circular_noise_and_gains():
    sent = np.full((20_000, 2), 1 + 5j, "complex64")
    noise = AWGN(0.0, seed=0)(sent).numpy() - sent
    gains = RayleighFading(seed=0)(sent).numpy() / sent
    for drawn in (noise.ravel(), gains.ravel()):
        np.testing.assert_allclose(np.cov(drawn.real, drawn.imag), np.eye(2) / 2, atol=0.02)
        assert abs(drawn.mean()) < 0.02
    steady = RayleighFading(block_fading=True, coherent=True)(sent).numpy() / sent
    np.testing.assert_allclose(steady, abs(steady[:, ::-1]), atol=1e-5)


@pytest.mark.parametrize("unit", [1, pytest.param(1 + 2j, marks=needs_complex)])
def test_interference_is_a_convolution_across_the_blocks_of_a_record(unit):
    x, taps = (
        np.random.default_rng(0).normal(size=(3, 4, 2)) * unit,
        np.array([0.8, -0.5, 0.3]) * unit,
    )
    layer = ISI.from_config(ISI(taps).get_config())
    wanted = [np.convolve(record.ravel(), taps)[:8].reshape(4, 2) for record in x]
    np.testing.assert_allclose(layer(x), wanted, atol=1e-5)


@pytest.mark.parametrize("unit", [1, pytest.param(1 + 2j, marks=needs_complex)])
@pytest.mark.parametrize(("axis", "axes"), [(None, (1, 2)), (-1, 2), ((0, 1, 2), None)])
def test_power_normalization_scales_to_a_mean_power_of_one(unit, axis, axes):
    x = np.random.default_rng(0).normal(3, size=(3, 4, 2)) * unit
    wanted = x / np.sqrt(np.mean(abs(x) ** 2, axes, keepdims=True))
    np.testing.assert_allclose(PowerNormalization(axis)(x), wanted, rtol=1e-5)
    assert not np.any(PowerNormalization(axis)(0 * x))


def whole_link():
    channel = [ISI([0.8, 0.6]), RayleighFading(block_fading=True, seed=2), AWGN((10, 20), seed=3)]
    ends = [layers.Dense(4), PowerNormalization()], [layers.Dense(4, "softmax")]
    return keras.Sequential([keras.Input([4]), *ends[0], *channel, *ends[1]])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_all_the_layers_train_inside_fit_and_load_again(jit_compile):
    model = whole_link()
    model.compile(keras.optimizers.Adam(0.03), "categorical_crossentropy")
    tfsynth.fit(model, tfsynth.OneHot(4, size=10_000), jit_compile=jit_compile, verbose=0)
    model.save("link.keras")
    loaded = keras.saving.load_model("link.keras")
    assert [x.get_config() for x in loaded.layers] == [x.get_config() for x in model.layers]
    x = np.tile(np.eye(4), (500, 1))
    assert block_error_rate(loaded, (x, x), 30).high[0] < 0.05


def test_onnx_export_names_the_channel_and_gives_code_for_the_two_halves():
    model = whole_link()
    with pytest.raises(tfsynth.onnx.UnsupportedLayerError, match="3 layers") as caught:
        tfsynth.onnx.export(model)
    assert "tf2onnx" not in str(caught.value)
    advice = re.findall(r"before it is (.*), and the part after it is (.*)\.", str(caught.value))
    assert len(advice) == 3 and len(set(advice)) == 1
    for code in advice[0]:
        assert tfsynth.onnx.export(eval(code), verify=True).graph.node


@pytest.mark.parametrize(
    "make",
    [
        lambda: ISI([]),
        lambda: ISI(0.5),
        lambda: ISI([[1]]),
        lambda: ISI(["a"]),
        lambda: AWGN((5, 0)),
    ],
)
def test_bad_taps_and_ranges_are_refused(make):
    with pytest.raises(ValueError, match=r"taps must be|range \(low, high\)"):
        make()
