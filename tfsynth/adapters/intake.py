"""Whatever a sink is given, as a feed with named fields."""

import dataclasses
import itertools
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tfsynth.adapters import values as arrays
from tfsynth.adapters.feeds import BLOCK_BYTES, Feed, IndexedFeed, StreamFeed, block_records
from tfsynth.formats.columns import (
    Block,
    Column,
    block_bytes,
    block_length,
    cut_block,
    join_blocks,
    objects,
)
from tfsynth.formats.fields import StoredField
from tfsynth.formats.layout import Layout
from tfsynth.schema.structure import name_parts

RAW_LAYOUT = Layout.flat({"payload": StoredField("bytes", (), "bytes", "payload")})
_BYTES = bytes | bytearray | memoryview


def is_source(data: Any) -> bool:
    module = sys.modules.get("tfsynth.sources.source")
    return module is not None and isinstance(data, module.Source)


def feed_of(data: Any, batched: bool) -> Feed:
    if isinstance(data, Feed):
        return data
    # Data of these kinds cannot exist before their modules are imported.
    tf, keras = sys.modules.get("tensorflow"), sys.modules.get("keras")
    if tf and isinstance(data, tf.data.Dataset):
        from tfsynth.adapters.datasets import dataset_feed

        return dataset_feed(data, batched)
    if keras and isinstance(data, keras.utils.Sequence):
        return _source_feed(data) if is_source(data) else _sequence_feed(data, batched)
    if isinstance(data, list | tuple) and data and all(isinstance(item, _BYTES) for item in data):
        return _array_feed({"payload": objects(list(map(bytes, data)))}, raw=True)
    if isinstance(data, list) and (not data or isinstance(data[0], tuple | Mapping)):
        return _iterator_feed(iter(data), batched)
    if isinstance(data, tuple | list | Mapping) or hasattr(data, "shape"):
        return _array_feed(data)
    if isinstance(data, Iterable) and not isinstance(data, str | _BYTES):
        return _iterator_feed(iter(data), batched)
    raise TypeError(
        f"data must be a Dataset, a Source, a Sequence, arrays or an iterable of bytes, got "
        f"{type(data).__name__}. A sink takes the data first and the path second."
    )


def _described(batch: Any) -> tuple[Layout, Block]:
    structure, leaves = name_parts(arrays.nested(batch))
    if not leaves:
        raise ValueError("The data has no fields.")
    found = {name: arrays.column_of(name, leaf) for name, leaf in leaves.items()}
    fields = {name: arrays.field_of(*each) for name, each in found.items()}
    block = {name: column for name, (column, _) in found.items()}
    return Layout(structure, fields), arrays.check_lengths(block)


def _array_feed(data: Any, raw: bool = False) -> Feed:
    layout, block = _described(data)
    records = block_length(block)
    step = block_records(block_bytes(block) / max(records, 1))
    feed = IndexedFeed(layout, records, lambda start, stop: cut_block(block, start, stop), step)
    feed.payload = "raw" if raw else None
    return feed


def _source_feed(source: Any) -> Feed:
    structure, specs = name_parts(arrays.nested(source.element_spec))
    fields = {}
    for name, spec in specs.items():
        rank = getattr(spec, "ragged_rank", 0)
        fields[name] = StoredField(spec.dtype.name, (-1,) * rank + tuple(spec.shape[rank + 1 :]))
    layout, size, lock = Layout(structure, fields), source.batch_size, threading.Lock()

    def fetch(start: int, stop: int) -> Block:
        if not source.shard:
            skipped = source.start * size
            return arrays.block_of(source.records(skipped + start, skipped + stop), layout.fields)
        with lock:
            batches = [
                arrays.block_of(source[n], layout.fields)
                for n in range(start // size, -(-stop // size))
            ]
        return cut_block(join_blocks(batches), start % size, start % size + stop - start)

    records = source.size
    if records is not None and source.shard:
        records = (len(source) - 1) * size + block_length(
            arrays.block_of(source[-1], layout.fields)
        )
    elif records is not None and source.drop_remainder:
        records -= records % size
    if any(field.varies for field in fields.values()):
        probe = fetch(0, min(records or 16, 16))
        record_bytes = block_bytes(probe) / block_length(probe)
    else:
        record_bytes = layout.record_bytes
    feed = IndexedFeed(
        layout, records, fetch, max(block_records(record_bytes), source.fetch_records)
    )
    feed.source = source
    return feed


def _sequence_feed(sequence: Any, batched: bool) -> Feed:
    try:
        count = sequence.num_batches
    except (AttributeError, NotImplementedError, TypeError):
        count = len(sequence)
    numbers = itertools.count() if count is None else range(count)
    feed = _iterator_feed((sequence[number] for number in numbers), batched, count)
    feed.endless = count is None
    return feed


def _iterator_feed(items: Iterator[Any], batched: bool, count: int | None = None) -> Feed:
    first = next(items, None)
    if first is None or isinstance(first, _BYTES):
        feed = StreamFeed(
            RAW_LAYOUT, _raw_blocks([] if first is None else itertools.chain([first], items))
        )
        feed.payload = "raw"
        return feed
    batches: Iterator[Any] = itertools.chain([first], items)
    if not batched:
        first, batches = _as_batch(first), map(_as_batch, batches)
    layout, block = _described(first)
    # Nothing declares the shapes, and the first axis of a record is the one that tends to vary.
    dense = [name for name, field in layout.fields.items() if field.shape and not field.ragged_rank]
    for name in dense:
        layout.fields[name] = dataclasses.replace(
            layout.fields[name], shape=(-1, *layout.fields[name].shape[1:])
        )
    estimate = None if count is None else count * block_length(block)
    feed = StreamFeed(
        layout, (arrays.block_of(batch, layout.fields) for batch in batches), lambda: estimate
    )
    feed.shapes = dict.fromkeys(dense)
    return feed


def _as_batch(record: Any) -> Any:
    record = arrays.nested(record)
    if isinstance(record, dict):
        return {key: _as_batch(part) for key, part in record.items()}
    if isinstance(record, tuple):
        return tuple(map(_as_batch, record))
    return (
        record[np.newaxis]
        if hasattr(record, "shape") and not isinstance(record, str | bytes)
        else objects([record])
    )


def _raw_blocks(payloads: Iterable[Any]) -> Iterator[Block]:
    run: list[bytes] = []
    size = 0
    for payload in payloads:
        if not isinstance(payload, _BYTES):
            raise TypeError(
                f"An iterable that starts with bytes must go on so, got {type(payload).__name__}."
            )
        run.append(bytes(payload))
        size += len(payload) + 32
        if size >= BLOCK_BYTES:
            yield {"payload": Column(objects(run))}
            run, size = [], 0
    yield {"payload": Column(objects(run))}
