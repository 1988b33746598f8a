"""``python -m benchmarks [NAME ...]`` prints the rows of ``bench_NAME.py``, or of all of them."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import HEADER

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", ORT_DISABLE_TELEMETRY="1")
everything = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
names = sys.argv[1:] or everything
if len(names) == 1:
    print(f"\n### {names[0]}\n\n{HEADER}")
    for row in importlib.import_module(f"benchmarks.bench_{names[0]}").rows():
        print(row, flush=True)
else:
    # A process each, so that one group's threads and caches cannot affect the next.
    sys.exit(any([subprocess.call([sys.executable, "-m", "benchmarks", name]) for name in names]))  # noqa: C419
