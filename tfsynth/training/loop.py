"""One TensorFlow call that takes a step on each of many batches."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfsynth import rebatch
from tfsynth.training import xla
from tfsynth.training.stacks import Stack

Logs: TypeAlias = dict[str, Any]


class Loop:
    """A step in a loop over stacks like ``example``, with or without XLA."""

    def __init__(self, step: Callable[[Any], Logs], example: Stack, compiled: bool) -> None:
        self.compiled = compiled
        self._spec = tf.nest.map_structure(tf.type_spec_from_value, example.fields)
        self.batch_spec = tf.nest.map_structure(_row_spec, self._spec)
        self._capacity = example.capacity

        def checked_step(batch: Any) -> tuple[Logs, tf.Tensor | None]:
            logs = step(batch)
            graph = tf.compat.v1.get_default_graph()
            return logs, xla.lookups_in_range(graph) if compiled else None

        # Tracing builds the model, the optimizer and the metrics, which a loop's body must not do.
        # Only a step that is itself traced for XLA gets gradients of inner loops that compile.
        function = tf.function(checked_step, jit_compile=compiled, autograph=False)
        self.step = function.get_concrete_function(self.batch_spec)
        self._logs, in_range = self.step.structured_outputs
        self._has_lookups = in_range is not None
        self._function: Any = None

    def arguments(self, stack: Stack) -> list[Any]:
        """The stack as ``run`` takes it. XLA needs one shape, so a short stack is filled up."""
        fields, missing = tf.nest.flatten(stack.fields), self._capacity - stack.count
        if not (self.compiled and missing):
            return fields
        return [tf.concat([f, tf.zeros([missing, *f.shape[1:]], f.dtype)], 0) for f in fields]

    def run(
        self, arguments: list[Any], first: int, stop: int, stops_at_nan: bool
    ) -> tuple[int, Logs]:
        """Take the steps from ``first`` up to ``stop``. Give how many it took, and the last logs.

        If XLA meets an id that is out of range, all steps of the call are undone, and it gives 0.
        """
        self._function = self._function or self._trace()
        span = tf.constant(np.array([first, stop, stops_at_nan], np.int32))
        steps, *values = self._function(span, *arguments)
        remaining = iter(values)
        logs = tf.nest.map_structure(lambda v: v if v is None else next(remaining), self._logs)
        return int(steps), logs

    def _trace(self) -> Any:
        logs = _tensors(self._logs)
        shapes = [log.shape if log.shape.num_elements() else None for log in logs]
        scalar = tf.TensorShape([])

        def loop(span: tf.Tensor, *fields: Any) -> list[tf.Tensor]:
            first, stop, stops_at_nan = tf.unstack(span)
            variables = self.step.variables if self._has_lookups else []
            before = [variable.read_value() for variable in variables]

            def body(at: tf.Tensor, in_range: tf.Tensor, *_: Any) -> tuple[Any, ...]:
                batch = tf.nest.pack_sequence_as(self._spec, [_row(f, at) for f in fields])
                latest, checked = self.step(batch)
                in_range = in_range if checked is None else checked
                loss = tf.cast(unnested(latest).get("loss", 0.0), tf.float32)
                is_sound = tf.reduce_all(tf.math.is_finite(loss)) | (stops_at_nan == 0)
                return at + 1, in_range, (at + 1 < stop) & in_range & is_sound, _tensors(latest)

            end, in_range, _, values = tf.while_loop(
                lambda at, in_range, goes_on, values: goes_on,
                body,
                (first, tf.constant(True), tf.constant(True), list(map(_blank, logs))),
                shape_invariants=(scalar, scalar, scalar, list(map(tf.TensorShape, shapes))),
            )
            for variable, value in zip(variables, before):
                variable.assign(tf.where(in_range, variable, value))
            return [tf.where(in_range, end - first, 0), *values]

        stack = rebatch.with_length(self._spec, self._capacity if self.compiled else None)
        function = tf.function(loop, jit_compile=self.compiled, autograph=False)
        return function.get_concrete_function(tf.TensorSpec([3], tf.int32), *tf.nest.flatten(stack))


def unnested(logs: Mapping[str, Any]) -> Logs:
    """The logs with the entries of inner dicts in place of these dicts."""
    flat: Logs = {}
    for name, value in sorted(logs.items()):
        flat |= unnested(value) if isinstance(value, Mapping) else {name: value}
    return flat


def _tensors(logs: Logs) -> list[tf.Tensor]:
    return [value for value in tf.nest.flatten(logs) if value is not None]


def _blank(log: tf.Tensor) -> tf.Tensor:
    """A start value for a log. It is empty if the log's shape may change."""
    return tf.zeros(log.shape if log.shape.is_fully_defined() else [0], log.dtype)


def _row(field: Any, at: tf.Tensor) -> Any:
    return field[at] if isinstance(field, tf.RaggedTensor) else tf.gather(field, at)


def _row_spec(spec: Any) -> Any:
    if isinstance(spec, tf.TensorSpec):
        return tf.TensorSpec(spec.shape[1:], spec.dtype)
    return tf.RaggedTensorSpec(
        spec.shape[1:], spec.dtype, spec.ragged_rank - 1, spec.row_splits_dtype
    )
