"""Small models of many kinds. Each function returns ``(model, loss)``."""

import keras
from keras import layers, losses, ops

SPARSE = losses.SparseCategoricalCrossentropy
MODELS = {}


def model(make):
    MODELS[make.__name__] = make
    return make


def compiled(name):
    made, loss = MODELS[name]()
    made.compile("sgd", loss)
    return made


def stack(shape, *parts, dtype=None):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *parts])


class Positions(layers.Layer):
    """Two tables, of which the input indexes only the larger."""

    def __init__(self, vocabulary=300, longest=20):
        super().__init__()
        self.tokens, self.places = layers.Embedding(vocabulary, 4), layers.Embedding(longest, 4)

    def call(self, ids):
        return self.tokens(ids) + self.places(ops.arange(ops.shape(ids)[-1]))


class Tagger(keras.Model):
    def __init__(self):
        super().__init__()
        self.embed, self.out = layers.Embedding(40, 4), layers.Dense(6)

    def call(self, ids):
        return self.out(self.embed(ids))


@model
def regression():
    return stack((5,), layers.Dense(2)), "mse"


@model
def binary():
    return stack((5,), layers.Dense(1, "sigmoid")), "binary_crossentropy"


@model
def one_hot_images():
    parts = layers.Rescaling(1 / 255), layers.Conv2D(2, 3), layers.Flatten()
    return stack((8, 8, 3), *parts, layers.Dense(7, "softmax"), dtype="uint8"), (
        "categorical_crossentropy"
    )


@model
def hinge():
    return stack((3,), layers.Dense(1)), losses.Hinge()


@model
def counts():
    return stack((3,), layers.Dense(1, "exponential")), losses.poisson


@model
def unbuilt_embedding():
    parts = [layers.Embedding(50, 4), layers.GlobalAveragePooling1D(), layers.Dense(3)]
    return keras.Sequential(parts), SPARSE(from_logits=True)


@model
def float_ids_per_step():
    parts = layers.Embedding(5000, 4, mask_zero=True), layers.SimpleRNN(4, return_sequences=True)
    return stack((None,), *parts, layers.Dense(9, "softmax")), "sparse_categorical_crossentropy"


@model
def strided_segmentation():
    return stack((None, None, 1), layers.Conv2D(4, 2, strides=2)), SPARSE(from_logits=True)


@model
def nested_embeddings():
    user, item = keras.Input((1,), dtype="int64"), keras.Input((1,), dtype="int32")
    inner = stack((1,), stack((1,), layers.Embedding(70_000, 2)), layers.Flatten())
    joined = layers.Concatenate()([inner(user), layers.Flatten()(layers.Embedding(12, 2)(item))])
    return keras.Model([user, item], layers.Dense(1)(joined)), "huber"


@model
def transformer():
    ids = keras.Input((None,), dtype="int32", name="ids")
    mask = keras.Input((None,), dtype="int32", name="padding_mask")
    x = Positions()(ids)
    x = layers.MultiHeadAttention(1, 4)(x, x, attention_mask=mask[:, None, :])
    made = keras.Model({"ids": ids, "padding_mask": mask}, layers.Dense(300)(x))
    return made, SPARSE(from_logits=True)


@model
def lookups():
    colour, code = keras.Input((1,), dtype="string"), keras.Input((1,), dtype="int64")
    colours = layers.StringLookup(
        vocabulary=["red", "grün", "blue"], num_oov_indices=0, output_mode="one_hot"
    )
    codes = layers.IntegerLookup(vocabulary=[404, 7, -3], num_oov_indices=0, output_mode="one_hot")
    joined = ops.cast(layers.Concatenate()([colours(colour), codes(code)]), "float32")
    return keras.Model([colour, code], layers.Dense(1)(joined)), "mae"


@model
def text():
    words = layers.TextVectorization(
        vocabulary=["the", "cat", "sat"],
    )
    parts = layers.Embedding(5, 2), layers.Dense(1)
    return stack((), words, *parts, dtype="string"), losses.BinaryCrossentropy(from_logits=True)


@model
def categories():
    encode = layers.CategoryEncoding(6, output_mode="multi_hot")
    return stack((3,), encode, layers.Dense(4, "softmax"), dtype="int32"), "kl_divergence"


def _two_heads():
    x = keras.Input((4,))
    return x, layers.Dense(5, "softmax", name="kind")(x), layers.Dense(1, name="age")(x)


@model
def listed_losses():
    x, kind, age = _two_heads()
    return keras.Model(x, [kind, age]), ["sparse_categorical_crossentropy", "mse"]


@model
def named_losses():
    x, kind, age = _two_heads()
    return keras.Model(x, [age, kind]), {"kind": "categorical_crossentropy", "age": "mse"}


@model
def dict_outputs():
    x, kind, age = _two_heads()
    return keras.Model(x, {"kind": kind, "age": age}), {"kind": SPARSE(), "age": "mape"}


@model
def subclassed():
    made = Tagger()
    made(ops.zeros((1, 7), "int32"))
    return made, SPARSE(from_logits=True)


@model
def stateful():
    parts = [keras.Input((3, 2), batch_size=4), layers.SimpleRNN(2, stateful=True)]
    return keras.Sequential(parts), "mse"


@model
def own_loss():
    def masked(labels, logits):
        each = losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)
        return each * ops.cast(labels != 0, each.dtype)

    return stack((6, 2), layers.Dense(11)), masked


@model
def speech():
    return stack((10, 3), layers.Dense(5)), "ctc"


@model
def mobilenet():
    made = keras.applications.MobileNet((32, 32, 3), alpha=0.25, weights=None, classes=10)
    return made, "sparse_categorical_crossentropy"


@model
def vgg():
    made = keras.applications.VGG16(False, None, input_shape=(32, 32, 3), pooling="avg")
    return made, "mse"
