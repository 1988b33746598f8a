"""Noisy channels to train through, and error rates measured across them."""

from tfsynth.channels.error_rates import ErrorRates
from tfsynth.channels.layers import AWGN
from tfsynth.channels.measurement import block_error_rate

__all__ = ["AWGN", "ErrorRates", "block_error_rate"]
