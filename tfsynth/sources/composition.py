"""What the sources that are made of other sources have in common."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tfsynth import rebatch
from tfsynth.random import Random
from tfsynth.sources import lineage, tracing
from tfsynth.sources.definition import Batch
from tfsynth.sources.info import Info, info_of
from tfsynth.sources.kernel import as_arrays, as_tensors, block_for, field_bytes, is_dense

_TRIAL_ROWS = 3

# A `Source`, which cannot be named here because `Source.map` makes a composite.
Part: TypeAlias = Any


class Composite:
    """Computes the records of its parts, and combines them as users would see them.

    The records are combined at the first stage at which they are all complete: in ``generate`` if
    they are dense numbers, else in ``finish``, or in ``fetch`` if a part fetches. It is a mixin,
    which comes before ``Source`` among a class's bases.
    """

    # Each part keeps its own compiled function, so its floats are the same as when it is alone.
    compiled = False
    block_records: int | None

    def _stream(self, rng: Any, part: int) -> Any:
        """The stream that a part draws from."""
        raise NotImplementedError

    def _combine(self, rng: Random, records: list[Batch]) -> Batch:
        """One block of records from a block of each part."""
        raise NotImplementedError

    def _described(self, parts: list[Part], records: list[Batch], combined: Batch) -> Info:
        """What is known of the records that a trace of ``_combine`` made of those of the parts."""
        return lineage.carried(list(map(info_of, parts)), records, combined)

    def _set_parts(self, parts: list[Part]) -> None:
        """End the constructor: find the stage at which to combine, and the size of a block."""
        self._kernels = [part.record_kernel for part in parts]
        self._specs = [kernel.record_spec for kernel in self._kernels]
        self.block_records = min(kernel.block for kernel in self._kernels)
        self.is_stored = any(part.is_stored for part in parts)
        self.fetch_records = max(part.fetch_records for part in parts)
        self._stage = "fetch" if any(part.fetches for part in parts) else "finish"
        if self._stage == "finish" and is_dense(self._specs):
            trial, fields = self._trace(parts, _TRIAL_ROWS)
            specs = [tf.type_spec_from_value(field) for field in fields]
            if is_dense(specs) and all(spec.shape[0] for spec in specs):
                self._stage = "generate"
                self._compiles = bool(trial.inputs[0].consumers())
                distinct = {id(field): field for field in fields}.values()
                record_bytes = sum(map(field_bytes, distinct)) // _TRIAL_ROWS
                self.block_records = min(self.block_records, block_for(record_bytes))
                return
        self._combine_any_rows = self._trace(parts, None)[0]

    @property
    def finishes(self) -> bool:
        """Whether the records are combined in `finish`."""
        return self._stage == "finish"

    @property
    def fetches(self) -> bool:
        """Whether a part fetches its records."""
        return self._stage == "fetch"

    def generate(self, rng: Random, index: tf.Tensor) -> Batch:
        fields = [
            kernel.fields_in_graph(self._stream(rng, part), index)
            for part, kernel in enumerate(self._kernels)
        ]
        if self._stage != "generate":
            # The later stages get only rows, so the key goes along in each.
            return tf.fill(index.shape, tf.bitcast(rng.key, tf.int64)), index, fields
        records = [kernel.finish_in_graph(each) for kernel, each in zip(self._kernels, fields)]
        specs = rebatch.with_length(self._specs, index.shape[0])
        records = tf.nest.map_structure(lambda f, s: tf.ensure_shape(f, s.shape), records, specs)
        # Drawing is many times faster under XLA. Other work keeps TensorFlow's checks of its input.
        if self._compiles and index.shape[0] > 1:
            return _call_compiled(self._combine_from_key, rng.key, index, records)
        return self._combine(rng, records)

    def finish(self, block: Batch) -> Batch:
        if not self.finishes:
            return block
        keys, index, fields = block
        records = [kernel.finish_in_graph(each) for kernel, each in zip(self._kernels, fields)]
        return self._combine_from_key(_one_key(keys), index, records)

    def fetch(self, block: Batch) -> Batch:
        keys, index, fields = block
        records = [kernel.complete(list(each)) for kernel, each in zip(self._kernels, fields)]
        with tf.device("/CPU:0"):
            tensors = as_tensors(records, self._specs)
            return as_arrays(self._combine_any_rows(_one_key(keys), tf.constant(index), tensors))

    def _combine_from_key(self, key: tf.Tensor, index: tf.Tensor, records: list[Batch]) -> Batch:
        return self._combine(Random(key, index).at(index), records)

    def _trace(self, parts: list[Part], rows: int | None) -> tuple[Any, list[Any]]:
        """The traced combination, and the fields that it returned. This sets ``info``."""
        fields = []

        def combine(key: tf.Tensor, index: tf.Tensor, records: list[Batch]) -> Batch:
            combined = self._combine_from_key(key, index, records)
            fields.extend(tf.nest.flatten(combined))
            self.info = self._described(parts, records, combined)
            return combined

        key, index = tf.TensorSpec([], tf.uint64), tf.TensorSpec([rows], tf.int64)
        with tf.init_scope():
            function = tf.function(combine, autograph=False)
            traced = function.get_concrete_function(
                key, index, rebatch.with_length(self._specs, rows)
            )
        return traced, fields


def with_options(source: Part, options: dict[str, Any]) -> Part:
    """A part with these options; a copy only if one differs. Its position does not count."""
    current = source.all_options()
    changes = {
        name: value
        for name, value in options.items()
        if name not in ("epoch", "skip", "start") and value != current.get(name, value)
    }
    return source.replace(**changes) if changes else source


def is_nested(value: Any) -> bool:
    """Whether it holds other values."""
    return isinstance(value, dict | tuple | list)


def without_lists(structure: Any) -> Any:
    """The structure with tuples for its lists, which a Dataset would stack into one tensor."""
    if isinstance(structure, dict):
        return {name: without_lists(value) for name, value in structure.items()}
    return tuple(map(without_lists, structure)) if type(structure) in (list, tuple) else structure


def _one_key(keys: Any) -> tf.Tensor:
    return tf.bitcast(tf.reduce_max(keys), tf.uint64)


def _call_compiled(function: Callable[..., Batch], *arguments: Any) -> Batch:
    """Call a function under XLA if that can be done. What it only passes on is not copied."""
    inputs, places = tf.nest.flatten(arguments), []

    def new_tensors(*given: tf.Tensor) -> list[tf.Tensor]:
        result = function(*tf.nest.pack_sequence_as(arguments, given))
        tensors = {id(tensor): tensor for tensor in (*given, *tf.nest.flatten(result))}
        places.append(tf.nest.map_structure(lambda each: list(tensors).index(id(each)), result))
        return list(tensors.values())[len(given) :]

    signature = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
    try:
        compiled = tracing.checked(
            tf.function(new_tensors, signature, jit_compile=True, autograph=False)
        )
    except (ValueError, tf.errors.OpError):
        return function(*arguments)
    return tf.nest.map_structure([*inputs, *compiled(*inputs)].__getitem__, places[0])
