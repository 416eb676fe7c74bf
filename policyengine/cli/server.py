"""What the commands that serve HTTP share: their server, their socket and their signals."""

from __future__ import annotations

import argparse
import signal
import socket
import sys
from threading import Thread
from typing import TYPE_CHECKING, Any

from policyengine._extras import needs_extra
from policyengine.cli import Misuse
from policyengine.engine import Engine
from policyengine.errors import PolicyError
from policyengine.integrations.sockets import bind
from policyengine.settings import Settings
from policyengine.settings.serve import filled

if TYPE_CHECKING:
    import uvicorn


def add_address(parser: argparse.ArgumentParser, section: str) -> None:
    """Add `--host` and `--port`, which override those in one section of the settings."""
    default = getattr(Settings.model_construct(), section)
    parser.add_argument("--host", help=f"the address to listen on (default: `{section}.host`, or {default.host})")
    summary = f"the port; 0 takes a free one (default: `{section}.port`, or {default.port})"
    parser.add_argument("--port", type=int, help=summary)


def read_address(options: argparse.Namespace, settings: Settings, section: str) -> tuple[str, int]:
    """Return the host and port to listen on."""
    configured = getattr(settings, section)
    host = options.host or filled(settings, configured.host, section, "host")
    return host, configured.port if options.port is None else options.port


def http_server(app: Any, **options: Any) -> uvicorn.Server:
    """Return a server for an ASGI app. `options` are further settings for uvicorn."""
    with needs_extra("serve"):
        import uvicorn

        from policyengine.integrations.http_protocol import server_config
    return uvicorn.Server(server_config(app, log_level="warning", **options))


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket. Raises `Misuse` if the address cannot be used."""
    try:
        return bind(host, port)
    except (OSError, OverflowError) as error:
        raise Misuse(f"cannot listen on {host}:{port}: {error}; choose another with --host or --port") from None


def handle_signals(engine: Engine) -> None:
    """Reload the policy on SIGHUP, and exit normally on SIGTERM, so that the engine is closed.

    uvicorn first finishes the requests in flight, and then raises SIGTERM again for this handler.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: Thread(target=_reload, args=[engine]).start())


def _reload(engine: Engine) -> None:
    try:
        engine.reload()
        print("The policy was reloaded.", file=sys.stderr)
    except PolicyError as error:
        print(f"{error}\nThe previous policy stays in force.", file=sys.stderr)
