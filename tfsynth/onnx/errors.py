"""The exceptions of ONNX export."""

import re
from typing import Any


class UnsupportedLayerError(ValueError):
    """One or more layers cannot be written as ONNX. The message lists them all.

    A converter raises it with a reason alone to decline a layer. The exporter then translates the
    operations in the layer's ``call`` instead.

    Args:
        message: What is wrong.
        layer: The name of the first such layer. The attribute ``layers`` has the names of all.

    Example:
        >>> UnsupportedLayerError("its axis is not the last").layer is None
        True
    """

    def __init__(self, message: str, layer: str | None = None) -> None:
        super().__init__(message)
        self.layer = layer
        self.layers = [] if layer is None else [layer]


class VerificationError(ValueError):
    """An exported graph could not be shown to give the same outputs as the Keras model.

    Example:
        >>> issubclass(VerificationError, ValueError)
        True
    """


class UnverifiedWarning(UserWarning):
    """A graph was written although nothing that is installed can run it."""


def refusal(layer: Any, reason: str, advice: str = "") -> UnsupportedLayerError:
    """The final error for ``layer``, which the layers around it pass on."""
    kind = type(layer).__name__
    advice = advice or (
        "Replace it with layers that have a converter, or write one with "
        f"@tfsynth.onnx.register_converter({kind})."
    )
    message = f"Cannot export layer {layer.name!r} ({kind}): {reason}. {advice}"
    return UnsupportedLayerError(message, layer.name)


def combined(errors: list[UnsupportedLayerError]) -> UnsupportedLayerError:
    """One error that says all that ``errors`` say."""
    distinct = list({str(error): error for error in errors}.values())
    if len(distinct) == 1:
        return distinct[0]
    lines = "".join(f"\n- {error}" for error in distinct)
    result = UnsupportedLayerError(
        f"{len(distinct)} layers are unsupported:{lines}", errors[0].layer
    )
    result.layers = [name for error in distinct for name in error.layers]
    return result


def summary(error: Exception) -> str:
    """The cause in another library's error, without the traceback and arguments around it."""
    text = str(error).strip()
    if bold := re.findall(r"\x1b\[1m([^\x1b]*)\x1b\[0m", text):  # as Keras marks it
        text = bold[-1]
    elif text.startswith("in user code"):
        text = text.rpartition("\n")[2]
    return " ".join(text.split())[:400].rstrip(".")
