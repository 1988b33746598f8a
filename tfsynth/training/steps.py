"""Runs many training or test steps in one call, on batches that the call itself generates."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import keras
import tensorflow as tf

from tfsynth import rebatch
from tfsynth.sources import Batch, Source, tracing
from tfsynth.sources.dataset import compute_stack, stack_batches
from tfsynth.training import xla
from tfsynth.training.restoring import preserved

Mode: TypeAlias = Literal["train", "test"]
Logs: TypeAlias = Any

_INTEGER = tf.TensorSpec([], tf.int64)

# The functions traced for each model. The key is the model's `predict_function`, which `compile`
# replaces, so ours go out of date when those of Keras do. (A `train_function` that has never run
# would break the TensorBoard callback of Keras 3.5.)
_traced: "weakref.WeakKeyDictionary[Any, tracing.RecentlyUsed]" = weakref.WeakKeyDictionary()


class Steps:
    """A model's ``train_step`` or ``test_step`` on any range of a source's batches."""

    def __init__(
        self,
        model: keras.Model,
        source: Source,
        mode: Mode,
        jit_compile: bool | Literal["auto"],
        class_weight: Mapping[int, float] | None = None,
    ) -> None:
        self._model, self._source, self._mode, self._jit_compile = model, source, mode, jit_compile
        self._weights = tuple(sorted(class_weight.items())) if class_weight else None
        self._definition = tracing.definition(source) or source.record_kernel
        self._key = tf.constant(source.record_kernel.key)

    def run(self, epoch: int, first: int, stop: int) -> Logs:
        """Take a step on each batch from ``first`` up to ``stop``. Return the last step's logs."""
        batching = self._source.batching
        full_length = min(batching.batch_size, batching.records)
        ends_short = stop == batching.count and batching.last_length < full_length
        full_stop = stop - 1 if ends_short else stop
        if first < full_stop:
            logs = self._run(full_length, epoch, first, full_stop)
        if ends_short:
            logs = self._run(batching.last_length, epoch, full_stop, stop)
        return as_floats(logs)

    def _run(self, length: int, *numbers: int) -> Logs:
        self._model.make_predict_function()
        cache = _traced.setdefault(self._model.predict_function, tracing.RecentlyUsed(16))
        # `make_train_function(force=True)` is the other way to ask Keras for a new trace.
        own = self._model.train_function
        purpose = self._mode, self._weights, own and weakref.ref(own)
        step = cache.get(purpose, lambda: _Step(self._model, self._mode, self._weights))
        key = (*purpose, self._jit_compile, self._definition, self._source.batching, length)
        loop = cache.get(
            key, lambda: _Loop(self._model, step, self._source, length, self._jit_compile)
        )
        return loop(self._key, *(tf.constant(number, tf.int64) for number in numbers))


class _Step:
    """One step of a model, and a loop of them over a stack of batches. Both serve any source."""

    def __init__(self, model: keras.Model, mode: Mode, weights: Any) -> None:
        # A strong reference from the cache would keep the model alive for ever.
        model = weakref.proxy(model)

        def step(batch: Batch) -> Logs:
            if weights:
                batch = _with_class_weights(batch, dict(weights))
            method = model.train_step if mode == "train" else model.test_step
            return model.distribute_strategy.run(method, args=(batch,))

        once = tf.function(step, autograph=False)

        def through(stack: Batch, count: tf.Tensor, logs: list[tf.Tensor]) -> list[tf.Tensor]:
            def body(at: tf.Tensor) -> list[tf.Tensor]:
                return _tensors(once(tf.nest.map_structure(lambda f: _row(f, at), stack)))

            return _repeat(body, tf.constant(0, tf.int64), count, 1, logs)

        self.once, self.through = once, through
        self.compiled_through = tf.function(through, jit_compile=True, autograph=False)


class _Loop:
    """Generates stacks of batches of one length, and takes a step on each batch."""

    def __init__(
        self,
        model: keras.Model,
        step: _Step,
        source: Source,
        length: int,
        jit_compile: bool | Literal["auto"],
    ) -> None:
        self._step, self._source, self._length = step, source, length
        spec = rebatch.with_length(source.record_kernel.record_spec, length)
        # Tracing builds the model, the optimizer and the metrics, which a loop's body must not do.
        traced = step.once.get_concrete_function(spec)
        self._logs = traced.structured_outputs
        self._may_fall_back = jit_compile == "auto"
        self.compiled = xla.should_compile(jit_compile, model, traced, spec)
        if self.compiled and self._may_fall_back and xla.skips_checks(traced):
            # An id beyond an embedding must be an error, as in `model.fit`. So one step is tried
            # without XLA, and undone.
            with preserved(traced.variables):
                traced(tf.nest.map_structure(tf.constant, source.records(0, length)))
        self._function = self._trace()

    def __call__(self, *arguments: tf.Tensor) -> Logs:
        try:
            values = self._function(*arguments)
        except tf.errors.OpError:
            if not (self.compiled and self._may_fall_back):
                raise
            # XLA refused the step before it changed anything. Any other error will come again.
            self.compiled = False
            self._function = self._trace()
            values = self._function(*arguments)
        self._may_fall_back = False
        remaining = iter(values)
        return tf.nest.map_structure(lambda v: v if v is None else next(remaining), self._logs)

    def _trace(self) -> Any:
        kernel, batching, length = self._source.record_kernel, self._source.batching, self._length
        is_full = length == min(batching.batch_size, batching.records)
        most = stack_batches(length, kernel.block, 1) if is_full else 1
        through = self._step.compiled_through if self.compiled else self._step.through

        def loop(key: tf.Tensor, epoch: tf.Tensor, first: tf.Tensor, stop: tf.Tensor) -> Any:
            blank = [_blank(value) for value in _tensors(self._logs)]

            def body(at: tf.Tensor) -> list[tf.Tensor]:
                count = tf.minimum(stop - at, most)
                # XLA needs stacks of one shape. Without it, `finish` can skip the unused batches.
                made = most if self.compiled else count
                stack = compute_stack(kernel, batching, key, epoch, at, most, made, length)
                return through(stack, count, blank)

            return _repeat(body, first, stop, most, blank)

        signature = [tf.TensorSpec([], tf.uint64), _INTEGER, _INTEGER, _INTEGER]
        return tf.function(loop, signature, autograph=False).get_concrete_function()


def _repeat(
    body: Callable[[tf.Tensor], list[tf.Tensor]], first: Any, stop: Any, stride: int, logs: Any
) -> list[tf.Tensor]:
    """Call ``body`` for each number of a range, and return the logs of the last call."""
    shapes = [log.shape if log.shape.num_elements() else tf.TensorShape(None) for log in logs]
    return tf.while_loop(
        lambda at, _: at < stop,
        lambda at, _: (at + stride, body(at)),
        (first, logs),
        shape_invariants=(tf.TensorShape([]), shapes),
        # The next stack can be generated while this one trains. More would only take memory.
        parallel_iterations=2,
    )[1]


def as_floats(logs: Logs) -> Logs:
    """The logs with Python floats for their scalars, as callbacks get them from Keras."""

    def plain(value: Any) -> Any:
        is_number = tf.is_tensor(value) and value.shape == () and value.dtype != tf.string
        return float(value) if is_number else value

    return tf.nest.map_structure(plain, logs)


def _tensors(logs: Logs) -> list[tf.Tensor]:
    return [value for value in tf.nest.flatten(logs) if value is not None]


def _blank(log: tf.Tensor) -> tf.Tensor:
    """A start value for a log. It is empty if the log's shape may change."""
    return tf.zeros(log.shape if log.shape.is_fully_defined() else [0], log.dtype)


def _row(field: Any, at: tf.Tensor) -> Any:
    return field[at] if isinstance(field, tf.RaggedTensor) else tf.gather(field, at)


def _with_class_weights(batch: Batch, class_weight: Mapping[int, float]) -> Batch:
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
    if sample_weight is not None or not isinstance(y, tf.Tensor):
        raise ValueError(
            "class_weight needs records of the form (x, y), with one label tensor and no sample "
            "weights. Leave it out, or give the records their weights with source.map()."
        )
    if y.shape.rank > 1 and y.shape[-1] > 1:
        label = tf.argmax(y, -1)
    else:
        label = y[..., 0] if y.shape.rank > 1 else y
        label = tf.cast(tf.round(label) if label.dtype.is_floating else label, tf.int64)
    # The last weight is that of every class that has none.
    others = max(class_weight) + 1
    table = [class_weight.get(number, 1.0) for number in range(others + 1)]
    place = tf.where((label < 0) | (label > others), tf.cast(others, tf.int64), label)
    return x, y, tf.gather(tf.constant(table, keras.config.floatx()), place)
