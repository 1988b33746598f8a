"""The float64 implementation against two things that it was not written from."""

import importlib

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from tfsynth.onnx import cases
from tfsynth.onnx.specification import INPUTS, OUTPUTS, evaluate


def run_node(node, arrays):
    def plain(value):
        if isinstance(value, list):
            return [plain(part) for part in value]
        return value.decode() if isinstance(value, bytes) else value

    attributes = {each.name: plain(helper.get_attribute_value(each)) for each in node.attribute}
    inputs = {name: array for name, array in zip(INPUTS, arrays) if array is not None}
    return evaluate(node.op_type, inputs, attributes)


@pytest.mark.parametrize("operator", ["LSTM", "GRU", "RNN"])
def test_it_passes_onnx_s_own_cases(operator, monkeypatch):
    module, checked = importlib.import_module(f"onnx.backend.test.case.node.{operator.lower()}"), []

    def expect(node, inputs, outputs, name, **options):
        given = iter(inputs)
        got = run_node(node, [next(given) if slot else None for slot in node.input])
        for role, wanted in zip([r for r, slot in zip(OUTPUTS, node.output) if slot], outputs):
            np.testing.assert_allclose(got[role], wanted, rtol=1e-4, atol=1e-6, err_msg=name)
        checked.append(name)

    monkeypatch.setattr(module, "expect", expect)
    for name in vars(getattr(module, operator)):
        if name.startswith("export"):
            getattr(getattr(module, operator), name)()
    assert len(checked) >= 4


def test_it_gives_what_keras_gives():
    class Specified(OpRun):
        op_domain = ""

        def _run(self, *arrays, **attributes):
            return tuple(y.astype("float32") for y in run_node(self.onnx_node, arrays).values())

    operators = [type(name, (Specified,), {}) for name in ("LSTM", "GRU", "RNN")]
    for case in (case for case in cases("keras_*") if "softmax" not in case.name):
        got = ReferenceEvaluator(case.model, new_ops=operators).run(None, case.inputs)
        for ours, theirs in zip(got, case.expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=1e-5, err_msg=case.name)
