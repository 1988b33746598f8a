import sys

import pytest


@pytest.fixture
def without_tf2onnx(monkeypatch):
    """As if the extra were not installed, so that a layer passes by its own converter or fails."""
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
