"""Runs the examples of a Markdown page."""

import re
import shlex
from pathlib import Path

from tfsynth.cli import main

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^(?:<!-- needs: ([\w-]+) -->\n+)?```(\w+)\n(.*?)^```", re.M | re.S)


def run_examples(page, needs=None, replace=None):
    """Run the blocks that need nothing, and those marked ``<!-- needs: NEEDS -->``, in order."""
    namespace, blocks = {"__name__": "example"}, BLOCK.findall((ROOT / page).read_text())
    assert needs is None or needs in [needed for needed, _, _ in blocks]
    for needed, language, code in blocks:
        if needed not in ("", needs):
            continue
        for old, new in (replace or {}).items():
            code = code.replace(old, new)
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("tfsynth "):
                    _run_command(line)


def _run_command(line):
    try:
        main(shlex.split(line, comments=True)[1:])
    except SystemExit as stop:
        assert not stop.code, line
