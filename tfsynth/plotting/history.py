"""Panels for a Keras History: one for each metric, beside what the task allows."""

import re
from functools import partial
from typing import Any

import keras

from tfsynth.plotting.panels import Panel, label, whole_ticks
from tfsynth.sources.baseline import Baseline

# For each metric of a Baseline, the names that Keras has for it, in lower case and without "_".
_NAMES = {
    "accuracy": re.compile(r"acc|(binary|categorical|sparsecategorical)?accuracy"),
    "mse": re.compile(r"mse|meansquarederror"),
    "loss": re.compile(r"(sparse)?categoricalcrossentropy"),
}
_MOST_MARKED_EPOCHS = 30


def history_panels(history: keras.callbacks.History, given: Any) -> list[Panel]:
    """The metric that the baseline is for comes first, and then the loss."""
    scores = history.history
    if not scores:
        raise ValueError("The History is empty; train for at least one epoch first.")
    baseline = _baseline(getattr(history, "source", None) if given is None else given)
    names = [name for name in scores if name.removeprefix("val_") not in scores.keys() - {name}]
    matching = [name for name in names if baseline and _measures(history, name, baseline.metric)]
    if given is not None and baseline and not matching:
        raise ValueError(
            f"The baseline's metric is {baseline.metric!r}, but the History has only {names}. "
            "Compile the model with that metric, or leave baseline= out."
        )
    panels: list[Panel] = []
    for name in sorted(names, key=lambda name: (name not in matching, name != "loss")):
        lines = baseline if name in matching else None
        curves = {"training": scores[name]}
        if validation := scores.get(f"val_{name}"):
            curves["validation"] = validation
        groups = [curves]
        if len(set(map(len, curves.values()))) > 1:
            # With validation_freq, Keras does not record after which epochs it validated.
            groups = [{kind: values} for kind, values in curves.items()]
        panels += [partial(_draw, name, group, history.epoch, lines) for group in groups]
    return panels


def _baseline(task: Any) -> Baseline | None:
    baseline = getattr(task, "baseline", task)
    if baseline is not None and not isinstance(baseline, Baseline):
        raise TypeError(f"baseline must be a source or its .baseline, got {type(task).__name__}.")
    return baseline


def _measures(history: keras.callbacks.History, name: str, metric: str) -> bool:
    if name == "loss":
        loss = getattr(history.model, "loss", None)
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    return bool(_NAMES[metric].fullmatch(name.lower().replace("_", "")))


def _draw(
    name: str, curves: dict[str, Any], epochs: list[int], baseline: Baseline | None, axes: Any
) -> None:
    for kind, values in curves.items():
        is_complete = len(values) == len(epochs)
        places = [epoch + 1 for epoch in (epochs if is_complete else range(len(values)))]
        marker = "." if len(values) <= _MOST_MARKED_EPOCHS else None
        color = "C0" if kind == "training" else "C1"
        axes.plot(places, values, marker=marker, color=color, label=kind)
        axes.set_xlabel("epoch" if is_complete else f"{kind} run")
    if baseline is not None:
        axes.axhline(baseline.chance, color="0.5", ls=":", label="chance")
        if baseline.best is not None:
            axes.axhline(baseline.best, color="black", ls="--", label="best")
    axes.set_title(label(name))
    whole_ticks(axes.xaxis)
    axes.legend()
