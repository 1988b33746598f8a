"""A ``Dataset`` of Hugging Face."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tfsynth.adapters.frames import hugging_face_parts
from tfsynth.columns.arrow import flattened
from tfsynth.tables.backends.base import Table, selected, stored_columns


class HuggingFaceTable(Table):
    """Its rows as they are stored, in the order that ``shuffle`` or ``select`` gave them."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        super().__init__(
            "The dataset", flattened(dataset.features.arrow_schema.empty_table()).schema
        )

    def __len__(self) -> int:
        return len(self._dataset)

    def scan(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        chosen = self._dataset.select_columns(stored_columns(self._dataset.column_names, columns))
        return (selected(part, self.schema, columns) for part in hugging_face_parts(chosen))

    def snapshot(self) -> dict[str, Any]:
        return {"table": self._dataset}
