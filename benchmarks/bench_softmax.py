"""The softmax trainer on a long stream, beside scikit-learn on the same rows."""

import warnings

from sklearn.linear_model import LogisticRegression

import tfsynth
from benchmarks.harness import Row, peak_memory, race

TASK = "tfsynth.Gaussian(784, 10, separation=0.08, size={size})"


def rows():
    source = tfsynth.Gaussian(784, 10, separation=0.08, size=100_000)
    x, y = source.records(0, 100_000)
    test_x, test_y = source.replace(split="test").records(0, 50_000)
    fitted = {}
    warnings.filterwarnings("ignore", "lbfgs failed to converge")
    seconds = race(
        3,
        ours=lambda: fitted.update(ours=tfsynth.train_softmax(source).model),
        peer=lambda: fitted.update(peer=LogisticRegression().fit(x, y)),
    )
    ours = (fitted["ours"](test_x).numpy().argmax(1) == test_y).mean()
    yield Row(
        "`train_softmax` on `Gaussian(784, 10, separation=0.08)`: generate, fit and score 100,000",
        "`LogisticRegression().fit` on arrays in memory",
        seconds["peer"] / seconds["ours"],
        target=1,
        goal=3,
        note=f"{seconds['ours']:.1f} s; held-out accuracy {ours:.2%} against "
        f"{fitted['peer'].score(test_x, test_y):.2%}",
    )
    small, large = (
        peak_memory(f"import tfsynth; tfsynth.train_softmax({TASK.format(size=size)})")
        for size in (40_000, 400_000)
    )
    yield Row(
        "Peak memory of the same for 400,000 records",
        "40,000",
        large / small,
        target=1.15,
        at_most=True,
        note=f"{large / 1e6:.0f} MB, TensorFlow included",
    )
