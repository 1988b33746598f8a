"""The exceptions of ONNX export."""


class UnsupportedLayerError(ValueError):
    """A layer cannot be written as ONNX.

    A converter raises it to decline a layer, which is then handed to tf2onnx.
    """


class VerificationError(ValueError):
    """An exported graph could not be shown to give the same outputs as the Keras model."""
