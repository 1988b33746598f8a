"""One conformance case."""

import dataclasses
import re
import zlib
from typing import Any

import numpy as np
import onnx

from tfsynth.arguments import real
from tfsynth.display import html_table


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """A model, its inputs, and the outputs that a backend must give. ``from_keras`` makes one.

    Args:
        name: Letters, digits and underscores. The test or folder is named ``test_NAME``.
        description: A sentence on what the case tests.
        model: The ONNX model.
        inputs: An array for each of its inputs, by name and in graph order.
        expected: An array for each of its outputs, in graph order.
        tolerance: Both the relative and the absolute one.
        activations: For a case made from a Keras LSTM, the activations of its one LSTM node.
            The list is empty if it must run through Scan.

    Example:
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

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"\w+", self.name, re.ASCII):
            raise ValueError(
                "A case's name becomes a function and a folder, so it must be made of letters, "
                f"digits and underscores; got {self.name!r}."
            )

    @classmethod
    def from_keras(
        cls,
        name: str,
        model: Any,
        inputs: Any,
        *,
        description: str | None = None,
        tolerance: float | None = None,
        opset: int = 17,
        fuse_masks: bool = True,
        fuse_simple_rnn: bool = True,
    ) -> "Case":
        """Export a Keras model, and expect the outputs that Keras gives for some inputs.

        Args:
            name: Letters, digits and underscores.
            model: A Keras model that ``export`` takes. A stateful one starts from its present
                states, and is left with them.
            inputs: One batch: an array, or a list or dict of arrays as the model takes them.
            description: A sentence on what the case tests.
            tolerance: Relative and absolute. By default 1e-4, and 5e-2 in half precision.
            opset: As for ``export``.
            fuse_masks: As for ``export``.
            fuse_simple_rnn: As for ``export``.

        Returns:
            A case for the ``cases`` of ``check_backend``, ``write_pytest`` and ``write_cases``.

        Raises:
            ValueError: Keras gives NaN for these inputs.

        Example:
            >>> import keras
            >>> model = keras.Sequential([keras.Input((None, 3)), keras.layers.GRU(2)])
            >>> Case.from_keras("my_gru", model, np.ones((1, 5, 3))).expected[0].shape
            (1, 2)
        """
        # These import TensorFlow, which the cases of single nodes do without.
        from tfsynth.onnx.conformance.recording import record
        from tfsynth.onnx.exporter import new_graph
        from tfsynth.onnx.verification import HALF_PRECISION_TOLERANCE, uses_half_precision

        recorded = record(new_graph(opset, fuse_masks, fuse_simple_rnn), model, inputs)
        if tolerance is None:
            tolerance = HALF_PRECISION_TOLERANCE if uses_half_precision(model) else cls.tolerance
        description = description or f"The Keras model {model.name}."
        return cls(name, description, *recorded, real(0, tolerance=tolerance))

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
