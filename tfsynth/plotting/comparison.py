"""Panels for what ``compare`` found."""

from typing import Any

from tfsynth.comparison import Comparison
from tfsynth.plotting.panels import Panel, label

_MOST_FIELDS = 15


def comparison_panels(result: Comparison) -> list[Panel]:
    """The fields that are furthest apart, the correlations, and the scores."""

    def distances(axes: Any) -> None:
        names = sorted(result.fields, key=lambda name: -result.fields[name])[:_MOST_FIELDS]
        values = [result.fields[name] for name in names]
        axes.barh(range(len(names)), values, tick_label=[label(name) for name in names])
        title = "Fields" if len(names) == len(result.fields) else f"The {len(names)} worst fields"
        axes.set(title=title, xlabel="distance", xlim=(0, max(0.2, 1.1 * max(values))))
        axes.invert_yaxis()

    def correlations(axes: Any) -> None:
        axes.plot([-1, 1], [-1, 1], color="0.7", lw=1, zorder=0)
        axes.scatter(*result.correlations.T, s=12, alpha=0.6)
        title = f"Correlations (error {result.correlation_error:.3f})"
        axes.set(title=title, xlabel="real", ylabel="mock", aspect="equal")

    def scores(axes: Any) -> None:
        bars = axes.bar(["real rows", "the mock"], [result.real_score, result.mock_score])
        axes.bar_label(bars, fmt="%.3f")
        axes.axhline(result.majority, color="0.4", ls="--", label="commonest class")
        axes.set(title="Accuracy on real rows", xlabel="trained on", ylim=(0, 1.1))
        axes.legend(loc="lower right")

    panels: list[Panel] = [distances, correlations] if len(result.correlations) else [distances]
    return panels if result.real_score is None else [*panels, scores]
