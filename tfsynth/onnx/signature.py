"""The names, shapes and types of an exported graph's inputs, and the names of its outputs."""

import re
from typing import Any

import keras
import numpy as np
from keras import tree

from tfsynth.onnx.builder import Value, is_float
from tfsynth.onnx.containers import declared_inputs
from tfsynth.onnx.walker import Graph

_UNNAMED = re.compile(r"(keras_tensor|input_layer)(_\d+)?")


def graph_inputs(graph: Graph, model: Any, input_signature: Any, example: Any) -> Any:
    """A ``Value`` for each input, in the structure that the model is called on."""
    declared = declared_inputs(model)
    specs = declared if input_signature is None else _checked(input_signature, declared)
    if specs is None:
        specs = _guessed(model, example)
    flat = tree.flatten(specs)
    fallbacks = tree.flatten(declared) if declared is not None else flat
    defaults = [_own_name(spec) or getattr(x, "name", None) for spec, x in zip(flat, fallbacks)]
    values = []
    for spec, name in zip(flat, _names(specs, defaults, "input")):
        shape = tuple(spec.shape)
        if input_signature is None and _took_batch_from_data(model, spec):
            shape = (None, *shape[1:])
        dtype = keras.backend.standardize_dtype(spec.dtype)
        values.append(Value(graph.unique_name(name), dtype, shape))
    return tree.pack_sequence_as(specs, values)


def for_streaming(model: Any, inputs: Any, frees_batch: bool) -> tuple[Any, set[str]]:
    """``inputs`` with a dynamic time axis in each sequence, and the names of the sequences."""
    flat, declared = tree.flatten(inputs), declared_inputs(model)
    pairs = zip(flat, flat if declared is None else tree.flatten(declared))
    names = {x.name for x, tensor in pairs if (None,) in (x.shape[1:2], tensor.shape[1:2])}
    if not names:  # every length is fixed: a sequence has features at each step, or ids
        likely = [x for x in flat if x.rank > 2 or (x.rank == 2 and not is_float(x.dtype))]
        first = max(likely or flat, key=lambda x: x.rank)
        if first.rank < 2:
            raise ValueError("streaming=True needs an input whose axis 1 is time; there is none.")
        names = {x.name for x in (first, *likely) if x.shape[1] == first.shape[1]}

    def freed(x: Value) -> Value:
        axes = [0] * frees_batch + [1] * (x.name in names)
        return x.with_shape(None if axis in axes else size for axis, size in enumerate(x.shape))

    return tree.map_structure(freed, inputs), names


def output_names(model: Any, outputs: Any) -> list[str]:
    """Dict keys, or else the names of the layers that give the outputs."""
    count = len(tree.flatten(outputs))
    names = list(getattr(model, "output_names", ()))
    if isinstance(model, keras.Sequential):
        names = [model.layers[-1].name] * count
    return _names(outputs, names if len(names) == count else [None] * count, "output")


def _names(structure: Any, defaults: list[Any], role: str) -> list[str]:
    def keys(part: Any, path: tuple[str, ...], in_dict: bool) -> Any:
        if isinstance(part, dict):
            return type(part)({key: keys(x, (*path, str(key)), True) for key, x in part.items()})
        if isinstance(part, list | tuple):
            return [keys(x, (*path, str(index)), in_dict) for index, x in enumerate(part)]
        return "_".join(path) if in_dict else ""

    found = tree.flatten(keys(structure, (), False))
    return [key or default or role for key, default in zip(found, defaults)]


def _own_name(spec: Any) -> str | None:
    name = getattr(spec, "name", None)
    return name if name and not _UNNAMED.fullmatch(name) else None


def _checked(signature: Any, declared: Any) -> Any:
    flat = tree.flatten(signature)
    if not flat or not all(hasattr(spec, "shape") and hasattr(spec, "dtype") for spec in flat):
        raise TypeError(
            "input_signature must hold a keras.Input or tf.TensorSpec for each input, such as "
            f"keras.Input((None, 8)); got {signature!r}."
        )
    if declared is None:
        return flat[0] if isinstance(signature, list | tuple) and len(flat) == 1 else signature
    wanted = tree.flatten(declared)
    if (
        isinstance(signature, dict)
        and isinstance(declared, dict)
        and signature.keys() != declared.keys()
    ):
        raise ValueError(f"input_signature must have the keys {list(declared)}.")
    if isinstance(signature, dict) and not isinstance(declared, dict):
        flat = [signature.get(tensor.name) for tensor in wanted]
    if len(flat) != len(wanted) or not all(map(_compatible, flat, wanted)):
        shapes = ", ".join(f"{tensor.name} {tensor.shape}" for tensor in wanted)
        raise ValueError(f"input_signature does not fit the model, whose inputs are {shapes}.")
    return tree.pack_sequence_as(declared, flat)


def _compatible(spec: Any, tensor: Any) -> bool:
    return (
        spec is not None
        and len(spec.shape) == tensor.ndim
        and all(a == b or None in (a, b) for a, b in zip(spec.shape[1:], tensor.shape[1:]))
    )


def _guessed(model: Any, example: Any) -> Any:
    """Specs for a model without ``keras.Input``, from the example or from how it was built."""
    if example is not None:
        return tree.map_structure(_spec_of_array, example)
    shape = (model.get_build_config() or {}).get("input_shape")
    if shape is None:
        raise ValueError(
            f"The inputs of model {model.name!r} are unknown. Start it with a keras.Input, or pass "
            "input_signature=keras.Input((None, 8)), or example= with a batch of inputs."
        )
    return tree.map_shape_structure(
        lambda sizes: keras.KerasTensor((None, *sizes[1:]), name="input"), shape
    )


def _spec_of_array(array: Any) -> Any:
    array = np.asarray(array)
    dtype = {"f": "float32", "O": "string", "S": "string", "U": "string"}.get(array.dtype.kind)
    return keras.KerasTensor((None, *array.shape[1:]), dtype or array.dtype.name, name="input")


def _took_batch_from_data(model: Any, spec: Any) -> bool:
    """A Sequential model without an Input records the size of the first batch that it meets."""
    return (
        isinstance(model, keras.Sequential)
        and _own_name(spec) is None
        and spec.shape[0] != 1
        and not any(getattr(layer, "stateful", False) for layer in model.layers)
    )
