"""Cached virtual environments for peers that cannot share a process with TensorFlow."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("TFSYNTH_PEER_CACHE", Path.home() / ".cache" / "tfsynth-peers"))


def environment(name, *installs):
    """The interpreter of an environment built by one ``pip install`` per list of arguments."""
    key = hashlib.sha256(repr((sys.version, installs)).encode()).hexdigest()[:10]
    folder = CACHE / f"{name}-{key}"
    python = folder / "bin" / "python"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
            for arguments in installs:
                subprocess.run([*uv, "pip", "install", "--python", python, *arguments], check=True)
            (folder / "ready").touch()
    return python


def run(python, *arguments, timeout=600, **options):
    """Run an interpreter and return its standard output; a failure shows its errors."""
    done = subprocess.run(
        [python, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout
