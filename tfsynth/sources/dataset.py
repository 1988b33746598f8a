"""A source as a ``tf.data.Dataset``."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import tensorflow as tf

from tfsynth import rebatch
from tfsynth.sources import tracing
from tfsynth.sources.batching import Batching
from tfsynth.sources.kernel import Kernel, field_bytes, is_dense
from tfsynth.sources.position import Position
from tfsynth.threads import usable_cores

Dataset: TypeAlias = tf.data.Dataset

_KEPT_BYTES = 4 << 20
_MOST_WASTE = 1 / 8
_MOST_THREADS = 8


def batches_dataset(
    kernel: Kernel, batching: Batching, position: Position, counts_epochs: bool
) -> Dataset:
    """The batches from this position on. Each pass is the next epoch, or else the same again."""
    position, rest = position.rest(batching, counts_epochs)
    is_endless = batching.size is None
    whole = rest if is_endless else dataclasses.replace(batching, skip=0)
    has_state = not is_endless and (counts_epochs or rest != whole)
    if not is_endless and not has_state and _is_worth_keeping(kernel, whole):
        return _kept(kernel, whole, position.epoch)
    fetches = kernel.source.fetches
    threads = 2 if fetches else min(usable_cores() + 1, _MOST_THREADS)
    kernel.function()

    def build(key: tf.Tensor, epoch: tf.Tensor, passes: tf.Variable | None) -> Dataset:
        pipeline = Pipeline(kernel, key, whole, threads)
        if passes is None:
            return pipeline.stateless(epoch)
        first = None if rest == whole else Pipeline(kernel, key, rest, threads)
        return pipeline.counting(passes, lambda done: epoch + done * counts_epochs, first)

    with tf.device("/CPU:0"):
        key, epoch = tf.constant(kernel.key), tf.constant(position.epoch, tf.int64)
        given = key, epoch, _host_variable(0) if has_state else None
        definition = tracing.definition(kernel.source)
        if definition and tf.executing_eagerly() and not fetches:
            # Tracing the pipeline is most of what a new seed would cost.
            dataset = tracing.shared.get(
                (definition, whole, rest, has_state, counts_epochs, threads),
                lambda: tf.function(build, autograph=False).get_concrete_function(*given),
            )(*given)
        else:
            dataset = build(*given)
        is_counted = tf.executing_eagerly() and dataset.cardinality() == whole.count
        if not is_endless and rest == whole and not is_counted:
            dataset = dataset.apply(tf.data.experimental.assert_cardinality(whole.count))
    return dataset


def epochs_dataset(kernel: Kernel, batching: Batching, position: Position, moves: bool) -> Dataset:
    """A finite source from this position on, epoch after epoch. It has no state to move."""
    position, rest = position.rest(batching, moves)
    kernel.function()
    with tf.device("/CPU:0"):
        key, epoch = tf.constant(kernel.key), tf.constant(position.epoch, tf.int64)
        first, later = (Pipeline(kernel, key, each, 2) for each in (rest, batching))
        following = Dataset.counter(position.epoch + moves, int(moves))
        return first.stateless(epoch).concatenate(
            following.flat_map(_plain(lambda n: later.stateless(n)))
        )


def _is_worth_keeping(kernel: Kernel, batching: Batching) -> bool:
    """Whether the epoch is so small that computing it takes less than starting a pipeline."""
    specs = tf.nest.flatten(kernel.record_spec)
    if kernel.source.fetches or not is_dense(specs) or not tf.executing_eagerly():
        return False
    records = min(batching.count * batching.batch_size, batching.records)
    captured = (tensor for step in kernel.traced_steps() for tensor in step.captured_inputs)
    reads_variables = any(tensor.dtype == tf.resource for tensor in captured)
    return records * sum(map(field_bytes, specs)) <= _KEPT_BYTES and not reads_variables


def _kept(kernel: Kernel, batching: Batching, epoch: int) -> Dataset:
    """An epoch that is computed now, so that a pass has no function to set up."""
    records = kernel.as_numpy(epoch, batching.indices(range(batching.count)))
    length = batching.static_length or batching.batch_size
    full = batching.count - (batching.last_length < length)
    with tf.device("/CPU:0"):
        dataset = Dataset.from_tensor_slices(
            rebatch.stack(rebatch.head(records, full * length), full, length)
        )
        if full == batching.count:
            return dataset
        last = tf.nest.map_structure(lambda field: field[full * length :], records)
        return dataset.concatenate(Dataset.from_tensors(last))


def distributed_dataset(
    strategy: tf.distribute.Strategy, batching: Batching, make: Callable[[Batching], Dataset]
) -> Any:
    """These batches, of which each worker computes only its own replicas' records."""
    if not hasattr(strategy, "distribute_datasets_from_function"):
        raise TypeError(f"strategy must be a tf.distribute.Strategy, got {strategy!r}.")
    replicas = strategy.num_replicas_in_sync
    if batching.batch_size % replicas:
        raise ValueError(
            f"batch_size={batching.batch_size} cannot be split evenly among {replicas} replicas; "
            f"use a multiple of {replicas}."
        )
    whole = dataclasses.replace(
        batching, batch_size=batching.batch_size // replicas, drop_remainder=True, replicas=replicas
    )
    whole.check()

    def of_worker(context: tf.distribute.InputContext) -> Dataset:
        own = max(1, replicas // context.num_input_pipelines)
        first = context.input_pipeline_id * own % replicas
        return make(dataclasses.replace(whole, first_replica=first, own_replicas=own))

    return strategy.distribute_datasets_from_function(of_worker)


class Pipeline:
    """Computes stacks of batches in parallel, and hands out their batches one by one."""

    def __init__(self, kernel: Kernel, key: tf.Tensor, batching: Batching, threads: int) -> None:
        self._kernel, self._key, self._batching, self._threads = kernel, key, batching, threads
        self._length = min(batching.batch_size, batching.records)
        self._batches = min(
            stack_batches(self._length, kernel.block, kernel.source.fetch_records), batching.count
        )
        # `unbatch` would copy a stack of one dense batch for nothing.
        specs = tf.nest.flatten(kernel.record_spec)
        self._single = self._batches == 1 and all(isinstance(s, tf.TensorSpec) for s in specs)

    def stateless(self, epoch: tf.Tensor) -> Dataset:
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
        return functools.reduce(lambda rest, run: run.concatenate(rest), reversed(runs))

    def counting(
        self, passes: tf.Variable, epoch_after: Callable[[Any], Any], first: "Pipeline | None"
    ) -> Dataset:
        """Passes that are counted, of which the first may be another pipeline's."""
        if first is None:
            return self._unstack(_counting(passes, lambda done: self._pass(done, epoch_after)))
        self._single = first._single = self._single and first._single

        def one_pass(done: Dataset) -> Dataset:
            # Each part reads the count anew. In this order, it cannot change between them so that
            # both have their turn.
            later = self._pass(done.take_while(_plain(lambda n: n > 0)), epoch_after)
            once = first._pass(done.take_while(_plain(lambda n: n == 0)), epoch_after)
            return later.concatenate(once)

        return self._unstack(_counting(passes, one_pass))

    def _pass(self, passes_done: Dataset, epoch_after: Callable[[Any], Any]) -> Dataset:
        batching, each = self._batching, self._batches
        last = batching.count - 1
        # The last batch is a stack of its own, so that no step has to look at every batch.
        stacks = -(-last // each) + 1

        def make(done: tf.Tensor, number: tf.Tensor) -> tuple[tf.Tensor, Any]:
            is_last = number == stacks - 1
            first = tf.minimum(number * each, last)
            count = 1 if each == 1 else tf.clip_by_value(last - first, 1, each)
            length = batching.static_length or tf.where(
                is_last, tf.cast(batching.last_length, tf.int64), tf.cast(self._length, tf.int64)
            )
            stack = self._stack(epoch_after(done), first, each, count, length)
            return tf.where(is_last, done + 1, 0), stack

        return self._ahead(Dataset.zip((passes_done, Dataset.range(stacks))), make)

    def _run(self, epoch: Any, first: int, stacks: int, count: int, length: int) -> Dataset:
        def make(start: tf.Tensor) -> Any:
            return self._stack(epoch, start, count, count, length)

        starts = Dataset.range(first, first + stacks * count, count)
        if self._batching.size is None:
            starts = starts.repeat()
        return self._unstack(self._ahead(starts, make))

    def _ahead(self, numbers: Dataset, make: Any) -> Dataset:
        # A parallel map keeps as many results ready as it has threads, so it needs no prefetch.
        return numbers.map(_plain(make), num_parallel_calls=self._threads, deterministic=True)

    def _stack(self, epoch: tf.Tensor, first: tf.Tensor, most: int, count: Any, length: Any) -> Any:
        """``count`` batches, of at most ``most``, from batch ``first`` on, along a new axis."""
        kernel, batching = self._kernel, self._batching
        needed = most * self._length
        padded = -(-needed // kernel.block) * kernel.block
        if batching.is_consecutive:
            index = batching.first_record(first) + tf.range(padded, dtype=tf.int64)
        else:
            batch = tf.minimum(first + tf.range(most, dtype=tf.int64), batching.count - 1)
            index = batching.first_record(batch)[:, None] + tf.range(self._length, dtype=tf.int64)
            index = tf.pad(tf.reshape(index, [needed]), [[0, padded - needed]])
        # `generate` never sees an index beyond the epoch, not even as padding.
        index = tf.minimum(index, batching.records - 1)
        records = kernel.in_graph(self._key, epoch, index, count * length)
        stack = rebatch.stack(records, count, length)
        if self._single:
            return tf.nest.map_structure(lambda field: tf.squeeze(field, 0), stack)
        return stack

    def _unstack(self, stacks: Dataset) -> Dataset:
        return stacks if self._single else stacks.unbatch()


def counting_epochs(first_epoch: int, one_pass: Callable[[Dataset], Dataset]) -> Dataset:
    """A Dataset whose epoch ends when its last element has been delivered.

    Keras makes iterators that it never reads, so counting passes would skip epochs.

    ``one_pass`` gets a Dataset that repeats the epoch's number. It returns pairs of a mark and an
    element. The mark is the next epoch's number for the last element, and 0 for the others.
    """
    return _counting(_host_variable(first_epoch), one_pass)


def _counting(counter: tf.Variable, one_pass: Callable[[Dataset], Dataset]) -> Dataset:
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
    return lazy.with_options(options)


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
