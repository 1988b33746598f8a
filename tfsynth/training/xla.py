"""Decides whether XLA compiles a training loop. ``docs/fit.md`` states the rule."""

import math
import re
from typing import Any, Literal

import keras
import tensorflow as tf

# On a CPU, XLA's code for these is several times slower than TensorFlow's own.
_SLOW = re.compile(r"Conv|Pool|Resize|ImageProjective|FFT|^TopK|^Cum|Cholesky|Svd|^Qr|Solve")
# XLA refuses these, or leaves them out in silence.
_SIDE_EFFECT = re.compile(r"PyFunc|Print|Summary|CheckNumerics")
_RANDOM = re.compile(r"Random(?!Get)|TruncatedNormal|Multinomial")
_LOOKUP = re.compile(r"Gather|SparseSoftmax")

# A random number costs XLA ten times as much. At these counts that uses up what it gains.
_MOST_RANDOM_NUMBERS = 1_500
_MOST_RANDOM_NUMBERS_IF_RECURRENT = 30_000


def can_hold(spec: Any) -> bool:
    """Whether XLA can take batches of this spec: dense numbers of a fixed shape."""
    return all(
        isinstance(field, tf.TensorSpec)
        and field.dtype != tf.string
        and field.shape[1:].is_fully_defined()
        for field in tf.nest.flatten(spec)
    )


def should_compile(
    jit_compile: bool | Literal["auto"], model: keras.Model, step: Any, spec: Any
) -> bool:
    """Resolve ``jit_compile`` for a traced step on batches of ``spec``."""
    if jit_compile != "auto":
        return jit_compile
    if not can_hold(spec):
        return False
    if not all("CPU" in variable.device for variable in step.variables):
        return bool(model.jit_compile)
    nodes = _nodes(step)
    if any(_SLOW.search(node.op) or _SIDE_EFFECT.search(node.op) for node in nodes):
        return False
    is_recurrent = any(node.op.endswith("While") for node in nodes)
    limit = _MOST_RANDOM_NUMBERS_IF_RECURRENT if is_recurrent else _MOST_RANDOM_NUMBERS
    return sum(_output_size(node) for node in nodes if _RANDOM.search(node.op)) <= limit


def skips_checks(step: Any) -> bool:
    """Whether the step looks up ids or labels, whose range XLA does not check."""
    return any(_LOOKUP.search(node.op) for node in _nodes(step))


def _nodes(step: Any) -> list[Any]:
    graph = step.graph.as_graph_def(add_shapes=True)
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]


def _output_size(node: Any) -> float:
    shapes = [tf.TensorShape(shape) for shape in node.attr["_output_shapes"].list.shape]
    return shapes[0].num_elements() if shapes and shapes[0].is_fully_defined() else math.inf
