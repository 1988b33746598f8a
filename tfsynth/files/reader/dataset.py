"""Blocks as tensors, and passes over blocks as a Dataset of batches.

``Dataset.from_generator`` cannot serve: it changes the allocator's settings for the whole process,
which makes every large array slower, and a read-ahead behind it can hang Python's exit.
"""

import atexit
import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth import rebatch
from tfsynth.columns.block import Block
from tfsynth.files.reader import parsing
from tfsynth.files.reader.decoder import INDICES, Decoder, too_long
from tfsynth.files.reader.passes import Passes
from tfsynth.formats.layout import Layout
from tfsynth.schema.structure import arrange
from tfsynth.schema.types import TEXT
from tfsynth.sources.dataset import counting_epochs
from tfsynth.threads import prefetch


def as_batch(layout: Layout, block: Block) -> Any:
    """NumPy arrays, and ragged tensors, in the layout's structure."""
    values = {name: _joined(column.values, column.splits) for name, column in block.items()}
    return arrange(layout.structure, values)


def _joined(values: Any, splits: Any) -> Any:
    if not splits:
        return values
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = tf.constant(values, tf.string)
    return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)


def dataset_of(passes: Passes, first_epoch: int) -> tf.data.Dataset:
    """The batches of a pass. With a shuffle, each complete pass is the next epoch."""
    layout, batching = passes.decoder.layout, passes.batching
    specs = []
    for field in layout.fields.values():
        dtype = tf.string if field.type in TEXT else tf.as_dtype(field.type)
        specs.append(tf.TensorSpec([None, *field.shape[field.ragged_rank :]], dtype))
        specs += [tf.TensorSpec([None], tf.int64)] * field.ragged_rank
    bridge, nothing = Bridge(passes.blocks), passes.decoder.nothing()

    def parts(epoch: np.ndarray, position: np.ndarray) -> list[Any]:
        with called_by_tensorflow():
            block, is_last = bridge.take(int(epoch), int(position)) or (None, False)
        columns = ((block or nothing)[name] for name in layout.fields)
        flat = (part for column in columns for part in (column.values, *column.splits))
        return [block is not None, np.int64(epoch + 1 if is_last else 0), *flat]

    def fetch(epoch: Any, position: Any) -> Any:
        types = [tf.bool, tf.int64, *(spec.dtype for spec in specs)]
        going, next_epoch, *flat = tf.numpy_function(parts, [epoch, position], types)
        each = (tf.ensure_shape(part, spec.shape) for part, spec in zip(flat, specs))
        values = {
            name: _joined(next(each), [next(each) for _ in range(field.ragged_rank)])
            for name, field in layout.fields.items()
        }
        marks = tf.ensure_shape(going, []), tf.ensure_shape(next_epoch, [])
        return *marks, arrange(layout.structure, values)

    plain, Dataset = tf.autograph.experimental.do_not_convert, tf.data.Dataset

    def one_pass(epochs: tf.data.Dataset, keep: slice | int) -> tf.data.Dataset:
        found = Dataset.zip((epochs, Dataset.range(1 << 62))).map(plain(fetch))
        found = found.take_while(plain(lambda going, *_: going))
        return found.map(plain(lambda *parts: parts[keep]))

    with tf.device("/CPU:0"):
        if passes.seed is None:
            blocks = one_pass(Dataset.from_tensors(np.int64(0)).repeat(), 2)
        else:
            blocks = counting_epochs(first_epoch, lambda epochs: one_pass(epochs, slice(1, 3)))
        return rebatch.batches(blocks, batching.batch_size, batching.drop_remainder)


def assembled(batches: tf.data.Dataset, decoder: Decoder) -> tf.data.Dataset:
    """The steps that need a whole batch: padding to its longest row, and sparse tensors."""
    longest = {name: shape for name, shape in decoder.padded.items() if -1 in shape}

    def assemble(*batch: Any) -> Any:
        values = dict(zip(tf.nest.flatten(decoder.layout.structure), tf.nest.flatten(batch)))
        for name in longest.keys() & values.keys():
            values[name] = parsing.pad(values[name], longest[name], too_long(name, longest[name]))
        for name in decoder.sparse.keys() & values.keys():
            indices = values[name + INDICES].values if name + INDICES in values else None
            values[name] = parsing.sparse(values[name], indices, decoder.sparse[name])
        return arrange(decoder.files.layout.structure, values)

    if not longest and not decoder.sparse:
        return batches
    return batches.map(tf.autograph.experimental.do_not_convert(assemble))


_SETTLING_SECONDS = 0.2
_PATIENCE_SECONDS = 1.0


@dataclass(eq=False)
class _Cursor:
    items: Iterator[Any]
    place: tuple[int, int]  # the epoch, and the position of the next item


class Bridge:
    """Gives item ``position`` of the pass ``epoch``, or None after the last.

    TensorFlow does not say when it drops an iterator, so only the latest passes are kept open. One
    that is asked for again after that is read anew up to its position, and one more is kept.
    """

    def __init__(self, generate: Callable[[int], Iterator[Any]]) -> None:
        self._generate = generate
        self._cursors: list[_Cursor] = []
        self._kept = 2
        self._lock = threading.Lock()

    def take(self, epoch: int, position: int) -> Any:
        with self._lock:
            cursor = next((each for each in self._cursors if each.place == (epoch, position)), None)
            if cursor:
                self._cursors.remove(cursor)
            elif position:
                self._kept += 1
        if not cursor:
            rest = itertools.islice(self._generate(epoch), position, None)
            cursor = _Cursor(prefetch(rest), (epoch, position))
        if item := next(cursor.items, None):
            cursor.place = epoch, position + 1
            with self._lock:
                self._cursors = [*self._cursors, cursor][-self._kept :]
        return item


class _Calls:
    """The calls from TensorFlow's threads into Python."""

    running = 0
    last_ended = 0.0
    deadline = math.inf
    lock = threading.Lock()


@contextlib.contextmanager
def called_by_tensorflow() -> Iterator[None]:
    """Marks work that a Dataset may do in the background, so that Python's exit waits for it."""
    if time.monotonic() > _Calls.deadline:
        raise RuntimeError("Python is exiting, so reading ahead stops here.")
    with _Calls.lock:
        _Calls.running += 1
    try:
        yield
    finally:
        with _Calls.lock:
            _Calls.running, _Calls.last_ended = _Calls.running - 1, time.monotonic()


@atexit.register
def _settle() -> None:
    """Let TensorFlow's threads leave Python, which they cannot do once it is shutting down.

    Reading ahead stops by itself when its buffer is full, and is made to if that takes long.
    """
    _Calls.deadline = time.monotonic() + _PATIENCE_SECONDS
    while _Calls.running or time.monotonic() - _Calls.last_ended < _SETTLING_SECONDS:
        time.sleep(0.01)
    _Calls.deadline = math.inf  # for the exit handlers that run after this one
