import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from keras import ops

from tests.onnx.comparison import FEATURES, VOCABULARY, assert_matches_keras, chain

pytestmark = pytest.mark.usefixtures("without_tf2onnx")


def side_by_side(functions, shape=(None, FEATURES), before=lambda x: x):
    """One model with an output for each function, which is quicker than a model for each."""
    x = keras.Input(shape)
    start = before(x)
    return keras.Model(x, [function(start) for function in functions])


def test_activations():
    names = "celu elu exponential gelu hard_sigmoid hard_silu hard_tanh leaky_relu linear "
    names += "log_sigmoid log_softmax mish relu relu6 selu sigmoid silu softmax softplus softsign "
    names += "swish tanh tanh_shrink"
    functions = [name for name in names.split() if hasattr(keras.activations, name)]
    layers = [L.Activation(function) for function in (*functions, tf.nn.relu, ops.silu)]
    layers += [L.ELU(0.4), L.LeakyReLU(0.1), L.PReLU(shared_axes=[1]), L.Dense(2, L.LeakyReLU())]
    layers += [L.ReLU(), L.ReLU(2.0), L.ReLU(2.0, 0.1, 0.5), L.ReLU(negative_slope=0.3)]
    layers += [L.Softmax(), L.Softmax(1), L.Softmax((1, 2))]
    assert_matches_keras(side_by_side(layers, before=L.Rescaling(4.0)))


@pytest.mark.parametrize("opset", [15, 17, 18])
def test_normalizations(opset):
    layers = [
        L.BatchNormalization(),
        L.BatchNormalization(axis=1, center=False, scale=False),
        L.LayerNormalization(),
        L.LayerNormalization(center=False, scale=False, epsilon=0.1),
        L.LayerNormalization(axis=1),
        L.LayerNormalization(axis=(1, 2)),
        L.GroupNormalization(1),
        L.GroupNormalization(FEATURES, scale=False),
        L.UnitNormalization(),
        L.Normalization(axis=None, mean=2.0, variance=0.5, invert=True),
        L.Rescaling([1.0, 2.0, 3.0], 0.5),
    ]
    if hasattr(L, "RMSNormalization"):
        layers.append(L.RMSNormalization())
    assert_matches_keras(side_by_side(layers, (5, FEATURES)), opset=opset)


def test_an_adapted_normalization_keeps_its_statistics():
    layer = L.Normalization()
    layer.adapt(np.random.default_rng(0).normal(3, 2, (8, 5, FEATURES)))
    assert_matches_keras(chain(layer, shape=(5, FEATURES)))


@pytest.mark.parametrize("steps", [None, 8, 9])
def test_convolution_and_pooling_pad_as_keras_does(steps):
    layers = [L.Conv1D(6, 2, groups=FEATURES, use_bias=False), L.Conv1D(2, 2, activation="softmax")]
    for padding in ("valid", "same", "causal"):
        layers += [L.Conv1D(2, size, stride, padding) for size, stride in ((4, 1), (4, 2), (1, 3))]
        layers.append(L.Conv1D(2, 2, padding=padding, dilation_rate=3))
    for kind in (L.MaxPooling1D, L.AveragePooling1D):
        layers += [kind(3, 2), kind(2, 1, "same"), kind(4, 3, "same"), kind(1, 4, "same")]
    assert_matches_keras(side_by_side(layers, (steps, FEATURES)), sizes=((2, 7), (1, 8), (2, 9)))


@pytest.mark.skipif(int(keras.__version__.split(".")[1]) < 16, reason="its CPU convolution cannot")
def test_channels_may_come_first():
    first = {"data_format": "channels_first"}
    layers = [
        L.Conv1D(2, 2, padding="causal", **first),
        L.MaxPooling1D(**first),
        L.Flatten(**first),
    ]
    layers += [L.GlobalAveragePooling1D(**first), L.GlobalMaxPooling1D(keepdims=True, **first)]
    assert_matches_keras(side_by_side(layers, (4, 6)))


def test_frames_go_through_a_convolutional_network():
    frame = keras.Sequential(
        [L.Conv2D(2, (2, 3), 2, "same"), L.AveragePooling2D(2, 1), L.GlobalMaxPooling2D()]
    )
    assert_matches_keras(chain(L.TimeDistributed(frame), L.GRU(2), shape=(None, 5, 6, 1)))


def test_reshaping():
    layers = [L.Flatten(), L.Reshape((-1, 1)), L.Permute((2, 1)), L.ZeroPadding1D((1, 2))]
    layers += [L.Cropping1D((1, 0)), L.Cropping1D((0, 2)), L.UpSampling1D(3)]
    layers += [lambda x: L.RepeatVector(2)(L.GlobalMaxPooling1D()(x))]
    assert_matches_keras(side_by_side(layers))


def pooled(layer):
    """The mean of ``layer``'s output, which shows the mask that it passed on."""
    return lambda x: L.GlobalAveragePooling1D()(layer(x))


def test_masks_pass_through_the_layers_that_keras_lets_them():
    layers = [L.Dense(2), L.Dropout(0.5), L.SpatialDropout1D(0.5), L.GaussianNoise(1.0), L.ReLU()]
    layers += [L.GaussianDropout(0.5), L.AlphaDropout(0.5), L.Identity(), L.LayerNormalization()]
    layers += [L.BatchNormalization(), L.Conv1D(2, 1), L.TimeDistributed(L.Dense(2))]
    layers += [lambda x: ops.cast(x, "float32"), lambda x: x[:, :], lambda x: x * 2]
    layers += [L.Reshape((-1, FEATURES)), keras.Sequential([L.Dense(2)]), chain(L.Dense(2))]
    assert_matches_keras(side_by_side(map(pooled, layers), before=L.Masking()))


@pytest.mark.parametrize("masks", ["none", "first", "second", "both"])
def test_merges_treat_masks_as_keras_does(masks):
    size = 5 if keras.__version__.startswith("3.5.") else None  # it cannot join dynamic masks
    x = keras.Input(batch_shape=(size, size, FEATURES))
    pair = [x, x[:, ::-1]]
    for index, name in enumerate(["first", "second"]):
        masked = L.Masking()(pair[index]) if masks in (name, "both") else pair[index]
        pair[index] = L.Dense(2)(masked)
    kinds = (L.Add, L.Subtract, L.Average, L.Multiply, L.Maximum, L.Minimum, L.Concatenate)
    merged = [kind()(pair) for kind in kinds] + [L.Concatenate(1)(pair), L.Dot(2)(pair)]
    means = [L.GlobalAveragePooling1D()(y) for y in merged]
    assert_matches_keras(keras.Model(x, merged + means))


def test_merges_broadcast_and_promote():
    x, v, n = keras.Input((4, 2)), keras.Input((2,)), keras.Input((2,), dtype="int32")
    outputs = [L.Add()([x, v]), L.Multiply()([v, x, x]), L.Concatenate()([v, n]), L.Dense(2)(n)]
    outputs += [L.Dot(1)([v, v]), L.Dot((2, 1), normalize=True)([x, v]), L.Dot(1)([x, x])]
    assert_matches_keras(keras.Model([x, v, n], outputs))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "int16"])
def test_ids_of_any_type_are_embedded(dtype):
    embedding = L.Embedding(VOCABULARY, 2, mask_zero=True)
    assert_matches_keras(chain(pooled(embedding), shape=(None,), dtype=dtype))


def test_a_masked_softmax_weighs_real_steps_only():
    ids = keras.Input((None,), dtype="int32")
    scores = L.Flatten()(L.Embedding(VOCABULARY, 1)(ids))
    assert_matches_keras(keras.Model(ids, L.Softmax()(scores, mask=ops.not_equal(ids, 0))))


def test_sentences_of_words_are_masked_within_time_distributed():
    words = L.Embedding(VOCABULARY, 2, mask_zero=True)
    layers = [words, L.TimeDistributed(L.SimpleRNN(2))]
    assert_matches_keras(chain(*layers, shape=(2, 3), dtype="int32"))


def test_low_rank_updates_are_part_of_the_weights():
    model = chain(L.Embedding(VOCABULARY, 4), L.Dense(4), shape=(None,), dtype="int32")
    for layer in model.layers[1:]:
        layer.enable_lora(2)
    assert_matches_keras(model)


def test_operators_and_common_keras_ops():
    functions = [
        lambda x: (2 - x) * x / 3 + np.arange(FEATURES, dtype="float32"),
        lambda x: -ops.abs(x) @ np.ones((FEATURES, 2), "float32"),
        lambda x: ops.cast(x > 0, "int32") / 2,
        lambda x: ops.logical_and(x <= 1, ops.logical_not(ops.equal(x, 0))),
        lambda x: ops.maximum(ops.tanh(x), 0.1) + ops.log(ops.sqrt(ops.exp(x))),
        lambda x: ops.mean(x, 1) + ops.max(x, 1) + ops.sum(x) + ops.min(x, (1, 2), True)[:, 0],
        lambda x: ops.concatenate([x, ops.ones_like(x), ops.zeros_like(x)], -1),
        lambda x: ops.stack([x, x * x], -1),
        lambda x: ops.transpose(ops.squeeze(ops.expand_dims(x, 1), 1), (0, 2, 1)),
        lambda x: ops.reshape(x, (-1, FEATURES)),
        lambda x: x[:, -1],
        lambda x: x[..., 0, None],
        lambda x: x[:, None, 1:-1:2, ::-1],
    ]
    assert_matches_keras(side_by_side(functions))
