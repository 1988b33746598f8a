"""Users' batches as checked matrices of features and labels."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.schema.structure import name_parts

CHUNK_VALUES = 8_000_000  # the most numbers that are held at once
_SLICE_VALUES = 500_000  # bounds the logits; smaller products would keep BLAS threads waiting
_UNBATCHED = "If the data gives single records, batch it first: dataset.batch(32)."


@dataclass(frozen=True)
class Chunk:
    """A run of batches, joined."""

    x: np.ndarray  # [records, features]
    y: np.ndarray  # [records] of class indices, or [records, classes] of probabilities
    weights: np.ndarray  # [records]
    batch_sizes: tuple[int, ...]
    is_everything: bool  # whether the stream has no other run

    def __len__(self) -> int:
        return len(self.x)

    @property
    def labels(self) -> np.ndarray:
        return self.y.astype(np.int64) if self.y.ndim == 1 else self.y.argmax(axis=1)

    def batches(self) -> Iterator[slice]:
        ends = np.cumsum(self.batch_sizes).tolist()
        return map(slice, [0, *ends], ends)

    def slices(self, classes: int) -> Iterator[slice]:
        rows = max(64, _SLICE_VALUES // (self.x.shape[1] + classes))
        return (slice(start, start + rows) for start in range(0, len(self), rows))


class Joiner:
    """The structure of the first batch, which every later batch must share."""

    def __init__(self) -> None:
        self.structure: Any = None  # of x, with each field's name
        self.shapes: dict[str, tuple[int, ...]] = {}  # of one record, in the order of joining

    def chunks(self, batches: Iterable[Any], name: str) -> Iterator[Chunk]:
        """Join batches into runs of bounded size. No run is tiny unless it is the only one."""
        held: list[tuple[np.ndarray, ...]] = []
        values = full = runs = 0
        for batch in batches:
            x, y, weights = self._matrices(batch, name)
            if not len(x):
                continue
            held.append((x, y, weights))
            values += x.size + y.size + weights.size + 64  # an array costs memory even if small
            if not full and values >= CHUNK_VALUES * 2 // 3:
                full, full_values = len(held), values
            if values > CHUNK_VALUES:
                ready, held, values, full = held[:full], held[full:], values - full_values, 0
                runs += 1
                yield _joined(ready, name, False)
        if held:
            yield _joined(held, name, not runs)

    def _matrices(self, batch: Any, name: str) -> tuple[np.ndarray, ...]:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            keyed = isinstance(batch, Mapping)
            got = f"a dict of {', '.join(map(repr, batch))}" if keyed else type(batch).__name__
            raise TypeError(
                f"{name} must give batches of (x, y), got {got}. Say which field is the label, as "
                "in tfsynth.read(path, label=...), or pass arrays as a tuple (x, y)."
            )
        y = _numbers(batch[1], "the label", name)
        if y.ndim == 0:
            raise ValueError(f"The label of {name} has no batch dimension. {_UNBATCHED}")
        (structure,), parts = name_parts((batch[0],))
        fields = {key: _numbers(parts[key], f"feature {key!r}", name) for key in sorted(parts)}
        for key, field in fields.items():
            if field.shape[:1] != y.shape[:1]:
                raise ValueError(
                    f"A batch of {name} has {len(y)} labels, but feature {key!r} has shape "
                    f"{field.shape}. {_UNBATCHED}"
                )
        shapes = {key: field.shape[1:] for key, field in fields.items()}
        if not self.shapes:
            if not sum(map(math.prod, shapes.values())):
                raise ValueError(f"{name} has no features beside its label.")
            self.structure, self.shapes = structure, shapes
        elif shapes != self.shapes:
            raise ValueError(
                f"A batch of {name} has features of shape {shapes}, but the first training batch "
                f"had {self.shapes}. Every record needs the same features."
            )
        columns = [fields[key].reshape(len(y), math.prod(shape)) for key, shape in shapes.items()]
        weights = np.ones(len(y)) if len(batch) == 2 else _numbers(batch[2], "the weight", name)
        if weights.size != len(y):
            raise ValueError(f"{name} must have one sample weight per record, got {weights.shape}.")
        if y.size == len(y):
            y = y.reshape(-1)
        elif y.ndim > 2:
            raise ValueError(
                f"{name} has labels of shape {y.shape[1:]}; a record needs one class index or one "
                "one-hot vector."
            )
        return columns[0] if len(columns) == 1 else np.hstack(columns), y, weights.reshape(-1)


def check_labels(records: Chunk, classes: int, name: str) -> None:
    """Refuse labels that are not among the classes."""
    y = records.y
    if y.ndim == 2 and y.shape[1] != classes:
        raise ValueError(
            f"{name} has one-hot labels of width {y.shape[1]}, but there are {classes} classes; "
            "leave classes= out, and give all data the same labels."
        )
    if y.ndim == 1 and y.max() >= classes:
        raise ValueError(
            f"{name} has the label {y.max():.0f}, outside the classes 0 to {classes - 1}. Pass "
            f"classes={y.max() + 1:.0f} or more, or number the labels from 0."
        )


def _numbers(value: Any, what: str, name: str) -> np.ndarray:
    if isinstance(value, tf.SparseTensor):
        value = tf.sparse.to_dense(value)
    if isinstance(value, tf.RaggedTensor):
        problem = "is ragged. Pad it to a fixed shape"
    elif isinstance(value, Mapping):
        problem = "is a dict. Choose one of its fields"
    else:
        array = np.asarray(value)
        if array.dtype.kind not in "OSUMmc":
            return array
        problem = "is not a real number. Map it to numbers"
    raise TypeError(f"In {name}, {what} {problem} first, for example with dataset.map(...).")


def _joined(batches: list[tuple[np.ndarray, ...]], name: str, is_everything: bool) -> Chunk:
    x, y, weights = (np.concatenate(part, dtype=float, casting="unsafe") for part in zip(*batches))
    finite = np.isfinite(x)
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        raise ValueError(
            f"{name} has {x[row, column]} in feature column {column}, so the loss is not finite. "
            "Fill or drop such values."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"The sample weights of {name} must be finite and not negative.")
    if y.ndim == 1:
        valid = np.isfinite(y) & (y >= 0) & (y == np.floor(y))
    else:
        valid = (y >= 0).all(axis=1) & (abs(y.sum(axis=1) - 1) < 0.01)
    if not valid.all():
        raise ValueError(
            f"{name} has the label {np.array2string(y[valid.argmin()], threshold=12)}. Labels must "
            "be whole numbers from 0, or one-hot vectors (probabilities that add up to 1)."
        )
    return Chunk(x, y, weights, tuple(len(batch[0]) for batch in batches), is_everything)
