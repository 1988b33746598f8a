"""How often ``check_model`` passes sound models, and names the fault of faulty ones."""

import re
import time
from collections.abc import Callable, Iterator

import keras

from benchmarks.harness import Row
from tests.mock.checked_models import FAULTY, SOUND
from tfsynth.testing import check_model

SEEDS = 3


def verdicts(make: Callable[[], keras.Model]) -> Iterator[tuple[str, float]]:
    """For each seed of the weights and the task, the complaint if there is one, and the seconds."""
    for seed in range(SEEDS):
        keras.utils.set_random_seed(seed)
        model, start, complaint = make(), time.perf_counter(), ""
        try:
            check_model(model, seed=seed)
        except AssertionError as error:
            complaint = str(error)
        yield complaint, time.perf_counter() - start


def rate(work: str, results: list[tuple[str, bool, float]]) -> Row:
    wrong = sorted({name for name, is_right, _ in results if not is_right})
    right, slowest = sum(result[1] for result in results), max(result[2] for result in results)
    note = f"{right} of {len(results)}; the slowest took {slowest:.1f} s"
    note += f"; wrong: {', '.join(wrong)}" if wrong else ""
    return Row(f"`check_model`, {work}", "always", right / len(results), target=1, note=note)


def rows() -> Iterator[Row]:
    yield rate(
        f"passes {len(SOUND)} sound models at {SEEDS} seeds",
        [
            (name, not complaint, seconds)
            for name, make in SOUND.items()
            for complaint, seconds in verdicts(make)
        ],
    )
    yield rate(
        f"names the fault of {len(FAULTY)} faulty models at {SEEDS} seeds",
        [
            (name, bool(re.search(cause, complaint)), seconds)
            for name, (make, cause) in FAULTY.items()
            for complaint, seconds in verdicts(make)
        ],
    )
