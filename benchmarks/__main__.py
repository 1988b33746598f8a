"""``python -m benchmarks [NAME ...]`` prints the rows of ``bench_NAME.py``, or of all of them."""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import HEADER

ROOT = Path(__file__).parent.parent


def run(name: str, tree: Path) -> dict[tuple[str, str], float]:
    """Print a group's rows, and give their ratios, of which a higher one is better.

    Each has a process of its own, so that its threads and caches cannot affect the next.
    """
    command = [sys.executable, "-m", "benchmarks", name]
    environment = os.environ | {"PYTHONPATH": str(tree)}
    lines = subprocess.check_output(command, cwd=tree, env=environment, text=True).splitlines()
    print(*lines, sep="\n", flush=True)
    rows = [line.split(" | ") for line in lines if line.startswith("| ")][1:]
    return {
        (work[2:], against): float(ratio[:-1]) ** (-1 if "≤" in target else 1)
        for work, against, ratio, target, *_ in rows
        if float(ratio[:-1])
    }


def race_commit(names: list[str], commit: str) -> None:
    """Run each group on an earlier commit and on this one, and compare the rows that both have."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for name in names:
            existed = Path(folder, "benchmarks", f"bench_{name}.py").exists()
            before, now = run(name, Path(folder)) if existed else {}, run(name, ROOT)
            print(f"\n| Work | Against | Ratio over that of {commit} |\n|---|---|---|")
            for row in filter(before.__contains__, now):
                change = now[row] / before[row]
                print(f"| {' | '.join(row)} | {change:.2f}x{' SLOWER' * (change < 0.9)} |")


def main() -> None:
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", ORT_DISABLE_TELEMETRY="1")
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--against", metavar="COMMIT", help="also run each group on this commit")
    given = parser.parse_args()
    names = given.names or sorted(path.stem[6:] for path in ROOT.glob("benchmarks/bench_*.py"))
    if given.against:
        race_commit(names, given.against)
    elif len(names) > 1:
        for name in names:
            run(name, ROOT)
    else:
        print(f"\n### {names[0]}\n\n{HEADER}")
        for row in importlib.import_module(f"benchmarks.bench_{names[0]}").rows():
            print(row, flush=True)


if __name__ == "__main__":
    main()
