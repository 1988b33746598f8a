import ast
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from tfsynth.onnx import cases, write_cases, write_pytest


def test_onnx_s_loader_reads_the_folder():
    write_cases("data/recurrent")
    found = {test.name: test for test in load_model_tests("data", "recurrent")}
    assert len(found) == len(cases())
    for case in cases():
        test = found[f"test_{case.name}"]
        if onnx.__version__ >= "1.24":  # older loaders may keep their own tolerances
            assert (test.rtol, test.atol) == (case.tolerance, case.tolerance)
        assert onnx.load(Path(test.model_dir, "model.onnx")) == case.model
        for role, arrays in (("input", case.inputs.values()), ("output", case.expected)):
            for index, array in enumerate(arrays):
                tensor = onnx.load_tensor(
                    Path(test.model_dir, f"test_data_set_0/{role}_{index}.pb")
                )
                np.testing.assert_array_equal(onnx.numpy_helper.to_array(tensor), array)


def test_the_pytest_file_holds_every_case_exactly():
    module = runpy.run_path(write_pytest("test_rnn.py"))
    for case in cases():
        calls = []
        module[f"test_{case.name}"](
            lambda *given, tolerance, to=calls: to.append((*given, tolerance))
        )
        ((graph, inputs, expected, tolerance),) = calls
        assert (graph.input, graph.initializer) == (
            case.model.graph.input,
            case.model.graph.initializer,
        )
        np.testing.assert_equal((inputs, list(expected.values())), (case.inputs, case.expected))
        assert tolerance == case.tolerance


def test_the_pytest_file_stands_alone_and_says_how_to_write_it_again():
    text = write_pytest('odd """\nname.py', backend="my.backend:Class").read_text()
    nodes = list(ast.walk(ast.parse(text)))
    modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    modules += [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
    assert not {name.partition(".")[0] for name in modules} & {"keras", "tensorflow", "tfsynth"}
    assert 'tfsynth onnx cases --backend my.backend:Class --overwrite \'odd """_name.py\'' in text
    assert f"onnx {onnx.__version__}" in text
    assert "xfail" not in text


def test_a_backend_s_name_cannot_be_code():
    with pytest.raises(ValueError, match="backend must be"):
        write_pytest("test_rnn.py", backend='x"; import os; "')


@pytest.mark.parametrize(
    ("write", "target", "file"),
    [(write_pytest, "mine.py", "mine.py"), (write_cases, ".", "test_rnn_wide/model.onnx")],
)
def test_a_file_is_replaced_only_on_request(write, target, file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_bytes(b"mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(target)
    assert [path.read_bytes() for path in Path().rglob("*") if path.is_file()] == [b"mine"]
    write(target, overwrite=True)
    assert Path(file).read_bytes() != b"mine"
