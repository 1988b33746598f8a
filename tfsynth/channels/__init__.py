"""Noisy channels to train through, and error rates measured across them."""

from tfsynth.channels.error_rates import ErrorRates
from tfsynth.channels.layers import AWGN, ISI, PowerNormalization, RayleighFading
from tfsynth.channels.measurement import bit_error_rate, block_error_rate

__all__ = [
    "AWGN",
    "ISI",
    "ErrorRates",
    "PowerNormalization",
    "RayleighFading",
    "bit_error_rate",
    "block_error_rate",
]
