import keras
import pytest
import tensorflow as tf
from keras import layers as L
from keras import ops

import tfsynth
from tests.onnx.comparison import FEATURES, assert_matches_keras, chain, is_fused, operators
from tfsynth.onnx import UnsupportedLayerError, register_converter
from tfsynth.onnx.fallback import ONLY_IN_TF2ONNX


class DoubledDense(L.Dense):
    def call(self, x):
        return 2 * super().call(x)


class DoubledCell(L.SimpleRNNCell):
    def call(self, x, states, training=False):
        return super().call(2 * x, states)


class MaskedSum(keras.Layer):
    def call(self, x, mask=None):
        return ops.sum((x + 1) * ops.cast(mask, x.dtype)[..., None], axis=1)

    def compute_mask(self, inputs, previous_mask):
        return None


class MaskPositive(L.Identity):
    def compute_mask(self, inputs, previous_mask):
        return inputs[..., 0] > 0


class Wrapper(keras.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def build(self, shape):
        self.inner.build(shape)

    def call(self, x):
        return self.inner(x)


class Tagger(keras.Model):
    def __init__(self, finish):
        super().__init__()
        self.embed, self.rnn, self.finish = L.Embedding(11, 2, mask_zero=True), L.GRU(2), finish

    def call(self, ids, training=False):
        return self.finish(self.rnn(self.embed(ids), training=training))


AROUND_FUSED = {
    "overridden_call": lambda: [L.Masking(), DoubledDense(2, "gelu"), L.GRU(2)],
    "reads_the_mask": lambda: [L.Masking(), MaskedSum(), L.RepeatVector(2), L.GRU(2)],
    "makes_a_mask": lambda: [MaskPositive(), L.GRU(2)],
    "shared_lambda": lambda: [*[L.Lambda(lambda x: tf.sin(x))] * 2, L.GRU(2)],
    "within_time_distributed": lambda: [L.TimeDistributed(DoubledDense(2)), L.GRU(2)],
    "keras_operation": lambda: [lambda x: ops.cumsum(x, axis=1), L.GRU(2)],
    "own_activation": lambda: [L.Dense(2, lambda x: x * x), L.GRU(2)],
}


@pytest.mark.usefixtures("without_tf2onnx")
@pytest.mark.parametrize("name", AROUND_FUSED)
def test_other_layers_are_traced_and_the_rest_stays_fused(name):
    assert is_fused(assert_matches_keras(chain(*AROUND_FUSED[name]())))


def test_what_only_tf2onnx_translates_goes_through_it_and_the_rest_stays_fused():
    product = L.Lambda(lambda x: ops.gelu(ops.cumprod(x, 2)), mask=lambda x, mask: mask)
    assert "GRU" in operators(assert_matches_keras(chain(L.Masking(), product, L.GRU(2))))


def test_tf2onnx_has_every_operation_for_which_it_is_advised():
    from tf2onnx.handler import tf_op

    assert set().union(*tf_op.get_opsets()[""]) >= ONLY_IN_TF2ONNX


@pytest.mark.parametrize("opset", [17, 19])
def test_a_custom_cell_becomes_a_loop(opset):
    model = chain(L.Masking(), L.RNN(DoubledCell(2), return_sequences=True), L.GRU(2))
    assert {"Loop", "GRU"} <= set(operators(assert_matches_keras(model, opset=opset)))


@pytest.mark.parametrize("finish", [tf.sin, lambda y: ops.cumprod(y, 1)])
def test_a_subclassed_model_keeps_its_native_node_even_if_one_operation_needs_tf2onnx(finish):
    model, ids = Tagger(finish), keras.Input((None,), dtype="int32")
    model(ops.ones((1, 2), "int32"))
    assert "GRU" in operators(assert_matches_keras(model, inputs=ids, input_signature=ids))


@pytest.mark.usefixtures("without_tf2onnx")
def test_without_tf2onnx_the_error_names_the_layer_and_the_ways_out():
    model = chain(keras.Sequential([L.RNN(DoubledCell(2), name="twice")]))
    wanted = r"twice' \(RNN\): its cell DoubledCell.*register_converter.*\[tf2onnx\]"
    with pytest.raises(UnsupportedLayerError, match=wanted):
        tfsynth.onnx.export(model)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: L.RNN(DoubledCell(2), stateful=True), "changes a variable"),
        (lambda: lambda x: L.Dropout(0.5)(x, training=True), "training=True"),
        (lambda: lambda x: chain(L.GRU(2, dropout=0.5))(x, training=True), "training=True"),
        (lambda: L.Lambda(lambda x: ops.cumprod(x, 2) % 0.1), "remainder of floats"),
        (lambda: L.Lambda(lambda x: tf.reduce_prod(tf.cast(x, "int64"), 1)), "product of integers"),
        (lambda: L.Lambda(lambda x: tf.math.lgamma(x)), "tf2onnx cannot convert it.*Lgamma"),
    ],
)
def test_what_would_be_wrong_is_refused_even_without_verification(make, reason):
    with pytest.raises(UnsupportedLayerError, match=reason):
        tfsynth.onnx.export(chain(make(), batch=2), verify=False)


def test_a_subclassed_model_that_updates_a_variable_is_refused_and_left_alone():
    count = keras.Variable(1.0)
    model = Tagger(lambda y: (count.assign(count + 1), y * count)[1])
    model(ops.ones((1, 2), "int32"))
    before = count.numpy()
    with pytest.raises(UnsupportedLayerError, match="changes a variable"):
        tfsynth.onnx.export(model, verify=False)
    assert count.numpy() == before


@pytest.mark.usefixtures("without_tf2onnx")
def test_a_subclass_that_only_sets_options_keeps_its_parent_s_converter():
    class Small(L.GRU):
        def __init__(self):
            super().__init__(2)

    assert is_fused(assert_matches_keras(chain(Small())))


@pytest.mark.usefixtures("without_tf2onnx")
def test_a_registered_converter_can_convert_inner_layers():
    class Residual(Wrapper):
        def call(self, x):
            return x + self.inner(x)

    @register_converter(Residual)
    def convert(graph, layer, x):
        return graph.op("Add", x, graph.convert(layer.inner, x))

    layer = Residual(L.GRU(FEATURES, return_sequences=True))
    layer.supports_masking = True
    assert is_fused(assert_matches_keras(chain(L.Masking(), layer, L.GRU(2))))


@pytest.mark.parametrize("classes", [(), (L.Dense(2),), (len,)])
def test_only_layer_classes_can_be_registered(classes):
    with pytest.raises(TypeError, match="takes Keras layer classes"):
        register_converter(*classes)
