"""A softmax classifier that trains on any stream of labelled batches."""

from tfsynth.softmax.result import SoftmaxResult
from tfsynth.softmax.trainer import train_softmax

__all__ = ["SoftmaxResult", "train_softmax"]
