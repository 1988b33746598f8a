"""Walks Sequential and Functional models, layer by layer."""

import inspect
import warnings
from typing import Any

import keras
from keras import tree

from tfsynth.onnx.builder import Value
from tfsynth.onnx.registry import LayerBuilder, is_built_in


def is_container(layer: Any) -> bool:
    """Whether ``layer`` is a model that does nothing but call its layers."""
    kind = type(layer)
    return (
        isinstance(layer, keras.Model)
        and isinstance(layer, keras.Sequential | keras.Function)
        and all(map(is_built_in, (kind.call, kind.__call__, kind.compute_mask)))
    )


def declared_inputs(model: Any) -> Any:
    """The model's ``keras.Input`` tensors in their structure, or None if it has none."""
    try:
        return model.input if isinstance(model, keras.Function) else _only(model.inputs)
    except (AttributeError, ValueError):
        return None


def convert(
    graph: LayerBuilder, model: Any, inputs: Any, training: Any = None, mask: Any = None
) -> Any:
    """Write a container. The last three arguments are those of its ``call``."""
    flat = tree.flatten(inputs)
    for index, given in enumerate(tree.flatten(mask)):
        if given is not None:
            flat[index] = flat[index].with_mask(given)
    inputs = tree.pack_sequence_as(inputs, flat)
    declared = declared_inputs(model)
    if declared is not None:
        inputs = _fitted(graph, inputs, declared)
    context = {"training": True} if training else {}
    if isinstance(model, keras.Sequential):
        for layer in model.layers:
            inputs = graph.convert(layer, inputs, **context)
        return inputs
    return _only(_walk(graph, model, inputs, context))


def functional_twin(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A Functional twin of a subclassed model whose ``call`` uses only Keras, or else None."""
    if not isinstance(model, keras.Model) or len(args) != 1:
        return None
    if any(x is not None and x is not False for x in kwargs.values()):
        return None
    if any(x.mask for x in tree.flatten(args)) or not all(
        map(is_built_in, (type(model).compute_mask, type(model).__call__))
    ):
        return None
    inputs = tree.map_structure(lambda x: keras.Input(batch_shape=x.shape, dtype=x.dtype), args[0])
    options = {"training": False} if "training" in inspect.signature(model.call).parameters else {}
    try:
        with warnings.catch_warnings(action="ignore"), keras.StatelessScope() as scope:
            outputs = model.call(inputs, **options)
        # The twin would lack any update of a variable.
        return None if scope.state_mapping else keras.Model(inputs, outputs)
    except Exception:  # `call` is the user's code, and may need real tensors in any way
        return None


def inner_layers(layer: Any) -> list[Any]:
    """The layers that ``layer`` holds at any depth. Keras lists them only for a model."""
    found, seen, pending = [], {id(layer)}, list(vars(layer).values())
    while pending:
        part = pending.pop()
        if id(part) in seen or not isinstance(part, keras.Layer | dict | list | tuple):
            continue
        seen.add(id(part))
        if isinstance(part, keras.Layer):
            found.append(part)
            part = vars(part)
        pending += part.values() if isinstance(part, dict) else part
    return found


def how_to_split(model: Any, layer: Any) -> str:
    """A sentence with the code for the parts of ``model`` before and after ``layer``."""
    if not is_container(model) or declared_inputs(model) is None or layer not in model.layers:
        return "Make one model of the layers before it, and one of the layers after it."
    first = last = model.layers.index(layer)
    while first > 0 and _one_channel(*model.layers[first - 1 : first + 1]):
        first -= 1
    while last + 1 < len(model.layers) and _one_channel(*model.layers[last : last + 2]):
        last += 1
    start, end = model.layers[first], model.layers[last]
    if isinstance(model, keras.Sequential):
        before = f"keras.Sequential([{_input_code(model.inputs[0])}, *model.layers[:{first}]])"
        after = f"keras.Sequential([{_input_code(end.output)}, *model.layers[{last + 1}:]])"
        is_first = first == 0
    else:
        before = f"keras.Model(model.input, model.get_layer({start.name!r}).input)"
        after = f"keras.Model(model.get_layer({end.name!r}).output, model.output)"
        is_first = any(start.input is x for x in model.inputs)
    parts = [] if is_first else [f"the part before it is {before}"]
    parts += [] if end is model.layers[-1] else [f"the part after it is {after}"]
    return f"In this model, {', and '.join(parts) or 'there is no other layer'}."


def simulates_channel(layer: Any) -> bool:
    return getattr(layer, "simulates_channel", False)


def _one_channel(layer: Any, following: Any) -> bool:
    """Channel layers in a row are left out together."""
    return simulates_channel(layer) and simulates_channel(following)


def _input_code(tensor: Any) -> str:
    return f"keras.Input({tensor.shape[1:]}, dtype={tensor.dtype!r})"


class _Placeholder(keras.Operation):
    """Gives Keras symbolic tensors that stand for values that are already converted."""

    def compute_output_spec(self, inputs: Any, count: int) -> list[Any]:
        return [keras.KerasTensor(()) for _ in range(count)]


def _walk(graph: LayerBuilder, model: Any, inputs: Any, context: dict[str, Any]) -> Any:
    # Cloning is the public way to be shown each call of a Functional model with its arguments.
    starts = [keras.Input(()) for _ in model.inputs]
    values = {id(tensor): x for tensor, x in zip(starts, tree.flatten(inputs))}
    alive = []  # so that no id is used twice

    def look_up(x: Any) -> Any:
        return values[id(x)] if isinstance(x, keras.KerasTensor) else x

    def visit(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree.map_structure(look_up, (args, kwargs))
        if isinstance(layer, keras.Layer):
            kwargs |= context
        results = tree.flatten(graph.convert(layer, *args, **kwargs))
        tensors = _Placeholder()(starts, count=len(results))
        alive.append(tensors)
        values.update(zip(map(id, tensors), results))
        return tensors

    # A bare twin, since a clone of the model itself would be subclassed and compiled like it.
    clone = keras.models.clone_model(
        keras.Model(model.input, model.output),
        input_tensors=tree.pack_sequence_as(model.input, starts),
        clone_function=lambda layer: layer,
        call_function=visit,
    )
    return tree.map_structure(look_up, clone.output)


def _fitted(graph: LayerBuilder, inputs: Any, declared: Any) -> Any:
    """``inputs`` in the order, types and ranks that a nested model declares."""
    if isinstance(inputs, dict) and isinstance(declared, dict):
        inputs = {key: inputs[key] for key in declared}
    elif isinstance(inputs, dict):
        inputs = [inputs[tensor.name] for tensor in tree.flatten(declared)]

    def fit(x: Value, tensor: Any) -> Value:
        if x.rank == tensor.ndim + 1 and x.shape[-1] == 1:
            x = graph.op("Squeeze", x, [-1]).with_shape(x.shape[:-1]).with_mask(x.mask)
        elif x.rank == tensor.ndim - 1 and tensor.shape[-1] == 1:
            x = graph.op("Unsqueeze", x, [-1]).with_shape((*x.shape, 1)).with_mask(x.mask)
        return x if tensor.dtype == "bfloat16" else graph.cast(x, tensor.dtype)

    flat = map(fit, tree.flatten(inputs), tree.flatten(declared))
    return tree.pack_sequence_as(declared, list(flat))


def _only(items: Any) -> Any:
    return items[0] if isinstance(items, list | tuple) and len(items) == 1 else items
