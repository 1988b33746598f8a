"""Panels for a training result and for error rates."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfsynth.channels import ErrorRates
from tfsynth.plotting.panels import Panel, label, whole_ticks
from tfsynth.softmax import SoftmaxResult
from tfsynth.training import InputProfile

_MOST_NAMED_CLASSES = 10
_STYLES = ("o-", "s-", "D-", "x--", "+:")  # so that curves which coincide are all seen


def softmax_panels(result: SoftmaxResult) -> list[Panel]:
    """The training loss, and the confusion table."""

    def loss(axes: Any) -> None:
        axes.plot(
            result.history["step"], result.history["loss"], label="training, with any penalty"
        )
        axes.axhline(result.loss, color="0.4", ls="--", label=f"final, {result.evaluated_on} data")
        axes.set(title="Loss", xlabel="step", ylabel="nats", ylim=(0, None))
        whole_ticks(axes.xaxis)
        axes.legend()

    def confusion(axes: Any) -> None:
        counts = result.confusion
        image = axes.imshow(counts, cmap="Blues", vmin=0)
        title = f"Accuracy {result.accuracy:.1%} (majority {result.majority:.1%})"
        axes.set(title=title, xlabel="predicted", ylabel="true")
        if len(counts) > _MOST_NAMED_CLASSES:
            axes.figure.colorbar(image, label="records")
            whole_ticks(axes.xaxis, axes.yaxis)
            return
        names = [label(name) for name in result.class_names]
        slant = {"rotation": 30, "ha": "right"} if len("".join(names)) > 24 else {}
        axes.set_xticks(range(len(names)), names, **slant)
        axes.set_yticks(range(len(names)), names)
        size = 10 if len(counts) <= 4 else 6
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if count > counts.max() / 2 else "black"
            axes.text(column, row, count, ha="center", va="center", color=color, size=size)

    return [loss, confusion]


def profile_panels(profile: InputProfile) -> list[Panel]:
    """The three speeds, under the share of a step that input takes."""

    def draw(axes: Any) -> None:
        bars = axes.barh(list(profile.rates), list(profile.rates.values()))
        axes.bar_label(bars, [f"{rate:,.0f}" for rate in profile.rates.values()], padding=3)
        title = f"Input takes {profile.input_share:.0%} of a step"
        axes.set(title=title, xlabel="steps per second")
        axes.margins(x=0.2)
        axes.invert_yaxis()

    return [draw]


def error_rate_panels(curves: Mapping[Any, ErrorRates], theory: Any) -> list[Panel]:
    """One curve each, in its confidence band. A point with no errors shows its upper bound."""
    formulas = _formulas(theory, np.concatenate([rates.ebno_db for rates in curves.values()]))
    if formulas and list(curves) == [""]:
        curves = {"measured": curves[""]}

    def draw(axes: Any) -> None:
        for (name, rates), style in zip(curves.items(), itertools.cycle(_STYLES)):
            if np.isnan(rates.ebno_db).all():  # a model that was scored as it is
                (line,) = axes.plot([], [], "--", label=label(name))
                height = rates.rate[0] if rates.errors[0] else rates.high[0]
                axes.axhline(height, color=line.get_color(), ls="--")
                continue
            order = np.argsort(rates.ebno_db)
            seen, clean = order[rates.errors[order] > 0], order[rates.errors[order] == 0]
            levels = rates.ebno_db[seen]
            (line,) = axes.plot(
                levels, rates.rate[seen], style, fillstyle="none", label=label(name)
            )
            color = line.get_color()
            axes.fill_between(levels, rates.low[seen], rates.high[seen], color=color, alpha=0.2)
            axes.plot(rates.ebno_db[clean], rates.high[clean], "v", color=color, fillstyle="none")
        measures = {rates.name for rates in curves.values()}
        measure = measures.pop() if len(measures) == 1 else "error rate"
        axes.set(xlabel="Eb/N0 (dB)", ylabel=measure, yscale="log")
        floor = axes.get_ylim()[0] / 10  # a formula may fall far below what can be measured
        for (name, points), style in zip(formulas.items(), itertools.cycle(("-", "--", ":"))):
            axes.plot(*points, style, color="black", linewidth=1, label=label(name))
        if axes.get_ylim()[0] < floor:
            axes.set_ylim(floor, min(axes.get_ylim()[1], 1))
        axes.grid(alpha=0.3)
        if axes.get_legend_handles_labels()[1]:
            axes.legend()

    return [draw]


def _formulas(theory: Any, levels: np.ndarray) -> dict[Any, tuple[np.ndarray, list[float]]]:
    """The points of each theory curve, across the measured levels."""
    if theory is None:
        return {}
    named = theory if isinstance(theory, Mapping) else {"theory": theory}
    if not all(map(callable, named.values())):
        raise TypeError("theory must be a function from Eb/N0 in dB to a rate, or a dict of them.")
    levels = levels[np.isfinite(levels)]
    if not levels.size:
        raise ValueError("theory= needs error rates at levels of Eb/N0; measure with ebno_db=.")
    margin = 0 if np.ptp(levels) else 1
    places = np.linspace(levels.min() - margin, levels.max() + margin, 101)
    return {name: (places, [float(rate(x)) for x in places]) for name, rate in named.items()}
