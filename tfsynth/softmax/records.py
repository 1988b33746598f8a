"""Users' batches as checked matrices of features and labels."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.schema.structure import name_parts

MOST_CLASSES = 32_768  # The confusion table then takes 8 GiB.
_CHUNK_VALUES = 250_000  # These stay in the processor's cache between two products.
_CHUNK_RECORDS = 1024  # bounds the logits
_UNEVEN_SHARE = 0.2  # of the records, by which the parts' classes may differ from the whole's


@dataclass(frozen=True)
class Chunk:
    """Some consecutive batches, joined."""

    x: np.ndarray  # [records, features], rounded to float32 as the model will see them
    y: np.ndarray  # [records] of class indices, or [records, classes] of probabilities
    weights: np.ndarray  # [records]
    batch_sizes: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.x)

    @property
    def labels(self) -> np.ndarray:
        return self.y if self.y.ndim == 1 else self.y.argmax(axis=1)

    def batches(self) -> Iterator["Chunk"]:
        for start, stop in itertools.pairwise(np.cumsum([0, *self.batch_sizes])):
            yield Chunk(self.x[start:stop], self.y[start:stop], self.weights[start:stop])


class Joiner:
    """The structure of the first batch, which every later batch must share."""

    def __init__(self) -> None:
        self.structure: Any = None  # of x, with each field's name
        self.shapes: dict[str, tuple[int, ...]] = {}  # of one record, in the order of joining
        self.batches = 0  # how many have been joined
        self._rounding = np.zeros(())  # each column's summed squared error from float32

    def chunks(self, batches: Iterable[Any], name: str, *, whole: bool = False) -> Iterator[Chunk]:
        """Join small batches, and cut large ones unless they must stay ``whole``."""
        held: list[tuple[np.ndarray, ...]] = []
        records = 0
        for batch in batches:
            matrices = self._matrices(batch, name)
            self.batches += 1
            count, width = matrices[0].shape
            wanted = min(_CHUNK_RECORDS, max(64, _CHUNK_VALUES // width))
            step = max(1, count) if whole else wanted
            for start in range(0, count, step):
                held.append(tuple(part[start : start + step] for part in matrices))
                records += len(held[-1][0])
                if records >= wanted:
                    yield self._joined(held, name)
                    held, records = [], 0
        if held:
            yield self._joined(held, name)

    def _joined(self, batches: list[tuple[np.ndarray, ...]], name: str) -> Chunk:
        exact, y, weights = map(np.concatenate, zip(*batches))
        x, weights = exact.astype(np.float32, copy=False), weights.astype(float)
        if not np.isfinite(x).all():
            row, column = np.argwhere(~np.isfinite(x))[0]
            raise ValueError(
                f"{name} has {exact[row, column]} in feature column {column}, which is not a "
                "finite float32 number. Fill, scale or drop such values."
            )
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"The sample weights of {name} must be finite and not negative.")
        if not np.can_cast(exact.dtype, np.float32):
            self._rounding = self._rounding + (exact - x).var(axis=0) * len(x)
        return Chunk(x, _checked_labels(y, name), weights, tuple(len(b[0]) for b in batches))

    def check_rounding(self, mean: np.ndarray, variance: np.ndarray, records: int) -> None:
        """Refuse a feature of which float32 loses much. The statistics are of the rounded ones."""
        error = np.sqrt(self._rounding / records)
        # The second bound spares columns that are constant but for float64's own rounding.
        lost = np.flatnonzero((error > 0.2 * np.sqrt(variance)) & (error > 1e-13 * abs(mean)))
        if lost.size:
            raise ValueError(
                f"Feature column {lost[0]} varies too little around {mean[lost[0]]:.10g} for "
                "float32, which the model takes, so much of it would be rounded away. Subtract "
                "that number from the column first."
            )

    def _matrices(self, batch: Any, name: str) -> tuple[np.ndarray, ...]:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            keyed = isinstance(batch, Mapping)
            got = f"a dict of {', '.join(map(repr, batch))}" if keyed else type(batch).__name__
            raise TypeError(
                f"{name} must give batches of (x, y), got {got}. Say which field is the label, as "
                "in tfsynth.read(path, label=...), or pass arrays as a tuple (x, y)."
            )
        y = _numbers(batch[1], "the label", name)
        (structure,), parts = name_parts((batch[0],))
        fields = {key: _numbers(parts[key], f"feature {key!r}", name) for key in sorted(parts)}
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


class LabelCounts:
    """What the labels so far were, and how often a record had the class of the one before."""

    def __init__(self, name: str) -> None:
        self.counts = np.zeros(0, np.int64)
        self.widths: set[int] = set()  # of one-hot labels
        self._name, self._repeats = name, 0
        self._parts: list[Mapping[int, int]] = []

    def add(self, chunk: Chunk) -> Chunk:
        labels = chunk.labels
        counts = np.bincount(labels, minlength=len(self.counts))
        counts[: len(self.counts)] += self.counts
        self.counts = counts
        self.widths.update(chunk.y.shape[1:])
        self._repeats += int(np.count_nonzero(labels[1:] == labels[:-1]))
        return chunk

    def check(self, classes: int) -> None:
        """Refuse labels that are not among the classes."""
        if wrong := self.widths - {classes}:
            raise ValueError(
                f"{self._name} has one-hot labels of width {min(wrong)}, but there are {classes} "
                "classes; leave classes= out, and give all data the same labels."
            )
        if (found := len(self.counts)) > classes:
            raise ValueError(
                f"{self._name} has the label {found - 1}, outside the classes 0 to {classes - 1}. "
                f"Pass classes={found} or more, or number the labels from 0."
            )

    def check_parts(self, counts: Mapping[int, int]) -> None:
        """Refuse one more part, with these records of each class, if the parts are unlike."""
        self._parts.append(counts)
        found = np.array([[p.get(c, 0) for c in range(len(self.counts))] for p in self._parts])
        expected = np.outer(found.sum(axis=1), found.sum(axis=0)) / found.sum()
        # Chance moves a count by less than its root.
        if (abs(found - expected) - np.sqrt(expected)).sum() > _UNEVEN_SHARE * found.sum():
            raise ValueError(
                f"{self._name} is too long for one fit, and its classes are spread too unevenly "
                "to be fitted in parts. Shuffle it, as with shuffle=True."
            )

    def check_shuffled(self) -> None:
        """Refuse data whose class changes clearly less often than it would in shuffled data."""
        total = float(self.counts.sum())
        expected = total - (self.counts.astype(float) ** 2).sum() / total
        if total - 1 - self._repeats < 0.75 * expected - 3 * math.sqrt(expected) - 1:
            raise ValueError(
                f"{self._name} is grouped by class, so SGD would learn mostly the last classes. "
                "Shuffle it, as with shuffle=True, or leave learning_rate out."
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


def _checked_labels(y: np.ndarray, name: str) -> np.ndarray:
    y = y.astype(float)
    if y.ndim == 1:
        valid = np.isfinite(y) & (y >= 0) & (y == np.floor(y))
    else:
        valid = (y >= 0).all(axis=1) & (abs(y.sum(axis=1) - 1) < 0.01)
    if not valid.all():
        raise ValueError(
            f"{name} has the label {np.array2string(y[valid.argmin()], threshold=12)}. Labels must "
            "be whole numbers from 0, or one-hot vectors (probabilities that add up to 1)."
        )
    if y.max() >= MOST_CLASSES:
        raise ValueError(
            f"{name} has the label {y.max():,.0f}, but there can be at most {MOST_CLASSES:,} "
            "classes. Choose a label that numbers the classes from 0."
        )
    return y.astype(np.intp if y.ndim == 1 else np.float32)
