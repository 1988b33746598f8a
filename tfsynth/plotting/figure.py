"""``plot``: chooses the picture that suits a thing."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from tfsynth.adapters import adapt
from tfsynth.adapters.structure import batch_length, first_rows
from tfsynth.arguments import positive
from tfsynth.channels import ErrorRates
from tfsynth.comparison import Comparison
from tfsynth.extras import require
from tfsynth.files import FileSet, preview
from tfsynth.plotting.comparison import comparison_panels
from tfsynth.plotting.history import history_panels
from tfsynth.plotting.panels import Panel
from tfsynth.plotting.records import record_panels
from tfsynth.plotting.results import error_rate_panels, profile_panels, softmax_panels
from tfsynth.softmax import SoftmaxResult
from tfsynth.training import InputProfile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS = 12
_MOST_VALUES = 8_000_000


def plot(
    thing: Any, *, records: int = 500, ax: Any = None, baseline: Any = None, theory: Any = None
) -> "Figure":
    """Draw records, a training result or error rates, and return the Matplotlib figure.

    Args:
        thing: A Source, Dataset, Sequence, tuple of arrays, record file path or ``FileSet``; a
            Keras ``History``; a ``SoftmaxResult``; a ``Comparison``; an input profile; or
            ``ErrorRates``, alone or in a dict by name.
        records: The most records to look at, from the start. Large records get fewer.
        ax: Matplotlib axes to draw the first panel on, or a list of them for the first panels.
        baseline: For a ``History``, the source or the ``Baseline`` whose ``chance`` and ``best``
            become lines. After ``tfsynth.fit``, the default is the source that it trained on.
        theory: For error rates, a function from Eb/N0 in dB to the rate, or a dict of them by name.

    Returns:
        The figure.

    Example:
        >>> import tfsynth
        >>> plot(tfsynth.Gaussian(2, 3, separation=3)).savefig("classes.png")
    """
    pyplot = require("matplotlib.pyplot", "plot", "Plotting")
    given = None if ax is None else list(np.ravel(ax))
    if given is not None and not (given and all(isinstance(each, pyplot.Axes) for each in given)):
        raise TypeError(f"ax must be Matplotlib axes or a list of them, got {ax!r}.")
    panels = _panels(thing, positive(records=records), baseline, theory)
    if given is not None:
        for draw, axes in zip(panels, given):
            draw(axes)
        return given[0].figure

    shown = panels[:_MOST_PANELS]
    columns = min(len(shown), 3)
    rows = math.ceil(len(shown) / columns)
    size = (5.5, 4.0) if len(shown) == 1 else (4.0 * columns, 3.2 * rows)
    figure = pyplot.figure(figsize=size, layout="constrained")
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)  # a notebook shows the returned figure, and would show it twice
    for position, draw in enumerate(shown, start=1):
        draw(figure.add_subplot(rows, columns, position))
    if len(panels) > len(shown):
        figure.suptitle(f"The first {len(shown)} of {len(panels)} fields")
    return figure


def _panels(thing: Any, records: int, baseline: Any, theory: Any) -> list[Panel]:
    if isinstance(thing, ErrorRates):
        thing = {"": thing}
    is_history = isinstance(thing, keras.callbacks.History)
    are_rates = isinstance(thing, Mapping) and set(map(type, thing.values())) == {ErrorRates}
    if baseline is not None and not is_history:
        raise ValueError("baseline= is for a Keras History; leave it out.")
    if theory is not None and not are_rates:
        raise ValueError("theory= is for error rates; leave it out.")
    if is_history:
        return history_panels(thing, baseline)
    if are_rates:
        return error_rate_panels(thing, theory)
    if isinstance(thing, SoftmaxResult):
        return softmax_panels(thing)
    if isinstance(thing, Comparison):
        return comparison_panels(thing)
    if isinstance(thing, InputProfile):
        return profile_panels(thing)
    return record_panels(_first_records(thing, records), getattr(thing, "class_names", None))


def _first_records(thing: Any, count: int) -> list[Any]:
    """Batches that hold the first ``count`` records, or as many as are quick to draw."""
    if isinstance(thing, FileSet | str | os.PathLike) or _is_list_of_paths(thing):
        fitting = max(1, _MOST_VALUES // _values(preview(thing, records=1)[1]))
        return [preview(thing, records=min(count, fitting))[1]]
    if not isinstance(thing, Iterable):
        raise TypeError(
            f"Cannot plot a {type(thing).__name__}. Pass a Source, a Dataset, a tuple of arrays, "
            "the path of record files, a History, a SoftmaxResult, an InputProfile or ErrorRates."
        )
    batches, room = [], _MOST_VALUES
    for batch in adapt(thing, "thing").head(count):
        fitting = max(1, batch_length(batch) * room // _values(batch))
        batches.append(first_rows(batch, fitting))
        room -= _values(batch)
        if room <= 0:
            break
    if not batches:
        raise ValueError("There are no records to plot.")
    return batches


def _is_list_of_paths(thing: Any) -> bool:
    return isinstance(thing, list) and bool(thing) and isinstance(thing[0], str | os.PathLike)


def _values(batch: Any) -> int:
    """How many values a batch holds, and at least 1."""
    parts = tf.nest.flatten(batch)
    if any(isinstance(part, tf.SparseTensor) for part in parts):
        raise TypeError("Cannot plot sparse fields; map them through tf.sparse.to_dense first.")
    return max(1, sum(math.prod(getattr(part, "flat_values", part).shape) for part in parts))
