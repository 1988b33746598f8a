"""Layers without a converter, which are translated from their call and need no tf2onnx."""

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops

import tfsynth
from tests.onnx.comparison import FEATURES, VOCABULARY, assert_matches_keras, chain, is_fused
from tfsynth.onnx import UnsupportedLayerError

pytestmark = pytest.mark.usefixtures("without_tf2onnx")
KERNEL = np.random.default_rng(0).normal(size=(2, FEATURES, 2)).astype("float32")
# Keras 3.5 can neither trace tril nor put an Attention with masks in a Functional model.
OLD_KERAS = keras.__version__.startswith("3.5.")
SIZES = ((5, 5), (2, 7))


class Apply(keras.Layer):
    def __init__(self, *functions, **options):
        super().__init__(**options)
        self.functions = functions

    def call(self, x):
        results = [function(x) for function in self.functions]
        return results if len(results) > 1 else results[0]


class Block(keras.Layer):
    """Positions, attention and a GRU, written as the Keras examples write such a layer."""

    def __init__(self, **options):
        super().__init__(**options)
        self.words = L.Embedding(VOCABULARY, 4, mask_zero=True, **options)
        self.parts = {"positions": L.Embedding(9, 4, **options)}
        self.attention = L.MultiHeadAttention(2, 2, dropout=0.1, **options)
        self.rest = [L.Dropout(0.5, **options), L.LayerNormalization(**options)]
        self.gru = L.GRU(2, **options)

    def build(self, shape):
        self.gain = self.add_weight((4,))
        self.call(ops.ones((1, 2), "int32"))

    def call(self, ids, training=False):
        x = self.words(ids) + self.parts["positions"](ops.arange(ops.shape(ids)[1]))
        x = x + self.attention(x, x, attention_mask=ops.not_equal(ids, 0)[:, None])
        for layer in self.rest:
            x = layer(x * ops.cast(ops.exp(self.gain), x.dtype), training=training)
        return self.gru(x, mask=ops.not_equal(ids, 0))


def steps(x):
    return ops.shape(x)[1]


FUNCTIONS = {
    "arithmetic": [
        lambda x: ops.gelu(x) + ops.silu(x) + ops.elu(x, 0.5) + ops.leaky_relu(x) + ops.relu6(x),
        lambda x: ops.clip(x, -0.5, 0.5) + ops.power(x, 2) + ops.rsqrt(x * x + 1) + ops.sin(x),
        lambda x: ops.mod(x, 0.7) + ops.floor_divide(x, 0.7) + ops.arctan2(x, x[:, ::-1]),
        lambda x: ops.divide_no_nan(x, x) + ops.log1p(x * x) + ops.expm1(x) + ops.sign(x),
        lambda x: 1e6 * (ops.log1p(1e-6 * x) + ops.expm1(1e-6 * x)),
        lambda x: ops.cast(x * 5, "int32") // 2 + ops.cast(x * 5, "int32") % 3,
        lambda x: ops.softmax(x, axis=1) + ops.cumsum(x, 1),
        lambda x: ops.std(x, 1) + ops.prod(x, 1) + ops.logsumexp(x, 1),
        lambda x: ops.argmax(x, -1) - ops.argmin(x, -1),
        lambda x: ops.where(ops.all(x > -1, -1), ops.any(x > 1, -1), True),
        lambda x: ops.einsum("btd,bsd->bts", x, x) @ x @ KERNEL[0],
        lambda x: ops.top_k(x, 2)[0],
        lambda x: ops.conv(x, KERNEL, 2, "same"),
        lambda x: ops.depthwise_conv(x, KERNEL),
        lambda x: ops.max_pool(x, 2) - ops.average_pool(x, 2),
    ],
    "indexing": [
        lambda x: ops.reshape(x, (ops.shape(x)[0], steps(x) * FEATURES)),
        lambda x: x[..., None, -1][:, steps(x) // 2 :: 2],
        lambda x: ops.slice(x, (0, 1, 0), (ops.shape(x)[0], 2, 2)),
        lambda x: ops.flip(x, 1) + ops.roll(x, 2, 1),
        lambda x: ops.split(x, 3, -1)[1] + ops.split(x, [1], -1)[1],
        lambda x: ops.stack(ops.unstack(x, axis=-1)[::-1], 1),
        lambda x: ops.pad(x, ((0, 0), (1, 2), (0, 0)), constant_values=2.0),
        lambda x: ops.pad(x, ((0, 0), (1, 2), (0, 0)), "reflect"),
        lambda x: ops.tile(x, (1, 2, 1)) + ops.repeat(x, 2, 1),
        lambda x: ops.scatter_update(x, [[1, 2, 0]], [9.0]),
        lambda x: ops.take(x, [2, 0], axis=2),
        lambda x: ops.take_along_axis(x, ops.argmax(x, 1)[:, None], 1),
        lambda x: ops.one_hot(ops.argmax(x, -1), 4, axis=1),
        lambda x: x if OLD_KERAS else ops.tril(ops.ones((steps(x), steps(x)))) @ ops.triu(x, 1),
        lambda x: ops.broadcast_to(x[:, :1], ops.shape(x)) + ops.ones_like(x),
    ],
}


@pytest.mark.parametrize("family", FUNCTIONS)
def test_a_custom_layer_may_use_keras_ops_on_dynamic_shapes(family):
    assert_matches_keras(chain(Apply(*FUNCTIONS[family])), sizes=SIZES)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("mixed_float16", 2e-2)])
def test_the_inner_layers_of_a_custom_layer_keep_their_converters(dtype, tolerance):
    block = Block(dtype=dtype)
    model = chain(block, shape=(None,), dtype="int32")
    assert is_fused(assert_matches_keras(model, sizes=SIZES, tolerance=tolerance))
    assert "call" not in vars(block.gru)


def test_a_custom_layer_s_stateful_part_gets_inputs_for_its_state():
    rnn = L.SimpleRNN(FEATURES, stateful=True, return_sequences=True)
    rnn.build((2, None, FEATURES))
    layer = Apply(lambda x: (rnn(x), rnn(2 * x))[1])
    layer.rnn = rnn
    assert_matches_keras(chain(layer, batch=2), sizes=((2, 5), (2, 3)))


def test_attention_follows_the_masks_of_query_and_value():
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]

    def pair():
        query, value = (L.Embedding(VOCABULARY, 4, mask_zero=True) for _ in range(2))
        return [query(inputs[0]), value(inputs[1][::-1, 1:])]

    results = [
        L.MultiHeadAttention(2, 3, value_dim=2)(*pair()),
        L.MultiHeadAttention(2, 3, dropout=0.1, use_bias=False)(*pair(), use_causal_mask=True),
    ]
    if not OLD_KERAS:
        results += [
            L.Attention(use_scale=True)(pair(), use_causal_mask=True),
            L.Attention(score_mode="concat")(pair()),
            L.AdditiveAttention()(pair()),
        ]
    _, scores = L.MultiHeadAttention(1, 2)(*pair(), return_attention_scores=True)
    # The mean shows the mask that each layer passes on.
    outputs = [*results, *(L.GlobalAveragePooling1D()(y) for y in results), scores]
    assert_matches_keras(keras.Model(inputs, outputs), sizes=SIZES)


def test_self_attention_leaves_its_input_with_the_mask_that_keras_leaves():
    def residual(x):
        return L.Add()([x, L.MultiHeadAttention(1, 2)(x, x)])

    assert is_fused(assert_matches_keras(chain(L.Masking(), residual, L.GRU(2))))


def test_one_error_lists_every_unsupported_layer_and_advises_tf2onnx_where_it_helps():
    product = Apply(lambda x: ops.cumprod(x, 1), name="product")
    gamma = Apply(lambda x: ops.erfinv(x), name="inverse")
    model = chain(product, L.Dense(2), keras.Sequential([gamma]), L.GRU(2))
    with pytest.raises(UnsupportedLayerError, match="2 layers are unsupported") as caught:
        tfsynth.onnx.export(model)
    _, first, second = str(caught.value).splitlines()
    assert (caught.value.layer, caught.value.layers) == ("product", ["product", "inverse"])
    assert "Cumprod" in first
    assert "tfsynth[tf2onnx]" in first
    assert "Erfinv" in second
    assert "tf2onnx" not in second
