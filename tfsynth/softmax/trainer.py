"""``train_softmax``: from a stream of batches to a scored Keras model."""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from tfsynth.adapters.stream import Stream
from tfsynth.arguments import flag, integer, positive, real
from tfsynth.display import progress_bar
from tfsynth.schema.structure import arrange
from tfsynth.softmax.objective import cross_entropy
from tfsynth.softmax.records import Chunk, Joiner, check_labels
from tfsynth.softmax.result import SoftmaxResult
from tfsynth.softmax.solvers import AveragedLBFGS, GradientDescent

_MOST_CLASSES = 32_768  # the confusion table then takes 8 GiB
_HISTORY_POINTS = 1000


def train_softmax(
    data: Any,
    *,
    validation: Any = None,
    epochs: int = 1,
    steps: int | None = None,
    learning_rate: float | None = None,
    standardize: bool = True,
    l2: float = 0.0,
    classes: int | None = None,
    progress: bool | None = None,
) -> SoftmaxResult:
    """Train a linear classifier on batches of ``(x, y)``, in bounded memory.

    Args:
        data: A Dataset, Source, Sequence, tuple of arrays or iterable of batches. ``x`` is
            flattened, and a dict joined in the order of its sorted keys. ``y`` holds class
            indices or one-hot vectors. A third part weights each record's loss.
        validation: Data to score the model on. Without it, one more pass over ``data``.
        epochs: Passes over ``data``.
        steps: Batches in an epoch, in place of one pass; ``data`` starts again when it ends.
        learning_rate: Makes it plain SGD, one step per batch. None needs no tuning.
        standardize: Scale each feature to mean 0 and variance 1. The model takes raw
            features either way.
        l2: Adds ``l2 / 2`` times the squared weights (of the scaled features, and not the
            bias) to the mean loss. For n rows, scikit-learn's ``C`` is ``1 / (l2 * n)``.
        classes: The number of classes, if the first records may not show them all.
        progress: Whether to show a progress bar. None shows it to a person, on slow work.

    >>> result = train_softmax(([[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1]))
    >>> result.accuracy, result.majority
    (1.0, 0.5)
    """
    epochs, standardize, l2 = positive(epochs=epochs), flag(standardize=standardize), real(0, l2=l2)
    steps = None if steps is None else positive(steps=steps)
    classes = None if classes is None else integer(2, _MOST_CLASSES, classes=classes)
    if learning_rate is not None and real(0, learning_rate=learning_rate) == 0:
        raise ValueError("learning_rate must be above 0; leave it out to have the steps chosen.")
    training = Stream(data, "data")
    held_out = None if validation is None else Stream(validation, "validation")
    _check_lengths(training, held_out, epochs, steps)
    names = getattr(data, "class_names", None)
    names = () if names is None else tuple(names)

    joiner, history = Joiner(), _History()
    passes = (training.take(steps) if steps else training.one_pass() for _ in range(epochs))
    length = steps or training.length
    with (
        progress_bar(progress, length and length * epochs, "Training", "batches") as bar,
        np.errstate(over="ignore", invalid="ignore"),  # a loss that is not finite raises below
    ):
        runs = joiner.chunks(itertools.chain.from_iterable(passes), "data")
        records = next(runs, None)
        if records is None:
            raise ValueError("data gave only empty batches.")
        classes = classes or _count_classes(records, names)
        mean, scale, penalty = _scaling(records.x, standardize, l2, learning_rate)
        solver = (
            AveragedLBFGS(classes, penalty)
            if learning_rate is None
            else GradientDescent(classes, penalty, float(learning_rate))
        )
        counts = np.zeros(classes)
        while records is not None:
            check_labels(records, classes, "data")
            counts = _warn_if_sorted(counts, np.bincount(records.labels, minlength=classes))
            np.divide(np.subtract(records.x, mean, out=records.x), scale, out=records.x)
            for loss in solver.fit(records):
                history.add(_finite(loss, f"at step {history.steps + 1:,}"))
            bar.update(len(records.batch_sizes))
            records = next(runs, None)

        kernel = solver.parameters[:, :-1] / scale
        parameters = np.column_stack([kernel, solver.parameters[:, -1] - kernel @ mean])
        parameters = parameters.astype(np.float32).astype(float)  # score what the model will hold
        scored = held_out or training
        whole = steps is None or not (scored.endless or (scored.length is None and not held_out))
        batches = scored.one_pass() if whole else scored.take(steps or 0)
        loss, confusion = _evaluate(parameters, joiner.chunks(batches, scored.name), scored.name)

    total = int(confusion.sum())
    return SoftmaxResult(
        model=_keras_model(parameters, joiner),
        accuracy=int(confusion.trace()) / total,
        loss=_finite(loss / total, "after training"),
        majority=int(confusion.sum(axis=1).max()) / total,
        confusion=confusion,
        history=history.points(),
        evaluated_on="validation" if held_out else "training",
        class_names=names if len(names) == classes else tuple(range(classes)),
    )


class _History:
    """Mean losses over equal spans of steps. The spans double whenever there are too many."""

    def __init__(self) -> None:
        self.steps, self._span = 0, 1
        self._sums: list[float] = []

    def add(self, loss: float) -> None:
        if self.steps == _HISTORY_POINTS * self._span:
            self._sums = [a + b for a, b in zip(self._sums[::2], self._sums[1::2])]
            self._span *= 2
        if self.steps % self._span == 0:
            self._sums.append(0.0)
        self._sums[-1] += loss
        self.steps += 1

    def points(self) -> dict[str, list[Any]]:
        ends = [*range(self._span, self.steps, self._span), self.steps]
        return {"step": ends, "loss": (self._sums / np.diff([0, *ends])).tolist()}


def _check_lengths(
    training: Stream, held_out: Stream | None, epochs: int, steps: int | None
) -> None:
    if steps:
        return
    for stream in filter(None, [training, held_out]):
        if stream.endless:
            raise ValueError(f"{stream.name} is endless; pass steps=, or give it a size.")
    if training.once and (epochs > 1 or not held_out):
        raise ValueError(
            "data is an iterator, which can be read only once. Pass a list or a Dataset, or "
            "steps=, or validation= with one epoch."
        )


def _count_classes(records: Chunk, names: tuple[Any, ...]) -> int:
    if records.y.ndim == 2:
        return records.y.shape[1]
    if records.y.max() >= _MOST_CLASSES:
        raise ValueError(
            f"data has the label {records.y.max():,.0f}, but there can be at most "
            f"{_MOST_CLASSES:,} classes. Choose a label that numbers the classes from 0."
        )
    return max(2, len(names), int(records.y.max()) + 1)


def _scaling(
    x: np.ndarray, standardize: bool, l2: float, learning_rate: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's offset and scale, and each parameter's penalty once they are applied."""
    mean, scale = np.zeros(x.shape[1]), np.ones(x.shape[1])
    # L-BFGS always gets scaled features. With the penalty scaled too, the optimum is the same.
    if standardize or learning_rate is None:
        mean = x.mean(axis=0)
        spread = np.sqrt(x.var(axis=0) + (0 if standardize else l2))
        scale = np.where(x.min(axis=0) < x.max(axis=0), spread, 1.0)
    penalty = np.full_like(scale, l2) if standardize else l2 / scale**2
    return mean, scale, np.append(penalty, 0.0)


def _warn_if_sorted(before: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Compare a run's class counts with those before it, and return their sum."""
    if min(before.sum(), counts.sum()) >= 50 * len(counts):
        moved = abs(counts / counts.sum() - before / before.sum()).sum() / 2
        if moved > 0.25:
            warnings.warn(
                "The classes are spread unevenly over data, which spoils training. Shuffle it.",
                stacklevel=3,
            )
    return before + counts


def _finite(loss: float, when: str) -> float:
    if not math.isfinite(loss):
        raise ValueError(
            f"The loss is not finite {when}. Lower learning_rate or leave it out, and keep "
            "standardize=True."
        )
    return loss


def _evaluate(parameters: np.ndarray, runs: Iterable[Chunk], name: str) -> tuple[float, np.ndarray]:
    classes = len(parameters)
    loss, confusion = 0.0, np.zeros((classes, classes), np.int64)
    for records in runs:
        check_labels(records, classes, name)
        labels = records.labels
        for rows in records.slices(classes):
            part, _, logits = cross_entropy(parameters, records, rows)
            loss += part
            np.add.at(confusion, (labels[rows], logits.argmax(axis=0)), 1)
    if not confusion.any():
        raise ValueError(f"{name} gave only empty batches.")
    return loss, confusion


def _keras_model(parameters: np.ndarray, joiner: Joiner) -> keras.Model:
    """One Dense layer; the scaling of the features is already part of its weights."""
    names = _input_names(joiner.shapes)
    inputs = [
        keras.Input(shape, name=next(names), dtype="float32") for shape in joiner.shapes.values()
    ]
    columns = [x if len(x.shape) == 2 else keras.layers.Flatten(dtype="float32")(x) for x in inputs]
    joined = keras.layers.Concatenate(dtype="float32")(columns) if inputs[1:] else columns[0]
    dense = keras.layers.Dense(
        len(parameters), "softmax", kernel_initializer="zeros", dtype="float32"
    )
    with warnings.catch_warnings():
        # Keras wants inputs named like their keys, yet refuses names such as "features/values".
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        nested = arrange(joiner.structure, dict(zip(joiner.shapes, inputs)))
        model = keras.Model(nested, dense(joined))
    dense.set_weights([parameters[:, :-1].T, parameters[:, -1]])
    return model


def _input_names(fields: Mapping[str, Any]) -> Iterator[str]:
    """The fields' names, changed only where Keras would refuse them."""
    taken = set(fields)
    for field in fields:
        name = field.replace("/", "_")
        while name != field and name in taken:
            name += "_"
        taken.add(name)
        yield name
