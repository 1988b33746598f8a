"""A table's label column, and its classes."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfsynth.tables import columns
from tfsynth.tables.backends.base import Table
from tfsynth.tables.backends.csv.cells import MISSING_WORDS

_MOST_CLASSES = 1 << 20
# "None" is more often a true class, as in a column of disorders.
_GAPS = {*MISSING_WORDS, "?"} - {"None"}


class Label:
    """Reads the label of each row. If ``has_classes``, that is an index into ``class_names``.

    Those are the ``known`` ones, or else all that ``note`` has seen by the time of ``settle``.
    """

    def __init__(self, table: Table, name: str, one_hot: bool, known: Sequence[Any] | None) -> None:
        table.require_readable([name])
        self._table, self.name, self._type = table, name, _label_type(table, name)
        self.has_classes = one_hot or known is not None or columns.is_text(self._type)
        self.class_names = None if known is None else list(known)
        self.dtype = np.int64 if self.has_classes else self._type.to_pandas_dtype()
        self._seen: set[Any] = set()
        self._index = {columns.category_name(name): at for at, name in enumerate(known or ())}
        self._classes: pa.Array | None = None

    @property
    def lacks_classes(self) -> bool:
        """Whether the classes have yet to be found in the table."""
        return self.has_classes and not self.class_names

    def cells(self, part: pa.Table) -> pa.Array:
        """The column in its final type, with null for whatever is no label."""
        labels = part[self.name].combine_chunks()
        if pa.types.is_dictionary(labels.type):
            labels = labels.dictionary_decode()
        if pa.types.is_floating(self._type):
            with np.errstate(over="ignore"):
                values = columns.numbers(part[self.name]).astype(np.float32)
            return pa.array(values, mask=~np.isfinite(values))
        labels = labels.cast(self._type)
        if columns.is_text(self._type):
            return pc.if_else(pc.equal(pc.binary_length(labels), 0), None, labels)
        return labels

    def note(self, cells: pa.Array) -> None:
        """Count these among the classes."""
        self._seen.update(cells.unique().drop_null().to_pylist())
        fraction = pa.types.is_floating(self._type) and next(
            (value for value in self._seen if not value.is_integer()), None
        )
        if fraction or len(self._seen) > _MOST_CLASSES:
            holds = f"fractions such as {fraction:g}" if fraction else "over a million values"
            raise ValueError(
                f"{self._table.name}: the label {self.name!r} holds {holds}, so it names no "
                "classes. Name another column with label=."
            )

    def settle(self) -> None:
        """Make the values that were seen the classes."""
        names = sorted(self._seen)
        self._classes = pa.array(names, self._type)
        self.class_names = list(map(int, names)) if pa.types.is_floating(self._type) else names

    def indices(self, cells: pa.Array) -> np.ndarray:
        """Each cell's class, or -1 if it is none of them."""
        if self._classes is not None:
            return pc.index_in(cells, self._classes).cast(pa.int64()).fill_null(-1).to_numpy()
        # Another table may give the same classes another type.
        names, index = columns.as_categories(pa.chunked_array([cells]))
        return np.array([self._index.get(name, -1) for name in names], np.int64)[index]

    def gap_as_class(self) -> str | None:
        """The error for a class that is spelled like an empty cell, if there is one."""
        gaps = [name for name in self.class_names or () if str(name).strip() in _GAPS]
        if not gaps or self.name in self._table.declared_text:
            return None
        return (
            f"{self._table.name}: the label {self.name!r} has the class {gaps[0]!r}, which often "
            "marks an empty cell. If it does, make it a null, for a CSV file with "
            f"tfsynth.CSV(path, missing_values=[{gaps[0]!r}]); then missing='drop' or 'mean' skips "
            "those rows. If it is a class, pass allow_na_class=True."
        )

    def doubts(self) -> Iterator[str]:
        """Warnings about classes that may be meant as one."""
        names = [name for name in self.class_names or () if isinstance(name, str)]
        start = f"{self._table.name}: the label {self.name!r} has"
        first: dict[str, str] = {}
        for name in names:
            other = first.setdefault(plain_spelling(name), name)
            if other != name:
                pair = f"{other!r} and {name!r}"
                if unicodedata.normalize("NFKC", name) == unicodedata.normalize("NFKC", other):
                    pair += f" ({other!a} and {name!a})"
                yield (
                    f"{start} the classes {pair}, which differ only in case, spaces or Unicode "
                    "form. If they are one class, spell them alike in the table."
                )
                return


def plain_spelling(name: str) -> str:
    """Equal for names that differ only in case, outer spaces or Unicode form."""
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _label_type(table: Table, label: str) -> pa.DataType:
    kind = columns.plain(table.schema.field(label).type)
    if columns.is_text(kind):
        return pa.large_binary() if "binary" in str(kind) else pa.large_string()
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pa.float32()
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return pa.int64()
    raise ValueError(
        f"{table.name}: the label {label!r} is {columns.describe(kind)}, not numbers or text. Name "
        "another column with label=, or pass label=None or a transform."
    )
