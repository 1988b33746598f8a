"""Panels for records: one for each field, chosen by its type and shape."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.image_headers import JPEG_START, PNG_START
from tfsynth.plotting.panels import Panel, label, whole_ticks
from tfsynth.schema.structure import name_parts

_MOST_CATEGORIES = 20
_MOST_CLASSES_IN_LEGEND = 10
_MOST_CLASSES_IN_PLANE = 64
_MOST_SYMBOLS = 20_000
_PICTURES_PER_SIDE = 4
_PICTURE_SIDE = 96
_MAP_ROWS = 32
_MOST_LINES = 8
_SERIES_SHOWN = 3


def record_panels(batches: list[Any], class_names: Sequence[Any] | None) -> list[Panel]:
    """A panel for each field of some batches."""
    parts = [name_parts(batch)[1] for batch in batches]
    fields = {name: [row for part in parts for row in _rows(part[name])] for name in parts[0]}
    if not all(fields.values()):
        raise ValueError("There are no records to plot.")
    target = next((name for name in ("y", "label", "labels") if name in fields), None)
    classes = None if target is None else _classes(fields[target])
    is_amount = classes is None or (
        class_names is None and len(set(classes)) > _MOST_CLASSES_IN_PLANE
    )
    if target and is_amount and len(fields) == 2 and all(map(_are_numbers, fields.values())):
        (feature,) = fields.keys() - {target}
        return [partial(_regression, {name: fields[name] for name in (feature, target)})]
    if target and classes and class_names is not None and max(classes) < len(class_names):
        classes = [class_names[index] for index in classes]
        fields[target] = [np.array(str(name).encode(), object) for name in classes]
    return [
        partial(_draw, name, rows, None if name == target else classes)
        for name, rows in fields.items()
    ]


def _rows(part: Any) -> list[np.ndarray]:
    if isinstance(part, tf.RaggedTensor):
        while part.ragged_rank > 1:
            part = part.merge_dims(1, 2)
        ends = part.row_splits.numpy()
        values = _plain(part.values)
        return [values[start:stop] for start, stop in itertools.pairwise(ends)]
    array = _plain(part)
    return [array[row, ...] for row in range(len(array))]


def _plain(part: Any) -> np.ndarray:
    """An array of a type that Matplotlib takes, or of bytes."""
    array = np.asarray(part)
    if array.dtype.kind in "OSU":
        text = [item if isinstance(item, bytes) else str(item).encode() for item in array.flat]
        return np.array(text, object).reshape(array.shape)
    if array.dtype.kind in "biu":
        return array.astype(np.uint8) if array.dtype == bool else array
    return array.astype(complex if array.dtype.kind == "c" else float)


def _classes(rows: list[np.ndarray]) -> list[Any] | None:
    """Each record's class, if the field holds class indices or one-hot vectors."""
    if len({row.shape for row in rows}) > 1 or rows[0].dtype.kind in "Oc" or not rows[0].size:
        return None
    y = np.stack(rows).reshape(len(rows), -1)
    if y.shape[1] == 1:
        whole = np.isfinite(y).all() and (y == np.floor(y)).all() and y.min() >= 0
        return [int(value) for value in y[:, 0]] if whole else None
    one_hot = rows[0].ndim == 1 and (np.count_nonzero(y, axis=1) == 1).all() and y.max() == 1
    return y.argmax(axis=1).tolist() if one_hot else None


def _are_numbers(rows: list[np.ndarray]) -> bool:
    return all(row.size == 1 and row.dtype.kind in "fiu" for row in rows)


def _regression(fields: dict[str, list[np.ndarray]], axes: Any) -> None:
    across, up = map(label, fields)
    x, y = ([row.item() for row in rows] for rows in fields.values())
    _scatter(axes, np.array([x, y], float).T, None)
    axes.set(title=f"{up} against {across}", xlabel=across, ylabel=up)


def _draw(name: str, rows: list[np.ndarray], classes: list[Any] | None, axes: Any) -> None:
    axes.set_title(label(name))
    filled, shape = [row for row in rows if row.size], rows[0].shape
    same_shape = all(row.shape == shape for row in rows)
    few_classes = classes if classes and len(set(classes)) <= _MOST_CLASSES_IN_PLANE else None
    if filled and filled[0].dtype.kind == "c":
        _constellation(axes, rows, few_classes)
    elif pictures := _pictures(rows[: _PICTURES_PER_SIDE**2]):
        _montage(axes, pictures, classes)
    elif not filled or (not same_shape and max(row.size for row in rows) > 1):
        _distribution(axes, np.array([len(row) for row in rows]), "length")
    elif filled[0].dtype == object:
        _text(axes, [item for row in filled for item in row.flat])
    elif filled[0].size == 1:
        _distribution(axes, np.concatenate([row.ravel() for row in filled]), "value")
    elif _is_series(rows[0]):
        _lines(axes, rows)
    elif len(shape) > 1 and shape[0] == 1:  # a single step, as of a forecast
        _map(axes, np.stack(rows[:_MAP_ROWS]).reshape(-1, rows[0].size), "channel", "record")
    elif len(shape) > 1:
        _map(axes, rows[0].reshape(shape[0], -1).T, "step of the first record", "channel")
    elif few_classes and _are_points(np.stack(rows), few_classes):
        _scatter(axes, np.stack(rows), few_classes)
        axes.set(xlabel="coordinate 0", ylabel="coordinate 1")
    else:
        _map(axes, np.stack(rows[:_MAP_ROWS]), "position", "record")


def _is_series(record: np.ndarray) -> bool:
    """Whether it has steps of a few measured channels. Bits and ids show better as a heat map."""
    if record.ndim != 2 or record.dtype.kind != "f" or np.isin(record, (0, 1)).all():
        return False
    return len(record) > 1 and record.shape[1] <= _MOST_LINES


def _lines(axes: Any, rows: list[np.ndarray]) -> None:
    """Each channel of the first record, or the only channel of the first few."""
    is_single = rows[0].shape[1] == 1
    lines = np.hstack(rows[:_SERIES_SHOWN]) if is_single else rows[0]
    for number, values in enumerate(lines.T):
        axes.plot(values, label=str(number))
    axes.set(xlabel="step" if is_single else "step of the first record", ylabel="value")
    axes.margins(y=0.25)  # room for the legend
    title = "record" if is_single else "channel"
    axes.legend(title=title, loc="upper center", fontsize=8, title_fontsize=8, ncols=4)
    whole_ticks(axes.xaxis)


def _pictures(rows: list[np.ndarray]) -> list[np.ndarray]:
    """The records as images, or none of them if any is not one."""
    pictures = []
    for row in rows:
        if row.dtype == object and row.size == 1 and row.item().startswith((JPEG_START, PNG_START)):
            try:
                row = tf.io.decode_image(row.item(), channels=3, expand_animations=False).numpy()
            except tf.errors.InvalidArgumentError:
                return []
        if row.ndim == 2 and row.shape[0] == row.shape[1] >= 8:
            row = row[..., None]
        if row.dtype == object or row.ndim != 3 or row.shape[2] > 4 or min(row.shape[:2]) < 4:
            return []
        pictures.append(row)
    return pictures


def _montage(axes: Any, pictures: list[np.ndarray], classes: list[Any] | None) -> None:
    finite = np.concatenate([picture[np.isfinite(picture)] for picture in pictures] + [[0, 1]])
    low, high = finite.min(), finite.max()
    if pictures[0].dtype == np.uint8 and high > 1:
        high = 255
    for position, picture in enumerate(pictures):
        row, column = divmod(position, _PICTURES_PER_SIDE)
        stride = math.ceil(max(picture.shape[:2]) / _PICTURE_SIDE)
        channels = [0, 1, 2] if picture.shape[2] >= 3 else [0, 0, 0]
        pixels = np.nan_to_num((picture[::stride, ::stride, channels] - low) / (high - low))
        width, height = 0.94 * np.array(picture.shape[1::-1]) / max(picture.shape[:2])
        axes.imshow(pixels.clip(0, 1), extent=(column, column + width, row + height, row))
        if classes:
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            axes.text(
                column + 0.04, row + 0.04, label(classes[position]), va="top", size=8, bbox=box
            )
    rows = math.ceil(len(pictures) / _PICTURES_PER_SIDE)
    axes.set(xlim=(0, min(len(pictures), _PICTURES_PER_SIDE)), ylim=(rows, 0))
    axes.set_axis_off()


def _distribution(axes: Any, values: np.ndarray, what: str) -> None:
    finite = values[np.isfinite(values)].astype(float)
    distinct, counts = np.unique(finite, return_counts=True)
    span = np.ptp(distinct) if finite.size else 0
    if span < 2 * _MOST_CATEGORIES and (distinct == np.floor(distinct)).all():
        axes.bar(distinct, counts)
        whole_ticks(axes.xaxis)
    else:
        axes.hist(finite, bins=np.linspace(distinct[0], distinct[-1], 31) if span else 1)
    left_out = len(values) - len(finite)
    axes.set(xlabel=f"{what} ({left_out:,} not finite)" if left_out else what, ylabel="records")
    whole_ticks(axes.yaxis)


def _text(axes: Any, items: list[bytes]) -> None:
    counts = Counter(items)
    if len(counts) > _MOST_CATEGORIES or max(map(len, counts)) > 200:
        _distribution(axes, np.array([len(item) for item in items]), "length in bytes")
        return
    values, heights = zip(*sorted(counts.items()))
    axes.barh(range(len(values)), heights, tick_label=[label(value) for value in values])
    axes.invert_yaxis()
    axes.set_xlabel("count")
    whole_ticks(axes.xaxis)


def _are_points(x: np.ndarray, classes: list[Any]) -> bool:
    """Whether vectors show better as points than as rows of a heat map, as bits and ids do."""
    varied = len(np.unique(x)) > _MOST_CATEGORIES
    if x.shape[1] == 2:
        return varied or not np.isin(x, (0, 1)).all()
    return varied and len(set(classes)) <= _MOST_CLASSES_IN_LEGEND


def _constellation(axes: Any, rows: list[np.ndarray], classes: list[Any] | None) -> None:
    """Complex values as points, in the colours of their records' classes."""
    symbols = np.concatenate([row.ravel() for row in rows])
    owners = np.repeat(np.arange(len(rows)), [row.size for row in rows])
    # Every n-th symbol could be the same place in each record, such as a pilot.
    shown = np.sort(np.random.default_rng(0).permutation(len(symbols))[:_MOST_SYMBOLS])
    points = np.stack([symbols.real, symbols.imag], axis=1)[shown]
    _scatter(axes, points, classes and [classes[owner] for owner in owners[shown]])
    axes.set(xlabel="in-phase (real)", ylabel="quadrature (imaginary)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.grid(alpha=0.3)


def _scatter(axes: Any, x: np.ndarray, classes: list[Any] | None) -> None:
    """Points by class. Too many classes for a legend are named where their points are."""
    if not classes:
        axes.scatter(x[:, 0], x[:, 1], s=10, alpha=0.7)
        return
    names = sorted(set(classes))
    for name in names:
        points = x[[own == name for own in classes]]
        axes.scatter(points[:, 0], points[:, 1], s=10, alpha=0.7, label=label(name))
        if len(names) > _MOST_CLASSES_IN_LEGEND:
            center = np.median(points[:, :2], axis=0)
            axes.annotate(label(name), center, xytext=(3, 3), textcoords="offset points", size=8)
    if len(names) > _MOST_CLASSES_IN_LEGEND:
        axes.set_aspect("equal", adjustable="datalim")
        axes.margins(0.08)
    else:
        axes.legend(title="class", fontsize=8, title_fontsize=8, ncols=1 if len(names) <= 5 else 2)


def _map(axes: Any, values: np.ndarray, across: str, down: str) -> None:
    image = axes.imshow(values, aspect="auto", interpolation="nearest")
    axes.figure.colorbar(image)
    axes.set(xlabel=across, ylabel=down)
    whole_ticks(axes.xaxis, axes.yaxis)
