import sys
import warnings

import pytest


@pytest.fixture
def without_tf2onnx(monkeypatch):
    """As if the extra were not installed, so that a layer passes by its own converter or fails."""
    monkeypatch.setitem(sys.modules, "tf2onnx", None)


@pytest.fixture(autouse=True)
def _ignore_dropped_masks():
    """Keras warns of each layer that drops a mask, which these tests do on purpose."""
    warnings.filterwarnings("ignore", ".* was passed an input with a mask")
