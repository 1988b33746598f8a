"""The child process of ``check_backend``: ``worker.py BACKEND FOLDER NAME...``.

It prints a line of JSON once the backend is loaded, and another after each case. It does not
import tfsynth, so it also runs under an interpreter that has only NumPy, onnx and the backend.
"""

import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any


def _judge(backends: dict[str, Any], run: Any, settings: Any, folder: Path) -> tuple[str, str]:
    import onnx

    def tensors(role: str) -> dict[str, Any]:
        count = len(list(folder.glob(f"test_data_set_0/{role}_*.pb")))
        found = (onnx.load_tensor(folder / f"test_data_set_0/{role}_{i}.pb") for i in range(count))
        return {tensor.name: onnx.numpy_helper.to_array(tensor).copy() for tensor in found}

    tolerance = json.loads((folder / "data.json").read_text())["atol"]
    for optimize in settings:
        when = "" if optimize else " (with optimisations off)"
        try:
            outputs = list(run(onnx.load(folder / "model.onnx"), tensors("input"), optimize))
            problem = backends["difference"](outputs, tensors("output"), tolerance)
        except Exception as error:  # a backend may refuse with any exception
            return "refuse", f"{type(error).__name__}: {' '.join(str(error).split())}{when}"
        if problem:
            return "differ", problem + when
    return "agree", ""


def _main(backend: str, folder: str, *names: str) -> None:
    # Whatever the backend prints must not mix with the results.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        backends = runpy.run_path(str(Path(__file__).with_name("backends.py")))
        run, version = backends["load_backend"](backend)
    except Exception as error:  # importing runs the backend's code
        print(json.dumps(["failed", f"{type(error).__name__}: {error}"]), file=results, flush=True)
        return
    print(json.dumps(["loaded", version]), file=results, flush=True)
    settings = backends["optimization_settings"](backend)
    for name in names:
        verdict = _judge(backends, run, settings, Path(folder, f"test_{name}"))
        print(json.dumps(verdict), file=results, flush=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
