import re
import string

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L

from tests.onnx.comparison import chain, is_fused, session
from tfsynth.onnx import UnsupportedLayerError, export

pytestmark = pytest.mark.usefixtures("without_tf2onnx")
WORDS = np.array([["b", "", "é"], ["?", "a", "a"], ["[UNK]", "b", "B"]], object)
NUMBERS = np.array([[5, 0, -3], [2**40, 7, 7], [-1, 5, 8]])


def assert_same(layers, array, **options):
    x = keras.Input(array.shape[1:], dtype="string" if array.dtype == object else "int64", name="x")
    run = session(export(keras.Model(x, [layer(x) for layer in layers]), **options))
    for layer, got in zip(layers, run.run(None, {"x": array}), strict=True):
        wanted = np.asarray(layer(tf.constant(array)))
        if wanted.dtype == object:
            assert got.tolist() == np.vectorize(bytes.decode)(wanted).tolist()
        else:
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(got, wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "tokens", "mask", "array"),
    [(L.StringLookup, ["a", "b", "é"], "", WORDS), (L.IntegerLookup, [7, 5, 2**40], 0, NUMBERS)],
)
def test_lookups_in_every_output_mode(kind, tokens, mask, array):
    modes = ("int", "one_hot", "multi_hot", "count")
    layers = [kind(vocabulary=tokens, output_mode=mode, mask_token=mask) for mode in modes]
    layers += [
        kind(vocabulary=tokens),
        kind(vocabulary=tokens, output_mode="count", max_tokens=9, pad_to_max_tokens=True),
        kind(vocabulary=tokens, output_mode="tf_idf", idf_weights=[0.5, 2.0, 3.0]),
    ]
    assert_same(layers, array)


def test_ids_are_inverted_spread_over_buckets_and_encoded():
    layers = [
        L.StringLookup(vocabulary=["a", "é"], invert=True, mask_token=""),
        L.IntegerLookup(vocabulary=[7, 5], invert=True),
        L.IntegerLookup(vocabulary=[2, 1], num_oov_indices=3, mask_token=0),
        L.CategoryEncoding(6, "count"),
    ]
    assert_same(layers, np.array([[0, 1, 2], [3, 5, 5]]))


def test_an_unknown_token_is_an_error_where_keras_makes_it_one():
    lookup = L.IntegerLookup(vocabulary=[7, 5], num_oov_indices=0)
    run = session(export(chain(lookup, L.Embedding(2, 2), shape=(1,), dtype="int64")))
    assert run.run(None, {"x": np.array([[5]])})[0].shape == (1, 1, 2)
    with pytest.raises(Exception, match="out of data bounds"):
        run.run(None, {"x": np.array([[6]])})


def test_text_is_standardized_split_and_counted_as_keras_does():
    rng = np.random.default_rng(0)
    pieces = [*"aabAZÉé\u00a0", *" " * 8, *string.whitespace, *string.punctuation[::5], "'"]
    texts = ["".join(rng.choice(pieces, rng.integers(12))) for _ in range(200)]
    texts = np.array([*texts, string.printable, " ", ""], object)
    layers = [
        L.TextVectorization(max_tokens=40),
        L.TextVectorization(standardize="lower", output_sequence_length=3),
        L.TextVectorization(standardize=None, ngrams=(1, 3), output_sequence_length=20),
        L.TextVectorization(standardize=None, ngrams=2, output_mode="tf_idf"),
        L.TextVectorization(standardize="strip_punctuation", split=None),
    ]
    for layer in layers:
        layer.adapt(tf.constant(texts[:100]))
    assert_same(layers, texts, opset=20)


def test_a_text_classifier_is_one_fused_graph():
    vectorize = L.TextVectorization(vocabulary=["good", "bad"], output_sequence_length=4)
    model = chain(
        vectorize, L.Embedding(4, 2, mask_zero=True), L.LSTM(2), shape=(1,), dtype="string"
    )
    proto = export(model, opset=20)
    assert [node.op_type for node in proto.graph.node].count("LSTM") == 1
    for texts in ([["Good, not BAD!"], ["bad"]], [[""]]):
        (got,) = session(proto).run(None, {"x": np.array(texts, object)})
        np.testing.assert_allclose(got, model(tf.constant(texts)), atol=1e-6)


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize(
    ("options", "reason"), [({}, "Pass opset=20"), ({"split": "character"}, "into characters")]
)
def test_the_error_gives_working_code_for_the_part_that_takes_ids(sequential, options, reason):
    layers = [L.TextVectorization(vocabulary=["a"], **options), L.Embedding(3, 2), L.GRU(2)]
    if sequential:
        model = keras.Sequential([keras.Input((), dtype="string"), *layers])
    else:
        model = chain(*layers, shape=(), dtype="string")
    with pytest.raises(UnsupportedLayerError, match=reason) as caught:
        export(model)
    assert "tf2onnx" not in str(caught.value)
    code = re.search(r"the part after it is (.*)\.$", str(caught.value))[1]
    assert is_fused(export(eval(code)))


@pytest.mark.parametrize(
    ("options", "reason"),
    [({}, "adapt"), ({"vocabulary": ["a"], "num_oov_indices": 2}, "lacks the hash")],
)
def test_a_lookup_that_onnx_cannot_express_is_refused(options, reason):
    with pytest.raises(UnsupportedLayerError, match=reason):
        export(chain(L.StringLookup(**options), shape=(2,), dtype="string"))
