"""Record files as a table, so that their text fields can be encoded as a table's columns are."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfsynth.tables.backends.base import Table


class RecordsTable(Table):
    """The rows of a Dataset whose batches are dicts of fields, the same on every pass.

    A ragged field with at most one value in each record is a column with empty cells. Opening
    reads the records once, to find that out, to count them, and to tell text from bytes.
    """

    def __init__(self, name: str, dataset: tf.data.Dataset) -> None:
        self._dataset, self._length = dataset, 0
        self._lists: set[str] = set()
        self._binary: set[str] = set()
        for batch in dataset:
            for field, values in batch.items():
                if isinstance(values, tf.RaggedTensor):
                    if values.ragged_rank > 1 or np.diff(values.row_splits).max() > 1:
                        self._lists.add(field)
                    values = values.flat_values
                if values.dtype == tf.string and not _is_utf8(values.numpy().ravel()):
                    self._binary.add(field)
            self._length += tf.nest.flatten(batch)[0].shape[0]
        types = {field: self._type(field, spec) for field, spec in dataset.element_spec.items()}
        super().__init__(name, pa.schema(types))

    def __len__(self) -> int:
        return self._length

    def scan(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for batch in self._dataset:
            yield pa.table({name: self._cells(name, batch[name]) for name in columns})

    def _type(self, name: str, spec: Any) -> pa.DataType:
        if spec.dtype == tf.string:
            kind = pa.large_binary() if name in self._binary else pa.large_string()
        else:
            kind = pa.bool_() if spec.dtype.is_bool else pa.from_numpy_dtype(_plain(spec.dtype))
        if name in self._lists:
            return pa.list_(kind)
        size = math.prod(spec.shape[2 if isinstance(spec, tf.RaggedTensorSpec) else 1 :])
        return kind if size == 1 else pa.list_(kind, size)

    def _cells(self, name: str, values: Any) -> pa.Array:
        kind, is_ragged = self.schema.field(name).type, isinstance(values, tf.RaggedTensor)
        flat = (values.flat_values if is_ragged else values).numpy().ravel()
        flat = flat.astype(_plain(values.dtype), copy=False)
        if pa.types.is_fixed_size_list(kind):
            cells = pa.FixedSizeListArray.from_arrays(pa.array(flat, kind.value_type), type=kind)
        else:
            cells = pa.array(flat, kind)
        if not is_ragged:
            return cells
        edges = values.row_splits.numpy()
        return cells.take(pa.array(edges[:-1], mask=np.diff(edges) == 0))


def _plain(dtype: tf.DType) -> Any:
    return np.float32 if dtype in (tf.float16, tf.bfloat16) else dtype.as_numpy_dtype


def _is_utf8(texts: np.ndarray) -> bool:
    try:
        pa.array(texts, pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True
