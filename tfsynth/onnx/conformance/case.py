"""One conformance case."""

import dataclasses
import zlib

import numpy as np
import onnx

from tfsynth.display import html_table


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """A model, its inputs by name, and the outputs that a backend must give, in graph order.

    ``tolerance`` is both the relative and the absolute one. A case made from a Keras LSTM lists
    the ``activations`` of its one LSTM node; the list is empty if it must run through Scan.

    >>> import tfsynth
    >>> case = tfsynth.onnx.cases()[0]
    >>> case.name, case.inputs["x"].shape, case.expected[0].shape
    ('keras_lstm_default', (1, 4, 4), (1, 4))
    """

    name: str
    description: str
    model: onnx.ModelProto = dataclasses.field(repr=False)
    inputs: dict[str, np.ndarray] = dataclasses.field(repr=False)
    expected: list[np.ndarray] = dataclasses.field(repr=False)
    tolerance: float = 1e-4
    activations: list[str] | None = None

    def _repr_html_(self) -> str:
        outputs = zip((output.name for output in self.model.graph.output), self.expected)
        rows = [("input", name, x.dtype, x.shape) for name, x in self.inputs.items()]
        rows += [("output", name, y.dtype, y.shape) for name, y in outputs]
        return html_table(f"{self.name}: {self.description}", rows, ("", "name", "type", "shape"))


class Draws:
    """Random arrays that depend on a case's name alone. Two decimals keep them readable."""

    def __init__(self, name: str) -> None:
        self._rng = np.random.default_rng(zlib.crc32(name.encode()))

    def __call__(self, shape: tuple[int, ...], limit: float, dtype: str = "float32") -> np.ndarray:
        return self._rng.uniform(-limit, limit, shape).round(2).astype(dtype)
