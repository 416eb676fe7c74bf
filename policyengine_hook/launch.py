"""Starts the resident engine. The current folder is the state folder."""

import fcntl
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def socket_lock(name: str) -> Iterator[None]:
    """Hold the lock under which an engine's socket is created or removed."""
    with open(f"{name}.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def launch(connection: socket.socket, name: str, config: str, idle: float) -> None:
    """Connect to a new engine, or to one that another hook has just started.

    The engine inherits a socket that already listens, so events queue while it loads, and fail at once if it dies.
    """
    address = f"{name}.sock"
    with socket_lock(name):
        with suppress(FileNotFoundError, ConnectionRefusedError):
            connection.connect(address)
            return
        with suppress(FileNotFoundError):
            os.unlink(address)
        with socket.socket(socket.AF_UNIX) as listener, open(f"{name}.log", "ab") as log:
            listener.bind(address)
            os.chmod(address, 0o600)
            listener.listen(socket.SOMAXCONN)
            connection.connect(address)
            command = [sys.executable, "-P", "-m", "policyengine.integrations.hook", name, config, str(idle)]
            engine = subprocess.Popen(command, stdin=listener.fileno(), stdout=log, stderr=log, start_new_session=True)
        with open(f"{name}.pid", "w") as file:
            print(engine.pid, file=file)
