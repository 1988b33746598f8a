"""Decides whether XLA compiles a training loop. ``docs/fit.md`` states the rule."""

import math
import re
from typing import Any, Literal

import keras
import tensorflow as tf

from tfsynth.sources import tracing
from tfsynth.sources.kernel import is_dense

# On a CPU, XLA's code for these is several times slower than TensorFlow's own.
_SLOW = re.compile(r"Conv|Pool|Resize|ImageProjective|FFT|^TopK|^Cum|Cholesky|Svd|^Qr|Solve")
# XLA refuses these, or leaves them out in silence.
_SIDE_EFFECT = re.compile(r"PyFunc|Print|Summary|CheckNumerics")
_RANDOM = re.compile(r"Random(?!Get)|TruncatedNormal|Multinomial")
_LOOKUP = re.compile(r"Gather|SparseSoftmax")

# A random number costs XLA ten times as much. At these counts that uses up what it gains.
_MOST_RANDOM_NUMBERS = 1_500
_MOST_RANDOM_NUMBERS_IF_RECURRENT = 30_000


def should_compile(
    jit_compile: bool | Literal["auto"], model: keras.Model, step: Any, spec: Any
) -> bool:
    """Resolve ``jit_compile`` for a traced step on batches of ``spec``."""
    if jit_compile != "auto":
        return jit_compile
    if not is_dense(spec):
        return False
    if not all("CPU" in variable.device for variable in step.variables):
        return bool(model.jit_compile)
    # XLA computes float16 in a wider type, so loss scaling would skip other steps than in Keras.
    if isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
        return False
    nodes = tracing.nodes(step)
    if any(_SLOW.search(node.op) or _SIDE_EFFECT.search(node.op) for node in nodes):
        return False
    is_recurrent = any(node.op.endswith("While") for node in nodes)
    limit = _MOST_RANDOM_NUMBERS_IF_RECURRENT if is_recurrent else _MOST_RANDOM_NUMBERS
    return sum(_output_size(node) for node in nodes if _RANDOM.search(node.op)) <= limit


def skips_checks(step: Any) -> bool:
    """Whether the step looks up ids or labels, whose range XLA does not check."""
    return any(_LOOKUP.search(node.op) for node in tracing.nodes(step))


def _output_size(node: Any) -> float:
    shapes = [tf.TensorShape(shape) for shape in node.attr["_output_shapes"].list.shape]
    return shapes[0].num_elements() if shapes and shapes[0].is_fully_defined() else math.inf
