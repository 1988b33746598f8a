"""Export of Keras models to ONNX, and a conformance suite for ONNX backends.

The public names are listed in ``__init__.pyi`` and loaded on first use.
"""

import lazy_loader as _lazy_loader

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
