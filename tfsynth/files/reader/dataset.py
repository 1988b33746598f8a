"""Blocks as tensors, and passes over blocks as a Dataset of batches.

``Dataset.from_generator`` cannot serve: it changes the allocator's settings for the whole process,
which makes every large array slower, and a read-ahead behind it can hang Python's exit.
"""

import atexit
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth import rebatch
from tfsynth.files.reader.shuffle import Passes
from tfsynth.formats.columns import Block
from tfsynth.formats.fields import restore
from tfsynth.formats.layout import Layout
from tfsynth.schema.structure import arrange
from tfsynth.schema.types import TEXT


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


def dataset_of(layout: Layout, passes: Passes, batch_size: int) -> tf.data.Dataset:
    specs = []
    for field in layout.fields.values():
        dtype = tf.string if field.type in TEXT else tf.as_dtype(field.type)
        specs.append(tf.TensorSpec([None, *field.shape[field.ragged_rank :]], dtype))
        specs += [tf.TensorSpec([None], tf.int64)] * field.ragged_rank
    bridge, nothing = Bridge(passes.blocks), restore(layout.fields, {}, 0)

    def parts(epoch: np.ndarray, position: np.ndarray) -> list[Any]:
        block = bridge.block(int(epoch), int(position))
        columns = ((block or nothing)[name] for name in layout.fields)
        return [block is not None, *(p for each in columns for p in (each.values, *each.splits))]

    def current_epoch(_: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(lambda: np.int64(passes.epoch), [], tf.int64), [])

    def fetch(epoch: Any, position: Any) -> Any:
        types = [tf.bool, *(spec.dtype for spec in specs)]
        going, *flat = tf.numpy_function(parts, [epoch, position], types)
        each = (tf.ensure_shape(part, spec.shape) for part, spec in zip(flat, specs))
        values = {
            name: _joined(next(each), [next(each) for _ in range(field.ragged_rank)])
            for name, field in layout.fields.items()
        }
        return tf.ensure_shape(going, []), arrange(layout.structure, values)

    plain, Dataset = tf.autograph.experimental.do_not_convert, tf.data.Dataset
    with tf.device("/CPU:0"):
        epochs = Dataset.from_tensors(np.int64(0)).repeat()
        if passes.seed is not None:
            epochs = Dataset.range(1).map(plain(current_epoch))
            epochs = epochs.flat_map(plain(lambda epoch: Dataset.from_tensors(epoch).repeat()))
        found = Dataset.zip((epochs, Dataset.range(1 << 62))).map(plain(fetch))
        found = found.take_while(plain(lambda going, _: going)).map(plain(lambda _, block: block))
        return rebatch.batches(found, batch_size)


_MOST_CURSORS = 8
_SETTLING_SECONDS = 0.2
_PATIENCE_SECONDS = 1.0


class _Cursor:
    def __init__(self, epoch: int, position: int, blocks: Iterator[Block]) -> None:
        self.place = epoch, position
        self._blocks = itertools.islice(blocks, position, None)
        self._thread = ThreadPoolExecutor(1, "tfsynth-read")
        self._coming = self._order()

    def _order(self) -> Callable[[], Block | None]:
        try:
            return self._thread.submit(next, self._blocks, None).result
        except RuntimeError:  # Python is exiting, and thread pools take no more work.
            self._thread.shutdown()
            return lambda: next(self._blocks, None)

    def take(self) -> Block | None:
        self.place = self.place[0], self.place[1] + 1
        # The thread goes straight on to the next block, while this one is being consumed.
        coming, self._coming = self._coming, self._order()
        return coming()


class Bridge:
    """Gives block ``position`` of the pass ``epoch``, or None after the last.

    TensorFlow does not say when it drops an iterator, so only the latest passes are kept open. One
    that is asked for again after that is read anew up to its position.
    """

    _calls = 0
    _last_call = 0.0
    _deadline = math.inf
    _lock = threading.Lock()

    def __init__(self, generate: Callable[[int], Iterator[Block]]) -> None:
        self._generate = generate
        self._cursors: list[_Cursor] = []

    def block(self, epoch: int, position: int) -> Block | None:
        if time.monotonic() > Bridge._deadline:
            raise RuntimeError("Python is exiting, so reading ahead stops here.")
        with Bridge._lock:
            Bridge._calls += 1
            cursor = next((each for each in self._cursors if each.place == (epoch, position)), None)
            self._cursors = [each for each in self._cursors if each is not cursor]
        ended = False
        try:
            cursor = cursor or _Cursor(epoch, position, self._generate(epoch))
            block = cursor.take()
            ended = block is None
            return block
        finally:
            with Bridge._lock:
                Bridge._calls, Bridge._last_call = Bridge._calls - 1, time.monotonic()
                if cursor and not ended:
                    self._cursors = [*self._cursors, cursor][-_MOST_CURSORS:]

    @staticmethod
    def settle() -> None:
        """Let TensorFlow's threads leave Python, which they cannot do once it is shutting down.

        Reading ahead stops by itself when its buffer is full, and is made to if that takes long.
        """
        Bridge._deadline = time.monotonic() + _PATIENCE_SECONDS
        while Bridge._calls or time.monotonic() - Bridge._last_call < _SETTLING_SECONDS:
            time.sleep(0.01)
        Bridge._deadline = math.inf  # for the exit handlers that run after this one


atexit.register(Bridge.settle)
