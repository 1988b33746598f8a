"""What training returns."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from tfsynth.display import html_table, text_table

_MOST_CLASSES_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class SoftmaxResult:
    """A trained softmax model and its scores. ``print`` it for the confusion table.

    Attributes:
        model: A Keras model that takes raw features and gives probabilities.
        accuracy: The share of records classified correctly.
        loss: The mean cross-entropy in nats, without the ``l2`` penalty.
        majority: The accuracy of always guessing the commonest class.
        confusion: Counts of records; rows are true classes, columns predicted ones.
        history: Lists ``"step"`` and ``"loss"``: the training loss, in at most 1,000 points.
        evaluated_on: ``"validation"``, or ``"training"`` for one more pass over the data.
        class_names: The data's names of the classes, or else their numbers.
        encoder: For a `Sample`, the `TableEncoder` that turns new rows into the model's features.
    """

    model: keras.Model
    accuracy: float
    loss: float
    majority: float
    confusion: np.ndarray
    history: dict[str, list[Any]]
    evaluated_on: str
    class_names: tuple[Any, ...]
    encoder: Any = None

    def __repr__(self) -> str:
        return (
            f"SoftmaxResult(accuracy={self.accuracy:.4f}, loss={self.loss:.4f}, "
            f"majority={self.majority:.4f}, evaluated_on={self.evaluated_on!r})"
        )

    def __str__(self) -> str:
        return f"{text_table(self._scores())}\n\n{text_table(*self._confusion())}".rstrip()

    def _repr_html_(self) -> str:
        rows, header = self._confusion()
        confusion = html_table("Confusion", rows, header) if rows else ""
        return html_table("SoftmaxResult", self._scores()) + confusion

    def _scores(self) -> list[tuple[str, str]]:
        return [
            ("accuracy", f"{self.accuracy:.2%}"),
            ("majority", f"{self.majority:.2%}"),
            ("loss", f"{self.loss:.4f}"),
            ("evaluated on", f"{self.confusion.sum():,} {self.evaluated_on} records"),
        ]

    def _confusion(self) -> tuple[list[list[Any]], list[Any]]:
        if len(self.class_names) > _MOST_CLASSES_SHOWN:
            return [], []
        rows = [[name, *row] for name, row in zip(self.class_names, self.confusion.tolist())]
        return rows, ["true \\ predicted", *self.class_names]
