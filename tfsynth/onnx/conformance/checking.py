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
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tfsynth.arguments import real, suggestion
from tfsynth.display import progress_bar
from tfsynth.extras import missing
from tfsynth.onnx.conformance.case import Case
from tfsynth.onnx.conformance.catalog import deviation, selected
from tfsynth.onnx.conformance.layout import files
from tfsynth.onnx.conformance.naming import NAMED, backend_name
from tfsynth.onnx.conformance.report import BackendReport, CaseResult
from tfsynth.storage import atomic

_START_SECONDS = 120.0


def check_backend(
    backend: Any = "onnxruntime",
    *,
    cases: Iterable[Case] | None = None,
    only: str | None = None,
    timeout: float = 60.0,
    python: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> BackendReport:
    """Run the conformance cases on a backend, in a child process, and give a verdict for each.

    Args:
        backend: "onnxruntime", "openvino", "reference", or a module or class (or its name) that
            follows ``onnx.backend.base``.
        cases: The cases to use in place of the built-in ones. To add one of your own to those,
            pass ``[*tfsynth.onnx.cases(), Case.from_keras(...)]``.
        only: A pattern such as "gru_*" for the names of the cases to run.
        timeout: Seconds allowed for each case. A case that takes longer, or kills the process,
            is a "crash", and the others still run.
        python: The interpreter that has the backend, if it is not this one.
        progress: Show a progress bar. None shows one in a terminal or a notebook.

    Returns:
        The verdicts by the cases' names. It prints as a table of the failures.

    Raises:
        ImportError: The backend cannot be loaded.

    Example:
        >>> check_backend("reference", only="gru_clip")["gru_clip"].verdict
        'differ'
    """
    name, timeout = backend_name(backend), real(0.001, 1e6, timeout=timeout)
    results: dict[str, CaseResult] = {}
    with tempfile.TemporaryDirectory() as folder:
        # Making all the cases takes seconds, so the backend is tried first.
        if only is None and cases is None:
            with _worker(name, python, folder, []):
                pass
        chosen = selected(cases, only)
        for case in chosen:
            for path, content in files(case):
                atomic.save(Path(folder, path), content, sync=False)
        with progress_bar(progress, len(chosen), name, "cases") as bar:
            while remaining := chosen[len(results) :]:
                names = [case.name for case in remaining]
                with _worker(name, python, folder, names) as (version, receive):
                    for case in remaining:
                        verdict, detail = receive(timeout)
                        known = deviation(name, case, verdict)
                        results[case.name] = CaseResult(case.name, verdict, detail, known)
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
