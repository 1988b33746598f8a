"""A MariaDB server of our own."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path


@contextlib.contextmanager
def running_mariadb():
    """Start a new server on loopback, and give the URL of an empty database."""
    import pymysql

    server = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    assert server, "MariaDB is not installed; on Debian: apt-get install mariadb-server-core"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="tfsynth-mariadb-") as folder:
        Path(folder, "data", "shop").mkdir(parents=True)
        options = [
            *("--no-defaults", "--skip-grant-tables", f"--user={getpass.getuser()}"),
            *("--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"),
            *(f"--datadir={folder}/data", f"--log-error={folder}/log", "--innodb-log-file-size=8M"),
        ]
        with subprocess.Popen([server, *options], stderr=subprocess.DEVNULL) as process:
            try:
                deadline = time.monotonic() + 120
                while True:
                    with contextlib.suppress(pymysql.OperationalError):
                        pymysql.connect(host="127.0.0.1", port=port, user="root").close()
                        break
                    running = process.poll() is None and time.monotonic() < deadline
                    assert running, Path(folder, "log").read_text()
                    time.sleep(0.1)
                yield f"mysql+pymysql://root@127.0.0.1:{port}/shop"
            finally:
                process.kill()
