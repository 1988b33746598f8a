"""Draws the README's picture: ``python notebooks/overview.py docs/images/overview.png``."""

import sys

from matplotlib.figure import Figure

import tfsynth


def titled(axes, kind, *arguments, **options):
    """Make a source, and put that very call above the panel."""
    words = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in options.items())]
    axes.set_title(f"{kind.__name__}({', '.join(words)})", size=10)
    return kind(*arguments, **options)


def draw() -> Figure:
    figure = Figure(figsize=(10, 2.7), dpi=90, layout="constrained")
    points, pictures, series, ids = figure.subplots(1, 4)

    x, y = titled(points, tfsynth.Gaussian, 2, 3, separation=2.5).records(0, 450)
    points.scatter(*x.T, c=[f"C{label}" for label in y], s=8)
    points.set(xlabel="coloured by class")

    x, _ = titled(pictures, tfsynth.Images, (24, 24, 3), noise=0.05).records(0, 9)
    pictures.imshow(x.reshape(3, 3, 24, 24, 3).swapaxes(1, 2).reshape(72, 72, 3), aspect="auto")
    for edge in (23.5, 47.5):
        pictures.axhline(edge, color="white")
        pictures.axvline(edge, color="white")
    pictures.set(xlabel="a pattern per class")

    x, y = titled(series, tfsynth.Adding, 20).records(0, 1)
    series.bar(range(20), x[0, :, 0], color=["C1" if flag else "0.8" for flag in x[0, :, 1]])
    series.set(xlabel=f"y = {y.item():.2f} (orange bars added)")

    x, _ = titled(ids, tfsynth.Copying, 12, symbols=6).records(0, 16)
    ids.imshow(x, aspect="auto", interpolation="nearest")
    ids.set(xlabel="symbols, delay, marker")

    for axes in figure.axes:
        axes.set(xticks=[], yticks=[])
    return figure


if __name__ == "__main__":
    draw().savefig(sys.argv[1])
