"""A source as a ``tf.data.Dataset``."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import tensorflow as tf

from tfsynth import rebatch
from tfsynth.sources.batching import Batching
from tfsynth.sources.kernel import Kernel

Dataset: TypeAlias = tf.data.Dataset

_MOST_WASTE = 1 / 8


class Pipeline:
    """Computes stacks of batches in parallel, and hands out their batches one by one."""

    def __init__(
        self, kernel: Kernel, batching: Batching, least_records: int, threads: int
    ) -> None:
        self._kernel, self._batching, self._threads = kernel, batching, threads
        self._length = min(batching.batch_size, batching.records)
        self._batches = min(
            stack_batches(self._length, kernel.block, least_records), batching.count
        )
        # `unbatch` would copy a stack of one dense batch for nothing.
        specs = tf.nest.flatten(kernel.record_spec)
        self._single = self._batches == 1 and all(isinstance(s, tf.TensorSpec) for s in specs)
        kernel.function()

    def stateless(self, epoch: int) -> Dataset:
        """One epoch again and again, with nothing but ``range`` for state."""
        batching, each = self._batching, self._batches
        if batching.size is None:
            return self._run(epoch, 0, batching.count // each, each, self._length)
        # In pieces of static shape the length is known. `assert_cardinality` would fail on a worker
        # of the tf.data service, which sees only its share.
        full = batching.count if batching.last_length == self._length else batching.count - 1
        pieces = [
            (0, full // each, each, self._length),
            (full - full % each, 1, full % each, self._length),
            (full, 1, batching.count - full, batching.last_length),
        ]
        runs = [self._run(epoch, *piece) for piece in pieces if all(piece[1:])]
        dataset = functools.reduce(lambda rest, run: run.concatenate(rest), reversed(runs))
        return self._counted(dataset)

    def fresh(self, first_epoch: int) -> Dataset:
        """A new epoch each pass."""
        batching, each = self._batching, self._batches
        last = batching.count - 1
        # The last batch is a stack of its own, so that no step has to look at every batch.
        stacks = -(-last // each) + 1

        def make(epoch: tf.Tensor, number: tf.Tensor) -> tuple[tf.Tensor, Any]:
            is_last = number == stacks - 1
            first = tf.minimum(number * each, last)
            count = 1 if each == 1 else tf.clip_by_value(last - first, 1, each)
            length = batching.static_length or tf.where(
                is_last, tf.cast(batching.last_length, tf.int64), tf.cast(self._length, tf.int64)
            )
            return tf.where(is_last, epoch + 1, 0), self._stack(epoch, first, each, count, length)

        def one_pass(epochs: Dataset) -> Dataset:
            return self._ahead(Dataset.zip((epochs, Dataset.range(stacks))), make)

        counting = counting_epochs(first_epoch, one_pass)
        dataset = self._counted(self._unstack(counting))
        dataset.epoch_counter = counting.epoch_counter
        return dataset

    def _run(self, epoch: int, first: int, stacks: int, count: int, length: int) -> Dataset:
        def make(start: tf.Tensor) -> Any:
            return self._stack(tf.constant(epoch, tf.int64), start, count, count, length)

        starts = Dataset.range(first, first + stacks * count, count)
        if self._batching.size is None:
            starts = starts.repeat()
        return self._unstack(self._ahead(starts, make))

    def _ahead(self, numbers: Dataset, make: Any) -> Dataset:
        # A parallel map keeps as many results ready as it has threads, so it needs no prefetch.
        return numbers.map(_plain(make), num_parallel_calls=self._threads, deterministic=True)

    def _stack(self, epoch: tf.Tensor, first: tf.Tensor, most: int, count: Any, length: Any) -> Any:
        kernel = self._kernel
        stack = compute_stack(kernel, self._batching, kernel.key, epoch, first, most, count, length)
        if self._single:
            return tf.nest.map_structure(lambda field: tf.squeeze(field, 0), stack)
        return stack

    def _unstack(self, stacks: Dataset) -> Dataset:
        return stacks if self._single else stacks.unbatch()

    def _counted(self, dataset: Dataset) -> Dataset:
        if tf.executing_eagerly() and dataset.cardinality() == self._batching.count:
            return dataset
        return dataset.apply(tf.data.experimental.assert_cardinality(self._batching.count))


def counting_epochs(first_epoch: int, one_pass: Callable[[Dataset], Dataset]) -> Dataset:
    """A Dataset whose epoch ends when its last element has been delivered.

    Keras makes iterators that it never reads, so counting passes would skip epochs.

    ``one_pass`` gets a Dataset that repeats the epoch's number. It returns pairs of a mark and an
    element. The mark is the next epoch's number for the last element, and 0 for the others.
    """
    counter = _host_variable(first_epoch)

    def deliver(next_epoch: tf.Tensor, element: Any) -> Any:
        at_least = tf.IndexedSlices(next_epoch[None], tf.constant([0]))
        with tf.control_dependencies([counter.scatter_max(at_least)]):
            return tf.nest.map_structure(tf.identity, element)

    # The counter is read once a pass, when the first batch is asked for.
    epochs = Dataset.range(1).flat_map(_plain(lambda _: Dataset.from_tensors(counter[0]).repeat()))
    delivered = one_pass(epochs).map(_plain(deliver))
    # Behind a flat_map nothing starts, or is even optimised, for an iterator that is not read.
    lazy = Dataset.from_tensors(delivered).flat_map(_plain(lambda inner: inner))
    # A tensor does not keep its Dataset's Python side alive, and `fetch` lives there.
    lazy.tfsynth_inner = delivered
    # Each of these would read ahead of the consumer, and end the epoch early.
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    dataset = lazy.with_options(options)
    dataset.epoch_counter = counter
    return dataset


def compute_stack(
    kernel: Kernel,
    batching: Batching,
    key: Any,
    epoch: tf.Tensor,
    first: tf.Tensor,
    most: int,
    count: Any,
    length: Any,
) -> Any:
    """``count`` batches, of at most ``most``, from batch ``first`` on, along a new first axis."""
    full = min(batching.batch_size, batching.records)
    needed = most * full
    padded = -(-needed // kernel.block) * kernel.block
    if batching.is_consecutive:
        index = batching.first_record(first) + tf.range(padded, dtype=tf.int64)
    else:
        batch = tf.minimum(first + tf.range(most, dtype=tf.int64), batching.count - 1)
        index = batching.first_record(batch)[:, None] + tf.range(full, dtype=tf.int64)
        index = tf.pad(tf.reshape(index, [needed]), [[0, padded - needed]])
    # `generate` never sees an index beyond the epoch, not even as padding.
    index = tf.minimum(index, batching.records - 1)
    return rebatch.stack(kernel.in_graph(key, epoch, index, count * length), count, length)


def stack_batches(length: int, block: int, least_records: int) -> int:
    """How many batches to compute together, so that little of their whole blocks is thrown away."""
    batches = max(1, block // length, -(-least_records // length))
    while -(batches * length) % block > batches * length * _MOST_WASTE:
        batches += 1
    return batches


def _plain(function: Any) -> Any:
    # AutoGraph takes longer to convert these functions than TensorFlow takes to trace them.
    return tf.autograph.experimental.do_not_convert(function)


def _host_variable(value: int) -> tf.Variable:
    def create() -> tf.Variable:
        with tf.device("/CPU:0"):
            return tf.Variable([value], dtype=tf.int64, trainable=False)

    # A strategy's scope, which would mirror the variable, does not reach into another thread.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(create).result()
