"""The table of translations of TensorFlow operations, and what a translation is given."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tfsynth.onnx.builder import Value
from tfsynth.onnx.errors import UnsupportedLayerError
from tfsynth.onnx.registry import LayerBuilder

# A translation takes a Node and the operation's inputs. Its results are cast to TensorFlow's types.
Translator = Callable[..., Any]
OPERATORS: dict[str, Translator] = {}


def translates(*op_types: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        OPERATORS.update(dict.fromkeys(op_types, translator))
        return translator

    return register


@dataclasses.dataclass(frozen=True)
class Node:
    """A TensorFlow operation that is being written to ``graph``, as part of ``layer``."""

    graph: LayerBuilder
    layer: Any
    op: Any
    arrays: dict[str, np.ndarray]  # the content of each constant value, by its name

    def attribute(self, name: str) -> Any:
        found = self.op.get_attr(name)
        return found.decode() if isinstance(found, bytes) else found

    def static(self, x: Value) -> np.ndarray:
        """The content of an input that must not depend on the model's inputs."""
        self.require(x.name in self.arrays, "an argument that is computed at run time")
        return self.arrays[x.name]

    def int64(self, x: Value) -> Value:
        """An integer input in the type that ONNX wants for sizes and indices."""
        if x.name in self.arrays:
            return self.graph.constant(self.arrays[x.name], "int64")
        return self.graph.cast(x, "int64")

    def require(self, condition: bool, otherwise: str) -> None:
        if not condition:
            raise UnsupportedLayerError(
                f"its call uses TensorFlow's {self.op.type} with {otherwise}"
            )
