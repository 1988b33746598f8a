"""Loads the model files of Keras 2 and Keras 3, and runs no code that is stored in them."""

from tfsynth.model_files.loading import is_model_file, load

__all__ = ["is_model_file", "load"]
