"""Finds the Keras layers that an input reaches unchanged, and reads what they expect of it.

The model is called on zeros, and again with markers in one input. A layer whose own input changes
by just those markers gets that input. This needs no graph, so it works on every backend.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import layers

from tfsynth.mock.models.flow import Uses
from tfsynth.mock.models.trial import Fields, Trial, call, layers_in, watched
from tfsynth.schema import types

_TABLES = (layers.Embedding, layers.CategoryEncoding, layers.IntegerLookup)
_READ = (*_TABLES, layers.Normalization, layers.Rescaling, layers.Masking, layers.Discretization)
# Not 1, which is also the change in a comparison or a count.
_FIRST_MARKER = 7


def probe(trial: Trial, fields: Fields, uses: dict[str, Uses]) -> None:
    """Add what the model's layers say about each input to its ``uses``."""
    readable = [layer for layer in layers_in(trial.model) if isinstance(layer, _READ)]
    if not readable:
        return
    zeros = {name: 0 for name, field in fields.items() if field.type in types.NUMBERS}
    before = _received(trial, fields, readable, zeros)
    for name in (name for name in uses if name in zeros):
        width = trial.shape(fields, name)[-1] if fields[name].shape else 1
        room = min(types.whole_limit(fields[name].type), 2**24) - _FIRST_MARKER
        places = np.arange(width) % room
        after = _received(trial, fields, readable, zeros | {name: _FIRST_MARKER + places})
        for layer, base, marked in _pairs(before, after):
            change = marked - base
            moved = (change != 0) & np.isfinite(change)
            markers = change[moved].round() - _FIRST_MARKER
            # Resizing an image gives back a constant only up to rounding.
            is_exact = np.allclose(change[moved], markers + _FIRST_MARKER, 1e-5, 1e-3)
            if moved.any() and is_exact and markers.min() >= 0 and markers.max() <= places.max():
                _read(layer, uses[name], base, moved, markers.astype(int), places)


def _received(
    trial: Trial, fields: Fields, readable: list[keras.Layer], values: dict[str, Any]
) -> list[tuple[keras.Layer, np.ndarray]]:
    """What each layer is given, in the order of the calls."""
    received = []

    def watch(layer: keras.Layer, own: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):  # inside a loop or a trace, it has no value
            received.append((layer, np.asarray(keras.ops.convert_to_numpy(inputs), np.float64)))
        if isinstance(layer, layers.IntegerLookup) and not layer.invert:
            inputs = inputs * 0 + int(layer.get_vocabulary()[-1])
        elif isinstance(layer, _TABLES):  # a marker may lie outside the table
            inputs = inputs * 0
        return own(inputs, *args, **kwargs)

    # A model may refuse zeros or markers, and by then has shown what its first layers get.
    with watched(readable, watch), contextlib.suppress(Exception):
        call(trial.model, trial.inputs(fields, values))
    return received


def _pairs(before: list[Any], after: list[Any]) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    for (layer, base), (same, marked) in zip(before, after):
        if layer is same and base.shape == marked.shape:
            yield layer, base, marked


def _read(
    layer: Any,
    uses: Uses,
    base: np.ndarray,
    moved: np.ndarray,
    markers: np.ndarray,
    places: np.ndarray,
) -> None:
    """``markers`` says from which place of the input each of the ``moved`` values came."""

    def by_place(parameter: Any) -> np.ndarray:
        spread = np.broadcast_to(
            np.asarray(keras.ops.convert_to_numpy(parameter), np.float64), moved.shape
        )
        counts = np.bincount(markers, minlength=places.max() + 1)
        sums = np.bincount(markers, spread[moved], len(counts))
        return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)[places]

    shift = int(base[moved].max())
    if isinstance(layer, layers.Embedding):
        uses.highs.append(layer.input_dim - shift)
        uses.pad = 0 if layer.mask_zero and not shift else uses.pad
    elif isinstance(layer, layers.CategoryEncoding):
        uses.highs.append(layer.num_tokens - shift)
    elif isinstance(layer, layers.IntegerLookup):
        if not (uses.vocabulary or layer.invert):
            uses.vocabulary = list(map(int, layer.get_vocabulary(include_special_tokens=False)))
    elif base[moved].any():
        return
    elif isinstance(layer, layers.Masking):
        uses.pad = layer.mask_value
    elif isinstance(layer, layers.Normalization) and not layer.invert:
        means = np.asarray(keras.ops.convert_to_numpy(layer.mean), np.float64)
        mean = by_place(means)
        # Where the layer has several means for one place, their spread adds to its variance.
        between = by_place(means**2) - mean**2 if means.size > means.shape[-1] else 0
        uses.expect(mean=mean, std=np.sqrt(np.maximum(by_place(layer.variance) + between, 0)))
    elif isinstance(layer, layers.Discretization) and (edges := layer.bin_boundaries):
        # The two outer bins get the mean width of the others.
        width = np.ptp(edges) / max(len(edges) - 1, 1) or 1
        low, high = np.array(min(edges) - width), np.array(max(edges) + width)
        uses.expect(low=by_place(low), high=by_place(high))
    elif isinstance(layer, layers.Rescaling):
        with contextlib.suppress(ValueError):  # one factor for each channel, with channels first
            scale, offset = (
                by_place(np.array(each, float)) for each in (layer.scale, layer.offset)
            )
            # Rescaling is meant to give values from 0 or -1 up to 1.
            scale[scale == 0] = np.nan
            ends = (np.clip(offset, -1, 0) - offset) / scale, (1 - offset) / scale
            uses.expect(low=np.minimum(*ends), high=np.maximum(*ends))
