"""The stand-in for the MindFormers script that writes mock MindRecord files."""

from typing import Any

import tfsynth
from tfsynth import arguments


def generate_mindrecord_file(
    seq_length: int = 128,
    batch_size: int = 1,
    train_steps: int = 1000,
    dataset_path: Any = None,
    data_schema: Any = None,
) -> None:
    """Write ``batch_size * train_steps`` rows of a schema, with seed 0, as MindRecord.

    >>> schema = {"input_ids": {"type": "int32", "shape": [-1]}}
    >>> generate_mindrecord_file(8, 2, 5, "mock.mindrecord", schema)
    >>> tfsynth.inspect("mock.mindrecord").records
    10
    """
    if not dataset_path or not data_schema:
        lacking = "data_schema" if dataset_path else "dataset_path"
        raise ValueError(f"generate_mindrecord_file needs {lacking}; it has no default.")
    size = arguments.positive(batch_size=batch_size) * arguments.positive(train_steps=train_steps)
    source = tfsynth.FromSchema(data_schema, seq_length=seq_length, size=size)
    tfsynth.write_mindrecord(source, dataset_path, overwrite=True, manifest=False)
