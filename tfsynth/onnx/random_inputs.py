"""The inputs that an export is verified with."""

import enum
from typing import Any

import numpy as np
from keras import tree

from tfsynth.onnx.builder import Value, is_float
from tfsynth.onnx.walker import Graph


class Kind(enum.Enum):
    """Kinds of random input. The next is tried only if Keras gave a NaN on the one before."""

    WITH_EMPTY_ROW = enum.auto()  # a row of nothing but padding has no mean
    PADDED = enum.auto()
    POSITIVE = enum.auto()  # for logarithms and roots


def example_arrays(example: Any, inputs: list[Value]) -> list[np.ndarray]:
    if isinstance(example, dict) and all(x.name in example for x in inputs):
        example = [example[x.name] for x in inputs]
    arrays = tree.flatten(example)
    if len(arrays) != len(inputs):
        names = ", ".join(x.name for x in inputs)
        raise ValueError(f"example must hold one array for each input ({names}), and no labels.")
    return [np.asarray(array).astype(_numpy_type(x)) for array, x in zip(arrays, inputs)]


def _numpy_type(x: Value) -> Any:
    return object if x.dtype == "string" else x.dtype


def random_input(
    rng: Any, graph: Graph, x: Value, kind: Kind, batch: int, length: int
) -> np.ndarray:
    shape = [size or (length if axis else batch) for axis, size in enumerate(x.shape)]
    tokens = graph.tokens.get(x.name, [])
    if x.dtype == "string":
        texts = [token for token in tokens if isinstance(token, str)] or ["a", "the", "of it"]
        return rng.choice(np.array(texts, object), shape)
    if numbers := [token for token in tokens if isinstance(token, int)]:
        return rng.choice(numbers, shape).astype(x.dtype)
    if x.name in graph.vocabularies:
        array = rng.integers(graph.vocabularies[x.name], size=shape)
    elif not is_float(x.dtype):
        array = rng.integers(2, size=shape)
    elif kind is Kind.POSITIVE:
        return rng.uniform(0.1, 1, shape).astype(x.dtype)
    else:
        array = rng.normal(size=shape)
    if x.rank > 1 and (x.name in graph.vocabularies or x.name in graph.paddings or x.rank > 2):
        # Rows padded in the middle, on the left, on the right, nowhere and everywhere.
        steps = np.arange(shape[1]) / shape[1]
        rows = [np.arange(shape[1]) % 3 == 1, steps < 0.3, steps > 0.6, steps < 0]
        if kind is Kind.WITH_EMPTY_ROW:
            rows.append(steps >= 0)
        padded = np.array(rows)[np.arange(shape[0]) % len(rows)] & (shape[1] > 1)
        array[padded] = np.nan_to_num(graph.paddings.get(x.name, 0))
    return array.astype(x.dtype)
