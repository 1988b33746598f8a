"""A network of loopback alone, for servers that listen on every interface."""

import contextlib
import subprocess

# With a user namespace of its own, this needs no root. It lasts as long as a process is inside.
_HOLD = ["unshare", "--map-root-user", "--net", "sh", "-c", "ip link set lo up && echo up && cat"]


@contextlib.contextmanager
def private_network():
    """Gives the start of a command line that runs a program inside a new network namespace."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(_HOLD, text=True, **pipes) as holder:
        answer = holder.stdout.readline()
        assert answer == "up\n", f"this needs user namespaces, util-linux and iproute2: {answer}"
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]
