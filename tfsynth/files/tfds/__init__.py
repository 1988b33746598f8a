"""Folders of TensorFlow Datasets (TFDS), which need no part of that package."""
