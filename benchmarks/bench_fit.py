"""``tfsynth.fit``, beside ``model.fit`` at its defaults and at its best."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import tensorflow as tf

import tfsynth
from benchmarks.fitting import Speed, compared, speed
from benchmarks.harness import Row

layers = keras.layers
TUNED = "`model.fit` on one constant batch with `steps_per_execution=100`, the faster of XLA or not"


@dataclass(frozen=True)
class Case:
    work: str
    make_layers: Callable[[], list[keras.Layer]]
    loss: str
    source: tfsynth.Source
    # Steps in an epoch, so that each side takes some tenths of a second.
    steps: dict[str, int]
    targets: tuple[float, float]
    goals: tuple[float, float]

    def model(self, **settings: Any) -> keras.Model:
        made = keras.Sequential(self.make_layers())
        made.compile("adam", self.loss, **settings)
        return made


def two_dense() -> list[keras.Layer]:
    return [layers.Dense(32, "relu"), layers.Dense(16, "softmax")]


def autoencoder() -> list[keras.Layer]:
    encoder = [layers.Dense(16, "relu"), layers.Dense(7), layers.UnitNormalization()]
    decoder = [layers.Dense(16, "relu"), layers.Dense(16, "softmax")]
    return [*encoder, tfsynth.AWGN(7.0, 4 / 7), *decoder]


def small_cnn() -> list[keras.Layer]:
    first = [layers.Rescaling(1 / 255), layers.Conv2D(8, 3, activation="relu"), layers.MaxPool2D()]
    second = [layers.Conv2D(16, 3, activation="relu"), layers.GlobalAveragePooling2D()]
    return [*first, *second, layers.Dense(10, "softmax")]


def cases() -> Iterator[Case]:
    def messages(batch_size: int) -> tfsynth.Source:
        return tfsynth.OneHot(16, size=None, batch_size=batch_size)

    def steps(ours: int, default: int, tuned: int, tuned_xla: int) -> dict[str, int]:
        return {"ours": ours, "default": default, "tuned": tuned, "tuned XLA": tuned_xla}

    entropy, dense = "categorical_crossentropy", "two Dense layers on `OneHot(16)`"
    counts = steps(20_000, 400, 2000, 2000)
    yield Case(f"{dense}, batch 32", two_dense, entropy, messages(32), counts, (30, 5), (100, 15))
    counts = steps(6000, 400, 1500, 1500)
    yield Case(f"{dense}, batch 256", two_dense, entropy, messages(256), counts, (12, 2.5), (50, 6))
    work, counts = "the (7,4) autoencoder, batch 512", steps(1500, 300, 800, 600)
    yield Case(work, autoencoder, entropy, messages(512), counts, (4, 0.9), (15, 3))
    yield Case(
        "LSTM(32) on `Adding(20)`, batch 64",
        lambda: [layers.LSTM(32), layers.Dense(1)],
        "mse",
        tfsynth.Adding(20, size=None, batch_size=64),
        steps(400, 100, 100, 300),
        (4, 0.9),
        (15, 3),
    )
    yield Case(
        "an Embedding and a GRU(32) on `Copying(10)`, batch 32",
        lambda: [
            layers.Embedding(10, 16),
            layers.GRU(32, return_sequences=True),
            layers.Dense(10, "softmax"),
        ],
        f"sparse_{entropy}",
        tfsynth.Copying(10, size=None),
        steps(400, 60, 100, 200),
        (4, 1.2),
        (15, 3),
    )
    yield Case(
        "two stacked LSTM(16) on `Adding(20)`, batch 32",
        lambda: [layers.LSTM(16, return_sequences=True), layers.LSTM(16), layers.Dense(1)],
        "mse",
        tfsynth.Adding(20, size=None),
        steps(400, 60, 100, 200),
        (4, 1.2),
        (15, 3),
    )
    work, images = "a small CNN on `Images()`, batch 32", tfsynth.Images(size=None)
    yield Case(
        work, small_cnn, f"sparse_{entropy}", images, steps(100, 60, 100, 10), (1, 0.8), (3, 1)
    )


def timed(fit: Callable[..., Any], steps: int) -> Speed:
    return speed(partial(fit, steps_per_epoch=steps), steps)


def measure(case: Case) -> Iterator[Row]:
    constant = tf.data.Dataset.from_tensors(case.source[0]).repeat()

    def tuned(side: str, jit_compile: bool) -> Callable[..., Any]:
        # Keras takes a whole execution, even if that is longer than the epoch.
        each = min(100, case.steps[side])
        made = case.model(steps_per_execution=each, jit_compile=jit_compile)
        return partial(made.fit, constant, shuffle=False)

    sides = {
        "default": partial(case.model().fit, case.source.dataset(), shuffle=False),
        "ours": partial(tfsynth.fit, case.model(), case.source),
        "tuned": tuned("tuned", jit_compile=False),
        "tuned XLA": tuned("tuned XLA", jit_compile=True),
    }
    found = {side: timed(fit, case.steps[side]) for side, fit in sides.items()}
    peers = {
        "default `model.fit` on our Dataset": found["default"],
        TUNED: max(found["tuned"], found["tuned XLA"]),
    }
    for (against, theirs), target, goal in zip(peers.items(), case.targets, case.goals):
        yield compared(case.work, against, found["ours"], theirs, target, goal)


def many_steps_in_keras(case: Case) -> Row:
    default, many = (
        timed(partial(model.fit, case.source.dataset(), shuffle=False), 1000).steps_per_second
        for model in (case.model(), case.model(steps_per_execution=100))
    )
    work = f"`model.fit` with `steps_per_execution=100`, {case.work}"
    return Row(work, "default `model.fit` on our Dataset", many / default)


def forced_xla(case: Case) -> Row:
    auto, forced = (
        timed(partial(tfsynth.fit, case.model(), case.source, jit_compile=choice), 20)
        for choice in ("auto", True)
    )
    work = f"`tfsynth.fit` with `jit_compile=True`, {case.work}"
    return Row(work, '`jit_compile="auto"`', forced.steps_per_second / auto.steps_per_second)


def rows() -> Iterator[Row]:
    dense, *_, cnn = all_cases = list(cases())
    for case in all_cases:
        yield from measure(case)
    yield many_steps_in_keras(dense)
    yield forced_xla(cnn)
