"""Converts a layer that has no converter, from the TensorFlow operations that its call runs."""
