import subprocess
import sys

import keras
import numpy as np
import onnx
import pytest
from keras import layers as L

from tests.onnx.comparison import chain
from tfsynth.onnx import Case, cases, check_backend, write_cases, write_pytest

X = np.random.default_rng(0).normal(size=(2, 4, 3))


@pytest.fixture(scope="module")
def own():
    many = [keras.Input((1,)) for _ in range(12)]
    words = ['"""', "\\", "😀"]
    echo = [L.StringLookup(vocabulary=words), L.StringLookup(vocabulary=words, invert=True)]
    stateful = chain(L.GRU(2, stateful=True), batch=2)
    stateful(X)
    return [
        # Its name matches the pattern of a known deviation of the built-in cases.
        Case.from_keras("gru_my_float64", stateful, X, description='Ends in "\n"""\\'),
        Case.from_keras("pooled", chain(L.MaxPooling1D(2, padding="same"), L.LSTM(2)), X, opset=18),
        Case.from_keras(
            "many",
            keras.Model(many, [x * i for i, x in enumerate(many)]),
            list(X.reshape(12, 2, 1)),
        ),
        Case.from_keras(
            "text", chain(*echo, shape=(4,), dtype="string"), np.array([[*words, "?"]])
        ),
    ]


def test_own_cases_are_checked_beside_the_built_in_ones(own):
    report = check_backend("onnxruntime", cases=[*cases("gru_float64"), *own])
    assert report.counts == {"agree": 4, "differ": 0, "refuse": 1, "crash": 0}
    assert not report.unexpected


def test_own_cases_pass_in_the_pytest_file_and_fail_once_they_are_wrong(own):
    wrong = Case("wrong", "", own[1].model, own[1].inputs, [own[1].expected[0] + 0.01])
    written = write_pytest("test_own.py", cases=[*own, wrong]).read_text()
    assert "tfsynth onnx cases" not in written  # that command would write the built-in cases
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_own.py"]
    assert "2 failed, 8 passed" in subprocess.run(command, capture_output=True, text=True).stdout


def test_own_cases_are_written_with_the_outputs_of_keras():
    model = chain(L.SimpleRNN(2))
    folder = write_cases("mine", cases=[Case.from_keras("rnn", model, X)])
    tensor = onnx.load_tensor(folder / "test_rnn/test_data_set_0/output_0.pb")
    np.testing.assert_allclose(onnx.numpy_helper.to_array(tensor), model(X), atol=1e-6)


def test_bad_cases_are_explained(own):
    model = chain(L.Dense(1))
    with pytest.raises(ValueError, match="letters, digits and underscores"):
        Case.from_keras("../up", model, X)
    with pytest.raises(ValueError, match="NaN"):
        Case.from_keras("undefined", model, X * np.nan)
    with pytest.raises(ValueError, match="2 cases are named 'text'"):
        write_cases("mine", cases=[own[-1]] * 2)
    with pytest.raises(TypeError, match="from_keras"):
        write_cases("mine", cases=[(model, X)])
