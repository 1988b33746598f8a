"""Turns a source's definition into records, in a graph or as NumPy."""

import contextlib
import math
import os
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth import rebatch
from tfsynth.random import Random, records_key
from tfsynth.sources import tracing
from tfsynth.sources.calls import called_by_tensorflow
from tfsynth.sources.definition import Definition, EpochRandom
from tfsynth.storage.waits import announced

_IMPORTING_PROCESS = os.getpid()
BLOCK_BYTES = 1 << 20
MAX_BLOCK_RECORDS = 1 << 14


class Kernel:
    """Runs ``generate``, ``finish`` and ``fetch`` for any indices.

    ``generate`` always runs on ``block`` records, whatever the options. So it is compiled once, and
    floats are bit-equal however they are asked for.
    """

    def __init__(self, source: Definition) -> None:
        self.source = source
        self._lock = threading.Lock()
        self.key = records_key(source.seed, source.split)
        self._trace = tracing.for_one_record(source)
        self._traces: dict[int, tracing.Trace] = {}
        self._one_record = self._trace
        fetched = [] if source.fetch_example is None else tf.nest.flatten(source.fetch_example)
        self.record_bytes = sum(map(field_bytes, [*self._trace.specs, *map(_spec, fetched)]))
        self.block = source.block_records or block_for(self.record_bytes)

    def in_graph(self, key: Any, epoch: tf.Tensor, index: tf.Tensor, count: Any) -> Any:
        """The records at the first ``count`` of ``index``, whose length is some whole blocks."""
        function, block = self.function(), self.block
        # Inside the compiled function, XLA may derive this key again for every value.
        key = Random(tf.convert_to_tensor(key), index).fold(epoch).key
        if index.shape[0] == block:
            fields = function(key, epoch, index)
        else:
            fields = tf.map_fn(
                lambda part: function(key, epoch, part),
                tf.reshape(index, [-1, block]),
                fn_output_signature=[_spec(field) for field in function.structured_outputs],
            )
        specs, length = self._trace.specs, index.shape[0]
        fields = [tracing.viewed(field, spec, length) for field, spec in zip(fields, specs)]
        records = self.finish_in_graph(rebatch.head(fields, count))
        return self._fetch_in_graph(records) if self.source.fetches else records

    def fields_in_graph(self, rng: EpochRandom, index: tf.Tensor) -> list[tf.Tensor]:
        """The distinct fields from ``generate``, when it draws from this stream."""
        length = index.shape[0]
        trace = self._one_record if length == 1 < self.block else self._for_block(length)
        stored = trace.function(rng.key, rng.epoch, index)
        return [tracing.viewed(field, spec, length) for field, spec in zip(stored, trace.specs)]

    def finish_in_graph(self, fields: Sequence[tf.Tensor]) -> Any:
        """The records for these distinct fields, before any ``fetch``."""
        return self.source.finish(self._pack(fields))

    def as_numpy(self, epoch: int, index: np.ndarray, to_keep: bool = True) -> Any:
        """The records at ``index``. Unless they are ``to_keep``, they may be read-only views."""
        # A store needs no traced function, which costs time, and hangs in a forked process.
        if len(index) and (stored := self.source.from_store(epoch, index)) is not None:
            return stored
        with _announced_if_forked():
            fields = self._generated(epoch, index, to_keep or self.source.fetches)
            return self.complete(fields, to_keep)

    def uncompiled(self, index: np.ndarray, fetch: bool = True) -> Any:
        """A few records of epoch 0, for a trial that is not worth compiling."""
        key = tf.constant(records_key(self.source.seed, self.source.split, 0))
        function, epoch = self._one_record.function, tf.constant(0, tf.int64)
        rows = [function(key, epoch, tf.constant([number], tf.int64)) for number in index]
        fields = [
            tracing.viewed(np.concatenate(stored), spec, len(index))
            for stored, spec in zip(zip(*rows), self._one_record.specs)
        ]
        return self.complete(fields, fetch=fetch)

    def traced_steps(self) -> list[Any]:
        """``generate`` and any ``finish``, as concrete functions."""
        return [self._one_record.function, *([self._finish] if self.source.finishes else [])]

    def complete(self, fields: list[np.ndarray], to_keep: bool = True, fetch: bool = True) -> Any:
        """The records for these distinct fields, after ``finish`` and ``fetch``."""
        source = self.source
        if source.finishes:
            with tf.device("/CPU:0"):
                records = as_arrays(self._finish(*map(tf.constant, fields)))
        else:
            places = tf.nest.flatten(self._trace.places)
            separate = [
                fields[place].copy() if to_keep and place in places[:at] else fields[place]
                for at, place in enumerate(places)
            ]
            records = tf.nest.pack_sequence_as(self._trace.places, separate)
        return source.fetch(records) if source.fetches and fetch else records

    @cached_property
    def record_spec(self) -> Any:
        """The specs of a batch of any length."""
        if not self.source.fetches:
            finishes = self.source.finishes
            example = self._finish.structured_outputs if finishes else self._pack(self._trace.specs)
        elif (example := self.source.fetch_example) is None:
            with tf.init_scope():
                example = self.as_numpy(0, np.zeros(1, np.int64))
        return rebatch.with_length(tf.nest.map_structure(_spec, example), None)

    def function(self) -> Any:
        """``generate`` for one block, compiled if that can be done."""
        self._trace = self._for_block(self.block)
        return self._trace.function

    def _for_block(self, records: int) -> tracing.Trace:
        with self._lock:
            if records not in self._traces:
                self._traces[records] = tracing.for_block(self.source, records)
            return self._traces[records]

    def _pack(self, fields: Sequence[Any]) -> Any:
        return tf.nest.map_structure(fields.__getitem__, self._trace.places)

    @cached_property
    def _finish(self) -> Any:
        finish = tf.function(lambda *fields: self.finish_in_graph(fields), autograph=False)
        with tf.init_scope():
            return finish.get_concrete_function(*rebatch.with_length(self._trace.specs, None))

    def _generated(self, epoch: int, index: np.ndarray, to_keep: bool) -> list[np.ndarray]:
        count, block = len(index), self.block
        if count <= block and not to_keep:
            return self._one_block(epoch, index)
        fields = [
            np.empty((count, *s.shape[1:]), s.dtype.as_numpy_dtype) for s in self._trace.specs
        ]
        for first in range(0, count, block):
            for field, rows in zip(fields, self._one_block(epoch, index[first : first + block])):
                field[first : first + block] = rows
        return fields

    def _one_block(self, epoch: int, index: np.ndarray) -> list[np.ndarray]:
        padded = np.zeros(self.block, np.int64)
        padded[: len(index)] = index
        key = records_key(self.source.seed, self.source.split, epoch)
        with tf.device("/CPU:0"):
            made = self.function()(
                tf.constant(key), tf.constant(epoch, tf.int64), tf.constant(padded)
            )
        return [
            tracing.viewed(np.asarray(field), spec, self.block)[: len(index)]
            for field, spec in zip(made, self._trace.specs)
        ]

    def _fetch_in_graph(self, drawn: Any) -> Any:
        # A ragged or sparse field passes as the tensors that it is made of.
        specs = _components(self.record_spec)

        def fetch(*fields: np.ndarray) -> list[np.ndarray]:
            with called_by_tensorflow():
                fetched = self.source.fetch(tf.nest.pack_sequence_as(drawn, fields))
            return [
                np.asarray(field, spec.dtype.as_numpy_dtype)
                for field, spec in zip(_components(fetched), specs)
            ]

        types = [spec.dtype for spec in specs]
        fields = tf.nest.flatten(tf.numpy_function(fetch, tf.nest.flatten(drawn), types))
        shaped = [tf.ensure_shape(field, spec.shape) for field, spec in zip(fields, specs)]
        return tf.nest.pack_sequence_as(self.record_spec, shaped, expand_composites=True)


def _announced_if_forked() -> contextlib.AbstractContextManager[Any]:
    if os.getpid() == _IMPORTING_PROCESS:
        return contextlib.nullcontext()
    return announced("TensorFlow, which hangs in a forked process; start workers with 'spawn'")


def _components(structure: Any) -> list[Any]:
    return tf.nest.flatten(structure, expand_composites=True)


def _spec(field: Any) -> Any:
    if isinstance(field, np.ndarray):
        return tf.TensorSpec(field.shape, tf.string if field.dtype.kind in "OSU" else field.dtype)
    return field if isinstance(field, tf.TypeSpec) else tf.type_spec_from_value(field)


def block_for(record_bytes: int) -> int:
    """The records in a block: a power of two, since most batch sizes then divide it."""
    fitting = max(1, min(BLOCK_BYTES // max(1, record_bytes), MAX_BLOCK_RECORDS))
    return 2 ** (fitting.bit_length() - 1)


def is_dense(specs: Any) -> bool:
    """Whether all fields are dense numbers of a fixed shape, which is what XLA can hold."""
    return all(
        isinstance(spec, tf.TensorSpec)
        and spec.dtype != tf.string
        and spec.shape[1:].is_fully_defined()
        for spec in tf.nest.flatten(specs)
    )


def as_arrays(records: Any) -> Any:
    """The records with NumPy arrays for their dense tensors."""
    return tf.nest.map_structure(lambda f: f.numpy() if isinstance(f, tf.Tensor) else f, records)


def as_tensors(records: Any, specs: Any) -> Any:
    """The records with tensors for their NumPy arrays."""

    def convert(field: Any, spec: Any) -> Any:
        return tf.constant(field, spec.dtype) if isinstance(field, np.ndarray) else field

    return tf.nest.map_structure(convert, records, specs)


def field_bytes(field: Any) -> int:
    """About how many bytes a tensor of this shape and type takes."""
    values = math.prod(1 if axis is None else axis for axis in field.shape)
    return values * (32 if field.dtype == tf.string else field.dtype.size)
