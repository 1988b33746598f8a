"""What the values of each field are like, for ``tfsynth inspect``."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfsynth.columns.block import Column
from tfsynth.formats import tensors
from tfsynth.formats.buffers import Spans
from tfsynth.image_headers import image_format, image_header

_SHORTEST_IMAGE = 8
_MOST_CLASSES = 1000
_LONGEST_CLASS_NAME = 100


@dataclass
class Range:
    """The least and the greatest of the numbers that it was shown."""

    min: Any = None
    max: Any = None

    def add(self, values: np.ndarray) -> None:
        if values.size:
            low, high = values.min().item(), values.max().item()
            self.min = low if self.min is None else min(self.min, low)
            self.max = high if self.max is None else max(self.max, high)

    def __bool__(self) -> bool:
        return self.min is not None


@dataclass
class FieldStatistics:
    """Gathers facts about one field, a block of records at a time."""

    values: Range = field(default_factory=Range)  # or for text, the sizes in bytes
    is_text: bool = False
    lengths: Range = field(default_factory=Range)  # of the first axis that varies
    absent: int = 0  # records without a value; a file does not tell those from empty lists
    nan: int = 0
    classes: Counter[Any] | None = field(default_factory=Counter)  # None if there are too many
    image_formats: Counter[str] = field(default_factory=Counter)
    image_sides: tuple[Range, ...] = field(default_factory=lambda: (Range(), Range(), Range()))
    tensors: set[tuple[str, tuple[int, ...]]] = field(default_factory=set)

    def add(self, column: Column, varying_axis: int | None) -> None:
        values = column.values.ravel()
        if varying_axis is not None:
            self.lengths.add(np.diff(column.splits[varying_axis]))
            self.absent += int((column.counts() == 0).sum())
        self._add_classes(column)
        if values.dtype == object:
            self.is_text = True
            self.values.add(np.fromiter(map(len, values), int, len(values)))
            strings = Spans.of(values.tolist())
            self.add_images(strings)
            self._add_tensors(strings)
            return
        if values.dtype.kind in "fcV":
            values = values.astype(np.float32) if values.dtype.kind == "V" else values
            is_nan = np.isnan(values)
            self.nan += int(is_nan.sum())
            values = values[~is_nan]
        if values.dtype.kind != "c":
            self.values.add(values)

    def _add_classes(self, column: Column) -> None:
        values, kind = column.values.ravel(), column.values.dtype.kind
        if self.classes is None or not len(values):
            return
        plain = len(values) == len(column.values) and len(column.splits) < 2
        if plain and kind in "biu":
            found, counts = np.unique(values, return_counts=True)
            self.classes.update(dict(zip(found[: _MOST_CLASSES + 1].tolist(), counts.tolist())))
        elif plain and kind == "O" and max(map(len, values)) <= _LONGEST_CLASS_NAME:
            self.classes.update(text.decode(errors="backslashreplace") for text in values)
        else:
            self.classes = None
        if len(self.classes or ()) > _MOST_CLASSES:
            self.classes = None

    def add_images(self, files: Spans) -> None:
        """Count those of these strings that are image files."""
        headers = []
        for file in filter(image_format, files[files.lengths > _SHORTEST_IMAGE].to_list()):
            try:
                headers.append(image_header(file))
            except ValueError:
                self.image_formats["damaged"] += 1
        self.image_formats.update(header.format for header in headers)
        for side, sizes in zip(self.image_sides, list(zip(*headers))[1:4]):
            side.add(np.array(sizes))

    def _add_tensors(self, strings: Spans) -> None:
        if found := tensors.parse(strings[strings.lengths > 0]):
            shapes = np.unique(tensors.shapes(found, int(found.ranks.max())), axis=0)
            self.tensors.update((found.type, tuple(shape)) for shape in shapes.tolist())

    def to_json(self) -> dict[str, Any]:
        """The facts that apply to this field."""
        facts: dict[str, Any] = {}
        if self.lengths:
            facts |= {"lengths": vars(self.lengths), "absent": self.absent}
        if self.nan:
            facts["nan"] = self.nan
        # Values that hardly repeat are identifiers or measurements, not classes.
        if self.classes and self.classes.total() >= 1.5 * len(self.classes) and not self.tensors:
            facts["classes"] = dict(sorted(self.classes.items()))
        if self.image_formats:
            sides = zip(("height", "width", "channels"), self.image_sides)
            facts["images"] = {"formats": dict(self.image_formats.most_common())}
            facts["images"] |= {name: vars(side) for name, side in sides if side}
        if tensor := self._common_tensor():
            facts["tensor"] = tensor
        return facts

    def _common_tensor(self) -> dict[str, Any] | None:
        if len({(type, len(shape)) for type, shape in self.tensors}) != 1:
            return None
        types, shapes = zip(*self.tensors)
        sizes = [axis[0] if len(set(axis)) == 1 else -1 for axis in zip(*shapes)]
        return {"type": types[0], "shape": sizes}
