"""Timing and reporting that all benchmarks share."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One result. ``ratio`` is our speed over the peer's, unless ``at_most`` makes it a cost."""

    work: str
    against: str
    ratio: float
    target: float | None = None
    goal: float | None = None
    at_most: bool = False
    share_of_limit: float | None = None  # our speed over that of the least work that is possible
    note: str = ""  # absolute figures, and what the limit is

    def __str__(self) -> str:
        target = "" if self.target is None else f"{'≤ ' * self.at_most}{self.target:g}x"
        if self.target is not None and self.ratio != self.target:
            target += " MISSED" * ((self.ratio > self.target) == self.at_most)
        goal = "" if self.goal is None else f"{self.goal:g}x"
        share = "" if self.share_of_limit is None else f"{self.share_of_limit:.0%}"
        ratio = f"{self.ratio:.0f}x" if self.ratio >= 20 else f"{self.ratio:.2f}x"
        return f"| {' | '.join([self.work, self.against, ratio, target, goal, share, self.note])} |"


HEADER = "| Work | Against | Ratio | Target | Goal | Share of limit | Notes |\n" + "|---" * 7 + "|"


def race(
    rounds: int = 5, tidy: Callable[[], object] = int, **sides: Callable[[], object]
) -> dict[str, float]:
    """Median seconds of each side. They take turns, after an untimed round and ``tidy``."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds + 1):
        for name, side in sides.items():
            tidy()
            start = time.perf_counter()
            side()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


class Scratch:
    """A folder for what the sides write, emptied between turns so that none pays for another."""

    def __init__(self, parent: str) -> None:
        self.folder = tempfile.mkdtemp(dir=parent)

    def __call__(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def tidy(self) -> None:
        shutil.rmtree(self.folder)
        os.mkdir(self.folder)
        os.sync()


def peak_memory(code: str) -> int:
    """Peak resident bytes of a new interpreter that runs ``code`` (Linux)."""
    report = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    done = subprocess.run([sys.executable, "-c", code + report], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return int(done.stdout.split()[-1]) * 1024
