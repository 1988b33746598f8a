"""Makes a loaded model treat masks as the Keras that saved it did.

- Before 3.16, recurrent layers and ``TimeDistributed`` passed their mask on.
- Before 3.4, a merge ignored masks in its values, and its result had none.
- Before 3.0, that result had the steps that no input had masked. And a recurrent layer followed
  its input's mask even when it was given an initial state.
"""

import functools
from typing import Any

import keras
from keras import layers, ops

_RECURRENT = (layers.RNN, layers.Bidirectional)
_MERGES = (
    layers.Add,
    layers.Average,
    layers.Concatenate,
    layers.Maximum,
    layers.Minimum,
    layers.Multiply,
    layers.Subtract,
)


def as_saved(layer: Any, version: tuple[int, ...]) -> Any:
    """``layer``, or a model that shares its weights, with the rules of Keras ``version``."""
    if version >= (3, 16):
        return layer
    if isinstance(layer, (*_RECURRENT, layers.TimeDistributed)):
        layer.supports_masking = True
    if isinstance(layer, layers.TimeDistributed):
        layer.layer = as_saved(layer.layer, version)

    def call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if version < (3, 4) and isinstance(layer, _MERGES):
            layer = _Merge(layer, keeps_mask=version < (3,))
        has_state = isinstance(layer, _RECURRENT) and kwargs.get("initial_state") is not None
        if version < (3,) and has_state and kwargs.get("mask") is None:
            kwargs["mask"] = RealSteps()(args[0])
        return layer(*args, **kwargs)

    inner = functools.partial(as_saved, version=version)
    if type(layer) is keras.Sequential:
        return keras.models.clone_model(layer, clone_function=inner)
    if isinstance(layer, keras.Model) and isinstance(layer, keras.Function):
        return keras.models.clone_model(
            layer, input_tensors=layer.input, clone_function=inner, call_function=call
        )
    return layer


class RealSteps(keras.Layer):
    """The mask of a sequence as a tensor."""

    def call(self, x: Any, mask: Any = None) -> Any:
        return ops.ones(ops.shape(x)[:2], "bool") if mask is None else mask

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None


class _Merge(keras.Layer):
    def __init__(self, merge: Any, keeps_mask: bool) -> None:
        super().__init__(name=merge.name, dtype=merge.dtype_policy)
        self.merge, self.keeps_mask = merge, keeps_mask

    def call(self, inputs: Any) -> Any:
        return self.merge([x * 1 for x in inputs])  # a product has no mask

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        masks = [mask for mask in previous_mask or () if mask is not None]
        if not masks or not self.keeps_mask:
            return None
        rank = len(inputs[0].shape)
        axis = getattr(self.merge, "axis", -1) % rank
        if axis == rank - 1:
            return functools.reduce(ops.logical_and, masks)
        whole = [ops.ones(ops.shape(x)[:-1], "bool") for x in inputs]
        parts = [every if mask is None else mask for every, mask in zip(whole, previous_mask)]
        return ops.concatenate(parts, axis)
