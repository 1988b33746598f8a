"""The exceptions of ONNX export."""

import re
from typing import Any


class UnsupportedLayerError(ValueError):
    """A layer cannot be written as ONNX. ``layer`` is its name.

    A converter raises it with a reason alone to decline a layer, which then goes to tf2onnx.

    >>> UnsupportedLayerError("its axis is not the last").layer is None
    True
    """

    def __init__(self, message: str, layer: str | None = None) -> None:
        super().__init__(message)
        self.layer = layer


class VerificationError(ValueError):
    """An exported graph could not be shown to give the same outputs as the Keras model.

    >>> issubclass(VerificationError, ValueError)
    True
    """


def refusal(layer: Any, reason: str, advice: str = "") -> UnsupportedLayerError:
    """The final error for ``layer``, which the layers around it pass on."""
    kind = type(layer).__name__
    advice = advice or (
        "Replace it with layers that have a converter, or write one with "
        f"@tfsynth.onnx.register_converter({kind})."
    )
    message = f"Cannot export layer {layer.name!r} ({kind}): {reason}. {advice}"
    return UnsupportedLayerError(message, layer.name)


def summary(error: Exception) -> str:
    """The cause in another library's error, without the traceback and arguments around it."""
    text = str(error).strip()
    if bold := re.findall(r"\x1b\[1m([^\x1b]*)\x1b\[0m", text):  # as Keras marks it
        text = bold[-1]
    elif text.startswith("in user code"):
        text = text.rpartition("\n")[2]
    return " ".join(text.split())[:400].rstrip(".")
