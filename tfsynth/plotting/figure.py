"""``plot``: chooses the picture that suits a thing."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfsynth.adapters import adapt
from tfsynth.adapters.structure import batch_length, first_rows
from tfsynth.arguments import positive
from tfsynth.channels import ErrorRates
from tfsynth.extras import require
from tfsynth.files import FileSet, preview
from tfsynth.plotting.records import record_panels
from tfsynth.plotting.results import error_rate_panels, profile_panels, softmax_panels
from tfsynth.softmax import SoftmaxResult
from tfsynth.training import InputProfile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS = 12
_MOST_VALUES = 8_000_000


def plot(thing: Any, *, records: int = 500) -> "Figure":
    """Draw records, a training result or error rates, and return the Matplotlib figure.

    Args:
        thing: A Source, Dataset, Sequence, tuple of arrays, record file path or ``FileSet``;
            a ``SoftmaxResult``; an input profile; or ``ErrorRates``, alone or in a dict by name.
        records: The most records to look at, from the start. Large records get fewer.

    Returns:
        The figure. Complex values, and points in the plane by class, are drawn as a constellation.

    Example:
        >>> import tfsynth
        >>> plot(tfsynth.Gaussian(2, 3, separation=3)).savefig("classes.png")
    """
    pyplot = require("matplotlib.pyplot", "plot", "Plotting")
    records = positive(records=records)
    if isinstance(thing, ErrorRates):
        thing = {"": thing}
    if isinstance(thing, SoftmaxResult):
        panels = softmax_panels(thing)
    elif isinstance(thing, InputProfile):
        panels = profile_panels(thing)
    elif isinstance(thing, Mapping) and {type(value) for value in thing.values()} == {ErrorRates}:
        panels = error_rate_panels(thing)
    else:
        panels = record_panels(_first_records(thing, records), getattr(thing, "class_names", None))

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


def _first_records(thing: Any, count: int) -> list[Any]:
    """Batches that hold the first ``count`` records, or as many as are quick to draw."""
    if isinstance(thing, FileSet | str | os.PathLike) or _is_list_of_paths(thing):
        fitting = max(1, _MOST_VALUES // _values(preview(thing, records=1)[1]))
        return [preview(thing, records=min(count, fitting))[1]]
    if not isinstance(thing, Iterable):
        raise TypeError(
            f"Cannot plot a {type(thing).__name__}. Pass a Source, a Dataset, a tuple of arrays, "
            "the path of record files, a SoftmaxResult, an InputProfile or ErrorRates."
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
