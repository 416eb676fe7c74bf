"""The resident engine's loop. Events are answered one at a time, as each takes a millisecond or so."""

from __future__ import annotations

import faulthandler
import json
import os
import socket
import traceback
from contextlib import closing, suppress

from policyengine.errors import PolicyEngineError
from policyengine.fleet.watch import signature
from policyengine.integrations.hook.clients import CLIENTS
from policyengine.integrations.hook.deployment import Loader
from policyengine.integrations.hook.events import Event
from policyengine.integrations.hook.governor import Governor
from policyengine.integrations.hook.notes import Notes
from policyengine_hook import VARIABLES, HookError
from policyengine_hook.launch import socket_lock
from policyengine_hook.replies import failure

# Seconds that a hook may pause while it sends or reads. It connects only once it has the whole event.
_SOCKET_TIMEOUT = 10
# Seconds after which an engine that is stuck on one event exits, so that the next hook starts a new one.
_STUCK = 120


def serve(listener: socket.socket, name: str, config: str, idle: float) -> None:
    """Answer events until none has come for `idle` seconds, or the package is upgraded."""
    os.umask(0o077)
    installed = signature(__file__)
    address = f"{name}.sock"
    with listener, closing(Loader(config)) as loader, closing(Notes(f"{name}.db")) as notes:
        listener.settimeout(idle)
        with suppress(TimeoutError):
            while signature(__file__) == installed:
                _serve_one(listener, loader, notes)
        with socket_lock(name), suppress(FileNotFoundError):
            os.unlink(address)
            os.unlink(f"{name}.pid")
        listener.setblocking(False)
        with suppress(BlockingIOError):  # answer the hooks that connected before the socket was removed
            while True:
                _serve_one(listener, loader, notes)


def _serve_one(listener: socket.socket, loader: Loader, notes: Notes) -> None:
    connection, _ = listener.accept()
    faulthandler.dump_traceback_later(_STUCK, exit=True)
    with connection, suppress(OSError):  # a hook that has gone has denied its call
        connection.settimeout(_SOCKET_TIMEOUT)
        with connection.makefile("rb") as stream:
            parts = stream.read().split(b"\0", len(VARIABLES) + 1)
        if len(parts) == len(VARIABLES) + 2:
            client, *values = map(os.fsdecode, parts[:-1])
            variables = dict(zip(VARIABLES, values, strict=True))
            connection.sendall(_answer(client, variables, parts[-1], loader, notes) + b"\0")
    faulthandler.cancel_dump_traceback_later()


def _answer(client: str, variables: dict[str, str], payload: bytes, loader: Loader, notes: Notes) -> bytes:
    try:
        event = Event.parse(CLIENTS[client], variables, payload)
        reply = Governor(loader.current(), notes, event).answer()
    except (HookError, PolicyEngineError) as error:
        return failure(client, payload, str(error))
    except Exception as error:
        traceback.print_exc()
        return failure(client, payload, f"The engine raised {type(error).__name__}. See the logs in {os.getcwd()}.")
    return json.dumps(reply).encode() if reply else b""
