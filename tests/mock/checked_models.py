"""Sound and faulty models for ``check_model``. Each function returns a compiled model."""

import keras
from keras import layers, losses, ops

from tests.mock.zoo import Positions, stack

SOUND, FAULTY = {}, {}
LOGITS = losses.SparseCategoricalCrossentropy(from_logits=True)


def sound(make):
    SOUND[make.__name__] = make
    return make


def faulty(cause):
    def register(make):
        FAULTY[make.__name__] = make, cause
        return make

    return register


def compiled(model, loss=LOGITS, optimizer="adam"):
    model.compile(optimizer, loss)
    return model


def dense(*middle, **options):
    """Two dense layers with something between them."""
    first = layers.Dense(16, "relu", name="first")
    return compiled(stack((8,), first, *middle, layers.Dense(3)), **options)


@sound
def perceptron():
    return dense()


@sound
def linear_regression():
    return compiled(stack((5,), layers.Dense(2)), "mse", "sgd")


@sound
def normalized_regression():
    normalize = layers.Normalization(mean=[-119.6, 35.6, 28.6], variance=[4.0, 4.5, 158.0])
    return compiled(stack((3,), normalize, layers.Dense(8, "relu"), layers.Dense(1)), "mae")


@sound
def several_binary_labels():
    parts = layers.Dense(32, "relu"), layers.Dropout(0.5), layers.Dense(12, "sigmoid")
    return compiled(stack((20,), *parts), "binary_crossentropy", "rmsprop")


@sound
def many_one_hot_classes():
    parts = layers.Dense(16, kernel_regularizer="l2"), layers.BatchNormalization()
    model = stack((30,), *parts, layers.ReLU(), layers.Dense(100, "softmax"))
    return compiled(model, "categorical_crossentropy", "adamw")


@sound
def pooled_convolutions():
    parts = layers.Rescaling(1 / 255), layers.Conv2D(8, 3, 2, activation="relu")
    return compiled(stack((24, 24, 3), *parts, layers.GlobalAveragePooling2D(), layers.Dense(10)))


@sound
def flattened_convolutions():
    parts = layers.Conv2D(4, 3, activation="relu"), layers.MaxPooling2D(), layers.Flatten()
    return compiled(stack((14, 14, 1), *parts, layers.Dense(10)))


@sound
def strided_segmentation():
    parts = layers.Conv2D(8, 2, 2, activation="relu"), layers.Conv2D(3, 1)
    return compiled(stack((None, None, 3), *parts))


@sound
def bag_of_words():
    parts = layers.Embedding(20_000, 8, mask_zero=True), layers.GlobalAveragePooling1D()
    model = stack((None,), *parts, layers.Dense(1, "sigmoid"), dtype="int32")
    return compiled(model, "binary_crossentropy")


@sound
def recurrent_classes():
    return compiled(stack((20, 3), layers.LSTM(8), layers.Dense(4)))


@sound
def tagger():
    parts = layers.Embedding(500, 8), layers.GRU(8, return_sequences=True), layers.Dense(9)
    return compiled(stack((None,), *parts, dtype="int32"))


@sound
def transformer():
    ids, mask = (keras.Input((None,), dtype="int32", name=name) for name in ("ids", "mask"))
    x = Positions()(ids)
    x = x + layers.MultiHeadAttention(1, 4)(x, x, attention_mask=mask[:, None, :])
    logits = layers.Dense(300)(layers.LayerNormalization()(x))
    return compiled(keras.Model({"ids": ids, "mask": mask}, logits))


@sound
def recommender():
    inputs = [keras.Input((1,), dtype="int32") for _ in range(2)]
    vectors = [layers.Flatten()(layers.Embedding(5000, 4)(ids)) for ids in inputs]
    return compiled(keras.Model(inputs, layers.Dense(1)(layers.Concatenate()(vectors))), "mse")


@sound
def two_inputs_and_two_outputs():
    signal, table = keras.Input((12, 2)), keras.Input((4,))
    pooled = layers.GlobalMaxPooling1D()(layers.Conv1D(8, 3, activation="relu")(signal))
    x = layers.Dense(16, "relu")(layers.Concatenate()([pooled, table]))
    outputs = {"kind": layers.Dense(3)(x), "age": layers.Dense(1)(x)}
    return compiled(keras.Model([signal, table], outputs), {"kind": LOGITS, "age": "huber"})


@sound
def autoencoder():
    return compiled(stack((16,), layers.Dense(4, "tanh"), layers.Dense(16, "sigmoid")), "mse")


@sound
def frozen_base():
    parts = layers.Dense(32, "tanh", trainable=False), layers.Dense(1)
    return compiled(stack((6,), *parts), "hinge")


@faulty("gradient is cut.*'first'")
def stopped_gradient():
    return dense(layers.Lambda(ops.stop_gradient))


@faulty("gradient is cut.*'first'")
def rounded_with_weight_decay():
    return dense(layers.Lambda(ops.sign), optimizer="adamw")


@faulty("gradient is cut")
def no_gradient_at_all():
    return compiled(stack((8,), layers.Dense(3), layers.Lambda(ops.stop_gradient)))


@faulty("mixes the rows.*'centre'")
def mean_over_the_batch():
    return dense(layers.Lambda(lambda x: x - ops.mean(x, 0), name="centre"))


@faulty("mixes the rows.*'scramble'")
def transposed_reshape():
    return dense(layers.Lambda(lambda x: ops.reshape(ops.transpose(x), (-1, 16)), name="scramble"))


@faulty("input 'x/1' .* is dead")
def ignored_input():
    used, ignored = keras.Input((4,)), keras.Input((4,))
    return compiled(keras.Model([used, ignored], layers.Dense(3)(used + 0.0 * ignored)))


@faulty("input 'x' is dead")
def softmax_of_one_unit():
    return compiled(stack((4,), layers.Dense(1), layers.Softmax()), "binary_crossentropy")


@faulty("takes probabilities.*'scores' gives logits")
def logits_for_probabilities():
    return compiled(stack((4,), layers.Dense(3, name="scores")), "sparse_categorical_crossentropy")


@faulty("softmax is applied twice.*'inner'.*'outer'")
def softmax_of_a_softmax():
    parts = layers.Dense(3, "softmax", name="inner"), layers.Softmax(name="outer")
    return compiled(stack((4,), *parts), "sparse_categorical_crossentropy")


@faulty("softmax is applied twice.*from_logits")
def softmax_for_logits():
    return compiled(stack((4,), layers.Dense(3, "softmax")))


@faulty("not finite before.*'logarithm'")
def logarithm_of_zero():
    return dense(layers.Lambda(ops.log, name="logarithm"))


@faulty("not finite after")
def huge_learning_rate():
    return compiled(stack((8,), layers.Dense(8), layers.Dense(1)), "mse", keras.optimizers.SGD(9.0))


@faulty("did not beat chance")
def tiny_learning_rate():
    return dense(optimizer=keras.optimizers.SGD(1e-7))
