import itertools

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.onnx.comparison import operators
from tfsynth.onnx import cases


def test_there_are_many_valid_cases_with_random_weights():
    everything = cases()
    assert len({case.name for case in everything}) == len(everything) >= 150
    for case in everything:
        onnx.checker.check_model(case.model, full_check=True)
        assert list(case.inputs) == [x.name for x in case.model.graph.input]
        arrays = [*map(numpy_helper.to_array, case.model.graph.initializer), *case.inputs.values()]
        constant = [x for x in arrays if x.ndim > 1 and len(np.unique(x)) == 1]
        # The masked LSTM has its bias among its input weights.
        assert len(constant) == (case.name == "keras_lstm_masked"), case.name
        assert all(np.isfinite(y).all() for y in case.expected)
        assert np.ptp(case.expected[0]) > 10 * case.tolerance, case.name


@pytest.mark.parametrize("operator", ["LSTM", "GRU", "RNN"])
def test_every_attribute_input_and_output_is_covered(operator):
    schema = onnx.defs.get_schema(operator, 17)
    nodes = [case.model.graph.node[0] for case in cases(f"{operator.lower()}_*")]
    assert {each.name for node in nodes for each in node.attribute} == set(schema.attributes)
    used = {name for node in nodes for name in (*node.input, *node.output)} - {""}
    assert used == {slot.name for slot in (*schema.inputs, *schema.outputs)}


def test_each_pair_of_activations_is_one_lstm_node_or_a_scan():
    by_name = {case.name: case for case in cases("keras_lstm_*")}
    for activation, gate in itertools.product(["relu", "sigmoid", "softmax", "tanh"], repeat=2):
        model = by_name[f"keras_lstm_{activation}_{gate}"].model
        lstms = [node for node in model.graph.node if node.op_type == "LSTM"]
        found = [helper.get_node_attr_value(node, "activations") for node in lstms]
        wanted = [[name.title().encode() for name in (gate, activation, activation)]]
        scans = int("softmax" in (activation, gate))
        assert (found, operators(model).count("Scan")) == ([] if scans else wanted, scans)


def test_changing_a_case_does_not_change_the_next_call_s():
    cases("gru_clip")[0].inputs["X"][:] = 0
    assert cases("gru_clip")[0].inputs["X"].any()
