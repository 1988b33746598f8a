"""Traces and compiles ``generate``, once for all the sources that compute the same thing.

XLA never frees what it has compiled. So the random key is an argument of the compiled function,
and a new seed, split or size needs no new one.
"""

import hashlib
import math
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tfsynth.errors import warn
from tfsynth.sources.definition import Definition, EpochRandom
from tfsynth.sources.options import DEFAULTS

T = TypeVar("T")

# What `Source` itself keeps. None of it changes what `generate` computes from a key.
_BOOKKEEPING = {*DEFAULTS, "baseline", "info", "record_kernel", "_cache", "_cursor"}
_BOOKKEEPING |= {"_given", "_is_repeatable", "_options", "_passed"}
_BOOKKEEPING |= {"_max_queue_size", "_use_multiprocessing", "_workers"}  # These are Keras'.


class RecentlyUsed:
    """A cache that forgets the entry that has been unused for longest."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable | None, make: Callable[[], T]) -> T:
        """The entry for ``key``, which is made if it is missing. Nothing is kept for None."""
        if key is None:
            return make()
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key]
        value = make()
        with self._lock:
            self._entries[key] = value
            if len(self._entries) > self._capacity:
                self._entries.popitem(last=False)
        return value


shared = RecentlyUsed(128)


@dataclass(frozen=True)
class Trace:
    """``generate`` as a function of ``(key, epoch, index)``, which returns the distinct fields."""

    function: Any
    specs: list[tf.TensorSpec]
    # The structure of a record, with the number of a distinct field in each place.
    places: Any


def definition(source: Definition) -> tuple[Any, ...] | None:
    """A value that is equal only for sources that compute the same, or None if it is not known.

    It is known for classes declared with ``self_contained=True``. Any other class may read a global
    variable, or its own seed, while it is traced.
    """
    cls = type(source)
    if not source.self_contained:
        return None
    try:
        digest = hashlib.sha256(pickle.dumps(own_attributes(source))).digest()
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return cls, cls.generate, cls.finish, cls.compiled, digest


def own_attributes(source: Definition) -> dict[str, Any]:
    """The attributes that a subclass has set."""
    return {name: value for name, value in vars(source).items() if name not in _BOOKKEEPING}


def for_one_record(source: Definition) -> Trace:
    """A trace that shows the structure, the types and the shapes of a record."""
    known = definition(source)
    return shared.get(known and (known, "record"), lambda: _trace(source, 1, compiled=False)[1])


def for_block(source: Definition, records: int) -> Trace:
    """A trace for blocks of this many records, compiled if that can be done."""
    known = definition(source)
    return shared.get(known and (known, records), lambda: _compile(source, records))


def _compile(source: Definition, records: int) -> Trace:
    if source.compiled:
        function, trace = _trace(source, records, compiled=True)
        try:
            return Trace(checked(function), trace.specs, trace.places)
        except (ValueError, tf.errors.OpError) as error:
            warn(
                f"XLA cannot compile {type(source).__name__}.generate, so it runs uncompiled, "
                "which is slower. Move such steps to finish(), or set compiled = False in the "
                f"class. XLA said: {str(error).strip().splitlines()[0][:300]}"
            )
    return _trace(source, records, compiled=False)[1]


def checked(function: Any) -> Any:
    """The concrete form of a function for XLA, or an equal one from before. Raises if XLA fails."""

    def check() -> Any:
        # This stops short of machine code, which the first call makes.
        example = [tf.zeros(spec.shape, spec.dtype) for spec in function.input_signature]
        function.experimental_get_compiler_ir(*example)("hlo")
        return concrete

    with tf.init_scope(), tf.device("/CPU:0"):
        concrete = function.get_concrete_function()
        return shared.get(_graph_digest(concrete), check)


def nodes(function: Any) -> list[Any]:
    """The operations of a concrete function and of those that it calls, with their shapes."""
    graph = function.graph.as_graph_def(add_shapes=True)
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]


def _graph_digest(function: Any) -> bytes | None:
    """Equal for functions with equal operations and constants; None if it also reads tensors."""
    if function.captured_inputs:
        return None
    graph = function.graph.as_graph_def()
    digest = hashlib.sha256()
    for node in graph.node:
        if node.op == "Const":
            digest.update(node.SerializeToString(deterministic=True))
    # The name of an inner function, such as a loop's body, ends in a number that counts traces.
    inner = sorted(graph.library.function, key=lambda f: f.signature.name.split("_")[-1].zfill(20))
    text = "".join(map(str, [*(node for node in graph.node if node.op != "Const"), *inner]))
    for number, part in reversed(list(enumerate(inner))):
        text = text.replace(part.signature.name, f"<function {number}>")
    digest.update(text.encode())
    return digest.digest()


def _trace(source: Definition, records: int, compiled: bool) -> tuple[Any, Trace]:
    found: dict[str, Any] = {}

    def generate(key: tf.Tensor, epoch: tf.Tensor, index: tf.Tensor) -> list[tf.Tensor]:
        result = source.generate(EpochRandom(key, index, epoch).at(index), index)
        fields = tf.nest.flatten(result)
        _check_fields(f"{type(source).__name__}.generate", fields, records)
        # A field that stands twice, as in (x, x), is computed and stored once.
        distinct = {id(field): field for field in fields}
        places = [list(distinct).index(id(field)) for field in fields]
        found["places"] = tf.nest.pack_sequence_as(result, places)
        found["specs"] = [tf.TensorSpec(field.shape, field.dtype) for field in distinct.values()]
        return [_as_stored(field) for field in distinct.values()]

    signature = [tf.TensorSpec([], tf.uint64), tf.TensorSpec([], tf.int64)]
    signature.append(tf.TensorSpec([records], tf.int64))
    function = tf.function(generate, signature, jit_compile=compiled, autograph=False)
    with tf.init_scope():
        concrete = function.get_concrete_function()
    return function, Trace(concrete, **found)


def _as_stored(field: tf.Tensor) -> tf.Tensor:
    """The tensor that a field merely views, as normal draws and images do, or else the field.

    Outside XLA such a view is free. Inside, it costs more than the values themselves.
    """
    if not tf.is_symbolic_tensor(field) or field.op.type != "Reshape":
        return field
    stored, rows = field.op.inputs[0], field.shape[0]
    if stored.op.type == "Bitcast":
        stored = stored.op.inputs[0]
    elif stored.op.type == "Slice" and stored.shape[:-1] == [rows]:
        whole, begin = stored.op.inputs[0], tf.get_static_value(stored.op.inputs[1])
        if whole.shape[0] == rows and begin is not None and not begin.any():
            stored = whole.op.inputs[0] if whole.op.type == "Reshape" else whole
    return stored if stored.shape.is_fully_defined() and stored.shape.rank else field


def viewed(stored: Any, spec: tf.TensorSpec, records: int) -> Any:
    """The field that a stored tensor or array stands for."""
    is_tensor, values = tf.is_tensor(stored), math.prod(spec.shape[1:])
    if spec.dtype != stored.dtype:
        dtype = spec.dtype
        stored = tf.bitcast(stored, dtype) if is_tensor else stored.view(dtype.as_numpy_dtype)
    reshape = tf.reshape if is_tensor else np.reshape
    if math.prod(stored.shape) > records * values:
        stored = reshape(stored, [records, -1])[:, :values]
    shape = (records, *spec.shape[1:])
    return stored if tuple(stored.shape) == shape else reshape(stored, shape)


def _check_fields(name: str, fields: list[Any], records: int) -> None:
    """Refuse fields that are not dense tensors with one row for each record."""
    for field in fields or [None]:
        if not isinstance(field, tf.Tensor):
            raise TypeError(
                f"{name} must return dense tensors, alone or in tuples and dicts; got "
                f"{type(field).__name__}. Make ragged fields in finish(), and arrays in fetch()."
            )
        if not field.shape.is_fully_defined() or field.shape[:1] != [records]:
            raise ValueError(
                f"{name} must return one row of a fixed shape for each index, but gave "
                f"shape {field.shape} for {records}. Cut rows to their lengths in finish()."
            )
