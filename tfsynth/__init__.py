"""Fast, reproducible synthetic data for TensorFlow and Keras.

The public names are listed in ``__init__.pyi`` and loaded on first use, so that importing this
package does not import TensorFlow.
"""

import lazy_loader as _lazy_loader

from tfsynth.migrations import register_old_names as _register_old_names

_register_old_names()

__getattr__, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)

# `from tfsynth import *` must not shadow the modules of the same names.
__all__ = [_name for _name in _names if _name not in ("inspect", "onnx", "random")]
__version__ = "2.0.0"
