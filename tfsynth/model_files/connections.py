"""Rewrites how Keras 2 records the calls of a Functional model's layers.

It names a tensor by ``[layer, call, output]``. In a call's first argument, each such list also has
the call's keyword arguments at its end.
"""

from collections.abc import Callable, Iterator
from typing import Any

_RECURRENT = ("RNN", "LSTM", "GRU", "SimpleRNN", "Bidirectional", "ConvLSTM")


def from_keras_2(config: dict[str, Any]) -> None:
    """Change the configuration of a Functional model in place."""
    kinds = {layer["name"]: layer["class_name"] for layer in config["layers"]}
    nodes = [layer["inbound_nodes"] for layer in config["layers"]]
    if not any(isinstance(node, list) for calls in nodes for node in calls):
        return  # it is from Keras 3
    # Most nested models count their own definition as their call 0.
    first_calls: dict[str, int] = {}
    for name, call, *_ in _tensors([nodes, config["input_layers"], config["output_layers"]]):
        first_calls[name] = min(call, first_calls.get(name, call))

    def argument(name: str, call: int, output: int) -> Any:
        history = [name, call - first_calls[name], output]
        inner = {"shape": [], "dtype": "float32", "keras_history": history}
        return {"class_name": "__keras_tensor__", "config": inner}

    def end(name: str, call: int, output: int) -> Any:
        # Here, and only here, Keras 3 counts the definition of a Functional model too.
        return [name, call - first_calls[name] + (kinds[name] in ("Functional", "Model")), output]

    def translated(kind: str, node: Any) -> Any:
        first: list[Any] = next(_tensors(node), [])
        inputs, keywords = _mapped(argument, [node, first[3] if len(first) > 3 else {}])
        if kind.startswith(_RECURRENT) and isinstance(inputs, list) and len(inputs) > 1:
            inputs, keywords["initial_state"] = inputs[:1], inputs[1:]
        return {"args": [_unwrapped(inputs)], "kwargs": keywords}

    for layer, calls in zip(config["layers"], nodes):
        layer["inbound_nodes"] = [translated(layer["class_name"], node) for node in calls]
    for key in ("input_layers", "output_layers"):
        config[key] = _unwrapped(_mapped(end, config[key]))


def _is_tensor(part: Any) -> bool:
    return isinstance(part, list) and [type(x) for x in part[:3]] == [str, int, int]


def _tensors(part: Any) -> Iterator[list[Any]]:
    if _is_tensor(part):
        yield part
    if isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from _tensors(inner)


def _mapped(function: Callable[[str, int, int], Any], part: Any) -> Any:
    if _is_tensor(part):
        return function(*part[:3])
    if isinstance(part, dict):
        return {key: _mapped(function, inner) for key, inner in part.items()}
    return [_mapped(function, inner) for inner in part] if isinstance(part, list) else part


def _unwrapped(part: Any) -> Any:
    return part[0] if isinstance(part, list) and len(part) == 1 else part
