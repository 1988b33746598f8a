"""Export time, and the latency of the exported graph, against ``model.export(format="onnx")``."""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import onnxruntime
from keras import layers

import tfsynth
from benchmarks.harness import Row, race

PEER = '`model.export(format="onnx")`'
UNITS, STEPS, FEATURES = 128, 100, 64
# The layers of each model, and the target for its latency at batch 1. The peer fuses a plain
# LSTM too, so the target there is to be level: the same node, within the noise of timing.
MODELS = {
    "LSTM": (lambda: [layers.LSTM(UNITS)], 0.9),
    "GRU": (lambda: [layers.GRU(UNITS)], 3),
    "masked LSTM": (lambda: [layers.Masking(), layers.LSTM(UNITS)], 3),
    "SimpleRNN": (lambda: [layers.SimpleRNN(UNITS)], None),
}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for name, (make, target) in MODELS.items():
            yield from _compare(name, make(), target, Path(folder))


def _compare(name: str, stack: list, target: float | None, folder: Path) -> Iterator[Row]:
    x = y = keras.Input((None, FEATURES), name="x")
    for layer in stack:
        y = layer(y)
    model, ours, theirs = keras.Model(x, y), str(folder / "ours.onnx"), str(folder / "theirs.onnx")
    model(_batch(1)[:, :2])  # the peer refuses a model that was never called

    def peer() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            model.export(theirs, format="onnx")

    seconds = race(
        3,
        verified=lambda: tfsynth.onnx.export(model, ours),
        unverified=lambda: tfsynth.onnx.export(model, ours, verify=False),
        peer=peer,
    )
    for kind, least in (("verified", None), ("unverified", 20)):
        note = f"{seconds[kind] * 1e3:.0f} ms against {seconds['peer'] * 1e3:.0f} ms"
        work = f"Export, {name}, {kind}" + (" (the default)" if kind == "verified" else "")
        yield Row(work, PEER, seconds["peer"] / seconds[kind], least, note=note)
    yield _latency(name, ours, theirs, 1, target)
    yield _latency(name, ours, theirs, 32, None)
    if name == "SimpleRNN":
        tfsynth.onnx.export(model, ours, fuse_simple_rnn=False, verify=False)
        for size in (1, 32):
            yield _latency(f"{name} with `fuse_simple_rnn=False`", ours, theirs, size, 1)


def _latency(name: str, ours: str, theirs: str, size: int, target: float | None) -> Row:
    sides = {"ours": _runner(ours, _batch(size)), "peer": _runner(theirs, _batch(size))}
    np.testing.assert_allclose(sides["ours"](), sides["peer"](), atol=1e-3)
    seconds = race(200 if size == 1 else 20, **sides)
    note = f"{seconds['ours'] * 1e3:.2f} ms against {seconds['peer'] * 1e3:.2f} ms"
    ratio = seconds["peer"] / seconds["ours"]
    return Row(f"onnxruntime, {name}, batch {size}", PEER, ratio, target, note=note)


def _batch(size: int) -> np.ndarray:
    """Each row ends in a few steps of padding, which only the masked model treats as such."""
    x = np.random.default_rng(0).normal(size=(size, STEPS, FEATURES)).astype("float32")
    x[:, -STEPS // 20 :] = 0
    return x


def _runner(path: str, x: np.ndarray) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)
