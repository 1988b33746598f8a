"""Where the named backends are known to depart from the specification."""

import fnmatch

MEASURED_ON = {"onnxruntime": "1.32", "openvino": "2026.5", "reference": "1.24"}

_RARE = "*_elu *_leaky_relu *_thresholded_relu *_scaled_tanh *_hard_sigmoid *_softsign *_softplus"
_PER_DIRECTION = "*_bidirectional_activations *_bidirectional_one_alpha"
_KERAS_PAIRS = "keras_lstm_relu_[rt]* keras_lstm_sigmoid_[rt]* keras_lstm_tanh_[rt]* "
_KERAS_PAIRS += "keras_lstm_relu_sigmoid keras_lstm_sigmoid_sigmoid"

# For each backend: a verdict, its reason, and patterns for the cases. The first match counts.
DEVIATIONS = {
    "onnxruntime": [
        ("differ", "ThresholdedRelu's default alpha is 0, not 1", "*_alpha_thresholded_relu"),
        ("refuse", "layout=1 is not implemented", "*_layout*"),
        ("refuse", "float64 is not implemented", "*_float64"),
    ],
    "openvino": [
        ("differ", "sequence_lens is ignored when shapes are dynamic", "*_sequence_lens_dynamic"),
        ("differ", "the backward direction's activations are ignored", _PER_DIRECTION),
        ("differ", "peepholes are ignored", "lstm_peepholes*"),
        ("differ", "input_forget is ignored", "lstm_input_forget"),
        ("refuse", "only Relu, Sigmoid and Tanh are implemented", f"*_affine {_RARE}"),
    ],
    "reference": [
        ("differ", "sequence_lens is ignored", "*_sequence_lens*"),
        ("differ", "clip is ignored", "*_clip"),
        ("differ", "input_forget is ignored", "lstm_input_forget"),
        (
            "refuse",
            "RNN implements only Tanh and Affine, with an alpha for each direction",
            "rnn_*_relu rnn_*_sigmoid rnn_*_elu rnn_*_scaled_tanh rnn_*_soft* "
            "rnn_bidirectional_activations rnn_bidirectional_one_alpha",
        ),
        (
            "differ",
            "LSTM and GRU ignore activations",
            f"{_RARE} {_PER_DIRECTION} {_KERAS_PAIRS} *_activation_relu *_activation_sigmoid "
            "*_activation_order lstm_*_affine gru_*_affine",
        ),
    ],
}


def known_deviation(backend: str, case: str, verdict: str | None = None) -> str | None:
    """The reason why ``backend`` fails ``case``, if it is known to, and with that ``verdict``."""
    for known, reason, patterns in DEVIATIONS.get(backend, ()):
        if any(fnmatch.fnmatchcase(case, pattern) for pattern in patterns.split()):
            return reason if verdict in (None, known) else None
    return None
