"""Runs the cases on a backend in child processes, so that an abort costs one case."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tfsynth.arguments import real, suggestion
from tfsynth.display import progress_bar
from tfsynth.extras import missing
from tfsynth.onnx.conformance.catalog import cases
from tfsynth.onnx.conformance.deviations import known_deviation
from tfsynth.onnx.conformance.layout import files
from tfsynth.onnx.conformance.naming import NAMED, backend_name
from tfsynth.onnx.conformance.report import BackendReport, CaseResult
from tfsynth.storage import atomic

_START_SECONDS = 120.0


def check_backend(
    backend: Any = "onnxruntime",
    *,
    only: str | None = None,
    timeout: float = 60.0,
    python: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> BackendReport:
    """Run the cases, or those that match ``only``, and report a verdict for each.

    ``backend`` is "onnxruntime", "openvino", "reference", or a module or class (or its name) that
    follows ``onnx.backend.base``. It runs in a child process, under the interpreter ``python`` if
    it is installed elsewhere. A case that kills the process or takes over ``timeout`` seconds is a
    "crash", and the others still run.

    >>> check_backend("reference", only="gru_clip")["gru_clip"].verdict
    'differ'
    """
    name, timeout = backend_name(backend), real(0.001, 1e6, timeout=timeout)
    results: dict[str, CaseResult] = {}
    with tempfile.TemporaryDirectory() as folder:
        if only is None:  # making all the cases takes seconds, so first see that the backend loads
            with _worker(name, python, folder, []):
                pass
        chosen = cases(only)
        for case in chosen:
            for path, content in files(case):
                atomic.save(Path(folder, path), content, sync=False)
        with progress_bar(progress, len(chosen), name, "cases") as bar:
            while remaining := [case.name for case in chosen[len(results) :]]:
                with _worker(name, python, folder, remaining) as (version, receive):
                    for each in remaining:
                        verdict, detail = receive(timeout)
                        known = known_deviation(name, each, verdict)
                        results[each] = CaseResult(each, verdict, detail, known)
                        bar.update()
                        if verdict == "crash":
                            break
    return BackendReport(name, version, results)


@contextlib.contextmanager
def _worker(
    backend: str, python: Any, folder: str, names: list[str]
) -> Iterator[tuple[str, Callable[[float], list[str]]]]:
    """A started worker: the backend's version, and a function that waits for the next verdict."""
    # The backend is looked for where this process would find it, and in the working directory.
    paths = [*sys.path] if python is None else os.environ.get("PYTHONPATH", "").split(os.pathsep)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*filter(None, paths), os.getcwd()])}
    script = Path(__file__).with_name("worker.py")
    command = [python or sys.executable, "-P", script, backend, folder, *names]
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, env=environment
        )

        def receive(seconds: float) -> list[str]:
            try:
                line = lines.get(timeout=seconds)
                return json.loads(line) if line else ["crash", _death(process.wait(seconds), log)]
            except (queue.Empty, subprocess.TimeoutExpired):
                return ["crash", f"no answer in {seconds:g} s"]

        threading.Thread(target=_forward, args=(process.stdout, lines), daemon=True).start()
        try:
            status, detail = receive(_START_SECONDS)
            if status != "loaded":
                raise _load_error(backend, detail)
            yield detail, receive
        finally:
            process.kill()
            process.wait()


def _forward(pipe: Any, lines: queue.SimpleQueue[bytes]) -> None:
    with pipe:
        for line in pipe:
            lines.put(line)
    lines.put(b"")


def _death(status: int, log: Any) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
    last = log.read().decode(errors="replace").strip().rpartition("\n")[2].strip()
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"{last} ({cause})" if last else str(cause)


def _load_error(backend: str, detail: str) -> ImportError:
    if backend == "onnxruntime" and "No module named 'onnxruntime'" in detail:
        return missing(backend, backend, "Checking this backend")
    hint = "Install it, or name the interpreter that has it with python=."
    if backend not in NAMED:
        hint = f"A backend of your own must be importable.{suggestion(backend, NAMED)}"
    return ImportError(f"Cannot load the backend {backend!r}: {detail.rstrip('.')}. {hint}")
