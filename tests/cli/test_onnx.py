import json
from pathlib import Path

import keras
import onnx
import pytest


def saved(*layers, name="model.keras"):
    keras.Sequential([keras.Input((None, 3), name="x"), *layers]).save(name)
    return name


def test_export_writes_a_verified_file_and_names_its_inputs(cli):
    status, out, _ = cli("onnx", "export", saved(keras.layers.GRU(2, name="y")), "out.onnx")
    assert status == 0
    assert (
        out == "Wrote out.onnx (opset 17, 1 GRU), verified against Keras.\ninputs:  x\noutputs: y\n"
    )
    onnx.checker.check_model("out.onnx")


def test_export_takes_the_options_of_the_function(cli):
    model = saved(keras.layers.Masking(), keras.layers.GRU(2))
    _, out, _ = cli(
        "onnx", "export", model, "out.onnx", "--no-fuse-masks", "--no-verify", "--opset", 18
    )
    assert "(opset 18, 1 Scan), not verified" in out


def test_export_streams(cli):
    _, out, _ = cli("onnx", "export", saved(keras.layers.GRU(2, name="y")), "a.onnx", "--streaming")
    assert out.endswith("), verified against Keras.\ninputs:  x, y_h\noutputs: y, next_y_h\n")


def test_export_takes_an_h5_file(cli):
    model = saved(keras.layers.SimpleRNN(2), name="model.h5")
    assert "1 Scan), verified" in cli("onnx", "export", model, "a.onnx", "--no-fuse-simple-rnn")[1]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("missing.keras", "out.onnx", "no model file 'missing.keras'"),
        ("text.keras", "out.onnx", "not a .keras file"),
        ("model.keras", "model.keras", "the model itself"),
    ],
)
def test_export_explains_a_wrong_file(cli, source, target, message):
    before = Path(saved(keras.layers.Dense(1))).read_bytes()
    Path("text.keras").write_text("not a model")
    status, _, err = cli("onnx", "export", source, target)
    assert (status, Path("model.keras").read_bytes()) == (1, before)
    assert message in err


def test_cases_writes_a_pytest_file_or_a_folder(cli):
    assert cli("onnx", "cases", "test_rnn.py", "--backend", "openvino")[0] == 0
    assert 'BACKEND = "openvino"' in Path("test_rnn.py").read_text()
    assert cli("onnx", "cases", "folder")[0] == 0
    assert Path("folder/test_keras_lstm_default/model.onnx").exists()
    assert cli("onnx", "cases", "folder", "--backend", "openvino")[0] == 2


def test_check_passes_known_deviations(cli):
    status, out, _ = cli("onnx", "check", "--only", "gru_float*")
    assert status == 0
    assert "gru_float64  refuse   yes    float64 is not implemented" in out


def test_check_finds_a_backend_in_the_working_directory_and_fails_it(cli):
    Path("mine.py").write_text("def prepare(model, device):\n    raise NotImplementedError\n")
    status, out, _ = cli("onnx", "check", "mine", "--only", "gru_clip", "--json")
    assert (status, json.loads(out)["refuse"]) == (1, 1)
