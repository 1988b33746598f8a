"""The built-in converters, one module per family of layers. Importing a module registers them."""

from tfsynth.onnx.layers import (
    activations,
    convolution,
    core,
    lookups,
    merging,
    normalization,
    operations,
    recurrent,
    reshaping,
)

# Offered from here, so that a user's converter is registered after the one that it replaces.
from tfsynth.onnx.registry import register_converter

__all__ = [
    "activations",
    "convolution",
    "core",
    "lookups",
    "merging",
    "normalization",
    "operations",
    "recurrent",
    "register_converter",
    "reshaping",
]
