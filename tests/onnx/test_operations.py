"""Every translated operation beside TensorFlow, on edge values and far tails."""

import itertools
import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from keras import ops

import tfsynth
from tests.onnx.comparison import session
from tfsynth.onnx.tracing.node import OPERATORS

SIZES = [0, 1e-30, 1e-7, 1e-3, 0.1, 0.3, 0.5, 0.9999, 1, 1.5, 2, 2.5, 3, 4, 6, 9, 17, 30, 80, 89]
SIZES += [104, 1e4, 16_777_218, 1e30, 3e38, math.inf]
FLOATS = np.float32([*SIZES, *(-np.float32(SIZES)), math.nan])
WHOLE = [1, 2, 3, 7, 2**24 + 1, 2**31 - 1]
INTEGERS = np.int32([0, *WHOLE, *(-np.int32(WHOLE))])
LONG = np.int64([*INTEGERS, 2**31, 2**32 + 1, 2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1])
FEW = np.float32([0, -0.0, 1, -2, 3e38, math.inf, -math.inf, math.nan])


def pairs(values, others=None):
    return list(np.array(list(itertools.product(values, values if others is None else others))).T)


def rows(values):
    """Every row of three of the values, and each value amid a row that is long enough for SIMD."""
    short = np.array(list(itertools.product(values, repeat=3)))
    return [np.concatenate([short, np.tile(values[2:3], (len(short), 18)), short[:, 2:]], axis=1)]


def raw(names):
    """Functions that each call one operation of TensorFlow."""

    def function(name):
        operation = getattr(tf.raw_ops, name)
        keywords = operation.__wrapped__.__code__.co_varnames
        return lambda *inputs: operation(**dict(zip(keywords, inputs)))

    return {name: function(name) for name in names.split()}


def along_rows(*functions):
    return {f.__name__: lambda x, f=f: f(x, axis=1) for f in functions}


def with_whole_rows_of_nan(functions):
    """How much of such a row is NaN depends on the kernel that TensorFlow picks for the CPU."""

    def spread(y):
        return tf.where(tf.reduce_any(tf.math.is_nan(y), 1, keepdims=True), math.nan, y)

    return {name: lambda x, f=f: spread(f(x)) for name, f in functions.items()}


CUBE = np.arange(24, dtype="float32").reshape(2, 4, 3)
BOUNDS = [None, -5, -4, -1, 0, 4]
COMPARE = "Equal NotEqual Greater GreaterEqual Less LessEqual Maximum Minimum"
REDUCE = along_rows(tf.reduce_max, tf.reduce_min, tf.reduce_sum, tf.argmax, tf.argmin, tf.cumsum)
SORT = {"top_k": lambda x: tuple(tf.math.top_k(x, 2))}
# TensorFlow's own kernels disagree about NaN in a sort or a pool, and about -inf in a pool.
IMAGES = rows(FEW[:-2])[0][:, None, :, None]
VARIABLE = tf.Variable(CUBE)
KERNEL = np.float32([1, -2]).reshape(1, 2, 1, 1)


def slices(x):
    keys = itertools.product(BOUNDS, BOUNDS, (-1, 2))
    return ops.concatenate([x[:, slice(*key)] for key in keys], 1)


def shifted(x, y):
    """Slices whose bounds are known only at run time."""
    count = tf.shape(y)[0]
    return x[:, -count - 3 :: -1], x[:, count : -count - 9 : -1], x[:, count - 1], x[:, count:]


# For each row: the inputs, and functions of them.
TABLE = {
    "floats": (
        [FLOATS],
        raw(
            "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor "
            "IsFinite IsInf IsNan LeakyRelu Log Log1p Neg Reciprocal Relu Relu6 Rint Round Rsqrt "
            "Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh OnesLike ZerosLike "
            "Identity StopGradient Shape Size"
        )
        | {
            "clip": lambda x: tf.raw_ops.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=2.0),
            "to_bool": lambda x: tf.cast(x, "bool"),
            "to_half": lambda x: tf.cast(tf.cast(x, "float16"), "float32"),
            "to_integer": lambda x: tf.cast(tf.where(abs(x) < 1e9, x, 0), "int32"),
            "unchanged": lambda x: tf.identity_n([tf.ensure_shape(x, [None])]),
        },
    ),
    "pairs_of_floats": (
        pairs(FLOATS),
        raw(
            f"{COMPARE} Add AddV2 Atan2 DivNoNan FloorMod Mul MulNoNan Pow RealDiv "
            "SquaredDifference Sub TruncateMod"
        )
        | {"add_n": lambda x, y: tf.add_n([x, y]), "where": lambda x, y: tf.where(x < y, x, y)},
    ),
    # TensorFlow rounds a quotient below 1e-38 to zero first, on some processors.
    "quotients": (pairs(FLOATS[~np.isin(abs(FLOATS), np.float32([1e-30, 3e38]))]), raw("FloorDiv")),
    "doubles": ([np.linspace(-6, 26, 99)], raw("Erfc Sigmoid")),
    "integers": ([INTEGERS], raw("Abs Neg Relu Sign Square")),
    "long_integers": ([LONG], raw("Abs Neg Sign Square")),
    **{
        f"pairs_of_{values.dtype}": (
            pairs(values, values[1:]),
            raw(f"{COMPARE} AddV2 FloorDiv FloorMod Mul SquaredDifference Sub TruncateMod")
            | {"power": lambda x, y: (x ** (y % 64), (x % 3 - 1) ** abs(y))},
        )
        for values in (INTEGERS, LONG)
    },
    "booleans": (
        pairs([False, True]),
        raw("Equal LogicalAnd LogicalOr") | {"not": lambda x, y: ~x},
    ),
    "rows_of_floats": (
        rows(FEW),
        REDUCE
        | with_whole_rows_of_nan(raw("Softmax LogSoftmax"))
        | along_rows(tf.reduce_mean, ops.argmax, ops.argmin, ops.logsumexp)
        | {"all": lambda x: (tf.reduce_all(x > 0, 1), tf.reduce_any(x < 0, 1))},
    ),
    "tails_of_rows": (
        rows(np.float32([0, 1e-3, -30, 20, -80])),
        raw("Softmax LogSoftmax") | along_rows(tf.reduce_prod),
    ),
    "sorted_rows": (rows(FEW[:-1]), SORT),
    **{
        f"rows_of_{values.dtype}": (
            rows(values[[0, 3, 1, -4, -3, -2, -1, 8]]),
            REDUCE
            | SORT
            | along_rows(tf.reduce_mean)
            | {"product": lambda x: tf.reduce_prod(tf.gather(x, [0, 1, 2], axis=1), 1)},
        )
        for values in (INTEGERS, LONG)
    },
    "empty_rows": (
        [np.zeros((2, 0), "float32")],
        along_rows(tf.reduce_max, tf.reduce_min, tf.reduce_sum, tf.reduce_mean, tf.reduce_prod)
        | {"all": lambda x: (tf.reduce_all(x > 0, 1), tf.reduce_any(x < 0, 1))},
    ),
    "windows": (
        [IMAGES],
        {
            "max_pool": lambda x: tf.nn.max_pool2d(x, (1, 2), 1, "SAME"),
            "max_pool_3d": lambda x: tf.nn.max_pool3d(x[:, None], (1, 1, 2), 1, "VALID"),
            "average_pool": lambda x: tf.nn.avg_pool2d(x / 4, (1, 2), 1, "SAME"),
            "average_pool_3d": lambda x: tf.nn.avg_pool3d(x[:, None] / 4, (1, 1, 2), 1, "VALID"),
            "convolution": lambda x: tf.nn.conv2d(x / 4, KERNEL, 1, "SAME"),
            "convolution_3d": lambda x: tf.nn.conv3d(x[:, None] / 4, KERNEL[None], [1] * 5, "SAME"),
            "depthwise": lambda x: tf.nn.depthwise_conv2d(x / 4, KERNEL, [1] * 4, "SAME"),
        },
    ),
    "ids": (
        [np.int32([[0, 3, -1], [4, 5, -5], [2**31 - 1, 2, 2]])],
        {"one_hot": lambda x: (tf.one_hot(x, 4), tf.one_hot(x, 4, 2.0, -1.0, axis=0))},
    ),
    "indexing": (
        [CUBE, np.int32([2, 0])],
        {
            "slices": lambda x, y: slices(x),
            "moving_slices": shifted,
            "slice": lambda x, y: tf.slice(x, [0, 4, 1], [-1, 0, -1]),
            "shapes": lambda x, y: (
                tf.reshape(x[:, :0], [0, 6]),
                tf.squeeze(tf.expand_dims(x, -1), -1),
                tf.transpose(x, [2, 0, 1]),
                tf.tile(x, [1, 0, 2]),
                tf.broadcast_to(y, tf.broadcast_dynamic_shape([2, 1], tf.shape(y))),
                tf.fill(tf.shape(x), -math.inf),
            ),
            "parts": lambda x, y: (
                tf.stack(tf.unstack(x, 3, -1), -2),
                *tf.split(x, 2, -2),
                *tf.split(x, [0, -1, 1], 1),
            ),
            "turned": lambda x, y: (tf.reverse(x, [-1, 0]), tf.roll(x, [-9, 4], [1, -1])),
            "turned_empty": lambda x, y: tf.roll(x[:, :0], 1, 1),
            "gathered": lambda x, y: (
                tf.gather(x, y, axis=-1),
                tf.gather(x, y, batch_dims=1),
                tf.gather(VARIABLE, y // 2),
                tf.gather_nd(x, tf.reshape(y[::-1], [1, 2])),
                tf.tensor_scatter_nd_update(x, tf.reshape(y[::-1], [1, 2]), [[math.nan] * 3]),
            ),
            "checked": lambda x, y: tf.debugging.check_numerics(x, "x"),
            "rows": lambda x, y: tf.compat.v1.where(y > 0, x, -x),
            "bands": lambda x, y: tf.linalg.band_part(x - math.inf, 0, 1),
            "padded": lambda x, y: (
                tf.pad(x, [[0, 0], [5, 0], [0, 1]]),
                tf.pad(x, [[0, 0], [5, 0], [0, 1]], constant_values=math.nan),
                tf.pad(x, [[0, 0], [3, 3], [0, 2]], "REFLECT"),
            ),
            "ranges": lambda x, y: (
                tf.range(y[0], -7, -3),
                tf.range(x[0, 0, 0], 1, 0.1),
                tf.range(x[0, 0, 1], 3000, 0.3),
            ),
            "products": lambda x, y: (
                tf.matmul(x[0], x[1], transpose_a=True),
                tf.matmul(x, x[:, :0], adjoint_b=True),
                tf.raw_ops.BatchMatMul(x=x, y=x, adj_x=True),
                tf.raw_ops.BatchMatMulV3(x=x, y=x, Tout="float32", adj_x=True),
                tf.einsum("...Ab,...cb->...Ac", x, x),
                tf.nn.bias_add(x, x[0, 0]),
            ),
        },
    ),
}
# These have converters of their own, and are applied to symbolic tensors.
NATIVE = {
    "keras_floats": (
        [FLOATS],
        {f.__name__: f for f in (ops.exp, ops.log, ops.relu, ops.sigmoid, ops.sqrt, ops.tanh)},
    ),
    "keras_pairs": (
        pairs(FEW),
        {"maximum": ops.maximum, "minimum": ops.minimum}
        | {"Maximum": lambda *xs: L.Maximum()(xs), "Minimum": lambda *xs: L.Minimum()(xs)},
    ),
    "keras_integers": (pairs(LONG), {"maximum": ops.maximum, "less": ops.less}),
    "keras_rows": (
        rows(FEW),
        along_rows(ops.max, ops.min, ops.any)
        | {"global_max": lambda x: L.GlobalMaxPooling1D()(x[..., None])},
    ),
    "keras_rows_of_integers": (rows(LONG[[0, 3, 1, -3, -2, -1]]), along_rows(ops.max, ops.sum)),
    "keras_slices": ([CUBE], {"slices": slices}),
    "keras_ids": (
        [np.int32([[0, 3, 3], [4, 5, 9], [2**31 - 1, 2, 2]])],
        {mode: L.CategoryEncoding(4, mode) for mode in ("count", "multi_hot", "one_hot")},
    ),
}


class Apply(keras.Layer):
    def __init__(self, function):
        super().__init__(autocast=False)
        self.function = function

    def call(self, inputs):
        return self.function(*inputs)


def with_dynamic_axes(x):
    return (None, None, *x.shape[2:])[: x.ndim]


def all_of(functions):
    """One function that gives the results of all, by name."""
    return lambda *inputs: {
        f"{name}_{index}": y
        for name, function in functions.items()
        for index, y in enumerate(keras.tree.flatten(function(*inputs)))
    }


@pytest.mark.usefixtures("without_tf2onnx")
@pytest.mark.parametrize("row", TABLE | NATIVE)
def test_onnxruntime_gives_what_tensorflow_gives(row):
    arrays, functions = (TABLE | NATIVE)[row]
    function = all_of(functions)
    starts = [keras.Input(batch_shape=with_dynamic_axes(x), dtype=x.dtype.name) for x in arrays]
    outputs = Apply(function)(starts) if row in TABLE else function(*starts)
    run = session(tfsynth.onnx.export(keras.Model(starts, outputs), verify=False))
    feed = {entry.name: x for entry, x in zip(run.get_inputs(), arrays)}
    for name, wanted in function(*map(tf.constant, arrays)).items():
        (got,), wanted = run.run([name], feed), np.asarray(wanted)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
        if wanted.dtype.kind == "f":
            tolerance = 1e-11 if wanted.dtype == "float64" else 2e-5
            smallest = 2 * np.finfo(wanted.dtype).smallest_normal
            np.testing.assert_allclose(got, wanted, tolerance, smallest, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


def test_the_table_has_every_operation():
    found = set()
    for arrays, functions in TABLE.values():
        specs = [tf.TensorSpec(with_dynamic_axes(x), x.dtype) for x in arrays]
        traced = tf.function(all_of(functions), autograph=False).get_concrete_function(*specs)
        found |= {operation.type for operation in traced.graph.get_operations()}
    assert not OPERATORS.keys() - found
