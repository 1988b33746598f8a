"""A fitted linear function as a float32 Keras model."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from tfsynth.schema.structure import arrange
from tfsynth.softmax.objective import Linear

# float32 rounds a sum of this size by about 1e-4, which a logit can bear.
_LARGEST_FOLDED_TERM = 1000.0


def in_float32(linear: Linear) -> Linear:
    """The function as the model holds it. It keeps a center only if rounding would hurt without."""
    folded = (abs(linear.kernel) @ abs(linear.center)).max() < _LARGEST_FOLDED_TERM
    center = np.zeros_like(linear.center) if folded else linear.center
    moved = linear.around(center.astype(np.float32))
    return Linear(*(part.astype(np.float32) for part in moved))


def keras_model(
    linear: Linear, structure: Any, shapes: Mapping[str, tuple[int, ...]]
) -> keras.Model:
    """One Dense layer on the joined fields, behind a Rescaling layer if there is a center."""
    inputs = [
        keras.Input(shape, name=name, dtype="float32")
        for name, shape in zip(_input_names(shapes), shapes.values())
    ]
    columns = [x if len(x.shape) == 2 else keras.layers.Flatten(dtype="float32")(x) for x in inputs]
    joined = keras.layers.Concatenate(dtype="float32")(columns) if inputs[1:] else columns[0]
    if linear.center.any():
        joined = keras.layers.Rescaling(1.0, (-linear.center).tolist(), dtype="float32")(joined)
    dense = keras.layers.Dense(
        len(linear.bias), "softmax", kernel_initializer="zeros", dtype="float32"
    )
    with warnings.catch_warnings():
        # Keras wants inputs named like their keys, yet refuses names such as "features/values".
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        model = keras.Model(arrange(structure, dict(zip(shapes, inputs))), dense(joined))
    dense.set_weights([linear.kernel.T, linear.bias])
    return model


def _input_names(fields: Mapping[str, Any]) -> Iterator[str]:
    """The fields' names, changed only where Keras would refuse them."""
    taken = set(fields)
    for field in fields:
        name = field.replace("/", "_")
        while name != field and name in taken:
            name += "_"
        taken.add(name)
        yield name
