"""The stand-in for the MindFormers script that writes mock MindRecord files."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import tfsynth
from tfsynth import arguments
from tfsynth.adapters.blocks import StreamBlocks, block_records
from tfsynth.columns.block import Block, Column
from tfsynth.columns.field import StoredField
from tfsynth.formats.layout import Layout

_INTEGER_LIMIT = 1024
# How many of the generator's 32-bit words NumPy uses for one value of each of the script's types.
_WORDS = {"uint8": 1, "int32": 1, "int64": 1, "float16": 2, "float32": 2, "float64": 2}


def generate_mindrecord_file(
    seq_length: int = 128,
    batch_size: int = 1,
    train_steps: int = 1000,
    dataset_path: Any = None,
    data_schema: Any = None,
) -> None:
    """Write ``batch_size * train_steps`` rows as MindRecord, with the script's own values.

    They are the draws of ``np.random.RandomState(0)``, row by row and field by field:
    ``randint(0, 1024, shape)`` for integers, and ``rand(*shape)`` for floats. NumPy's global
    generator is not touched. An existing file is replaced.

    Args:
        seq_length: The length that -1 stands for in a shape.
        batch_size: Rows in a training step.
        train_steps: The number of steps.
        dataset_path: The file to write. It is required.
        data_schema: A dict with a "type" and a "shape" for each field. It is required. A schema
            that the script cannot fill, such as one with text or with ``low`` and ``high``, gets
            the values of ``tfsynth.FromSchema``.

    Example:
        >>> schema = {"input_ids": {"type": "int32", "shape": [-1]}}
        >>> generate_mindrecord_file(4, 2, 5, "mock.mindrecord", schema)
        >>> next(iter(tfsynth.read("mock.mindrecord")))["input_ids"][0].numpy().tolist()
        [684, 559, 629, 192]
    """
    if not dataset_path or not data_schema:
        lacking = "data_schema" if dataset_path else "dataset_path"
        raise ValueError(f"generate_mindrecord_file needs {lacking}; it has no default.")
    size = arguments.positive(batch_size=batch_size) * arguments.positive(train_steps=train_steps)
    source = tfsynth.FromSchema(data_schema, seq_length=seq_length, size=size)  # checks the schema
    data: Any = source
    if isinstance(data_schema, Mapping) and all(map(_script_fills, data_schema.values())):
        fields = {name: _stored(field, source.seq_length) for name, field in data_schema.items()}
        data = StreamBlocks(Layout.flat(fields), _blocks(fields, size), lambda: size)
    tfsynth.write_mindrecord(data, dataset_path, overwrite=True, manifest=False)


def _script_fills(field: Any) -> bool:
    return (
        isinstance(field, Mapping)
        and field.keys() <= {"type", "shape"}
        and field.get("type") in _WORDS
        and all(isinstance(size, int | np.integer) for size in field.get("shape", ()))
    )


def _stored(field: Mapping[str, Any], seq_length: int) -> StoredField:
    shape = tuple(seq_length if size == -1 else int(size) for size in field.get("shape", ()))
    return StoredField(field["type"], shape)


def _blocks(fields: dict[str, StoredField], count: int) -> Iterator[Block]:
    """Many rows at once, from the same words that the script's many small draws would use."""
    ends = np.cumsum([_WORDS[field.type] * math.prod(field.shape) for field in fields.values()])
    generator, step = np.random.RandomState(0), block_records(4 * int(ends[-1]))
    for start in range(0, count, step):
        words = generator.randint(2**32, size=(min(step, count - start), ends[-1]), dtype=np.uint32)
        parts = np.split(words, ends[:-1], axis=1)
        yield {name: Column(_values(part, fields[name])) for name, part in zip(fields, parts)}


def _values(words: np.ndarray, field: StoredField) -> np.ndarray:
    """What ``randint`` and ``rand`` make of ``words``. NumPy promises never to change that."""
    if _WORDS[field.type] == 1:
        values = words & (_INTEGER_LIMIT - 1)
    else:  # 27 and 26 bits make the 53 of a double
        values = ((words[:, 0::2] >> 5) * 2.0**26 + (words[:, 1::2] >> 6)) / 2.0**53
    return values.astype(field.type).reshape(len(words), *field.shape)
