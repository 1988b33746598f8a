"""Turns a source's definition into records, in a graph or as NumPy."""

import math
import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfsynth import rebatch
from tfsynth.random import records_key
from tfsynth.sources import tracing

if TYPE_CHECKING:
    from tfsynth.sources.source import Source

BLOCK_BYTES = 1 << 20
MAX_BLOCK_RECORDS = 1 << 14


class Kernel:
    """Runs ``generate``, ``finish`` and ``fetch`` for any indices.

    ``generate`` always runs on ``block`` records, whatever the options. So it is compiled once, and
    floats are bit-equal however they are asked for.
    """

    def __init__(self, source: "Source") -> None:
        self._source = source
        self._lock = threading.Lock()
        self._compiled: Any = None
        self.key = records_key(source.seed, source.split)
        trace = tracing.for_one_record(source)
        self._specs, self._places = trace.specs, trace.places
        fetched = [] if source.fetch_example is None else tf.nest.flatten(source.fetch_example)
        self.record_bytes = sum(map(_bytes, [*self._specs, *map(_spec, fetched)]))
        fitting = max(1, min(BLOCK_BYTES // max(1, self.record_bytes), MAX_BLOCK_RECORDS))
        # A power of two, since most batch sizes then divide it.
        self.block = source.block_records or 2 ** (fitting.bit_length() - 1)

    def in_graph(self, key: Any, epoch: tf.Tensor, index: tf.Tensor, count: Any) -> Any:
        """The records at the first ``count`` of ``index``, whose length is some whole blocks."""
        function, block, key = self.function(), self.block, tf.convert_to_tensor(key)
        if index.shape[0] == block:
            fields = function(key, epoch, index)
        else:
            fields = tf.map_fn(
                lambda part: function(key, epoch, part),
                tf.reshape(index, [-1, block]),
                fn_output_signature=[_spec(field) for field in function.structured_outputs],
            )
        fields = [_viewed(field, spec, index.shape[0]) for field, spec in zip(fields, self._specs)]
        records = self._source.finish(self._pack(rebatch.head(fields, count)))
        return self._fetch_in_graph(records) if self._source.fetches else records

    def as_numpy(self, epoch: int, index: np.ndarray, to_keep: bool = True) -> Any:
        """The records at ``index``. Unless they are ``to_keep``, they may be read-only views."""
        source = self._source
        fields = self._generated(epoch, index, to_keep or source.fetches)
        if source.finishes:
            with tf.device("/CPU:0"):
                records = tf.nest.map_structure(_numpy, self._finish(*map(tf.constant, fields)))
        else:
            places = tf.nest.flatten(self._places)
            separate = [
                fields[place].copy() if to_keep and place in places[:at] else fields[place]
                for at, place in enumerate(places)
            ]
            records = tf.nest.pack_sequence_as(self._places, separate)
        return source.fetch(records) if source.fetches else records

    @cached_property
    def record_spec(self) -> Any:
        """The specs of a batch of any length."""
        if not self._source.fetches:
            finishes = self._source.finishes
            example = self._finish.structured_outputs if finishes else self._pack(self._specs)
        elif (example := self._source.fetch_example) is None:
            with tf.init_scope():
                example = self.as_numpy(0, np.zeros(1, np.int64))
        return rebatch.with_length(tf.nest.map_structure(_spec, example), None)

    def function(self) -> Any:
        """``generate`` for one block, compiled if that can be done."""
        with self._lock:
            if self._compiled is None:
                trace = tracing.for_block(self._source, self.block)
                self._compiled, self._specs, self._places = (
                    trace.function,
                    trace.specs,
                    trace.places,
                )
            return self._compiled

    def _pack(self, fields: list[Any]) -> Any:
        return tf.nest.map_structure(fields.__getitem__, self._places)

    @cached_property
    def _finish(self) -> Any:
        specs = rebatch.with_length(self._specs, None)
        finish = tf.function(
            lambda *fields: self._source.finish(self._pack([*fields])), autograph=False
        )
        with tf.init_scope():
            return finish.get_concrete_function(*specs)

    def _generated(self, epoch: int, index: np.ndarray, to_keep: bool) -> list[np.ndarray]:
        count, block = len(index), self.block
        if count <= block and not to_keep:
            return self._one_block(epoch, index)
        fields = [np.empty((count, *s.shape[1:]), s.dtype.as_numpy_dtype) for s in self._specs]
        for first in range(0, count, block):
            for field, rows in zip(fields, self._one_block(epoch, index[first : first + block])):
                field[first : first + block] = rows
        return fields

    def _one_block(self, epoch: int, index: np.ndarray) -> list[np.ndarray]:
        padded = np.zeros(self.block, np.int64)
        padded[: len(index)] = index
        with tf.device("/CPU:0"):
            made = self.function()(*map(tf.constant, (self.key, np.int64(epoch), padded)))
        return [
            np.asarray(field)
            .view(spec.dtype.as_numpy_dtype)
            .reshape(self.block, *spec.shape[1:])[: len(index)]
            for field, spec in zip(made, self._specs)
        ]

    def _fetch_in_graph(self, drawn: Any) -> Any:
        # A ragged or sparse field passes as the tensors that it is made of.
        specs = _components(self.record_spec)

        def fetch(*fields: np.ndarray) -> list[np.ndarray]:
            fetched = self._source.fetch(tf.nest.pack_sequence_as(drawn, fields))
            return [
                np.asarray(field, spec.dtype.as_numpy_dtype)
                for field, spec in zip(_components(fetched), specs)
            ]

        types = [spec.dtype for spec in specs]
        fields = tf.nest.flatten(tf.numpy_function(fetch, tf.nest.flatten(drawn), types))
        shaped = [tf.ensure_shape(field, spec.shape) for field, spec in zip(fields, specs)]
        return tf.nest.pack_sequence_as(self.record_spec, shaped, expand_composites=True)


def _components(structure: Any) -> list[Any]:
    return tf.nest.flatten(structure, expand_composites=True)


def _viewed(stored: tf.Tensor, spec: tf.TensorSpec, records: int) -> tf.Tensor:
    field = stored if stored.dtype == spec.dtype else tf.bitcast(stored, spec.dtype)
    shape = [records, *spec.shape[1:]]
    return field if field.shape == shape else tf.reshape(field, shape)


def _spec(field: Any) -> Any:
    if isinstance(field, np.ndarray):
        return tf.TensorSpec(field.shape, tf.string if field.dtype.kind in "OSU" else field.dtype)
    return field if isinstance(field, tf.TypeSpec) else tf.type_spec_from_value(field)


def _numpy(field: Any) -> Any:
    return field if isinstance(field, tf.RaggedTensor) else field.numpy()


def _bytes(field: tf.TensorSpec) -> int:
    values = math.prod(1 if axis is None else axis for axis in field.shape)
    return values * (32 if field.dtype == tf.string else field.dtype.size)
