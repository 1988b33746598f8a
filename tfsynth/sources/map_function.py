"""The function of ``Source.map``, as it was when ``map`` was called."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth import rebatch
from tfsynth.random import Random
from tfsynth.sources import lineage, trial
from tfsynth.sources.composition import without_lists
from tfsynth.sources.definition import Batch
from tfsynth.sources.info import Info
from tfsynth.sources.kernel import Kernel, as_tensors, block_for, field_bytes, is_dense

_SUBJECT = "The function of map"
# The operations that refuse bad values, and the input that holds those.
_CHECKED_INPUT = {"Assert": 0, "CheckNumerics": 0, "ScatterNd": 0, "TensorScatterUpdate": 1}
_CHECKED_INPUT |= dict.fromkeys(["GatherV2", "GatherNd", "ResourceGather"], 1)


@dataclass(frozen=True)
class _Trace:
    """The function for one number of rows, or for any. It returns only the tensors that are new."""

    function: Any
    # The structure of the result, with each field's number among the given and the new ones.
    places: Any
    result_specs: Any
    info: Info


class MapFunction:
    """Traces the function at once, so that it keeps the values that it sees now.

    The copies of a source share it. A function from dense numbers to dense numbers gets a static
    number of rows, as ``generate`` does. Any other gets an open one.
    """

    def __init__(
        self, function: Callable[..., Batch], depth: int, part: Kernel, info: Info
    ) -> None:
        """Each map of a chain has its own stream, which ``depth`` picks."""
        self.function, self._depth = function, depth
        self.specs = part.record_spec
        self._traces: dict[int | None, _Trace] = {}
        self._rows: int | None = None
        if is_dense(self.specs) and not part.source.fetches:
            self._traces[1] = one = self._trace(1, info)
            specs = tf.nest.flatten(one.result_specs)
            if is_dense(specs) and all(spec.shape[0] for spec in specs):
                distinct = dict(zip(tf.nest.flatten(one.places), specs)).values()
                self._rows = min(part.block, block_for(sum(map(field_bytes, distinct))))
        if self._rows not in self._traces:
            self._traces[self._rows] = self._trace(self._rows, info)
        traced = self._traces[self._rows]
        trial.check_stateless(_SUBJECT, traced.function)
        self.info = traced.info
        self._draws = bool(traced.function.inputs[0].consumers())
        #: Whether TensorFlow checks values of the records, which XLA would let pass.
        self.checks_records = _checks_records(traced.function)

    def __call__(self, rng: Random, record: Batch) -> Batch:
        """The new records, in a graph."""
        # Whoever compiles this must see that a function which does not draw ignores the key.
        key = rng.key if self._draws else tf.constant(0, tf.uint64)
        fields, rows = tf.nest.flatten(record), rng.index.shape[0]
        if self._rows is None or rows in self._traces:
            traced = self._traces[self._rows and rows]
            made = traced.function(key, rng.index, fields)
        else:
            traced = self._traces[self._rows]
            made = _in_blocks(traced.function, self._rows, key, rng.index, fields)
        return tf.nest.map_structure([*fields, *made].__getitem__, traced.places)

    def check_rows(self, part: Kernel, index: np.ndarray) -> None:
        """Refuse the function if it is random, or mixes these records."""
        if fields := self._trial_fields(part, index):
            trial.check_rows(
                _SUBJECT,
                lambda rows: self._eagerly(index[rows], [field[rows] for field in fields]),
                len(index),
            )

    def has_changed(self, part: Kernel, index: np.ndarray) -> bool:
        """Whether the Python function now gives other records than it did when it was traced."""
        if not (fields := self._trial_fields(part, index)):
            return False
        now = trial.attempt(self._eagerly, index, fields)
        record = tf.nest.pack_sequence_as(self.specs, fields)
        then = trial.attempt(lambda: self(Random.for_records(index), record))
        return bool(now and then and not trial.are_close(now, then))

    def __repr__(self) -> str:
        return repr(self.function)

    def _trial_fields(self, part: Kernel, index: np.ndarray) -> list[Any] | None:
        return trial.attempt(lambda: as_tensors(part.uncompiled(index), self.specs))

    def _eagerly(self, index: np.ndarray, fields: list[Any]) -> Batch:
        return self._apply(Random.for_records(index), tf.nest.pack_sequence_as(self.specs, fields))

    def _apply(self, rng: Random, record: Batch) -> Batch:
        # The function gets containers of its own, since it may well change a dict in place.
        record = tf.nest.map_structure(lambda field: field, record)
        fields = record if isinstance(record, tuple | list) else (record,)
        return without_lists(self.function(rng.fold("map").fold(self._depth), *fields))

    def _trace(self, rows: int | None, info: Info) -> _Trace:
        found: dict[str, Any] = {}

        def new_fields(key: tf.Tensor, index: tf.Tensor, given: list[Any]) -> list[Any]:
            record = tf.nest.pack_sequence_as(self.specs, given)
            result = self._apply(Random(key, index), record)
            _check_types(result)
            found["info"] = lineage.carried([info], [record], result)
            fields = {id(field): field for field in (*given, *tf.nest.flatten(result))}
            found["places"] = tf.nest.map_structure(lambda f: list(fields).index(id(f)), result)
            found["result_specs"] = tf.nest.map_structure(tf.type_spec_from_value, result)
            return [_with_rows(field, index) for field in list(fields.values())[len(given) :]]

        signature = [
            tf.TensorSpec([], tf.uint64),
            tf.TensorSpec([rows], tf.uint64),
            tf.nest.flatten(rebatch.with_length(self.specs, rows)),
        ]
        with tf.init_scope():
            traced = tf.function(new_fields, autograph=False).get_concrete_function(*signature)
        return _Trace(traced, **found)


def _in_blocks(
    function: Any, block: int, key: tf.Tensor, index: tf.Tensor, fields: list[tf.Tensor]
) -> list[tf.Tensor]:
    """Call a function of ``block`` rows on any number, of which the last fills the last block."""
    outputs = function.structured_outputs
    if not outputs:
        return []
    rows = index.shape[0] or tf.shape(index)[0]
    blocks = (rows + block - 1) // block
    taken = tf.reshape(tf.minimum(tf.range(blocks * block), rows - 1), [blocks, block])

    def one_block(rows: tf.Tensor) -> list[tf.Tensor]:
        return function(key, tf.gather(index, rows), [tf.gather(field, rows) for field in fields])

    if isinstance(blocks, int) and blocks == 1:
        return [field[:rows] for field in one_block(taken[0])]
    specs = [tf.TensorSpec(field.shape, field.dtype) for field in outputs]
    made = tf.map_fn(one_block, taken, fn_output_signature=specs)
    return [tf.reshape(field, [blocks * block, *field.shape[2:]])[:rows] for field in made]


def _checks_records(function: Any) -> bool:
    records = function.inputs[2:]
    return any(
        lineage.depends_on(op.inputs[_CHECKED_INPUT[op.type]], field)
        for op in function.graph.get_operations()
        if op.type in _CHECKED_INPUT
        for field in records
    )


def _check_types(result: Batch) -> None:
    fields = tf.nest.flatten(result)
    if not fields or not all(isinstance(field, tf.Tensor | tf.RaggedTensor) for field in fields):
        raise TypeError(
            f"{_SUBJECT} must return dense or ragged tensors, alone or in tuples and dicts; got "
            f"{tf.nest.map_structure(lambda field: type(field).__name__, result)}."
        )


def _with_rows(field: Any, index: tf.Tensor) -> Any:
    """The field, checked to have one row for each index."""
    rule = f"{_SUBJECT} must return one row for each record; it cannot filter or reduce"
    if field.shape.rank in (None, 0) or not field.shape[:1].is_compatible_with(index.shape):
        raise ValueError(f"{rule}. It gave shape {field.shape} for {index.shape[0]} records.")
    if not isinstance(field, tf.Tensor) or (index.shape[0] and field.shape[0]):
        return field
    check = tf.debugging.assert_equal(tf.shape(field)[0], tf.size(index), f"{rule}.")
    with tf.control_dependencies([check]):
        return tf.identity(field)
