"""Decides whether XLA compiles a step, and adds the checks that XLA leaves out.

``docs/fit.md`` states the rule.
"""

import math
import re
import warnings
from typing import Any

import keras
import tensorflow as tf

# On a CPU, XLA's code for these is several times slower than TensorFlow's own.
_SLOW = re.compile(r"Conv|Pool|Resize|ImageProjective|FFT|^TopK|Cholesky|Svd|^Qr|Solve")
# XLA leaves these out in silence, or ignores their seed.
_CHANGED = re.compile(
    r"Assert|Print|CheckNumerics|^(Random|TruncatedNormal|Parameterized|Multinomial)"
)
# XLA has no code for these, or none that is sure to compile, and would print pages of errors.
_REFUSED = re.compile(
    r"PyFunc|Summary|String|Table|Ragged|^Sparse(?!Softmax)|^(Where|Unique.*|DynamicPartition)$"
    r"|^Segment|Bincount|CTC|Sampler"
)
_RANDOM = re.compile(r"Random(?!Get)|TruncatedNormal|Multinomial")
# These take positions, which XLA clips where TensorFlow raises an error.
_LOOKUP = re.compile(
    r"^(Resource)?Gather(V2|Nd)?$|^SparseSoftmaxCross|^ScatterNd$|^TensorScatter|^UnsortedSegment"
)

# A random number costs XLA ten times as much. At these counts that uses up what it gains.
_MOST_RANDOM_NUMBERS = 4_000
_MOST_RANDOM_NUMBERS_IF_RECURRENT = 30_000
_LONGEST_CUMULATIVE_SUM = 1_000  # The AUC metric has short ones.
# A call with lookups copies the variables, so that it can be undone.
_MOST_VALUES_TO_COPY = 4_000_000


def is_allowed(model: keras.Model) -> bool:
    """Whether XLA would leave the model's results as they are, as far as shows without a trace."""
    # XLA computes float16 in a wider type, so loss scaling would skip other steps than in Keras.
    if isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
        return False
    # Keras declines the value if any layer, however deep, has `supports_jit = False`.
    own = model.jit_compile
    with warnings.catch_warnings(action="ignore"):
        model.jit_compile = True
        is_supported, model.jit_compile = model.jit_compile, own
    return is_supported


def is_better(model: keras.Model, step: Any) -> bool:
    """Whether XLA makes a traced step faster, with the same results and errors."""
    if not all("CPU" in variable.device for variable in step.variables):
        return bool(model.jit_compile)
    graph = step.graph.as_graph_def(add_shapes=True)
    inner = [node for function in graph.library.function for node in function.node_def]
    nodes = [*graph.node, *inner]
    kinds = {node.op for node in nodes}
    if any(pattern.search(kind) for kind in kinds for pattern in (_SLOW, _CHANGED, _REFUSED)):
        return False
    if any(n.op.startswith("Cum") and _output_size(n) > _LONGEST_CUMULATIVE_SUM for n in nodes):
        return False
    if any(_LOOKUP.search(node.op) for node in inner):  # `lookups_in_range` cannot reach these.
        return False
    values = sum(variable.shape.num_elements() or 0 for variable in step.variables)
    if values > _MOST_VALUES_TO_COPY and any(map(_LOOKUP.search, kinds)):
        return False
    is_recurrent = any(kind.endswith("While") for kind in kinds)
    limit = _MOST_RANDOM_NUMBERS_IF_RECURRENT if is_recurrent else _MOST_RANDOM_NUMBERS
    return sum(_output_size(node) for node in nodes if _RANDOM.search(node.op)) <= limit


def lookups_in_range(graph: tf.Graph) -> tf.Tensor | None:
    """Whether every id and label so far in a graph under construction is valid. None for none."""
    checks = [_in_range(op) for op in graph.get_operations() if _LOOKUP.search(op.type)]
    return tf.reduce_all(checks) if checks else None


def _in_range(op: tf.Operation) -> tf.Tensor:
    if op.type.startswith("UnsortedSegment"):  # A negative id drops its row.
        return tf.reduce_all(tf.cast(op.inputs[1], tf.int64) < tf.cast(op.inputs[2], tf.int64))
    if op.type == "ScatterNd":
        positions, shape = op.inputs[0], op.inputs[2]
    elif op.type.startswith("Resource"):
        positions, shape = op.inputs[1], tf.raw_ops.VariableShape(input=op.inputs[0])
    else:
        positions, shape = op.inputs[1], tf.shape(op.inputs[0])
    if op.type.endswith("Nd") or op.type.startswith("TensorScatter"):
        limit = shape[: tf.shape(positions)[-1]]
    elif op.type == "GatherV2":
        limit = shape[op.inputs[2]]
    elif op.type == "ResourceGather":
        limit = shape[op.get_attr("batch_dims")]
    else:
        limit = shape[0 if op.type == "Gather" else -1]
    positions = tf.cast(positions, tf.int64)
    return tf.reduce_all((positions >= 0) & (positions < tf.cast(limit, tf.int64)))


def _output_size(node: Any) -> float:
    shapes = [tf.TensorShape(shape) for shape in node.attr["_output_shapes"].list.shape]
    return shapes[0].num_elements() if shapes and shapes[0].is_fully_defined() else math.inf
