"""What a model can score on a task."""

from dataclasses import dataclass

from tfsynth.display import html_table


@dataclass(frozen=True)
class Baseline:
    """The score of a model that has not learned the task, and the best score that is possible.

    Args:
        metric: "accuracy", "mse", or "loss" for cross-entropy in nats.
        chance: The score of the best model that ignores what the task tests.
        best: The score of the best model, or None if it is not known.

    Example:
        >>> import tfsynth
        >>> tfsynth.OneHot(4).baseline
        Baseline(metric='accuracy', chance=0.25, best=1.0)
    """

    metric: str
    chance: float
    best: float | None

    def _repr_html_(self) -> str:
        best = "not known" if self.best is None else f"{self.best:.4g}"
        row = (self.metric, f"{self.chance:.4g}", best)
        return html_table("Baseline", [row], header=("metric", "chance", "best"))
