"""A short cut for Examples that list their features in one order, though each may lack some.

A cursor in each record moves past one key after another, so no key has to be looked up.
"""

import graphlib
import itertools

import numpy as np

from tfsynth.formats.buffers import Spans, windows
from tfsynth.formats.errors import BadRecords
from tfsynth.formats.protobuf import varints
from tfsynth.formats.protobuf.wire import Nodes

_FEWEST_RECORDS, _SAMPLE, _ATTEMPTS = 512, 16, 3
_FIELD_1, _FIELD_2 = 0x0A, 0x12
_WORD = 8


def features_by_key(payloads: Spans) -> dict[str, Nodes] | None:
    """Each key's Feature in the records that have it, or None if they need the general parser."""
    if len(payloads) < _FEWEST_RECORDS or not payloads.lengths.all():
        return None
    array, ends = np.frombuffer(payloads.data, np.uint8), payloads.starts + payloads.lengths
    sizes, starts = varints.read(array, payloads.starts + 1)
    if (array.take(payloads.starts, mode="clip") != _FIELD_1).any() or (
        starts + sizes != ends
    ).any():
        return None
    sample = np.arange(_SAMPLE)
    for _ in range(_ATTEMPTS):
        if not (keys := _key_order(payloads[sample])):
            break
        found, cursors = {}, starts.copy()
        for key in keys:
            found[key] = _passed(payloads.data, key.encode(), cursors, ends)
        if not len(stuck := np.flatnonzero(cursors != ends)):
            return found
        if stuck[0] in sample:
            break
        sample = np.append(sample, stuck[:_SAMPLE])
    return None


def _key_order(payloads: Spans) -> list[str]:
    """An order that the keys of all these records follow, if there is one."""
    try:
        features = dict(Nodes.of(payloads).children().children().field(1).by_key())
    except BadRecords:
        return []
    entries = sorted(
        (record, start, key)
        for key, nodes in features.items()
        for record, start in zip(nodes.records.tolist(), nodes.spans.starts.tolist())
    )
    pairs = {(a[2], b[2]) for a, b in itertools.pairwise(entries) if a[0] == b[0]}
    if all(before < after for before, after in pairs):
        return sorted(features)
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter(
        dict.fromkeys(features, ())
    )
    for before, after in sorted(pairs):
        sorter.add(after, before)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError:
        return []


def _passed(data: bytes, key: bytes, cursors: np.ndarray, ends: np.ndarray) -> Nodes:
    """Move each cursor that is at an entry of this key past it, and give those entries' values."""
    array, head = np.frombuffer(data, np.uint8), bytes([_FIELD_1, *varints.encode_one(len(key))])
    head += key + bytes([_FIELD_2])
    size, entries = varints.read(array, cursors + 1)
    value_size, values = varints.read(array, entries + len(head))
    stops = values + value_size
    is_it = (array.take(cursors, mode="clip") == _FIELD_1) & (entries + size == stops)
    records = np.flatnonzero(is_it & (values <= stops) & (stops <= ends))
    width = _WORD if len(head) >= _WORD else 4 if len(head) >= 4 else 1
    for at in {*range(0, len(head) - width, width), len(head) - width}:
        word = int.from_bytes(head[at : at + width], "little")
        records = records[windows(data, f"<u{width}")[entries[records] + at] == word]
    table = np.zeros((5, len(records)), np.int64)
    table[0], table[1], table[4] = values[records], stops[records], records
    cursors[records] = table[1]
    return Nodes(data, table)
