"""The conformance suite and exported models on real backends."""

import re
import sys

import numpy as np
import pytest
from keras import layers as L

import tfsynth
from tests.examples import ROOT
from tests.interop.environments import environment, run
from tests.onnx.comparison import batch_for, chain, randomize
from tfsynth.onnx.conformance import backends
from tfsynth.onnx.conformance.deviations import DEVIATIONS, MEASURED_ON, known_deviation

RUN_ON_OPENVINO = """
import runpy, sys, numpy, onnx
run, _ = runpy.run_path(sys.argv[1])["load_backend"]("openvino")
numpy.savez("y.npz", *run(onnx.load("model.onnx"), {"x": numpy.load("x.npy")}, True))
"""


@pytest.fixture(scope="module")
def peers():
    """The versions that the deviations describe, without TensorFlow, Keras or tfsynth."""
    pins = {name: f"{name}=={version}.*" for name, version in MEASURED_ON.items()}
    ordinary = ["numpy", "pytest", pins["onnxruntime"], f"onnx=={MEASURED_ON['reference']}.*"]
    # Without its dependencies OpenVINO has no telemetry package.
    return environment("onnx-backends", ordinary, ["--no-deps", pins["openvino"]])


@pytest.mark.parametrize("backend", DEVIATIONS)
def test_the_known_deviations_are_exactly_the_failures_and_the_docs_list_them(backend, peers):
    report = tfsynth.onnx.check_backend(backend, python=peers)
    assert not report.unexpected, str(report)
    assert {name for name in report if known_deviation(backend, name)} == {
        name for name, result in report.items() if result.verdict != "agree"
    }
    page, reasons = (ROOT / "docs/onnx.md").read_text(), [r.known for r in report.values()]
    assert (
        f"| {backend} {MEASURED_ON[backend]} | {' | '.join(map(str, report.counts.values()))} |"
        in page
    )
    for verdict, reason, _ in DEVIATIONS[backend]:
        assert f"| {backend} | {verdict} | {reasons.count(reason)} | {reason} |" in page


@pytest.mark.parametrize(
    ("backend", "word", "runs"), [("onnxruntime", "", 2), ("openvino", "gru", 1)]
)
def test_the_pytest_file_is_green_without_tfsynth(backend, word, runs, peers):
    path = tfsynth.onnx.write_pytest("test_rnn.py", backend=backend)
    out = run(peers, "-I", "-m", "pytest", "-q", "--tb=line", "--assert=plain", "-k", word, path)
    passed, failed = map(int, re.search(r"(\d+) passed,.* (\d+) xfailed", out).groups())
    assert passed + failed == runs * len(tfsynth.onnx.cases(f"*{word}*"))


def test_a_module_that_follows_onnx_s_interface_is_a_backend():
    report = tfsynth.onnx.check_backend(
        "onnxruntime.backend", only="gru_linear*", python=sys.executable
    )
    assert report.counts["agree"] == len(report) > 0


@pytest.mark.parametrize("shapes", [{}, {"shape": (5, 3)}, {"batch": 5, "shape": (5, 3)}])
def test_the_default_graph_of_masked_and_parallel_layers_is_right_on_openvino(shapes, peers):
    def branches(steps):
        x = L.Masking()(steps)
        return [
            L.GRU(2, return_sequences=True)(steps),
            L.LSTM(2, return_sequences=True)(steps),
            L.Bidirectional(L.LSTM(4, return_sequences=True))(x),
            L.GRU(2)(x),
            *L.LSTM(2, return_state=True)(x),
            *L.LSTM(2, "sigmoid", return_state=True)(x),  # its cell state comes from a Scan
            L.SimpleRNN(4, "silu")(x),
        ]

    model, rng = chain(branches, **shapes), np.random.default_rng(0)
    randomize(model, rng)
    x = batch_for(model.input, rng, 5, 5)
    np.save("x.npy", x)
    tfsynth.onnx.export(model, "model.onnx", verify=False)
    run(peers, "-I", "-c", RUN_ON_OPENVINO, backends.__file__)
    for got, wanted in zip(np.load("y.npz").values(), model(x), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)
