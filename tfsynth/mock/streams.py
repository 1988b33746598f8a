"""A bounded sample of a Dataset, a Sequence or arrays."""

from typing import Any

from tfsynth.adapters import adapt
from tfsynth.adapters.payloads import are_examples
from tfsynth.adapters.structure import batch_length
from tfsynth.mock.likeness import Likeness
from tfsynth.mock.observed import Observed
from tfsynth.mock.records import describe_records
from tfsynth.schema.structure import name_parts
from tfsynth.sources.info import info_of

SAMPLE_RECORDS = 1000
_SAMPLE_BYTES = 32 << 20


def sample_bytes(records: int) -> int:
    """The most that a sample may hold. Whoever asks for more records gets more bytes too."""
    return _SAMPLE_BYTES * max(records, SAMPLE_RECORDS) // SAMPLE_RECORDS


def data_likeness(data: Any, records: int, batched: bool | None) -> Likeness:
    """Describes the first ``records`` records, or fewer if they are large."""
    parts: dict[str, list[Observed]] = {}
    layout, count, held = None, 0, 0
    for batch in adapt(data, "thing", batched).head(records):
        layout, leaves = name_parts(batch)
        for name, leaf in leaves.items():
            column = Observed.of(leaf)
            parts.setdefault(name, []).append(column)
            held += column.nbytes
        count += batch_length(batch)
        if held >= sample_bytes(records):
            break
    if not count:
        raise ValueError("There are no records to imitate: the data is empty.")
    columns = {name: Observed.joined(columns) for name, columns in parts.items()}
    lone = columns["x"] if layout == "x" else None
    if lone and lone.type == "bytes" and not lone.shape and are_examples(lone.values.tolist()):
        raise ValueError(
            "This data holds serialized Examples. Pass the path of their file, or parse them first."
        )
    return Likeness(describe_records(columns), layout, payload=info_of(data).payload)
