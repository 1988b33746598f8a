"""``train_softmax``: from a stream of batches to a scored Keras model."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfsynth.adapters import Adapter, adapt
from tfsynth.arguments import flag, integer, positive, real
from tfsynth.display import progress_bar
from tfsynth.errors import warn
from tfsynth.softmax.model import in_float32, keras_model
from tfsynth.softmax.objective import Linear, cross_entropy
from tfsynth.softmax.records import MOST_CLASSES, Chunk, Joiner, LabelCounts
from tfsynth.softmax.result import SoftmaxResult
from tfsynth.softmax.run import runs
from tfsynth.softmax.solvers import AveragedLBFGS, GradientDescent
from tfsynth.sources.info import info_of
from tfsynth.training.validation import check_other_records, check_same_meaning

_HISTORY_POINTS = 1000


def train_softmax(
    data: Any,
    *,
    validation: Any = None,
    epochs: int = 1,
    steps: int | None = None,
    learning_rate: float | None = None,
    standardize: bool = True,
    l2: float | None = None,
    classes: int | None = None,
    progress: bool | None = None,
) -> SoftmaxResult:
    """Train a linear classifier on batches of ``(x, y)``, in bounded memory.

    Args:
        data: A Dataset, Source, Sequence, tuple of arrays or iterable of batches. ``x`` is
            flattened, and a dict joined in the order of its sorted keys. ``y`` holds class
            indices or one-hot vectors. A third part weights each record's loss; only the
            weights' ratios matter.
        validation: Data to score the model on. Without it, one more pass over ``data``.
        epochs: Passes over ``data``.
        steps: Batches in an epoch, in place of one pass; ``data`` starts again when it ends.
        learning_rate: Makes it plain SGD, one step per batch. None needs no tuning.
        standardize: Scale each feature to mean 0 and variance 1. The model takes raw
            features either way.
        l2: Adds ``l2 / 2`` times the squared weights (of the scaled features, and not the
            bias) to the mean loss. For n rows, scikit-learn's ``C`` is ``1 / (l2 * n)``.
            None picks what ``C=1`` gives, or 0 with a ``learning_rate``.
        classes: The number of classes, if ``data`` may not show them all.
        progress: Whether to show a progress bar. None shows it to a person, on slow work.

    Returns:
        A ``SoftmaxResult``, with the Keras model and its scores.

    Raises:
        ValueError: If a feature or the loss is not finite, if a label is not a class, if
            ``validation`` has other classes or columns, or if the order of ``data`` would spoil
            the model.

    >>> result = train_softmax(([[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1]))
    >>> result.accuracy, result.majority
    (1.0, 0.5)
    """
    epochs, standardize = positive(epochs=epochs), flag(standardize=standardize)
    l2 = None if l2 is None else real(0, l2=l2)
    steps = None if steps is None else positive(steps=steps)
    classes = None if classes is None else integer(2, MOST_CLASSES, classes=classes)
    if learning_rate is not None and real(0, learning_rate=learning_rate) == 0:
        raise ValueError("learning_rate must be above 0; leave it out to have the steps chosen.")
    training = adapt(data, "data")
    held_out = None if validation is None else adapt(validation, "validation")
    _check_lengths(training, held_out, epochs, steps)
    if held_out:
        check_same_meaning(data, validation, "validation")
        check_other_records(data, validation, "validation", epochs, steps)
    names = tuple(info_of(data).class_names or ())

    joiner, labels, history = Joiner(), LabelCounts("data"), _History()
    passes = (training.take(steps) if steps else training.batches() for _ in range(epochs))
    length = steps or training.num_batches
    solver: AveragedLBFGS | GradientDescent | None = None
    with (
        progress_bar(progress, length and length * epochs, "Training", "batches") as bar,
        np.errstate(over="ignore", invalid="ignore"),  # A loss that is not finite raises below.
    ):
        batches = _shown(itertools.chain.from_iterable(passes), bar)
        is_exact = learning_rate is None
        chunks = joiner.chunks(batches, "data", whole=not is_exact)
        for run in runs(map(labels.add, chunks)):
            classes = classes or max(labels.widths or [2, len(names), len(labels.counts)])
            labels.check(classes)
            if not run.weight:
                continue
            if solver is None:
                joiner.check_rounding(run.mean, run.variance, run.records)
                if learning_rate is None:
                    solver = AveragedLBFGS(classes, standardize)
                else:
                    solver = GradientDescent(classes, standardize, float(learning_rate))
                if l2 is None and is_exact:
                    passes_made = max(1, joiner.batches / (training.num_batches or math.inf))
                    l2 = _default_l2(run.records / passes_made, classes)
                if run.next_chunk is not None and is_exact:
                    is_exact = False
                    _warn_if_wide(run.records, len(run.mean))
            if learning_rate is None:
                labels.check_parts(run.class_counts)
            else:
                labels.check_shuffled()
            for loss in solver.fit(run, l2 or 0.0):
                history.add(_finite(loss, f"at step {history.steps + 1:,}"))
                bar.set_postfix(step=history.steps, refresh=False)
                bar.update(0)
        if solver is None or classes is None:
            raise ValueError("data gave only empty batches, or only sample weights of 0.")

        linear = in_float32(solver.linear)
        scored = held_out or training
        may_be_endless = scored.endless or (scored.num_batches is None and not held_out)
        batches = scored.take(steps) if steps and may_be_endless else scored.batches()
        loss, confusion = _evaluate(linear, joiner.chunks(batches, scored.name), scored.name)

    total = int(confusion.sum())
    return SoftmaxResult(
        model=keras_model(linear, joiner.structure, joiner.shapes),
        accuracy=int(confusion.trace()) / total,
        loss=_finite(loss, "after training"),
        majority=int(confusion.sum(axis=1).max()) / total,
        confusion=confusion,
        history=history.points(),
        evaluated_on="validation" if held_out else "training",
        class_names=names if len(names) == classes else tuple(range(classes)),
        encoder=getattr(data, "encoder", None),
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
    training: Adapter, held_out: Adapter | None, epochs: int, steps: int | None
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


def _shown(batches: Iterable[Any], bar: Any) -> Iterator[Any]:
    for batch in batches:
        yield batch
        bar.update()


def _default_l2(records: float, classes: int) -> float:
    """The penalty of scikit-learn's ``C=1``. For two classes it has one logit, and we have two."""
    return (2 if classes == 2 else 1) / records


def _warn_if_wide(records: int, features: int) -> None:
    if records < 10 * features:
        warn(
            f"data is fitted in parts of {records:,} records, which are few for {features:,} "
            "features, so the model may score below an exact fit. Use fewer features, or SGD "
            "with a learning_rate and several epochs."
        )


def _finite(loss: float, when: str) -> float:
    if not math.isfinite(loss):
        raise ValueError(
            f"The loss is not finite {when}. Lower learning_rate or leave it out, and keep "
            "standardize=True."
        )
    return loss


def _evaluate(linear: Linear, chunks: Iterable[Chunk], name: str) -> tuple[float, np.ndarray]:
    """The mean loss and the confusion table, by the model's own float32 arithmetic."""
    classes, labels = len(linear.bias), LabelCounts(name)
    loss, weight, confusion = 0.0, 0.0, np.zeros((classes, classes), np.int64)
    for chunk in map(labels.add, chunks):
        labels.check(classes)
        np.subtract(chunk.x, linear.center, out=chunk.x)
        part, _, logits = cross_entropy(linear, chunk)
        loss, weight = loss + part, weight + float(chunk.weights.sum())
        np.add.at(confusion, (chunk.labels, logits.argmax(axis=0)), 1)
    if not weight:
        raise ValueError(f"{name} gave only empty batches, or only sample weights of 0.")
    return loss / weight, confusion
