import json
import resource

import pytest

from tests.onnx.conformance import faulty_backends as faulty
from tfsynth.onnx import check_backend


def differing(backend, only):
    return {
        name
        for name, result in check_backend(backend, only=only).items()
        if result.verdict == "differ"
    }


def test_a_sound_backend_fails_only_where_onnxruntime_itself_does():
    assert differing(faulty.Sound, "gru_*") <= {"gru_default_alpha_thresholded_relu"}


@pytest.mark.parametrize(
    ("backend", "only", "caught"),
    [
        (faulty.WrongGateOrder, "*lstm_*d*t", {"keras_lstm_default"}),
        (faulty.WrongGateOrder, "lstm_forward", {"lstm_forward"}),
        (
            faulty.SwappedActivations,
            "*_activation_order",
            {"lstm_activation_order", "gru_activation_order"},
        ),
        (
            faulty.IgnoredLengths,
            "*d_sequence_lens",
            {f"{x}_forward_sequence_lens" for x in ("lstm", "gru", "rnn")},
        ),
        (
            faulty.AddedBiases,
            "*gru_*[dt]",
            {"keras_gru_default", "keras_gru_masked", "gru_linear_before_reset"},
        ),
    ],
)
def test_classic_mistakes_are_caught(backend, only, caught):
    assert differing(backend, only) == caught


def test_an_abort_or_a_hang_costs_one_case():
    limits = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, limits[1]))
    try:
        report = check_backend(faulty.Unstable, only="*_clip", timeout=2)
    finally:
        resource.setrlimit(resource.RLIMIT_CORE, limits)
    assert [(result.verdict, result.detail) for result in report.values()] == [
        ("crash", "heap corrupted (Aborted)"),
        ("crash", "no answer in 2 s"),
        ("agree", ""),
    ]


def test_a_report_shows_refusals_as_text_html_and_json():
    report = check_backend(f"{faulty.__name__}:Unwilling", only="gru_clip")
    assert "gru_clip  refuse   no     NotImplementedError: no <GRU> yet" in str(report)
    assert "no &lt;GRU&gt; yet" in report._repr_html_()
    assert json.loads(json.dumps(report.to_dict()))["refuse"] == len(report.unexpected) == 1


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"backend": "onnxruntim"}, ImportError, "Did you mean 'onnxruntime'"),
        ({"backend": "json"}, ImportError, "has no prepare"),
        ({"backend": "my/backend.py"}, ValueError, "mypackage.backend"),
        ({"backend": faulty.Sound()}, TypeError, "module or class"),
        ({"only": "gru_clipp"}, ValueError, "Did you mean 'gru_clip'"),
        ({"timeout": 0}, ValueError, "timeout"),
    ],
)
def test_bad_arguments_are_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        check_backend(**arguments)
