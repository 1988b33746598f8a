"""A model's training or test step, on whatever a feed gives."""

import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, TypeAlias

import keras
import tensorflow as tf

from tfsynth.training import xla
from tfsynth.training.loop import Logs, Loop, unnested
from tfsynth.training.stacks import Single, Stack

Mode: TypeAlias = Literal["train", "test"]
JitCompile: TypeAlias = bool | Literal["auto"]

# Compiling takes as long as this many steps of `model.fit`, or longer.
STEPS_WORTH_COMPILING = 500

# The functions traced for each model. The key is the model's `predict_function`, which `compile`
# replaces, so ours go out of date when those of Keras do. (A `train_function` that has never run
# would break the TensorBoard callback of Keras 3.5.)
_traced: "weakref.WeakKeyDictionary[Any, dict[Hashable, _Traces]]" = weakref.WeakKeyDictionary()


class _Traces:
    """The functions made from one step of one model, which later calls of ``fit`` use too."""

    def __init__(self, step: Callable[[Any], Logs]) -> None:
        self.step, self.steps_taken = step, 0
        self.single = tf.function(step, autograph=False)
        self.loops: dict[tuple[str, JitCompile], Loop] = {}


class Steps:
    """Takes a model's steps in one call of ``fit``, which plans for ``planned`` of them."""

    def __init__(
        self,
        model: keras.Model,
        mode: Mode,
        jit_compile: JitCompile,
        planned: int,
        class_weight: Mapping[int, float] | None = None,
    ) -> None:
        self._model, self._mode, self._jit_compile = model, mode, jit_compile
        self._planned, self._class_weight = planned, class_weight or {}
        self._traces: Any = None
        self._prepared: tuple[Stack, JitCompile, Loop, list[Any]] | None = None
        self._any_batch: Any = None  # specs that hold every batch so far
        self._singles: dict[Hashable, Any] = {}  # the trace for each shape so far

    def run(
        self, batches: Stack | Single, first: int, stop: int, stops_at_nan: bool
    ) -> tuple[int, Logs]:
        """Take one or more of the steps from ``first`` up to ``stop``. Give how many, and logs."""
        self._look_up_traces()
        if isinstance(batches, Single):
            steps, logs = 1, self._run_single(batches.fields)
        else:
            steps, logs = self._run_stack(batches, first, stop, stops_at_nan)
        self._traces.steps_taken += steps
        self._planned = max(0, self._planned - steps)
        return steps, logs

    def _look_up_traces(self) -> None:
        model = self._model
        model.make_predict_function()
        known = _traced.setdefault(model.predict_function, {})
        # `make_train_function(force=True)` is the other way to ask Keras for a new trace.
        own = getattr(model, f"{self._mode}_function")
        key = self._mode, tuple(self._class_weight.items()), own and weakref.ref(own)
        if key not in known:
            known[key] = _Traces(_step(weakref.proxy(model), self._mode, self._class_weight))
        if known[key] is not self._traces:
            self._traces, self._prepared, self._singles = known[key], None, {}

    def _run_single(self, batch: Any) -> Logs:
        fields = (field for field in tf.nest.flatten(batch) if field is not None)
        shapes = tuple((field.dtype, *field.shape) for field in fields)
        if shapes not in self._singles:
            self._widen(tf.nest.map_structure(_spec, batch))
            self._singles[shapes] = self._traces.single.get_concrete_function(self._any_batch)
        return self._singles[shapes](batch)

    def _widen(self, specs: Any) -> None:
        """Leave open the axes in which a batch differs from earlier ones."""
        if self._any_batch is not None:
            specs = tf.nest.map_structure(_common_spec, self._any_batch, specs)
        self._any_batch = specs

    def _run_stack(
        self, stack: Stack, first: int, stop: int, stops_at_nan: bool
    ) -> tuple[int, Logs]:
        choice = self._jit_compile
        too_few = STEPS_WORTH_COMPILING - self._traces.steps_taken - self._planned
        if choice == "auto" and too_few > 0:
            # The change to XLA comes at a fixed step, wherever the calls would have ended.
            choice, stop = False, min(stop, first + too_few + self._planned)
        loop, arguments = self._prepare(stack, choice)
        try:
            steps, logs = loop.run(arguments, first, stop, stops_at_nan)
        except tf.errors.OpError:
            if not (loop.compiled and choice == "auto"):
                raise
            # XLA refused the step before it changed anything. Any other error will come again.
            self._traces.loops[_shapes(stack), "auto"] = self._loop(stack, False)
            self._prepared, steps = None, 0
        if steps:
            return steps, logs
        # Without XLA, an id that is out of range raises TensorFlow's own error at its own step.
        loop, arguments = self._prepare(stack, False)
        return loop.run(arguments, first, stop, stops_at_nan)

    def _prepare(self, stack: Stack, choice: JitCompile) -> tuple[Loop, list[Any]]:
        if not self._prepared or self._prepared[0] is not stack or self._prepared[1] != choice:
            loop = self._loop(stack, choice)
            if not self._prepared:
                self._widen(loop.batch_spec)
            self._prepared = stack, choice, loop, loop.arguments(stack)
        return self._prepared[2:]

    def _loop(self, stack: Stack, choice: JitCompile) -> Loop:
        key, loops = (_shapes(stack), choice), self._traces.loops
        if key not in loops:
            loops[key] = self._new_loop(stack, choice)
        return loops[key]

    def _new_loop(self, stack: Stack, choice: JitCompile) -> Loop:
        fields = tf.nest.flatten(stack.fields)
        is_dense = all(isinstance(f, tf.Tensor) and f.dtype != tf.string for f in fields)
        if choice is True and not is_dense:
            raise ValueError(
                "jit_compile=True needs dense numbers, but the data has text or ragged fields, "
                "which XLA cannot compile. Leave jit_compile out, or pass False."
            )
        if choice != "auto":
            return Loop(self._traces.step, stack, compiled=choice)
        if is_dense and xla.is_allowed(self._model):
            loop = Loop(self._traces.step, stack, compiled=True)
            if xla.is_better(self._model, loop.step):
                return loop
        return self._loop(stack, False)


def flat_logs(logs: Mapping[str, Any]) -> Logs:
    """The logs as callbacks get them from Keras: not nested, and with floats for scalars."""
    flat = unnested(logs)
    for name, value in flat.items():
        if tf.is_tensor(value):
            value = value.numpy()
            is_number = getattr(value, "shape", None) == ()
            flat[name] = float(value) if is_number else value
    return flat


def _step(
    model: keras.Model, mode: Mode, class_weight: Mapping[int, float]
) -> Callable[[Any], Logs]:
    """``model`` is a weak proxy, since a strong reference from the cache would keep it alive."""

    def step(batch: Any) -> Logs:
        if class_weight:
            batch = _with_class_weights(batch, class_weight)
        method = getattr(model, f"{mode}_step")
        return model.distribute_strategy.run(method, args=(batch,))

    return step


def _shapes(stack: Stack) -> str:
    """Equal for the stacks that one loop can take."""
    rows = tf.nest.map_structure(lambda f: (type(f), f.dtype, *f.shape[1:]), stack.fields)
    return repr((rows, stack.capacity))


def _spec(field: Any) -> Any:
    return None if field is None else tf.type_spec_from_value(field)


def _common_spec(earlier: Any, spec: Any) -> Any:
    if earlier is None or spec is None:
        return spec
    return earlier.most_specific_common_supertype([spec]) or spec


def _with_class_weights(batch: Any, class_weight: Mapping[int, float]) -> Any:
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
    if sample_weight is not None or not isinstance(y, tf.Tensor):
        raise ValueError(
            "class_weight needs records of the form (x, y), with one label tensor and no sample "
            "weights. Leave it out, and give each record a sample weight."
        )
    if y.shape.rank > 1 and y.shape[-1] != 1:
        label = tf.argmax(y, -1)
    else:
        label = y[..., 0] if y.shape.rank > 1 else y
        label = tf.cast(tf.round(label) if label.dtype.is_floating else label, tf.int64)
    # The last weight is that of every class that has none.
    others = max(class_weight) + 1
    table = [class_weight.get(number, 1.0) for number in range(others + 1)]
    place = tf.where((label < 0) | (label > others), tf.cast(others, tf.int64), label)
    return x, y, tf.gather(tf.constant(table, keras.config.floatx()), place)
